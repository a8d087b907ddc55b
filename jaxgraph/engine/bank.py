"""A bank: trackers that differ only in their parameters, vectorised over one observation stream."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxgraph.blocks.segments import Segments
from jaxgraph.core.component import component
from jaxgraph.core.precision import is_traced
from jaxgraph.engine.segments import MeasurementSchedule, run_segments
from jaxgraph.trackers.tracker import Tracker

type BankMeasure = Callable[[Any, Any, Any, Array], Any]
"""(tracker, its state, its target override or None, segment index) -> the values to record."""


@component
class Bank:
    """Stacked trackers. Their leaves, records and unshared states have an extra last axis.

    Attributes:
        trackers: One tracker, whose leaves are stacked.
        target_overrides: Each tracker's own target, which replaces the source's; or None.
        indices: Each tracker's index in the experiment's list.
    """

    trackers: Tracker
    target_overrides: Any
    indices: tuple[int, ...]

    @classmethod
    def from_trackers(
        cls, trackers: Sequence[Tracker], target_overrides: Sequence[Any], indices: Sequence[int]
    ) -> Self:
        """Stack the elements of `trackers` and `target_overrides` at `indices`."""
        pairs = [(trackers[i], target_overrides[i]) for i in indices]
        stack: Any = jnp.stack if is_traced(pairs) else np.stack
        stacked_trackers, stacked_targets = jax.tree.map(lambda *leaves: stack(leaves, -1), *pairs)
        return cls(stacked_trackers, stacked_targets, tuple(indices))

    def init(self, like: Any, key: Array) -> Any:
        """Return the initial states. `like` is a target filled with zeros."""

        def init_tracker(tracker: Tracker) -> Any:
            return tracker.init(like, key)

        state_axes: Any = -1
        if self.trackers.shared_fields:
            first = jax.tree.map(lambda leaf: leaf[..., 0], self.trackers)
            state_axes = self._get_state_axes(jax.eval_shape(init_tracker, first))
        return jax.vmap(init_tracker, -1, state_axes, axis_size=len(self.indices))(self.trackers)

    def measure_once(self, state: Any, observation: Any, measure: BankMeasure) -> Any:
        """Return one measurement of each tracker, from which to take the records' types.

        It also traces `update`, which validates the type of `observation`.
        """

        def measure_tracker(tracker: Tracker, target_override: Any, state: Any) -> Any:
            tracker.update(state, observation)
            return measure(tracker, state, target_override, jnp.int32(0))

        axes = -1, -1, self._get_state_axes(state)
        measure_all = jax.vmap(measure_tracker, axes, -1, axis_size=len(self.indices))
        return measure_all(self.trackers, self.target_overrides, state)

    def run_block(
        self,
        state: Any,
        records: Any,
        observations: Any,
        segments: Segments,
        schedule: MeasurementSchedule,
        measure: BankMeasure,
    ) -> tuple[Any, Any]:
        """Return the state and the records after a block's `observations`."""

        def run_tracker(
            tracker: Tracker, target_override: Any, state: Any, records: Any
        ) -> tuple[Any, Any]:
            def measure_state(state: Any, segment: Array) -> Any:
                return measure(tracker, state, target_override, segment)

            state, update = tracker.begin_block(state, observations, segments)
            shared = {name: getattr(state, name) for name in tracker.shared_fields}
            state = _replace_fields(state, dict.fromkeys(shared))
            state, records = run_segments(segments, schedule, update, measure_state, state, records)
            return _replace_fields(state, shared), records

        axes = self._get_state_axes(state), -1
        run_all = jax.vmap(run_tracker, (-1, -1, *axes), axes, axis_size=len(self.indices))
        return run_all(self.trackers, self.target_overrides, state, records)

    def _get_state_axes(self, state: Any) -> Any:
        axes = jax.tree.map(lambda _: -1, state)
        return _replace_fields(axes, dict.fromkeys(self.trackers.shared_fields))


def _replace_fields(state: Any, fields: dict[str, Any]) -> Any:
    return state._replace(**fields) if fields else state
