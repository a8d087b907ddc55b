"""Sampling from categorical distributions, with float32 relative accuracy for rare outcomes."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxgraph.core.component import component
from jaxgraph.core.precision import cast_to_float32
from jaxgraph.core.types import NumericArray


@component
class Categorical:
    """Tables for inverse transform sampling from each of several probability vectors (rows).

    Outcomes are sorted by ascending probability, so that rare ones get intervals near 0, where
    float32 has the highest resolution. The most probable outcome absorbs the rounding error.

    Attributes:
        cdf: The cumulative probabilities of each row's sorted outcomes, flattened.
        outcomes: The outcome for each element of `cdf`.
        size: The number of outcomes in a row.
    """

    cdf: NumericArray
    outcomes: NumericArray
    size: int

    @classmethod
    def from_probabilities(cls, pmfs: NumericArray) -> "Categorical":
        """Build the tables for the probability vectors along the last axis of `pmfs`."""
        pmfs = cast_to_float32(pmfs)
        xp = pmfs.__array_namespace__()
        cdf, outcomes = _compute_prefix_sums(xp.sort(pmfs)), xp.argsort(pmfs, stable=True)
        return cls(cdf.ravel(), outcomes.astype("int32").ravel(), pmfs.shape[-1])

    def sample(self, row: ArrayLike, uniform: Array) -> Array:
        """Return the outcome of `row` for a `uniform` draw in [0, 1), by binary search.

        The tables are only indexed, so they may be arrays or Refs.
        """
        tables = self.cdf, self.outcomes
        cdf, outcomes = (jnp.asarray(x) if isinstance(x, np.ndarray) else x for x in tables)
        # An unsigned index needs no check for negative values.
        index, size = jnp.uint32(row * self.size), self.size
        while size > 1:
            half = size // 2
            index += jnp.uint32(half) * (cdf[index + half - 1] <= uniform)
            size -= half
        return outcomes[index]

    def get_self_transition_threshold(self) -> Array:
        """For transition matrices, return u such that no draw of at least u changes any state."""
        cdf, outcomes = (table.reshape(-1, self.size) for table in (self.cdf, self.outcomes))
        is_mode_diagonal = outcomes[:, -1] == jnp.arange(len(outcomes)) % self.size
        return jnp.where(is_mode_diagonal, cdf[:, :-1].max(1, initial=0), 1).max()


def _compute_prefix_sums(values: Any) -> Any:
    """Return the `cumsum` of the last axis, added in pairs so that NumPy and any device agree."""
    if (size := values.shape[-1]) == 1:
        return values
    odd_sums = _compute_prefix_sums(values[..., :-1:2] + values[..., 1::2])
    even_sums = odd_sums[..., : (size - 1) // 2] + values[..., 2::2]
    sums = values.__array_namespace__().concat([values[..., :1], even_sums, odd_sums], axis=-1)
    indices = np.arange(size)
    return sums[..., indices // 2 + indices % 2 * ((size + 1) // 2)]
