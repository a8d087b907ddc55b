"""The division of a run into chunks."""

from hypothesis import given
from hypothesis import strategies as st

from jaxgraph.blocks.block import BlockShape
from jaxgraph.engine.schedule import RunSchedule


@given(st.integers(0, 2**40), st.integers(1, 2**34), st.integers(0, 2**41), st.integers(1, 2**20))
def test_chunks_are_correct_beyond_32_bits(burn_in, measurement_count, first_step, block_count):
    schedule = RunSchedule(burn_in, 100 * measurement_count, 100)
    first_step %= schedule.total_steps
    chunk = schedule.get_chunk(first_step, block_count, BlockShape(1, 100))
    assert int(chunk.first_step.high) * 2**32 + int(chunk.first_step.low) == first_step
    assert 0 < chunk.steps <= min(schedule.total_steps - first_step, 2**30)

    next_measurement_step = burn_in + 100 * (max(first_step - burn_in, 0) // 100 + 1)
    expected, actual = next_measurement_step - first_step, chunk.steps_to_measurement
    assert actual == expected or (actual > chunk.steps and actual % 100 == expected % 100)
