"""Batched maximum-likelihood estimation of a discrete power law, with the search for x_min."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxgraph.core.precision import jit_float64
from jaxgraph.fitting.samples import Sample
from jaxgraph.fitting.zeta import compute_scaled_zeta

_ENTRIES_PER_BATCH = 2**14
_BOUND_OFFSETS = 0, 1, 3, 7, 15, 31  # indices after x_min at which the distance is bounded


def fit_samples(samples: Sequence[Sample], x_min: int | None) -> np.ndarray:
    """Return the exponent, its standard error, x_min, tail size and distance, as [field, sample].

    Array shapes are padded to a few sizes, so that compiled code is reused.
    """
    max_length = max(len(sample.values) for sample in samples) + 1
    granularity = 1 << max(max_length.bit_length() - 2, 6)
    padded_length = -(-max_length // granularity) * granularity
    batch_size = max(_ENTRIES_PER_BATCH // padded_length, 1)
    shape = -(-len(samples) // batch_size) * batch_size, padded_length
    padded_values, padded_counts = np.ones(shape), np.zeros(shape)
    for i, (values, counts) in enumerate(samples):
        if x_min is not None:  # x_min is the first value, even with a count of 0
            values, counts = (
                np.r_[x_min, values[values > x_min]],
                np.r_[counts[values == x_min].sum(), counts[values > x_min]],
            )
        padded_values[i, : len(values)], padded_counts[i, : len(values)] = values, counts
    arrays = (x.reshape(-1, batch_size, padded_length) for x in (padded_values, padded_counts))
    results = [_fit_batch(*batch, x_min is None) for batch in zip(*arrays, strict=True)]
    return np.hstack(results)[:, : len(samples)]


@jit_float64
def compute_survival(exponent: Array, x_min: Array, values: Array) -> Array:
    """Return zeta(exponent, values) / zeta(exponent, x_min), which is P(X >= values)."""
    numerator = (values / x_min) ** -exponent * compute_scaled_zeta(exponent, values)
    return numerator / compute_scaled_zeta(exponent, x_min)


@jit_float64
def _fit_batch(values: Array, counts: Array, search_x_min: Array) -> Array:
    return jax.vmap(_fit_sample, (0, 0, None), 1)(values, counts, search_x_min)


def _fit_sample(x: Array, counts: Array, search_x_min: Array) -> Array:
    """Fit one histogram. The candidates for x_min are all of `x` if `search_x_min`, else `x[0]`."""
    indices, logs = jnp.arange(len(x)), jnp.log(x)
    tail, log_sum, distinct_count = (
        lax.cumsum(y, reverse=True) for y in (counts, counts * logs, jnp.sign(counts))
    )
    is_candidate = (distinct_count > 1) & ((search_x_min > 0) | (indices == 0))
    mean_log = jnp.where(is_candidate, log_sum / tail - logs, 1)
    exponent, information = _maximize_likelihood(x, mean_log)
    scale = compute_scaled_zeta(exponent, x)

    def compute_cdf_error(start: Array, index: Array) -> Array:
        """Return the larger |fitted - empirical CDF| on the two sides of `x[index]`."""
        mass = jnp.exp(exponent[start] * (logs[start] - logs[index])) / scale[start]
        below = mass * compute_scaled_zeta(exponent[start], x[index]) - tail[index] / tail[start]
        above = below - mass + counts[index] / tail[start]
        is_in_tail = (index >= start) & (counts[index] > 0)
        return jnp.where(is_in_tail, jnp.maximum(abs(below), abs(above)), 0)

    def refine_smallest_bound(state: tuple[Array, Array]) -> tuple[Array, Array]:
        bounds, is_exact = state
        best = bounds.argmin()
        distance = compute_cdf_error(best, indices).max()
        return bounds.at[best].set(distance), is_exact.at[best].set(True)

    # Branch and bound: a few values give a lower bound on each candidate's distance, and the
    # smallest bound is replaced by its exact distance until the smallest is exact.
    bound_indices = jnp.minimum(indices + jnp.array(_BOUND_OFFSETS)[:, None], len(x) - 1)
    bounds = jnp.where(is_candidate, compute_cdf_error(indices, bound_indices).max(0), jnp.inf)
    bounds, _ = lax.while_loop(
        lambda state: ~state[1][state[0].argmin()], refine_smallest_bound, (bounds, ~is_candidate)
    )
    fields = jnp.stack([exponent, (tail * information) ** -0.5, x, tail, bounds])
    return jnp.where(is_candidate.any(), fields[:, bounds.argmin()], jnp.nan)


def _maximize_likelihood(x_min: Array, mean_log: Array) -> tuple[Array, Array]:
    """Return the exponent at which E log(X / x_min) = `mean_log`, and the Fisher information."""

    def compute_mean_log(exponent: Array) -> Array:
        ones = jnp.ones_like(exponent)
        return -jax.jvp(lambda a: jnp.log(compute_scaled_zeta(a, x_min)), [exponent], [ones])[1]

    def take_newton_step(_: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
        """Step in log(exponent - 1), in which the logarithm of the mean is nearly linear."""
        exponent = state[0]
        mean, derivative = jax.jvp(compute_mean_log, [exponent], [jnp.ones_like(exponent)])
        step = jnp.log(mean_log / mean) * mean / derivative / (exponent - 1)
        return 1 + (exponent - 1) * jnp.exp(step), -derivative

    # Start from the geometric distribution with this mean, which is exact as x_min grows.
    spacing = jnp.log1p(1 / x_min)
    initial = 1 + jnp.log1p(spacing / mean_log) / spacing
    return lax.fori_loop(0, 5, take_newton_step, (initial, initial))
