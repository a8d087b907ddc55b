"""Iterate averaging (Polyak and Juditsky 1992), around any tracker."""

from dataclasses import field, replace
from functools import partial
from typing import Any, NamedTuple, override

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxgraph.core.compensated import Compensated, get_totals, map_compensated
from jaxgraph.core.complex_numbers import has_complex_dtype
from jaxgraph.core.component import component, set_frozen_fields
from jaxgraph.core.types import NumericArray, OptionalArrayField, as_field_default
from jaxgraph.core.validation import validate_condition, validate_integer
from jaxgraph.trackers.adapter import adapt_tracker, validate_tracker
from jaxgraph.trackers.tracker import RelaxationContext, Tracker


class AveragedState(NamedTuple):
    inner: Any  # the state of the wrapped tracker
    total: Any  # a pytree of compensated sums of the estimates in the window
    step_count: Compensated
    history: Any  # a ring buffer of estimates; None without a window
    position: Array  # the next index to write in `history`
    minimum: Any  # the minimum of 0 and all estimates so far; None if complex, or without a window


@component
class Averaged(Tracker):
    """Iterate averaging: the mean of another tracker's estimates x[1], ..., x[n].

    The estimate is `(x[n - m + 1] + ... + x[n]) / m`, where `m = min(n, window)`.

    Args:
        tracker: The tracker whose estimates are averaged.
        window: The number of most recent estimates to average, at most 10^6. The default is all.

    >>> from jaxgraph import EWMA, track
    >>> track(Averaged(EWMA(1), window=2), [0, 1, 1], like=[0, 0]).estimate.tolist()
    [[1.0, 0.0], [0.5, 0.5], [0.0, 1.0]]
    """

    tracker: Any
    window: OptionalArrayField = as_field_default(None)
    _buffer_capacity: int = field(init=False, repr=False)

    def __post_init__(self) -> None:
        validate_tracker("tracker", self.tracker)
        window = self.window and validate_integer("window", self.window, maximum=10**6)
        problem = "is empty: pass 1 or more, or None to average all estimates"
        validate_condition(window != 0, "window", window, problem)
        capacity = 2 ** window.bit_length() if window else 0
        set_frozen_fields(self, window=window, _buffer_capacity=capacity)

    @property
    def _inner(self) -> Tracker:
        return adapt_tracker(self.tracker)

    @property
    @override
    def start(self) -> Any:
        return self._inner.start

    @property
    @override
    def tracks_laws(self) -> bool:
        return self._inner.tracks_laws

    @property
    @override
    def is_categorical(self) -> bool:
        return self._inner.is_categorical

    @property
    @override
    def window_lengths(self) -> tuple[NumericArray, ...]:
        return self._inner.window_lengths + (() if self.window is None else (self.window,))

    @override
    def compute_relaxation_time(self, context: RelaxationContext) -> float:
        return self._inner.compute_relaxation_time(context) + (self.window or np.inf)

    @override
    def get_recursion(self) -> Any:
        return self._inner.get_recursion()

    @override
    def watching(self, source: Any) -> "Averaged":
        inner = self._inner.watching(source).get_original()
        return self if inner is self.tracker else replace(self, tracker=inner)

    @override
    def init(self, like: Any, key: Array) -> AveragedState:
        total, step_count = jax.tree.map(Compensated.from_value, (like, jnp.zeros(())))
        history = minimum = None
        if self._buffer_capacity:
            row_count = self._buffer_capacity
            history = jax.tree.map(lambda x: jnp.zeros((row_count, *x.shape), x.dtype), like)
            minimum = None if has_complex_dtype(like) else like
        inner = self.tracker.init(like, key)
        return AveragedState(inner, total, step_count, history, jnp.int32(0), minimum)

    @override
    def update(self, state: AveragedState, observation: Any) -> AveragedState:
        inner, total, step_count, history, position, minimum = state
        inner = self.tracker.update(inner, observation)
        change = self.tracker.estimate(inner)
        if self.window is not None:
            index_mask = self._buffer_capacity - 1
            write_row = partial(lax.dynamic_update_index_in_dim, index=position, axis=0)
            history = jax.tree.map(write_row, history, change)
            minimum = None if minimum is None else jax.tree.map(jnp.minimum, minimum, change)
            expired_index = (position - self.window) & index_mask
            change = jax.tree.map(lambda rows, x: x - rows[expired_index], history, change)
            position = (position + 1) & index_mask
        total = map_compensated(Compensated.add, total, change)
        return AveragedState(inner, total, step_count.add(jnp.ones(())), history, position, minimum)

    @override
    def estimate(self, state: AveragedState) -> Any:
        count = jnp.clip(state.step_count.total, max=self.window)
        totals, latest = get_totals(state.total), self.tracker.estimate(state.inner)
        if state.minimum is not None:
            # Rounding errors of expired terms must not make a sum of non-negative terms negative.
            def apply_lower_bound(total: Array, x: Array, minimum: Array) -> Array:
                return jnp.where(minimum < 0, total, jnp.maximum(total, x))

            totals = jax.tree.map(apply_lower_bound, totals, latest, state.minimum)
        return jax.tree.map(lambda total, x: jnp.where(count > 0, total / count, x), totals, latest)
