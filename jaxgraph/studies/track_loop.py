"""The loop of `track`, over concrete observations in chunks or over traced ones in one call."""

from functools import partial
from math import prod
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxgraph.compiler import call_kernel
from jaxgraph.core.compensated import defer_compensation, flush_compensation
from jaxgraph.core.derivatives import call_with_derivative, scan_with_checkpoints
from jaxgraph.core.display import format_call, format_value
from jaxgraph.core.memory import validate_memory
from jaxgraph.core.user_code import UserCode
from jaxgraph.studies.recording import apply_record
from jaxgraph.studies.track_inputs import TrackState
from jaxgraph.trackers.tracker import Tracker

_MAX_CHUNK_STEPS = 2**16  # a compiled call cannot be interrupted
_MAX_CHUNK_ENTRIES = 2**19  # of its observations and of its estimates, so they stay in the cache
_MAX_STEPS_PER_ROW = 16  # in sizing a chunk, as `_find_divergence` stores every step's estimate


class DivergenceError(Exception):
    """The estimate is not finite. The argument is the first step at which it is not."""


class Tracked(NamedTuple):
    """The result of `track`.

    Attributes:
        step: The number of observations that precede each estimate, including earlier calls'.
        estimate: The estimates, with a row for each `step`.
        state: The state from which to resume the stream.
    """

    step: Any
    estimate: Any
    state: TrackState

    def __repr__(self) -> str:
        return _format_result(self)


class TrackedWithRecord(NamedTuple):
    """The result of `track` with `record`: the fields of `Tracked`, and the `recorded` values."""

    step: Any
    estimate: Any
    state: TrackState
    recorded: Any

    def __repr__(self) -> str:
        return _format_result(self)


def _format_result(result: Any) -> str:
    fields = {name: format_value(value) for name, value in result._asdict().items()}
    return format_call(type(result).__name__, fields | {"state": repr(result.state)})


def track_traced(
    tracker: Tracker, record: UserCode | None, observations: Any, length: int, state: TrackState
) -> TrackedWithRecord:
    """Return the estimate after each of `length` observations, under a JAX transformation."""
    final_state, (estimates, recorded) = _run_traced(tracker, record, state.tracker, observations)
    if tracker.is_categorical:  # traced code cannot enlarge the estimate
        is_out_of_range = (observations < 0) | (observations >= len(state.like))
        estimates = jnp.where(is_out_of_range.cumsum()[:, None] > 0, jnp.nan, estimates)
    steps = state.steps + 1 + jnp.arange(length)
    state = state._replace(tracker=final_state, steps=state.steps + length)
    return TrackedWithRecord(steps, estimates, state, recorded)


@jax.jit
def _run_traced(tracker: Tracker, record: UserCode | None, state: Any, observations: Any) -> Any:
    """Return the final state and every row, from a kernel or, for a derivative, from a scan."""
    length = len(jax.tree.leaves(observations)[0])

    def run_kernel(tracker: Tracker, state: Any, observations: Any) -> Any:
        return _run_chunk(
            tracker, record, state, observations, length, 0, 1, length, is_stepwise=True
        )

    def run_scan(tracker: Tracker, state: Any, observations: Any) -> Any:
        def update_step(state: Any, observation: Any) -> tuple[Any, Any]:
            state = tracker.update(state, observation)
            return state, _measure_state(tracker, record, state)

        return scan_with_checkpoints(update_step, state, observations)

    return call_with_derivative(run_kernel, run_scan, tracker, state, observations)


def _measure_state(tracker: Tracker, record: UserCode | None, state: Any) -> tuple[Any, Any]:
    return tracker.estimate(state), record and apply_record(record, tracker.normalize_state(state))


