"""One replica's run, as a pure function of its key."""

from collections.abc import Callable
from dataclasses import field, replace
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxgraph.blocks.block import MAX_BLOCK_STEPS, BlockShape
from jaxgraph.blocks.segments import Segments
from jaxgraph.core.compensated import Compensated, Summary
from jaxgraph.core.component import component
from jaxgraph.core.streams import StreamId, UInt64Pair
from jaxgraph.engine.bank import Bank
from jaxgraph.engine.context import MeasurementContext, bind_measure
from jaxgraph.engine.schedule import ChunkSchedule
from jaxgraph.engine.segments import MeasurementSchedule, run_segments
from jaxgraph.regimes import RegimeSampler
from jaxgraph.regimes.control_variates import ControlVariates
from jaxgraph.sources.process import BlockOutput, Process
from jaxgraph.sources.stepping import advance_block
from jaxgraph.trackers.traced import wrap_user_tracker


class ReplicaState(NamedTuple):
    """The loop carry of one replica, including its measurements so far."""

    key: UInt64Pair
    regime: Array
    source: Any
    trackers: tuple[Any, ...]  # for each bank
    control_variates: Any
    records: tuple[Any, ...]  # for each bank, or one if there is no bank
    control_records: Any


@component
class Experiment:
    """A source's process, the trackers that observe it, and what to record.

    Attributes:
        measure: Returns the pytree to record at each measurement.
        row_count: The number of measurements to keep; None keeps only their `Summary`.
        control_variates: Statistics of the regime path to record as well, or None.
    """

    regime_sampler: RegimeSampler
    process: Process
    banks: list[Bank]
    measure: Callable[[MeasurementContext], Any]
    row_count: int | None
    shape: BlockShape = field(metadata={"static": True})
    control_variates: ControlVariates | None = None

    @property
    def uses_sequential_batching(self) -> bool:
        """Whether, on a CPU, a loop over replicas is faster than SIMD lanes."""
        has_block_form = any(bank.trackers.has_block_form for bank in self.banks)
        return self.process.uses_sequential_batching or has_block_form

    def wrap_user_trackers(self) -> Self:
        """Return a copy in which users' trackers compare by their traces."""

        def identify_bank(bank: Bank) -> Bank:
            types = self.process.make_zero_target(), self.process.get_observation_type()
            return replace(bank, trackers=wrap_user_tracker(bank.trackers, *types, is_bank=True))

        return replace(self, banks=[*map(identify_bank, self.banks)])

    def init(self, key: UInt64Pair) -> ReplicaState:
        """Return the state at step 0, with records of zeros."""
        regime = self.regime_sampler.sample_initial_regime(key)
        source = self.process.init(key, regime, self.shape)
        tracker_key, like = key.fold_in(StreamId.TRACKER).to_key(), self.process.make_zero_target()
        trackers = tuple(bank.init(like, tracker_key) for bank in self.banks)

        def measure_once() -> tuple[Any, ...]:
            length = jnp.int32(1)
            arguments = self.regime_sampler, self.process, source, regime, key
            _, output, regimes = advance_block(*arguments, key, length, self.shape)
            measure = bind_measure(self.measure, self.process, source, output, regimes, length)
            observation = jax.tree.map(lambda x: x[0], output.observations)
            pairs = zip(self.banks, trackers, strict=True)
            records = tuple(bank.measure_once(x, observation, measure) for bank, x in pairs)
            return records or (measure(None, None, None, length),)

        def make_records(value: Any) -> Any:
            if self.row_count is None:
                return Summary.from_zeros(jnp.zeros(value.shape, value.dtype))
            return jnp.zeros((self.row_count, *value.shape), value.dtype)

        records = jax.tree.map(make_records, jax.eval_shape(measure_once))
        controls = control_records = None
        if self.control_variates:
            controls = self.control_variates.init(regime)
            values = self.control_variates.measure(controls, regime)
            control_records = Compensated.from_value(jnp.zeros_like(values))
        return ReplicaState(key, regime, source, trackers, controls, records, control_records)

    def run(self, state: ReplicaState, chunk: ChunkSchedule) -> ReplicaState:
        """Return the state after the steps of `chunk`, which run block by block."""

        def run_block(carry: tuple[ReplicaState, Array, Array, Array]) -> tuple[Any, ...]:
            state, offset, steps_to_measurement, row = carry
            max_length = self.shape.segment_length
            # A block of one short segment aligns the later segments with the measurements.
            remainder = steps_to_measurement % max_length
            length = jnp.where(remainder > 0, remainder, self.shape.step_count)
            length = jnp.minimum(length, chunk.steps - offset)
            arguments = self.regime_sampler, self.process, state.source, state.regime, state.key
            first_step = chunk.first_step.add(offset)
            source, output, regimes = advance_block(*arguments, first_step, length, self.shape)

            segment_count = -(-length // max_length)
            segments = Segments(max_length, segment_count, jnp.minimum(length, max_length))
            first_row = None if self.row_count is None else row
            schedule = MeasurementSchedule(steps_to_measurement, chunk.every, first_row)
            state = state._replace(regime=regimes[length], source=source)
            state = self._run_trackers(state, output, regimes, segments, schedule)
            state = self._run_control_variates(state, regimes, segments, schedule)
            count = jnp.maximum((length - steps_to_measurement) // chunk.every + 1, 0)
            steps_to_measurement += count * chunk.every - length
            return state, offset + length, steps_to_measurement, row + count

        initial = state, jnp.int32(0), jnp.int32(chunk.steps_to_measurement), jnp.int32(chunk.row)
        return lax.while_loop(lambda carry: carry[1] < chunk.steps, run_block, initial)[0]

    def _run_trackers(
        self,
        state: ReplicaState,
        output: BlockOutput,
        regimes: Array,
        segments: Segments,
        schedule: MeasurementSchedule,
    ) -> ReplicaState:
        """Update and measure each bank over one block; with no bank, measure the source alone."""
        measure = bind_measure(
            self.measure, self.process, state.source, output, regimes, segments.length
        )
        if not self.banks:
            functions = lambda *_: None, lambda _, i: measure(None, None, None, i)
            _, records = run_segments(segments, schedule, *functions, None, *state.records)
            return state._replace(records=(records,))
        bank_inputs = zip(self.banks, state.trackers, state.records, strict=True)
        observations, segments = self.get_tracker_inputs(output, segments)
        if count := self.process.sample_count:
            # Clipped to fit in int32: a measurement this far away is in a later block.
            distance, every = (count * jnp.minimum(x, 2 * MAX_BLOCK_STEPS) for x in schedule[:2])
            schedule = MeasurementSchedule(distance, every, schedule.row)
        results = [
            bank.run_block(bank_state, records, observations, segments, schedule, measure)
            for bank, bank_state, records in bank_inputs
        ]
        trackers, records = zip(*results, strict=True)
        return state._replace(trackers=trackers, records=records)

    def _run_control_variates(
        self, state: ReplicaState, regimes: Array, segments: Segments, schedule: MeasurementSchedule
    ) -> ReplicaState:
        """Update and measure any control variates over one block."""
        if (variates := self.control_variates) is None:
            return state

        def update_controls(controls: Array, segment: Array) -> Array:
            is_full_segment = segments.length == segments.max_length
            final_regime = regimes[(segment + 1) * segments.length]
            return variates.update(controls, final_regime, is_full_segment)

        def measure_controls(controls: Array, segment: Array) -> Array:
            return variates.measure(controls, regimes[(segment + 1) * segments.length])

        functions = update_controls, measure_controls
        initial = state.control_variates, state.control_records
        controls, records = run_segments(segments, schedule, *functions, *initial)
        return state._replace(control_variates=controls, control_records=records)

    def get_tracker_inputs(self, output: BlockOutput, segments: Segments) -> tuple[Any, Segments]:
        """Return a block's observations, and its `segments` counted in observations."""
        if (count := self.process.sample_count) is None:
            return output.observations, segments
        max_length, segment_count, length = segments
        observations = output.observations[:MAX_BLOCK_STEPS]  # a block has no more, but padding
        return observations, Segments(max_length * count, segment_count, length * count)
