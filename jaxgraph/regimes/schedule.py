"""Regimes that switch at fixed steps."""

from itertools import pairwise

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxgraph.blocks.block import Block
from jaxgraph.core.component import component, set_frozen_fields
from jaxgraph.core.streams import UInt64Pair
from jaxgraph.core.types import NumericArray
from jaxgraph.core.validation import validate_condition, validate_integer


@component
class Schedule:
    """Start in `regimes[0]`, and be in `regimes[i + 1]` from step `jumps[i]` on.

    Args:
        regimes: The indices of the regimes, in the order in which they occur.
        jumps: The strictly increasing steps of the switches, one fewer than `regimes`.

    Example 3 of Hamdi et al. (2014) is:

    >>> Schedule([0, 1, 2], jumps=[3000, 6000]).regime_count
    3
    """

    regimes: tuple[int, ...]
    jumps: tuple[int, ...]

    def __post_init__(self) -> None:
        for name, minimum in ("regimes", 0), ("jumps", 1):
            values = getattr(self, name)
            problem = "is not a list: pass a list of integers"
            validate_condition(np.ndim(values) == 1, name, values, problem)
            integers = tuple(validate_integer(name, value, minimum) for value in values)
            set_frozen_fields(self, **{name: integers})
        problem = f"has {len(self.jumps)} steps for {len(self.regimes)} regimes: pass one fewer"
        validate_condition(len(self.jumps) == len(self.regimes) - 1, "jumps", self.jumps, problem)
        is_increasing = all(a < b for a, b in pairwise(self.jumps))
        problem = "is not strictly increasing: pass each step once, in order"
        validate_condition(is_increasing, "jumps", self.jumps, problem)

    @property
    def regime_count(self) -> int:
        """The highest regime index plus 1."""
        return max(self.regimes) + 1

    def get_statistics(self) -> "Schedule":
        """Return `self`, which is hashable and has the method of `ChainStatistics`."""
        return self

    def estimate_mean_upper_bound(self, values: np.ndarray, start: float, stop: float) -> float:
        """Return the exact mean of `values[regime]` over steps [start, stop)."""
        durations = np.diff(np.clip([0, *self.jumps, np.inf], start, stop))
        return values[list(self.regimes)] @ durations / (stop - start)

    def build_sampler(self) -> "ScheduleSampler":
        """Return the schedule as arrays, with the interface of `ChainSampler`."""
        halves = np.divmod(np.array((0, *self.jumps), np.int64), 2**32)
        start_steps = UInt64Pair(*np.array(halves, np.uint32))
        return ScheduleSampler(np.array(self.regimes, np.int32), start_steps)


@component
class ScheduleSampler:
    """Looks up a schedule's regimes: `regimes[i]` begins at `start_steps[i]`. It ignores keys."""

    regimes: NumericArray
    start_steps: UInt64Pair

    def sample_initial_regime(self, key: UInt64Pair) -> Array:
        """Return the regime at step 0."""
        return self.regimes[0]

    def sample_block(self, block: Block, regime: Array, key: UInt64Pair) -> Array:
        """Return the regime at each step of `block` and the step after, starting from `regime`."""
        size, first = block.shape.padded_length, block.first_step
        low = self.start_steps.low - first.low
        high = self.start_steps.high - first.high - (self.start_steps.low < first.low)
        offsets = jnp.where((high == 0) & (low > 0) & (low < size), low, size).astype("int32")
        increments = (
            jnp.zeros(size, "int32").at[offsets[1:]].add(jnp.diff(self.regimes), mode="drop")
        )
        return regime + jnp.cumsum(increments, dtype="int32")
