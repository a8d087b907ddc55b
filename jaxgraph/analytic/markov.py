"""Markov chain utilities: stationary distributions, matrix powers and regime-switching chains."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxgraph.core.precision import is_traced, jit_float64
from jaxgraph.core.types import ArrayLike, ResultArray
from jaxgraph.core.validation import (
    validate_condition,
    validate_generator,
    validate_length,
    validate_pmfs,
    validate_rate_matrix,
    validate_rho,
)

dot = partial(jnp.matmul, precision="highest")


def stationary(matrix: ArrayLike) -> ResultArray:
    """Return the stationary pmf pi of a transition matrix or a generator.

    It solves pi P = pi, or pi Q = 0, by the elimination of Grassmann, Taksar and Heyman (1985).
    That uses no subtraction, so small probabilities have the same relative accuracy as large ones.

    Args:
        matrix: Shape [..., state, state], with exactly one closed class of states. Only the
            off-diagonal entries are used.

    Returns:
        The pmf, with shape [..., state].

    >>> stationary([[-1, 1], [3, -3]])
    array([0.75, 0.25])
    """
    matrix = validate_rate_matrix("matrix", matrix)
    is_recurrent = is_traced(matrix) or matrix.min() > 0 or _find_recurrent_states("matrix", matrix)
    pmf = _solve_by_block_elimination(matrix)
    problem = "overflows the ratio of stationary probabilities: reverse the order of its states"
    validate_condition(is_traced(pmf) or not np.isnan(pmf).any(), "matrix", matrix, problem)
    return pmf * is_recurrent


def _find_recurrent_states(name: str, matrix: np.ndarray) -> np.ndarray:
    """Return a mask of the states reachable from every state. Raise `ValueError` if it is empty."""
    is_recurrent = compute_reachability(matrix).all(-2)
    problem = "has more than one stationary distribution: pass a chain with one closed class"
    validate_condition(is_recurrent.any(-1), name, matrix, problem)
    return is_recurrent


def validate_unique_stationary_pmf(name: str, matrix: ResultArray) -> ResultArray:
    """Return `matrix`, raising `ValueError` if it is concrete and has several closed classes."""
    if not is_traced(matrix):
        _find_recurrent_states(name, matrix)
    return matrix


def validate_chain(
    generator: ArrayLike,
    rho: ArrayLike,
    initial: ArrayLike | None = None,
    **parameters: ResultArray,
) -> tuple[ResultArray, ResultArray]:
    """Validate a regime chain, and return rho Q and the initial pmf (by default, stationary).

    Each of `parameters` must be a scalar or have one row per regime.
    """
    generator = validate_generator("generator", generator)
    for name, value in parameters.items():
        if value.ndim:
            validate_length(name, value, len(generator))
    if initial is None:
        initial = stationary(validate_unique_stationary_pmf("generator", generator))
    validate_length("initial", initial := validate_pmfs("initial", initial, [1]), len(generator))
    return as_generator(validate_rho(rho, generator, ndim=[0]) * generator), initial


def compute_reachability(matrix: np.ndarray) -> np.ndarray:
    """Return a boolean matrix whose entry [i, j] is whether the chain can reach j from i."""
    is_reachable = (matrix > 0) | np.eye(matrix.shape[-1], dtype=bool)
    while not is_reachable.all():
        adjacency = is_reachable.astype(np.float32)
        if np.array_equal(is_reachable, extended := adjacency @ adjacency > 0):
            break
        is_reachable = extended
    return is_reachable


def as_generator[T: (np.ndarray, Array)](rates: T) -> T:
    """Return `rates` with the diagonal replaced so that each row sums to 0."""
    identity = np.eye(rates.shape[-1], dtype=bool)
    off_diagonal = rates * ~identity
    return off_diagonal - identity * off_diagonal.sum(-1, keepdims=True)


def compute_power_increment(
    increment: Array, n: Array, renormalize: Callable[[Array], Array] = jnp.asarray
) -> Array:
    """Return (I + increment)^n - I by repeated squaring, for n < 2^53.

    Omitting the identity preserves small entries. `renormalize` is applied after each squaring, to
    correct rounding errors.
    """

    def square(total: Array, increment: Array, n: Array) -> tuple[Array, Array, Array]:
        total = jnp.where(n % 2 == 1, total + increment + dot(total, increment), total)
        squared = renormalize(2 * increment + dot(increment, increment))
        return total, jnp.where(n > 1, squared, increment), n // 2

    def scan_body(carry: Any, _: None) -> tuple[Any, None]:
        return lax.cond(carry[2] > 0, square, lambda *carry: carry, *carry), None

    return lax.scan(scan_body, (jnp.zeros_like(increment), increment, n), length=53)[0][0]


def compute_joint_generator(increments: Array, rates: Array) -> Array:
    """Return the kernel minus the identity of the chain on (regime, x), flattened regime-major.

    In each step, x moves by I + `increments[regime]`, and then the regime moves by I + `rates`.
    """
    regime_count, state_count, _ = increments.shape
    kernel = (jnp.eye(regime_count) + rates)[:, None, :, None]
    generator = (
        kernel * increments[:, :, None] + rates[:, None, :, None] * jnp.eye(state_count)[:, None]
    )
    return generator.reshape(regime_count * state_count, -1)


def compute_scale(array: Array) -> Array:
    """Return max |array| with no gradient, for use as a scale factor that cancels in the result.

    The gradient of `max` would be NaN if XLA rounded its two uses of `array` differently.
    """
    return abs(lax.stop_gradient(array)).max()


def compute_joint_pmf(increments: Array, rates: Array, regime_pmf: Array) -> Array:
    """Return the stationary pmf [regime, x] of the chain of `compute_joint_generator`.

    The marginal `regime_pmf` is imposed as a constraint, so the system stays well conditioned for
    arbitrarily small `rates`.
    """
    regime_count, state_count, _ = increments.shape
    scale = jnp.maximum(compute_scale(increments), 1e-30)
    generator = compute_joint_generator(increments, rates)
    first_states = state_count * jnp.arange(regime_count)[:, None]
    constraints = scale * (jnp.arange(len(generator)) == first_states)
    system = jnp.repeat(constraints, state_count, axis=0) - generator
    return jnp.linalg.solve(system.T, dot(regime_pmf, constraints)).reshape(regime_count, -1)


def pad_to_length[T: (np.ndarray, Array)](pmfs: T, size: int) -> T:
    """Append zeros to the last axis of `pmfs` if it has fewer than `size` entries."""
    padding = [(0, 0)] * (pmfs.ndim - 1) + [(0, max(size - pmfs.shape[-1], 0))]
    return (jnp if is_traced(pmfs) else np).pad(pmfs, padding)


@jit_float64
@partial(jnp.vectorize, signature="(n,n)->(n)")
def _solve_by_block_elimination(matrix: Array) -> Array:
    """Return the stationary pmf by eliminating blocks of states, mostly with matrix products."""
    gains, block_size = [], max(4, -(-len(matrix) // 6))
    while (size := len(matrix)) > 1:
        k = max(size - block_size, 1)
        sojourn_times = _compute_sojourn_times(matrix[k:, k:], matrix[k:, :k].sum(1))
        gains.append(dot(matrix[:k, k:], sojourn_times))
        matrix = matrix[:k, :k] + dot(gains[-1], matrix[k:, :k])
    pmf = jnp.ones(1)
    for gain in reversed(gains):
        pmf = jnp.append(pmf, (pmf[:, None] * gain).sum(0))
        pmf /= pmf.sum()
    return pmf


def _compute_sojourn_times(rates: Array, exit_rates: Array) -> Array:
    """Return the expected time in state j, starting from i, before an exit (by Gauss-Jordan)."""
    states, min_rate = jnp.arange(len(rates)), jnp.finfo(rates.dtype).tiny ** 0.5

    def eliminate_state(carry: tuple[Array, Array], k: Array) -> tuple[tuple[Array, Array], None]:
        rates, exit_rates = carry
        is_pivot = states == k
        total_rate = jnp.maximum(jnp.where(states < k, rates[k], 0).sum() + exit_rates[k], min_rate)
        pivot_row = jnp.where(is_pivot, 1, rates[k]) / total_rate
        pivot_column = jnp.where(is_pivot, 1, rates[:, k])
        rates = jnp.where(is_pivot | is_pivot[:, None], 0, rates)
        rates += jnp.outer(pivot_column, pivot_row)
        return (rates, exit_rates + pivot_column * exit_rates[k] / total_rate), None

    return lax.scan(eliminate_state, (rates, exit_rates), states, reverse=True)[0][0]


def compute_skip_free_pmf(
    get_rates: Callable[[Array], Array], size: int, known_pmf: Array | None = None
) -> Array:
    """Return the stationary pmf of a chain that moves up by at most one state, in O(size) memory.

    `get_rates(j)` returns the rates out of state j. The states are solved in descending order, by
    equating the upward and downward flows between j and j + 1. Positive entries of `known_pmf` are
    taken as given, up to a common factor.
    """
    states = jnp.arange(size)
    known_pmf = jnp.zeros(size).at[-1].set(1) if known_pmf is None else known_pmf

    def solve_state(carry: Any, j: Array) -> tuple[Any, None]:
        pmf, inflow, scale = carry
        rates, downward_flow = get_rates(j), jnp.where(states <= j, inflow, 0).sum()
        upward_rate = jnp.where(known_pmf[j] > 0, 1, rates[jnp.minimum(j + 1, size - 1)])
        mass = jnp.where(known_pmf[j] > 0, known_pmf[j] * scale, downward_flow / upward_rate)
        rescaling = 1 / lax.stop_gradient(jnp.maximum(mass, 1))  # prevents overflow
        return (
            pmf.at[j].set(mass) * rescaling,
            (inflow + mass * rates) * rescaling,
            scale * rescaling,
        ), None

    initial_carry = jnp.zeros(size), jnp.zeros(size), jnp.ones(())
    pmf = lax.scan(solve_state, initial_carry, states, reverse=True)[0][0]
    return pmf / pmf.sum()
