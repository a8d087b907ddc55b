"""The exact MSE of a sliding-window mean of independent samples from a switching pmf."""

import jax.numpy as jnp
from jax import Array

from jaxgraph.analytic.markov import compute_power_increment, dot, validate_chain
from jaxgraph.analytic.tracking import build_linear_system, compute_jump_terms
from jaxgraph.core.precision import jit_float64
from jaxgraph.core.types import ArrayLike, ResultArray
from jaxgraph.core.validation import validate_condition, validate_finite_array, validate_pmfs


def window_mse(
    pmfs: ArrayLike, generator: ArrayLike, length: ArrayLike, rho: ArrayLike
) -> ResultArray:
    """Return the steady-state MSE of the mean of the last W independent samples.

    It is V / W + W^-2 sum_{k=1..W} k E|G[regime_0] - G[regime_k]|^2, with G and V as in `ewma_mse`.

    Args:
        pmfs, generator: As in `ewma_mse`.
        length: The window length W, as an integer from 1 to 1e8 or an array of them.
        rho: The switching rate, a scalar.

    Returns:
        The MSE, with the shape of `length`.

    >>> window_mse([[0.5, 0.5]], [[0]], length=10, rho=0).round(6)
    np.float64(0.05)
    """
    pmfs, length = validate_pmfs("pmfs", pmfs, [2]), validate_finite_array("length", length)
    is_valid = (length >= 1) & (length <= 1e8) & (length % 1 == 0)
    length = validate_condition(
        is_valid, "length", length, "must contain only integers from 1 to 1e8"
    )
    rates, regime_pmf = validate_chain(generator, rho, pmfs=pmfs)
    return compute_window_mse(pmfs, rates, regime_pmf, pmfs[0], length, length)


@jit_float64
def compute_window_mse(
    pmfs: Array, rates: Array, regime_pmf: Array, start: Array, length: Array, step: Array
) -> Array:
    """Return the MSE after `step` updates of a window filled with `start`, without validation."""
    variance, mean_jump, mean_squared_jump, jump_cross_terms = compute_jump_terms(pmfs, rates)

    @jnp.vectorize
    def compute_mse(length: Array, step: Array) -> Array:
        """Add the samples from oldest to newest. Each adds h to the accumulated weight w."""
        h, sample_count = 1 / length, jnp.minimum(step, length)

        def compute_increment(
            _: Array, bias: Array, w_bias: Array, weighted_pmfs: Array
        ) -> tuple[Array, ...]:
            # `weighted_pmfs` is the regime pmf times 1, w and w^2. `bias` is as for the EWMA,
            # and `w_bias` is w times that.
            pmf, w_pmf = weighted_pmfs[0], weighted_pmfs[1]
            weight_increment = jnp.stack([0 * pmf, h * pmf, 2 * h * w_pmf + h**2 * pmf])
            weighted_pmfs, w_bias = weighted_pmfs + weight_increment, w_bias + h * bias
            jump_bias = (weighted_pmfs[:, :, None, None] * jump_cross_terms).sum(1)
            noise = h**2 * weighted_pmfs[0] * variance + weighted_pmfs[2] * mean_squared_jump
            return (
                2 * jnp.trace(w_bias) + noise.sum(),
                dot(rates.T, bias) + jump_bias[1],
                h * bias + dot(rates.T, w_bias) + jump_bias[2],
                weight_increment + dot(weighted_pmfs, rates),
            )

        # The regime pmf at the oldest sample in the window.
        pmf = regime_pmf + dot(regime_pmf, compute_power_increment(rates, step - sample_count))
        w = 1 - sample_count / length
        errors = w * (start - pmfs)
        bias = pmf[:, None] * dot(errors, mean_jump.T)
        weighted_pmfs = jnp.stack([pmf, w * pmf, w * w * pmf])
        mse = (pmf[:, None] * errors**2).sum()
        moments, matrix = build_linear_system(compute_increment, mse, bias, w * bias, weighted_pmfs)
        return moments[0] + dot(compute_power_increment(matrix, sample_count)[0], moments)

    return compute_mse(length, step)
