"""The exact MSE of least mean squares (LMS) with independent Gaussian inputs, at any rho.

Complex inputs are circular. They differ from real ones only in `part_count`, the number of real
Gaussians in one input, which makes E|u|^4 = (1 + 2 / part_count) (E|u|^2)^2.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxgraph.analytic.markov import dot, stationary
from jaxgraph.analytic.tracking import compute_lag_error, compute_target_variance
from jaxgraph.core.complex_numbers import count_parts, split_parts
from jaxgraph.core.precision import jit_float64
from jaxgraph.core.types import ArrayLike, ResultArray
from jaxgraph.core.validation import (
    validate_broadcast,
    validate_covariance,
    validate_finite_array,
    validate_generator,
    validate_length,
    validate_nonnegative,
    validate_positive,
    validate_rho,
)


def lms_mse(
    weights: ArrayLike,
    generator: ArrayLike,
    step_size: ArrayLike,
    rho: ArrayLike,
    *,
    covariance: ArrayLike = 1.0,
    noise_variance: ArrayLike,
) -> tuple[ResultArray, ResultArray]:
    """Return the steady-state weight error and excess error of LMS on a switching regression.

    Args:
        weights: The true weights, as [regime, tap]. If they or `covariance` have a complex dtype,
            the inputs and the noise are circular complex Gaussians, as in `Regression`.
        generator: The matrix Q of the regime chain, whose kernel is I + rho Q.
        step_size, rho: The step size and the switching rate. They broadcast.
        covariance: The covariance R of the independent Gaussian inputs: a scalar, a diagonal or a
            matrix.
        noise_variance: The variance of the output noise.

    Returns:
        E|e|^2 and E[e'R conj(e)], for e = estimate - `weights[regime]`. Both are `inf` for step
        sizes at or above `lms_step_bound`.

    >>> lms_mse([[1.0]], [[0]], step_size=0.5, rho=0, noise_variance=1)
    (np.float64(1.0), np.float64(1.0))
    """
    weights = validate_finite_array("weights", weights, [2], allow_complex=True)
    generator = validate_generator("generator", generator)
    validate_length("weights", weights, len(generator))
    covariance = validate_covariance("covariance", covariance, weights.shape[1])
    noise = validate_nonnegative("noise_variance", noise_variance, [0])
    step_size, rho = validate_positive("step_size", step_size), validate_rho(rho, generator)
    validate_broadcast(step_size=step_size, rho=rho)
    return compute_lms_mse(
        weights, covariance, noise, generator, stationary(generator), step_size, rho
    )


def lms_step_bound(covariance: ArrayLike) -> ResultArray:
    """Return the step size mu at and above which the MSE of LMS diverges.

    It is the smallest root of sum_k mu lam_k / (2 - 2 mu lam_k) = 1. For circular complex inputs,
    the denominator is 2 - mu lam_k.

    Args:
        covariance: The covariance matrix of the independent Gaussian inputs, with eigenvalues
            lam_k. The inputs are complex if its dtype is.

    >>> lms_step_bound([[1, 0], [0, 1]]).round(9)
    np.float64(0.5)
    """
    return _solve_step_bound(validate_covariance("covariance", covariance))


def compute_loop_gain[T: (np.ndarray, Array)](
    eigenvalues: T, step_size: T | float, part_count: int
) -> T:
    """Return the fraction of its excess error that LMS feeds back. Stability requires below 1.

    `eigenvalues` are those of the input covariance, which must be below `part_count / step_size`.
    """
    gains = step_size * eigenvalues
    return (gains / (2 - 2 * gains / part_count)).sum()


@jit_float64
def compute_lms_mse(
    weights: Array,
    covariance: Array,
    noise_variance: Array,
    generator: Array,
    regime_pmf: Array,
    step_size: Array,
    rho: Array,
    *,
    average: bool = False,
) -> tuple[Array, Array]:
    """Return `lms_mse` without validation, for regimes with the stationary `regime_pmf`.

    With `average`, the target is the mean of `weights` under `regime_pmf`.
    """
    eigenvalues, eigenvectors = jnp.linalg.eigh(covariance)
    modes = split_parts(dot(weights, eigenvectors).T)  # [mode, regime, part]
    part_count = modes.shape[-1]

    def compute_mse(mu: Array, rho: Array) -> tuple[Array, Array]:
        contraction = 1 - mu * eigenvalues / part_count
        loop_gain = compute_loop_gain(eigenvalues, mu, part_count)
        compute_lags = jax.vmap(compute_lag_error, (0, None, None, 0, None))
        lags = compute_lags(modes, generator, regime_pmf, mu * eigenvalues, rho)
        lag_term = (eigenvalues * lags / contraction).sum()
        excess_mse = (loop_gain * noise_variance + lag_term) / (1 - loop_gain)
        mode_errors = (mu * (noise_variance + excess_mse) / 2 + lags) / contraction
        if average:
            variances = jax.vmap(compute_target_variance, (0, None))(modes, regime_pmf)
            mode_errors += variances - 2 * lags
        mode_errors = jnp.where((loop_gain >= 1) | (contraction.min() <= 0), jnp.inf, mode_errors)
        return mode_errors.sum(), (eigenvalues * mode_errors).sum()

    return jnp.vectorize(compute_mse, signature="(),()->(),()")(step_size, rho)


@jit_float64
def _solve_step_bound(covariance: Array) -> Array:
    """Solve for a loop gain of 1 by Newton's method from above, which convexity makes monotone."""
    eigenvalues, part_count = jnp.linalg.eigvalsh(covariance), count_parts(covariance)

    def apply_newton_step(_: int, mu: Array) -> Array:
        loop_gain, slope = jax.value_and_grad(compute_loop_gain, 1)(eigenvalues, mu, part_count)
        return mu - (loop_gain - 1) / slope

    upper_bound = 2 / jnp.maximum(eigenvalues.sum(), (1 + 2 / part_count) * eigenvalues[-1])
    return lax.fori_loop(0, 12, apply_newton_step, upper_bound)
