"""Sampling from categorical distributions, with float32 relative accuracy for rare outcomes."""

import jax
import jax.numpy as jnp
from jax import Array, lax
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

    cdf: Array
    outcomes: Array
    size: int

    @classmethod
    def from_probabilities(cls, pmfs: NumericArray) -> "Categorical":
        """Build the tables for the probability vectors along the last axis of `pmfs`."""
        cdf, outcomes = _build_tables(cast_to_float32(pmfs))
        return cls(cdf, outcomes, pmfs.shape[-1])

    def sample(self, row: ArrayLike, uniform: Array) -> Array:
        """Return the outcome of `row` for a `uniform` draw in [0, 1), by binary search.

        The tables are only indexed, so they may be arrays or Refs.
        """
        # An unsigned index needs no check for negative values.
        index, size = jnp.uint32(row * self.size), self.size
        while size > 1:
            half = size // 2
            index += jnp.uint32(half) * (self.cdf[index + half - 1] <= uniform)
            size -= half
        return self.outcomes[index]

    def get_self_transition_threshold(self) -> Array:
        """For transition matrices, return u such that no draw of at least u changes any state."""
        cdf, outcomes = (table.reshape(-1, self.size) for table in (self.cdf, self.outcomes))
        is_mode_diagonal = outcomes[:, -1] == jnp.arange(len(outcomes)) % self.size
        return jnp.where(is_mode_diagonal, cdf[:, :-1].max(1, initial=0), 1).max()


@jax.jit
def _build_tables(pmfs: Array) -> tuple[Array, Array]:
    """Return the `cdf` and `outcomes` of a `Categorical`."""
    # `cumsum` would add in an order that depends on the device, and so round differently.
    cdf = lax.associative_scan(jnp.add, jnp.sort(pmfs), axis=pmfs.ndim - 1)
    return cdf.ravel(), jnp.argsort(pmfs).astype("int32").ravel()
