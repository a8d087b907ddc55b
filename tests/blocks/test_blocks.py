"""Candidate masks, and the event loop against a step-by-step reference."""

from functools import partial

import jax
import numpy as np
import pytest
from helpers import assert_mean
from hypothesis import example, given
from hypothesis import strategies as st

from jaxgraph.blocks.block import Block, BlockShape
from jaxgraph.blocks.events import pipeline_draws, run_steps
from jaxgraph.compiler import call_ref_kernel
from jaxgraph.core.streams import UInt64Pair

pytestmark = pytest.mark.core

SHAPE = BlockShape(1, 96)
RATES = st.floats(0, 1, width=32)


def sample_candidates(first_step, step_count, min_rate):
    """Return a flag for each step, and the rate at which they are set."""
    block = Block(UInt64Pair.from_int(first_step), step_count, BlockShape(1, step_count))
    mask, rate = block.sample_candidate_mask(UInt64Pair.from_int(7), np.float32(min_rate))
    return np.unpackbits(np.asarray(mask).view(np.uint8), bitorder="little")[:step_count], rate


@pytest.mark.parametrize(
    ("min_rate", "expected_rate"), [(0, 1 / 256), (0.03, 1 / 32), (0.5, 0.5), (0.6, 1)]
)
def test_candidates_occur_at_the_returned_rate(min_rate, expected_rate):
    flags, rate = sample_candidates(0, 2**23, min_rate)
    assert rate == expected_rate
    assert_mean(flags, expected_rate)


@given(RATES)
def test_rate_is_the_smallest_sufficient_power_of_one_half(min_rate):
    _, rate = sample_candidates(0, 200, min_rate)
    assert rate == min(0.5**k for k in range(9) if 0.5**k >= min_rate)


@given(st.integers(0, 2**62), st.integers(1, 199), RATES)
@example(3, 77, 0.5)
@example(2**32 - 50, 77, 0.5)
@example(2**35 - 50, 77, 0.5)
def test_candidates_are_independent_of_block_boundaries(first_step, offset, min_rate):
    flags, shifted_flags = (
        sample_candidates(first_step + x, 200, min_rate)[0] for x in (0, offset)
    )
    np.testing.assert_array_equal(flags[offset:], shifted_flags[:-offset])


@given(st.integers(0, 2**40), st.sampled_from([1, 2, 31, 33]))
def test_candidates_of_a_short_block_match_those_of_a_long_one(first_step, step_count):
    short, long = (sample_candidates(first_step, count, 0.5)[0] for count in (step_count, 200))
    np.testing.assert_array_equal(short, long[:step_count])


@pytest.mark.parametrize("first_step", [3, 2**32 - 50, 2**35 - 50])
def test_candidates_depend_on_the_high_half_of_the_step_number(first_step):
    flags, later_flags = (sample_candidates(first_step + x, 200, 0.5)[0] for x in (0, 2**32))
    assert (flags != later_flags).any()


@partial(jax.jit, static_argnames=["lookahead", "should_observe"])
def hash_events(event_mask, step_count, lookahead, should_observe):
    """Return an order-sensitive hash of the events' steps, and `hash + step` at each step."""

    def run_block(refs, event_mask, steps):
        state, observations = refs

        def apply_event(step):
            state[...] = (31 * state[...] + step + 1) % 65521

        output = observations if should_observe else None
        run_steps(
            step_count, event_mask, apply_event, lambda i: state[...] + i, output, lookahead, steps
        )

    initial = np.int32(0), np.zeros(SHAPE.padded_length, "int32")
    steps = np.arange(SHAPE.padded_length, dtype="int32")
    return call_ref_kernel(run_block, initial, event_mask, steps)[0]


@pytest.mark.parametrize(
    ("lookahead", "should_observe"), [(1, True), (5, True), (32, True), (32, False)]
)
@given(st.integers(0, SHAPE.step_count), st.sets(st.integers(0, SHAPE.padded_length - 1)))
@example(SHAPE.step_count, set())
@example(SHAPE.step_count, {0, 31, 32, 95, 96})
@example(SHAPE.step_count, set(range(SHAPE.padded_length)))
def test_run_steps_matches_a_sequential_loop(lookahead, should_observe, step_count, event_steps):
    expected_state, expected_observations = 0, []
    for step in range(step_count):
        expected_observations.append(expected_state + step)
        if step in event_steps:
            expected_state = (31 * expected_state + step + 1) % 65521

    flags = [step in event_steps for step in range(SHAPE.padded_length)]
    event_mask = np.packbits(flags, bitorder="little").view("int32")
    state, observations = hash_events(event_mask, np.int32(step_count), lookahead, should_observe)
    assert state == expected_state
    if should_observe:
        assert observations[:step_count].tolist() == expected_observations


@jax.jit
def draw_at_steps(block_start, event_mask, request_mask):
    """Return the low word of the pipelined draw at each step of `request_mask`, and 0 elsewhere."""

    def run_block(words, event_mask, request_mask):
        block = Block(block_start, SHAPE.step_count, SHAPE)
        get_draw = pipeline_draws(block, UInt64Pair.from_int(7), event_mask)

        def store_draw(step):
            words[step] = get_draw(step).low

        run_steps(SHAPE.step_count, request_mask, store_draw, None, None, 32)

    words = np.zeros(SHAPE.padded_length, "uint32")
    return call_ref_kernel(run_block, words, event_mask, request_mask)[0]


@given(st.integers(0, 2**40), *[st.sets(st.integers(0, SHAPE.step_count - 1))] * 2)
@example(2**32 - 50, {0, 1, 33, 66, 95}, {1})
def test_pipelined_draws_equal_the_blocks_draws(first_step, event_steps, skipped_steps):
    steps, start = np.arange(SHAPE.padded_length), UInt64Pair.from_int(first_step)
    flags = [np.isin(steps, list(x)) for x in (event_steps, event_steps - skipped_steps)]
    masks = (np.packbits(x, bitorder="little").view("int32") for x in flags)
    expected = Block(start, SHAPE.step_count, SHAPE).generate_draws(UInt64Pair.from_int(7)).low
    np.testing.assert_array_equal(draw_at_steps(start, *masks), expected * flags[1])
