"""A replica's run in loops of static length, which reverse-mode differentiation requires."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxgraph.blocks.block import BlockShape
from jaxgraph.blocks.segments import MAX_SEGMENT_LENGTH, Segments
from jaxgraph.core.compensated import defer_compensation, flush_compensation
from jaxgraph.core.derivatives import scan_with_checkpoints
from jaxgraph.core.streams import StreamId, UInt64Pair
from jaxgraph.engine.context import bind_measure
from jaxgraph.engine.experiment import Experiment
from jaxgraph.engine.schedule import RunSchedule
from jaxgraph.sources.stepping import advance_block


class _Carry(NamedTuple):
    step: UInt64Pair
    regime: Array
    source: Any
    tracker: Any


def run_differentiably(
    experiment: Experiment, key: UInt64Pair, schedule: RunSchedule
) -> tuple[Any, Any]:
    """Return the final state of the source, and the records of the experiment's only tracker.

    The source runs as kernels and the tracker in XLA. A gradient runs each block three times, and
    stores O(sqrt(steps)) states.
    """
    process, (bank,) = experiment.process, experiment.banks
    tracker, target = jax.tree.map(lambda x: x[..., 0], (bank.trackers, bank.target_overrides))
    sample_count = process.sample_count or 1
    max_length = MAX_SEGMENT_LENGTH // sample_count

    def run_block(carry: _Carry, shape: BlockShape) -> tuple[_Carry, Any]:
        """Return the carry after a full block, and a measurement after each of its segments."""
        (count, length), steps = shape, jnp.int32(shape.step_count)
        arguments = carry.source, carry.regime, key, carry.step, steps, shape
        source, output, regimes = advance_block(experiment.regime_sampler, process, *arguments)
        measure = bind_measure(
            experiment.measure, process, source, output, regimes, jnp.int32(length)
        )
        sizes: Any = length, count, length  # with Python integers, the tracker's loops are scans
        inputs = experiment.get_tracker_inputs(output, Segments(*sizes))
        state, update = tracker.begin_block(carry.tracker, *inputs)

        def run_segment(state: Any, segment: Array) -> tuple[Any, Any]:
            state = update(state, segment)
            return state, measure(tracker, state, target, segment)

        segment_indices = jnp.arange(count, dtype="int32")
        state, rows = lax.scan(run_segment, defer_compensation(state), segment_indices)
        return _Carry(
            carry.step.add(steps), regimes[steps], source, flush_compensation(state)
        ), rows

    run_checkpointed = jax.checkpoint(run_block, prevent_cse=False, static_argnums=1)

    def run_intervals(length: int, count: int, carry: _Carry, _: Any = None) -> tuple[_Carry, Any]:
        """Run `count` intervals of `length`, or one that exceeds a segment, and measure each."""
        block_count, remainder = divmod(length - 1, max_length)
        if block_count:
            shape = BlockShape(1, max_length)
            step = lambda carry, _: (run_checkpointed(carry, shape)[0], None)  # noqa: E731
            carry, _ = scan_with_checkpoints(step, carry, None, block_count)
        return run_checkpointed(carry, BlockShape(count, remainder + 1))

    regime = experiment.regime_sampler.sample_initial_regime(key)
    state = tracker.init(process.make_zero_target(), key.fold_in(StreamId.TRACKER).to_key())
    carry = _Carry(
        UInt64Pair.from_int(0), regime, process.init(key, regime, experiment.shape), state
    )
    if schedule.burn_in:
        carry, _ = run_intervals(schedule.burn_in, 1, carry)
    row_count, max_count = schedule.measurement_count, experiment.shape.segment_count
    counts = range(max_count if schedule.every <= max_length else 1, 0, -1)
    count = next(n for n in counts if row_count % n == 0)
    step = partial(run_intervals, schedule.every, count)
    carry, rows = scan_with_checkpoints(step, carry, None, row_count // count)
    return carry.source, jax.tree.map(lambda x: x.reshape(row_count, *x.shape[2:]), rows)
