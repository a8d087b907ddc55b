"""Factorisations and solves of small dense matrices, as JAX functions with LAPACK's results.

They select elements by masks, because a pivot's index differs between SIMD lanes.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_MAX_UNROLLED_COUNT = 4


def factor_lu(matrix: Array) -> tuple[Array, Array, Array]:
    """Return `lax.linalg.lu(matrix)`, by Gaussian elimination with partial pivoting."""
    rows, columns = (jnp.arange(size, dtype="int32") for size in matrix.shape)

    def eliminate_column(k: Any, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        matrix, pivots, permutation = carry
        magnitudes = abs(matrix[:, k].real) + abs(matrix[:, k].imag)
        pivot = lax.argmax(jnp.where(rows >= k, magnitudes, -1), 0, "int32")
        matrix, permutation = (_swap_rows(x, k, pivot) for x in (matrix, permutation))
        multipliers = (matrix[:, k] / jnp.where(matrix[k, k] == 0, 1, matrix[k, k]))[:, None]
        eliminated = jnp.where(columns == k, multipliers, matrix - multipliers * matrix[k])
        matrix = jnp.where((rows[:, None] > k) & (columns >= k), eliminated, matrix)
        return matrix, pivots.at[k].set(pivot), permutation

    count = min(matrix.shape)
    return _iterate(count, eliminate_column, (matrix, rows[:count], rows))


def factor_cholesky(matrix: Array) -> Array:
    """Return the lower triangular factor, or NaN unless `matrix` is positive definite."""
    indices = jnp.arange(len(matrix), dtype="int32")

    def eliminate_column(k: Any, matrix: Array) -> Array:
        column = matrix[:, k] / jnp.sqrt(matrix[k, k].real)
        remainder = jnp.where(indices > k, matrix - jnp.outer(column, column.conj()), matrix)
        return jnp.where(indices == k, column[:, None], remainder)

    factor = _iterate(len(matrix), eliminate_column, matrix)
    return jnp.where(factor[-1, -1].real > 0, factor, np.nan)  # a failure reaches the last pivot


def solve_triangular(
    a: Array,
    b: Array,
    *,
    left_side: bool,
    lower: bool,
    transpose_a: bool,
    conjugate_a: bool,
    unit_diagonal: bool,
) -> Array:
    """Return `lax.linalg.triangular_solve(a, b, ...)`, by substitution."""
    a = a.conj() if conjugate_a else a
    if transpose_a == left_side:
        a, lower = a.T, not lower
    rows = jnp.arange(len(a), dtype="int32")[:, None]

    def substitute_row(step: Any, x: Array) -> Array:
        k = step if lower else len(a) - 1 - step
        row = x[k] if unit_diagonal else x[k] / a[k, k]
        x = jnp.where(rows > k if lower else rows < k, x - a[:, k, None] * row, x)
        return jnp.where(rows == k, row, x)

    solution = _iterate(len(a), substitute_row, b if left_side else b.T)
    return solution if left_side else solution.T


def _swap_rows(array: Array, index: Any, pivot: Array) -> Array:
    rows = lax.broadcasted_iota("int32", array.shape, 0)
    pivot_row = jnp.where(rows == pivot, array, 0).sum(0, array.dtype)
    return jnp.where(rows == index, pivot_row, jnp.where(rows == pivot, array[index], array))


def _iterate[T](count: int, step: Callable[[Any, T], T], carry: T) -> T:
    """Like `lax.fori_loop` from 0, but a short loop is unrolled, so that its masks are constant."""
    if count > _MAX_UNROLLED_COUNT:
        return lax.fori_loop(np.int32(0), np.int32(count), step, carry)
    for index in range(count):
        carry = step(index, carry)
    return carry
