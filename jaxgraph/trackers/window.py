"""The empirical distribution of the most recent observations."""

from dataclasses import field
from typing import ClassVar, NamedTuple, override

import jax.numpy as jnp
from jax import Array, lax

from jaxgraph.blocks.block import MAX_BLOCK_STEPS, BlockShape
from jaxgraph.blocks.segments import Segments, SegmentUpdate
from jaxgraph.core.component import component, set_frozen_fields
from jaxgraph.core.types import ArrayField, NumericArray, OptionalArrayField, as_field_default
from jaxgraph.core.validation import validate_integer
from jaxgraph.trackers.initial_estimates import make_initial_pmf, validate_start_pmf
from jaxgraph.trackers.tracker import Tracker, validate_category


class SlidingWindowState(NamedTuple):
    history: Array  # a ring buffer of observations plus 1, with 0 in empty slots
    position: Array  # the next index to write in `history`
    counts: Array  # of each category in the window


@component
class SlidingWindow(Tracker):
    """The empirical distribution of the last `length` observations.

    After the integer observations y[1], ..., y[n]:

        x = (one_hot(y[n - length + 1]) + ... + one_hot(y[n])) / length

    Args:
        length: The number of observations in the window, an integer of at most 10^7.
        start: The distribution that replaces each term before the first observation. The default
            is `one_hot(1)`, as for `EWMA`.

    >>> from jaxgraph import track
    >>> track(SlidingWindow(2), [0, 0, 1], like=[0, 0]).estimate.tolist()
    [[0.5, 0.5], [1.0, 0.0], [0.5, 0.5]]
    """

    length: ArrayField
    start: OptionalArrayField = as_field_default(None)
    _buffer_capacity: int = field(init=False, repr=False)

    shared_fields: ClassVar[tuple[str, ...]] = ("history", "position")
    is_categorical = True

    def __post_init__(self) -> None:
        length = validate_integer("length", self.length, maximum=10**7)
        min_capacity = length + BlockShape(1, MAX_BLOCK_STEPS).padded_length
        # The exponent is odd, so that a wider range of lengths reuses the same compiled code.
        capacity = 2 ** (min_capacity.bit_length() | 1)
        set_frozen_fields(self, length=length, _buffer_capacity=capacity)
        set_frozen_fields(self, start=validate_start_pmf(self.start))

    @property
    @override
    def window_lengths(self) -> tuple[NumericArray, ...]:
        return (self.length,)

    @property
    @override
    def relaxation_time(self) -> float:
        return float(self.length)

    @override
    def init(self, like: Array, key: Array) -> SlidingWindowState:
        history = jnp.zeros(self._buffer_capacity, "int32")
        return SlidingWindowState(history, jnp.int32(0), like.astype("int32"))

    @override
    def update(self, window: SlidingWindowState, observation: Array) -> SlidingWindowState:
        validate_category(self, observation)
        history, position, counts = window
        index_mask, entry = self._buffer_capacity - 1, _encode_entries(observation, len(counts))
        history = lax.dynamic_update_index_in_dim(history, entry, position, 0)
        expired_entry = history[(position - self.length) & index_mask]
        counts = _add_count(_add_count(counts, entry, 1), expired_entry, -1)
        return SlidingWindowState(history, (position + 1) & index_mask, counts)

    @override
    def estimate(self, window: SlidingWindowState) -> Array:
        empty_slot_count = self.length - window.counts.sum()
        initial_pmf = make_initial_pmf(self.start, window.counts)
        return (window.counts + empty_slot_count * initial_pmf) * (1 / self.length)

    @override
    def begin_block(
        self, window: SlidingWindowState, observations: Array, segments: Segments
    ) -> tuple[SlidingWindowState, SegmentUpdate]:
        """Write the block to the shared history first, so that each window only reads from it."""
        index_mask, offsets = (
            self._buffer_capacity - 1,
            jnp.arange(observations.size, dtype="int32"),
        )
        entries = _encode_entries(observations, len(window.counts))
        # Entries past `step_count` are overwritten before they are read.
        history = window.history.at[(window.position + offsets) & index_mask].set(entries)
        step_count = segments.segment_count * segments.length

        def update_segment(state: SlidingWindowState, segment: Array) -> SlidingWindowState:
            def add_new_entry(step: Array, counts: Array) -> Array:
                return _add_count(counts, entries[jnp.uint32(step)], 1)

            def remove_expired_entry(step: Array, counts: Array) -> Array:
                index = (window.position + step - self.length) & index_mask
                return _add_count(counts, history[jnp.uint32(index)], -1)

            # Separate loops: across a bank, additions vectorise and removals are scatters.
            bounds = segment * segments.length, (segment + 1) * segments.length
            counts = lax.fori_loop(*bounds, add_new_entry, state.counts)
            return state._replace(counts=lax.fori_loop(*bounds, remove_expired_entry, counts))

        position = (window.position + step_count) & index_mask
        return SlidingWindowState(history, position, window.counts), update_segment


def _encode_entries(observations: Array, bins: int) -> Array:
    """Return the entries of `history` for `observations`, with 0 for any that is out of range."""
    return jnp.where(observations < bins, jnp.int32(observations + 1), 0)


def _add_count(counts: Array, entry: Array, change: int) -> Array:
    """Add `change` to the count of category `entry - 1`, unless `entry` is 0 (an empty slot)."""
    return counts.at[jnp.uint32(entry - 1)].add(jnp.where(entry > 0, change, 0), mode="clip")
