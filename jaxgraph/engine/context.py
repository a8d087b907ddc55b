"""What can be measured at the end of a block's segment."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxgraph.core.complex_numbers import compute_squared_magnitude
from jaxgraph.engine.bank import BankMeasure
from jaxgraph.sources.process import BlockOutput, Process
from jaxgraph.sources.source import Metric


class MeasurementContext(NamedTuple):
    """What can be measured of one tracker after a step. With no tracker, `estimate` is None."""

    regime: Array
    observation: Any  # the tracker's latest
    estimate: Any
    target: Any
    tail_squared_norm: Array
    metrics: list[Metric]  # the source's
    get_tracker_state: Callable[[], Any]
    get_graph: Callable[[], Any]  # at the end of the block

    def compute_squared_error(self) -> Array:
        """Return |estimate - target|^2, including the target's tail beyond the stored bins."""
        errors = jax.tree.leaves(jax.tree.map(jnp.subtract, self.estimate, self.target))
        return sum(compute_squared_magnitude(x).sum() for x in errors) + self.tail_squared_norm


def bind_measure(
    measure: Callable[[MeasurementContext], Any],
    process: Process,
    source_state: Any,
    output: BlockOutput,
    regimes: Array,
    segment_length: Array,
) -> BankMeasure:
    """Return `measure` as a function of a tracker at the end of a segment of one block."""

    def get_observation(step: Array, rows: Array) -> Array:
        count = process.sample_count
        return lax.dynamic_slice_in_dim(rows, step * count, count) if count else rows[step]

    def measure_segment(tracker: Any, state: Any, target_override: Any, segment: Array) -> Any:
        end = (segment + 1) * segment_length
        row = jnp.uint32(regimes[end] if output.is_by_regime else segment)
        per_row = output.targets, output.tail_squared_norm, output.time_weights
        target, tail_norm, weight = jax.tree.map(lambda rows: jnp.asarray(rows)[row], per_row)
        if target_override is not None:
            target = jax.tree.map(_pad_like, target_override, target)
        metrics = process.get_metrics()
        if weight is not None:
            metrics = [*metrics, lambda *_: weight * context.compute_squared_error()]
        context = MeasurementContext(
            regime=regimes[end],
            observation=jax.tree.map(partial(get_observation, end - 1), output.observations),
            estimate=None if tracker is None else tracker.estimate(state),
            target=target,
            tail_squared_norm=jnp.zeros(()) if tail_norm is None else tail_norm,
            metrics=metrics,
            get_tracker_state=lambda: tracker.normalize_state(state),
            get_graph=lambda: process.get_public_fields(source_state, process.get_capacity())[
                "graph"
            ],
        )
        return measure(context)

    return measure_segment


def _pad_like(array: Array, reference: Array) -> Array:
    """Pad `array` with zeros to the shape of `reference`, which has grown with the capacity."""
    if not array.ndim:
        return array
    sizes = zip(array.shape, reference.shape, strict=True)
    return jnp.pad(array, [(0, padded_size - size) for size, padded_size in sizes])
