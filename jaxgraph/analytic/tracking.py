"""The exact MSE of an exponentially weighted moving average (EWMA) of independent samples.

The MSE at step n is E|x_n - G[regime_n]|^2, where G[i] is the pmf of regime i and x_n is the
estimate after samples 0 to n - 1. The formulas avoid forming I + rho Q or powers of 1 - step_size,
which would lose small rates to rounding.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree
from jax.scipy.special import xlog1py

from jaxgraph.analytic.markov import (
    as_generator,
    compute_power_increment,
    compute_scale,
    dot,
    stationary,
)
from jaxgraph.core.precision import jit_float64
from jaxgraph.core.types import ArrayLike, ResultArray
from jaxgraph.core.validation import (
    validate_broadcast,
    validate_condition,
    validate_finite_array,
    validate_generator,
    validate_length,
    validate_pmfs,
    validate_rho,
    validate_step_size,
)


def ewma_mse(
    pmfs: ArrayLike, generator: ArrayLike, step_size: ArrayLike, rho: ArrayLike
) -> ResultArray:
    """Return the steady-state MSE, E|x - G[regime]|^2, of an EWMA of independent samples.

    For the step size eps, it is (eps V + 2 <X, -rho Q (eps I - (1 - eps) rho Q)^-1 X>) / (2 - eps).
    V is the mean variance of a one-hot sample, X is G minus its mean, and the inner product is
    weighted by the regimes' stationary pmf.

    Args:
        pmfs: G, the pmf of the samples in each regime, as [regime, value].
        generator: The matrix Q of the regime chain, whose kernel is I + rho Q. For an arbitrary
            kernel A, pass A - I and rho = 1.
        step_size, rho: The step size and the switching rate. They broadcast.

    Returns:
        The MSE, with the broadcast shape of `step_size` and `rho`.

    >>> ewma_mse([[0.9, 0.1], [0.5, 0.5]], [[-1, 1], [1, -1]], step_size=0.1, rho=0.01).round(5)
    np.float64(0.03217)
    """
    pmfs, generator, step_size, rho = _validate_arguments(pmfs, generator, step_size, rho)
    return compute_steady_ewma_mse(pmfs, generator, stationary(generator), step_size, rho)


def ewma_mse_at(
    pmfs: ArrayLike,
    generator: ArrayLike,
    step_size: ArrayLike,
    rho: ArrayLike,
    *,
    initial: ArrayLike,
    start: ArrayLike,
    step: ArrayLike,
) -> ResultArray:
    """Return the MSE of an EWMA of independent samples after `step` updates, in O(log step) time.

    Args:
        pmfs, generator, step_size, rho: As in `ewma_mse`.
        initial: The pmf of the initial regime.
        start: The initial estimate.
        step: The number of updates, as a non-negative integer or an array of them.

    Returns:
        The MSE, with the broadcast shape of `step_size`, `rho` and `step`.

    >>> ewma_mse_at([[0.5, 0.5]], [[0]], 0.5, 0, initial=[1], start=[1, 0], step=[0, 1])
    array([0.5 , 0.25])
    """
    pmfs, generator, step_size, rho = _validate_arguments(pmfs, generator, step_size, rho)
    initial, start = (
        validate_pmfs("initial", initial, [1]),
        validate_finite_array("start", start, [1]),
    )
    validate_length("initial", initial, len(pmfs))
    validate_length("start", start, pmfs.shape[1])
    step = validate_finite_array("step", step)
    is_valid = (step >= 0) & (step % 1 == 0)
    step = validate_condition(is_valid, "step", step, "must contain only non-negative integers")
    validate_broadcast(step_size=step_size, rho=rho, step=step)
    return compute_mean_ewma_mse(pmfs, generator, initial, start, step_size, rho, step, 0, 1)


def _validate_arguments(
    pmfs: ArrayLike, generator: ArrayLike, step_size: ArrayLike, rho: ArrayLike
) -> list[ResultArray]:
    pmfs, generator = validate_pmfs("pmfs", pmfs, [2]), validate_generator("generator", generator)
    problem = f"has {len(pmfs)} rows: pass one for each of the {len(generator)} regimes"
    validate_condition(len(pmfs) == len(generator), "pmfs", pmfs, problem)
    step_size, rho = validate_step_size("step_size", step_size), validate_rho(rho, generator)
    validate_broadcast(step_size=step_size, rho=rho)
    return [pmfs, generator, step_size, rho]


@jit_float64
def compute_steady_ewma_mse(
    pmfs: Array,
    generator: Array,
    regime_pmf: Array,
    step_size: Array,
    rho: Array,
    *,
    average: bool = False,
) -> Array:
    """Return `ewma_mse` without validation, for regimes with the stationary `regime_pmf`.

    With `average`, the target is the mean of `pmfs` under `regime_pmf`.
    """
    variance = (regime_pmf * _compute_sample_variances(pmfs)).sum()

    @jnp.vectorize
    def compute_mse(eps: Array, rho: Array) -> Array:
        lag = compute_lag_error(pmfs, generator, regime_pmf, eps, rho)
        error = (eps * variance + 2 * lag) / (2 - eps)
        return error + compute_target_variance(pmfs, regime_pmf) - 2 * lag if average else error

    return compute_mse(step_size, rho)


def compute_lag_error(
    values: Array, generator: Array, regime_pmf: Array, eps: Array, rho: Array
) -> Array:
    """Return the lag term of the MSE for an EWMA, with step size `eps`, of `values[regime]`.

    It is the variance of `values[regime]` minus its covariance with that EWMA.
    """
    generator, centred = as_generator(generator), values - dot(regime_pmf, values)
    # The rank-one shift makes the generator nonsingular, and does not change the solution.
    shift = compute_scale(generator) * regime_pmf
    resolvent = eps * jnp.eye(len(regime_pmf)) + rho * (shift - (1 - eps) * generator)
    solution = jnp.linalg.solve(resolvent, centred)
    return -rho * (dot(regime_pmf * centred.T, generator).T * solution).sum()


def compute_target_variance(values: Array, regime_pmf: Array) -> Array:
    """Return the variance of `values[regime]` under `regime_pmf`, summed over the entries."""
    return dot(regime_pmf, (values - dot(regime_pmf, values)) ** 2).sum()


@jit_float64
def compute_mean_ewma_mse(
    pmfs: Array, generator: Array, regime_pmf: Array, start: Array, *rates_and_steps: Array
) -> Array:
    """Return an EWMA's MSE, averaged over equally spaced measurements, without validation.

    `regime_pmf` and `start` are the initial regime pmf and estimate. `rates_and_steps` are
    step_size, rho, first_step, every and measurement_count, which broadcast.
    """

    @jnp.vectorize
    def compute_mse(
        eps: Array, rho: Array, first_step: Array, every: Array, measurement_count: Array
    ) -> Array:
        moments, increment = _build_ewma_system(pmfs, rho * generator, regime_pmf, start, eps)
        moments += dot(compute_power_increment(increment, first_step), moments)
        # An extra state accumulates the MSE, which is moments[0], over the measurements.
        augmented = jnp.pad(compute_power_increment(increment, every), (0, 1)).at[-1, 0].set(1)
        sum_weights = compute_power_increment(augmented, measurement_count)[-1, :-1]
        return (sum_weights * moments).sum() / measurement_count

    return compute_mse(*rates_and_steps)


@jit_float64
def compute_ewma_mse_curve(
    pmfs: Array,
    generator: Array,
    regime_pmf: Array,
    start: Array,
    *rates_and_steps: Array,
    measurement_count: int,
) -> Array:
    """Return an EWMA's MSE at each of equally spaced measurements, without validation.

    `regime_pmf` and `start` are the initial regime pmf and estimate. `rates_and_steps` are
    step_size, rho, first_step and every, which broadcast. The measurements are on the last axis.
    """

    @partial(jnp.vectorize, signature="(),(),(),()->(n)")
    def compute_mse(eps: Array, rho: Array, first_step: Array, every: Array) -> Array:
        moments, increment = _build_ewma_system(pmfs, rho * generator, regime_pmf, start, eps)
        moments += dot(compute_power_increment(increment, first_step), moments)
        increment = compute_power_increment(increment, every)
        return lax.scan(
            lambda z, _: (z + dot(increment, z), z[0]), moments, length=measurement_count
        )[1]

    return compute_mse(*rates_and_steps)


@jit_float64
def compute_scheduled_mse(
    pmfs: Array, jumps: Array, start: Array, rate: Array, step: Array, *, is_window: bool
) -> Array:
    """Return the MSE at each `step` if `pmfs[i]` is sampled until `jumps[i]`, without validation.

    `rate` is the step size of an EWMA, or the inverse length of a sliding window.
    """
    steps_since_jump = jnp.maximum(step[:, None] - jnp.append(0, jumps), 0)
    if is_window:
        weight = jnp.minimum(steps_since_jump * rate, 1)
        squared_weight = weight * rate
    else:
        weight = -jnp.expm1(xlog1py(steps_since_jump, -rate))
        squared_weight = weight * (2 - weight) * rate / (2 - rate)
    # `weight` and `squared_weight` are sums over the samples since each jump.
    residual_weight = (step[:, None] >= jnp.append(0, jumps)) - weight
    bias = dot(residual_weight, jnp.diff(pmfs, axis=0, prepend=start[None]))
    variance_changes = jnp.diff(_compute_sample_variances(pmfs), prepend=0)
    return (bias**2).sum(1) + dot(squared_weight, variance_changes)


def compute_jump_terms(pmfs: Array, rates: Array) -> tuple[Array, Array, Array, Array]:
    """Return the per-regime moments that drive the error recursion.

    A switch from regime i to j adds the jump G[i] - G[j] to the error x - G[regime]. The results
    are the variance of a sample, the mean jump per step, the mean squared jump, and the cross terms
    [i, j, l] = rates[i, j] (G[i] - G[j]) . mean_jump[l].
    """
    differences = pmfs[:, None] - pmfs
    mean_jump = (rates[..., None] * differences).sum(1)
    jump_cross_terms = rates[..., None] * dot(differences, mean_jump.T)
    mean_squared_jump = (rates * (differences**2).sum(-1)).sum(1)
    return _compute_sample_variances(pmfs), mean_jump, mean_squared_jump, jump_cross_terms


def build_linear_system(
    compute_increment: Callable[..., Any], *initial_moments: Array
) -> tuple[Array, Array]:
    """Return `initial_moments` flattened to z, and the matrix D of the recursion `z <- z + D z`.

    `compute_increment` is the linear function from the moments to their change in one step.
    """
    moments, unravel = ravel_pytree(initial_moments)
    return moments, jax.jacfwd(lambda z: ravel_pytree(compute_increment(*unravel(z)))[0])(moments)


def _compute_sample_variances(pmfs: Array) -> Array:
    """Return 1 - |pmf|^2, which also holds for any vector with the same norm as the pmf."""
    return jnp.maximum(1 - (pmfs**2).sum(-1), 0)


def _build_ewma_system(
    pmfs: Array, rates: Array, regime_pmf: Array, start: Array, eps: Array
) -> tuple[Array, Array]:
    """Return the initial moments z and the matrix D of `z <- z + D z`, where z[0] is the MSE."""
    rates = as_generator(rates)
    variance, mean_jump, mean_squared_jump, jump_cross_terms = compute_jump_terms(pmfs, rates)

    def compute_increment(mse: Array, bias: Array, regime_pmf: Array) -> tuple[Array, Array, Array]:
        # bias[i, l] is E[(x - G[i]) . mean_jump[l] 1{regime = i}].
        noise_term = (regime_pmf * (eps**2 * variance + mean_squared_jump)).sum()
        return (
            -eps * (2 - eps) * mse + 2 * (1 - eps) * jnp.trace(bias) + noise_term,
            -eps * bias
            + (1 - eps) * dot(rates.T, bias)
            + (regime_pmf[:, None, None] * jump_cross_terms).sum(0),
            dot(regime_pmf, rates),
        )

    errors = start - pmfs
    bias = regime_pmf[:, None] * dot(errors, mean_jump.T)
    return build_linear_system(
        compute_increment, (regime_pmf[:, None] * errors**2).sum(), bias, regime_pmf
    )
