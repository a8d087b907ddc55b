"""The sequential loop of a kernel whose state changes at only some of a block's steps."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxgraph.blocks.block import Block
from jaxgraph.compiler import is_cpu, when
from jaxgraph.core.bits import extract_bits, find_lowest_bit
from jaxgraph.core.streams import UInt64Pair


def run_steps(
    step_count: Array,
    event_mask: Any,
    apply_event: Callable[[Array], None],
    observe: Callable[[Any], Array],
    observations: Any,
    lookahead: int,
    inputs: Any = None,
) -> None:
    """For each step, record an observation and then apply the step's event, if it has one.

    A window of `lookahead` steps is observed at once, and those after the next event are observed
    again. That avoids an unpredictable branch, and overlaps the observations' loads.

    Args:
        step_count: The number of steps.
        event_mask: A Ref of int32 words, with a set bit for each step that has an event.
        apply_event: Updates the caller's Refs, given a step's index.
        observe: Maps a window of `inputs` to its observations. It must have no side effect.
        observations: The output Ref, with `lookahead` elements of padding; None to observe nothing.
        lookahead: The number of steps to observe at once, from 1 to 32.
        inputs: A Ref like `observations`, or None.
    """

    def get_window(ref: Any, first_step: Array) -> Any:
        return jax.ds(jnp.minimum(first_step, len(ref) - lookahead), lookahead)

    def read_inputs(first_step: Array) -> Any:
        return None if inputs is None else inputs[get_window(inputs, first_step)]

    def advance(carry: tuple[Array, Any]) -> tuple[Array, Any]:
        first_step, window = carry
        event_bits = _get_event_bits(event_mask, first_step)
        event_offset = jnp.minimum(find_lowest_bit(event_bits), lookahead - 1)
        last_step = jnp.minimum(first_step + event_offset, step_count - 1)
        if observations is not None:
            observations[get_window(observations, first_step)] = jnp.full(
                lookahead, observe(window)
            )
        window = read_inputs(last_step + 1)  # before the event, which hides a cache miss
        when(event_bits >> last_step - first_step & 1 != 0, lambda: apply_event(last_step))
        return last_step + 1, window

    start = jnp.int32(0)
    lax.while_loop(lambda carry: carry[0] < step_count, advance, (start, read_inputs(start)))


def pipeline_draws(
    block: Block, stream: UInt64Pair, event_mask: Any
) -> Callable[[Array], UInt64Pair]:
    """In a kernel, return a function from a step of `block` to its draw from `stream`.

    Each call also computes the draw of the next step in `event_mask`, so that the latency of that
    hash overlaps with the current event. A GPU runs a thread in order, so it would gain nothing.
    """

    def compute_draw(step: Array) -> UInt64Pair:
        return stream.fold_in(block.first_step.add(step))

    if not is_cpu():
        return compute_draw
    next_step = jax.new_ref(jnp.int32(-1))
    high, low = (jax.new_ref(jnp.uint32(0)) for _ in range(2))

    def get_draw(step: Array) -> UInt64Pair:
        stored = UInt64Pair(high[...], low[...])
        draw = lax.cond(step == next_step[...], lambda: stored, lambda: compute_draw(step))
        next_step[...] = step + 1 + find_lowest_bit(_get_event_bits(event_mask, step + 1))
        high[...], low[...] = compute_draw(next_step[...])
        return draw

    return get_draw


def _get_event_bits(event_mask: Any, first_step: Array) -> Array:
    """Return the bits of the 32 steps from `first_step`. Those past the mask are arbitrary."""
    word_index = first_step >> 5
    return extract_bits(event_mask[word_index], event_mask[word_index + 1], first_step & 31)
