"""Argument validation. Each `ValueError` names the argument and its value, and has a hint.

A validator takes the argument's `name` and `value`, and returns the converted value. `ndim` lists
the allowed numbers of axes. A check on a tracer cannot raise, so an invalid tracer becomes NaN.
"""

import reprlib
from collections.abc import Collection, Mapping
from functools import partial
from numbers import Real
from typing import Any, NoReturn, cast

import jax
import jax.numpy as jnp
import numpy as np

from jaxgraph.core.complex_numbers import get_scalar_type
from jaxgraph.core.precision import is_traced
from jaxgraph.core.types import NumericArray, ResultArray

SUM_TOLERANCE = 1e-6
"""The tolerance of a sum, relative to the magnitudes of its terms. It admits float32 input."""

_NDIM_DESCRIPTIONS = "a number", "a list of numbers", "a matrix", "a list of matrices"


class NoFormulaError(ValueError):
    """No exact formula applies to the arguments, or evaluating it would take too long."""


def raise_value_error(name: str, value: Any, problem: str) -> NoReturn:
    """Raise `ValueError("name=value problem.")`, with a long `value` abbreviated."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    text = reprlib.repr(value)
    text = f"{type(value).__name__}(...)" if "\n" in text else text
    raise ValueError(f"{name}={text} {problem}.")


def validate_condition[T](condition: Any, name: str, value: T, problem: str) -> T:
    """Return `value` if all of `condition` is true. Otherwise raise, or return NaN if traced."""
    if condition is True:
        return value
    if is_traced(condition):
        return cast(T, jnp.where(jnp.all(condition), cast(jax.Array, value), jnp.nan))
    if not np.asarray(condition).all():
        raise_value_error(name, value, problem)
    return value


def validate_finite_array(
    name: str, value: Any, ndim: Collection[int] | None = None, *, allow_complex: bool = False
) -> ResultArray:
    """Require finite numbers. Return a read-only float64 or complex128 copy, or else a tracer."""
    allowed = [_NDIM_DESCRIPTIONS[n] for n in ndim] if ndim else ["a number", "an array of numbers"]
    hint = f"pass {' or '.join(allowed)}"
    try:
        array: Any = jnp.asarray(value) if is_traced(value) else np.array(value)
    except ValueError:
        raise_value_error(name, value, f"has rows of unequal length: {hint}")
    is_real = not np.iscomplexobj(array) if is_traced(array) else array.dtype.kind in "iuf"
    if not (is_real or (allow_complex and np.iscomplexobj(array))):
        raise_value_error(name, value, f"is not real-valued: {hint}")
    if array.size == 0 or (ndim and array.ndim not in ndim):
        raise_value_error(name, value, f"has shape {array.shape}: {hint}")
    array = array.astype(get_scalar_type(array), copy=False)
    if isinstance(array, np.ndarray):
        array.flags.writeable = False
    is_finite = (jnp if is_traced(array) else np).isfinite(array)
    return validate_condition(is_finite, name, array, "is not finite: pass finite numbers")


def validate_probabilities(
    name: str, value: Any, ndim: Collection[int] | None = None
) -> ResultArray:
    """Require numbers in [0, 1]."""
    array = validate_finite_array(name, value, ndim)
    problem = "is outside [0, 1]: pass probabilities from 0 to 1"
    return validate_condition((array >= 0) & (array <= 1), name, array, problem)


def validate_step_size(name: str, value: Any, ndim: Collection[int] | None = None) -> ResultArray:
    """Require numbers in (0, 1]."""
    array = validate_finite_array(name, value, ndim)
    problem = "is outside (0, 1]: pass a step size above 0 and at most 1"
    return validate_condition((array > 0) & (array <= 1), name, array, problem)


def validate_positive(name: str, value: Any, ndim: Collection[int] | None = None) -> ResultArray:
    """Require finite numbers above 0."""
    array = validate_finite_array(name, value, ndim)
    return validate_condition(array > 0, name, array, "is not positive: pass a number above 0")


def validate_nonnegative(name: str, value: Any, ndim: Collection[int] | None = None) -> ResultArray:
    """Require finite numbers of at least 0."""
    array = validate_finite_array(name, value, ndim)
    return validate_condition(array >= 0, name, array, "is negative: pass 0 or more")


def validate_pytree(name: str, value: Any, *, allow_complex: bool = False) -> Any:
    """Apply `validate_finite_array` to each leaf of `value`, treating a list as a leaf."""
    validate_leaf = partial(validate_finite_array, name, allow_complex=allow_complex)
    return jax.tree.map(validate_leaf, value, is_leaf=lambda x: isinstance(x, list))


def validate_covariance(name: str, value: Any, size: int | None = None) -> ResultArray:
    """Require a Hermitian positive definite matrix or, if `size` is given, a scalar or diagonal."""
    matrix = validate_finite_array(
        name, value, [2] if size is None else [0, 1, 2], allow_complex=True
    )
    if size and matrix.ndim:
        validate_length(name, matrix, size)
    matrix = validate_square(name, matrix * np.eye(size) if size and matrix.ndim < 2 else matrix)
    hint = "pass a covariance matrix"
    is_hermitian = abs(matrix - matrix.conj().T) <= SUM_TOLERANCE * abs(matrix).max()
    problem = f"is not {'Hermitian' if np.iscomplexobj(matrix) else 'symmetric'}: {hint}"
    matrix = validate_condition(is_hermitian, name, matrix, problem)
    min_eigenvalue = (jnp if is_traced(matrix) else np).linalg.eigvalsh(matrix)[0]
    return validate_condition(min_eigenvalue > 0, name, matrix, f"is not positive definite: {hint}")


def validate_pmfs(name: str, value: Any, ndim: Collection[int]) -> ResultArray:
    """Require probability vectors along the last axis."""
    pmfs = validate_probabilities(name, value, ndim)
    return _validate_row_sums(name, pmfs, 1, "divide each row by its sum")


def validate_length(name: str, vector: NumericArray, size: int) -> None:
    """Require `len(vector) == size`."""
    validate_condition(len(vector) == size, name, vector, f"has {len(vector)} entries: pass {size}")


def validate_square(name: str, matrix: ResultArray) -> ResultArray:
    """Require the last two axes of `matrix` to have equal lengths."""
    if matrix.ndim < 2 or matrix.shape[-1] != matrix.shape[-2]:
        raise_value_error(name, matrix, f"has shape {matrix.shape}: pass a square matrix")
    return matrix


def validate_rate_matrix(name: str, value: Any, ndim: Collection[int] | None = None) -> ResultArray:
    """Require square matrices with nonnegative off-diagonal entries."""
    matrix = validate_square(name, validate_finite_array(name, value, ndim))
    is_valid = (matrix >= 0) | np.eye(matrix.shape[-1], dtype=bool)
    problem = "has a negative off-diagonal entry: pass rates of 0 or more"
    return validate_condition(is_valid, name, matrix, problem)


def validate_generator(name: str, value: Any) -> ResultArray:
    """Require a rate matrix whose rows sum to 0."""
    hint = (
        "set each diagonal entry to minus the sum of the rest of its row, or pass a transition "
        "matrix to `MarkovChain.from_transition`"
    )
    return _validate_row_sums(name, validate_rate_matrix(name, value, [2]), 0, hint)


def validate_rho(
    value: Any,
    generator: NumericArray,
    base_diagonal: NumericArray | float = 1,
    ndim: Collection[int] = (),
) -> ResultArray:
    """Require rho >= 0 and `base_diagonal + rho * diag(generator)` >= 0, to float32 rounding."""
    rho, exit_rates = validate_nonnegative("rho", value, ndim), -generator.diagonal()
    is_valid = rho[..., None] * exit_rates <= base_diagonal * (1 + 2.0**-22)
    if not (is_traced(is_valid) or is_valid.all()):
        can_exit = exit_rates > 0
        max_rho = np.min((base_diagonal / np.where(can_exit, exit_rates, 1))[can_exit])
        problem = f"makes a self-transition probability negative: pass at most {max_rho:g}"
        raise_value_error("rho", rho, problem)
    return validate_condition(is_valid, "rho", rho, "")


def _validate_row_sums(name: str, array: ResultArray, expected_sum: int, hint: str) -> ResultArray:
    sums = array.sum(-1)
    is_close = abs(sums - expected_sum) <= SUM_TOLERANCE * abs(array).sum(-1)
    actual_sum = "" if is_traced(sums) else f"{np.ravel(sums)[np.argmin(is_close)]:.9g}"
    problem = f"has a row that sums to {actual_sum}, not {expected_sum}: {hint}"
    return validate_condition(is_close, name, array, problem)


def validate_integer(name: str, value: Any, minimum: int = 1, maximum: int = 2**62) -> int:
    """Require a concrete integer in [minimum, maximum]. An integral float such as 1e5 is valid."""
    if is_traced(value):
        problem = "is traced, but it sets an array size: pass a Python int, static under jit"
        raise_value_error(name, value, problem)
    number: Any = value.item() if getattr(value, "shape", None) == () else value
    is_integer = isinstance(number, Real) and not isinstance(number, bool) and number % 1 == 0
    if not (is_integer and number >= minimum):
        raise_value_error(name, value, f"is not allowed: pass an integer of at least {minimum:,}")
    if number > maximum:
        raise_value_error(name, value, f"exceeds the limit: pass at most {maximum:,}")
    return int(number)


def validate_seed(value: Any) -> int:
    """Require an integer in [0, 2^64)."""
    return validate_integer("seed", value, 0, 2**64 - 1)


def validate_flag(name: str, value: Any) -> bool:
    """Require a value equal to False or True."""
    return bool(validate_choice(name, value, (False, True)))


def validate_choice(name: str, value: Any, options: Collection[Any]) -> Any:
    """Require a value equal to one of `options`."""
    if value not in list(options):
        raise_value_error(name, value, f"is not known: choose from {', '.join(map(repr, options))}")
    return value


def validate_mapping(name: str, value: Any, example: str) -> None:
    """Require a mapping. The error message shows `example`."""
    if not isinstance(value, Mapping):
        raise_value_error(name, value, f"is not a dict: pass one such as {example}")


def validate_broadcast(**arrays: NumericArray) -> None:
    """Require the shapes of `arrays`, keyed by argument name, to broadcast together."""
    try:
        np.broadcast_shapes(*(array.shape for array in arrays.values()))
    except ValueError:
        shapes = ", ".join(f"{name} has shape {array.shape}" for name, array in arrays.items())
        raise ValueError(f"{shapes}: pass equal lengths, or scalars.") from None