def track_in_chunks(
    tracker: Tracker,
    record: UserCode | None,
    observations: Any,
    length: int,
    state: TrackState,
    every: int,
) -> TrackedWithRecord:
    """Return the estimates at multiples of `every`, as NumPy arrays, or raise `DivergenceError`."""
    tracker_state = defer_compensation(state.tracker)
    row_types = jax.eval_shape(_measure_state, tracker, record, tracker_state)
    estimate_size = sum(leaf.size for leaf in jax.tree.leaves(row_types))
    validate_memory(8 * estimate_size * length / every, "The estimate array", "increase `every`")
    chunk_size = _choose_chunk_size(observations, length, estimate_size, every)
    max_rows = min(chunk_size, 1 << (chunk_size // every + 1).bit_length())
    steps = np.arange((state.steps // every + 1) * every, state.steps + length + 1, every)
    tables = jax.tree.map(lambda x: np.empty((len(steps), *x.shape), x.dtype), row_types)
    # With `jit` disabled, a user's subclass is not wrapped, and its own `update` must still run.
    is_stepwise = jax.config.jax_disable_jit
    for start in range(0, length, chunk_size):
        chunk = jax.tree.map(partial(_slice_and_pad, start, chunk_size), observations)
        step_count = min(chunk_size, length - start)
        first_row, offset = divmod(state.steps % every + start, every)
        next_state, rows = _run_chunk(
            tracker, record, tracker_state, chunk, step_count, offset, every, max_rows, is_stepwise
        )
        rows, row_count = jax.tree.map(np.asarray, rows), (offset + step_count) // every
        last_row = (offset + step_count - 1) // every  # the estimate at the end of the chunk
        if not all(np.isfinite(x[last_row]).all() for x in jax.tree.leaves(rows[0])):
            step = _find_divergence(tracker, tracker_state, chunk, step_count)
            raise DivergenceError(state.steps + start + step)
        tracker_state = next_state
        for table, chunk_table in zip(*map(jax.tree.leaves, (tables, rows)), strict=True):
            table[first_row : first_row + row_count] = chunk_table[:row_count]
    final_state = state._replace(
        tracker=flush_compensation(tracker_state), steps=state.steps + length
    )
    return TrackedWithRecord(steps, tables[0], jax.device_get(final_state), tables[1])


def _choose_chunk_size(observations: Any, length: int, estimate_size: int, every: int) -> int:
    """Return a chunk's steps. Rounding to powers of two lets similar calls share a program."""
    row_size = sum(prod(x.shape[1:]) for x in jax.tree.leaves(observations))
    entries_per_step = max(row_size, estimate_size / min(every, _MAX_STEPS_PER_ROW))
    max_steps = min(max(int(_MAX_CHUNK_ENTRIES / entries_per_step), 16), _MAX_CHUNK_STEPS)
    return min(2 ** max(length - 1, 255).bit_length(), 2 ** (max_steps.bit_length() - 1))


def _find_divergence(tracker: Tracker, state: Any, chunk: Any, step_count: int) -> int:
    """Return the first step of `chunk`, counted from 1, after which the estimate is not finite."""
    chunk_size = len(jax.tree.leaves(chunk)[0])
    _, rows = _run_chunk(
        tracker, None, state, chunk, step_count, 0, 1, chunk_size, is_stepwise=True
    )
    leaf_flags = [np.isfinite(x).reshape(chunk_size, -1).all(1) for x in jax.tree.leaves(rows)]
    return int(np.all(leaf_flags, 0).argmin()) + 1


def _slice_and_pad(start: int, size: int, array: np.ndarray) -> np.ndarray:
    """Return `size` rows from `start`, padded with zeros so that all chunks share one program."""
    rows = array[start : start + size]
    if len(rows) == size:
        return rows
    return np.pad(rows, [(0, size - len(rows))] + [(0, 0)] * (array.ndim - 1))


@partial(jax.jit, static_argnames=("max_rows", "is_stepwise"))
def _run_chunk(
    tracker: Tracker,
    record: UserCode | None,
    state: Any,
    observations: Any,
    step_count: Array,
    offset: Array,
    every: Array,
    max_rows: int,
    is_stepwise: bool,
) -> tuple[Any, Any]:
    """Return the state after `step_count` observations, and a buffer of `max_rows` estimates.

    `offset` is the number of steps since the last recorded estimate. The last row written is the
    estimate after the last step, even if that step is not a multiple of `every`. If
    `is_stepwise`, each step calls `update`, even if the tracker overrides `update_range`.
    """

    update_range = (Tracker if is_stepwise else type(tracker)).update_range

    def fill_row(row: Array, carry: tuple[Any, Any]) -> tuple[Any, Any]:
        (state, rows), first_step = carry, row * every - offset
        start, stop = jnp.maximum(first_step, 0), jnp.minimum(first_step + every, step_count)
        state = update_range(tracker, state, observations, start, stop - start)
        set_row = partial(lax.dynamic_update_index_in_dim, index=row, axis=0)
        return state, jax.tree.map(set_row, rows, _measure_state(tracker, record, state))

    def track_chunk(carry: tuple[Any, Any]) -> tuple[Any, None]:
        return lax.fori_loop(0, -(-(offset + step_count) // every), fill_row, carry), None

    row = _measure_state(tracker, record, state)
    rows = jax.tree.map(lambda x: jnp.zeros((max_rows, *x.shape), x.dtype), row)
    return call_kernel(track_chunk, (state, rows))[0]
