"""The loop over a block's segments, which runs as one kernel."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxgraph.blocks.segments import Segments, SegmentUpdate
from jaxgraph.compiler.kernel import call_kernel
from jaxgraph.core.compensated import defer_compensation, flush_compensation


class MeasurementSchedule(NamedTuple):
    """When to measure within a block."""

    steps_to_measurement: Array | int
    every: Array | int
    row: Array | int | None  # of the records, for the next measurement; None for a `Summary`


def run_segments(
    segments: Segments,
    schedule: MeasurementSchedule,
    update: SegmentUpdate,
    measure: Callable[[Any, Array], Any],
    state: Any,
    records: Any,
) -> tuple[Any, Any]:
    """Apply `update(state, segment)` to each segment, and record `measure(state, segment)` if due.

    Return the new `state` and `records`.
    """

    def run_segment(segment: Array, carry: tuple[Any, ...]) -> tuple[Any, ...]:
        """Update the state over one segment, and record a measurement if one is due."""
        state, records, remaining_steps, row = carry
        state = update(state, segment)

        def record_measurement(segment: Array, records: Any) -> Any:
            # Tied to `segment`, or XLA would compute the estimates even when none is due.
            values = measure(lax.optimization_barrier((state, segment))[0], segment)
            if row is None:
                return jax.tree.map(lambda x, summary: summary.add(x), values, records)
            return jax.tree.map(
                lambda table, x: lax.dynamic_update_index_in_dim(table, x, row, 0), records, values
            )

        is_due = jnp.int32(remaining_steps == segments.length)
        # A loop of 0 or 1 iterations, because `cond` would copy the records.
        records = lax.fori_loop(segment, segment + is_due, record_measurement, records)
        remaining_steps += is_due * schedule.every - segments.length
        return state, records, remaining_steps, None if row is None else row + is_due

    def track_block(carry: tuple[Any, Any]) -> tuple[Any, None]:
        initial = *carry, schedule.steps_to_measurement, schedule.row
        return lax.fori_loop(jnp.int32(0), segments.segment_count, run_segment, initial)[:2], None

    (state, records), _ = call_kernel(track_block, (defer_compensation(state), records))
    return flush_compensation(state), records
