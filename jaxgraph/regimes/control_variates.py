"""Statistics of the regime path whose means are known, to serve as control variates."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxgraph.core.component import component
from jaxgraph.core.types import NumericArray
from jaxgraph.regimes.chain import MarkovChain

_MIN_STEP_SIZE = 1e-3  # limits the rounding error of a float32 moving average


@component
class ControlVariates:
    """The lag errors of noise-free trackers that observe the regime once per segment.

    Entry [k, i] of a state is the exponential moving average, with step size k, of the distance
    from the past regimes to regime i. Row 0 is constant at 1, so it measures each regime's
    occupancy. States are stored flattened.

    Attributes:
        distances: The distance between each pair of regimes, scaled to a maximum of 1.
        step_sizes: The step size of each row of a state.
        conditional_means: The expected state, given each current regime.
        means: The expected value of `measure`.
    """

    distances: NumericArray
    step_sizes: NumericArray
    conditional_means: NumericArray
    means: NumericArray

    @classmethod
    def from_chain(
        cls,
        chain: MarkovChain,
        distances: np.ndarray,
        segment_length: int,
        time_constants: np.ndarray,
    ) -> "ControlVariates":
        """Return control variates with exact means.

        Args:
            chain: A chain that starts in its stationary distribution.
            distances: The squared distance between the targets of each pair of regimes.
            segment_length: The number of steps between updates.
            time_constants: The time constant of each moving average, in steps.
        """
        pmf, identity = chain.initial_law, np.eye(chain.regime_count)
        segment_kernel = np.linalg.matrix_power(chain.kernel, segment_length)
        reversed_kernel = segment_kernel.T * pmf / pmf[:, None]
        step_sizes = np.maximum(segment_length / time_constants, _MIN_STEP_SIZE)
        distances = distances / (distances.max() or 1)
        rows = [
            np.linalg.solve(identity - (1 - step_size) * reversed_kernel, step_size * distances)
            for step_size in step_sizes
        ]
        conditional_means = np.stack([np.ones_like(distances), *rows], axis=1)
        means = np.einsum("i,iki->ki", pmf, conditional_means).ravel()[1:]
        return cls(distances, np.append(0, step_sizes), conditional_means, means)

    def init(self, regime: Array) -> Array:
        """Return the expected state, given the current `regime`."""
        return jnp.asarray(self.conditional_means)[regime].ravel()

    def update(self, state: Array, regime: Array, is_full_segment: Array) -> Array:
        """Advance `state` by one segment. A partial segment resets it, to keep `means` exact."""
        state = state.reshape(len(self.step_sizes), -1)
        updated = state + self.step_sizes[:, None] * (self.distances[regime] - state)
        return jnp.where(is_full_segment, updated.ravel(), self.init(regime))

    def measure(self, state: Array, regime: Array) -> Array:
        """Return `state`, zeroed outside the column of `regime`, without its first entry.

        That entry is redundant, because the regimes' occupancies sum to 1.
        """
        indicator = jax.nn.one_hot(regime, len(self.distances), dtype=state.dtype)
        return (state * jnp.tile(indicator, len(self.step_sizes)))[1:]
