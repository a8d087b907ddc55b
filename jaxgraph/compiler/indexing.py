"""Rules that index by run-time values: dynamic slices, gathers and scatters."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from jax.lax import GatherScatterMode

from jaxgraph.compiler.arithmetic import select_case
from jaxgraph.compiler.emitter import Emitter, Rule
from jaxgraph.compiler.errors import UnsupportedError
from jaxgraph.compiler.program import Operation
from jaxgraph.compiler.tensors import Index, Tensor, clamp_index
from jaxgraph.compiler.values import Value, select

_MAX_SELECTED_SIZE = 8


def emit_dynamic_slice(
    emitter: Emitter, operation: Operation, x: Tensor, *starts: Tensor
) -> Tensor:
    (output,) = operation.outputs
    origin = _clamp_window([start.read(()) for start in starts], x.shape, output.shape)
    return emitter.derive(output, lambda index: _read_element(x, _add_indices(origin, index)), [x])


def emit_dynamic_update(
    emitter: Emitter, operation: Operation, x: Tensor, update: Tensor, *starts: Tensor
) -> Tensor:
    origin = _clamp_window([start.read(()) for start in starts], x.shape, update.shape)
    update = emitter.detach(update, x)
    buffer = emitter.make_writable(x, operation.outputs[0])
    emitter.for_each(update.shape, lambda i: buffer.write(_add_indices(origin, i), update.read(i)))
    return buffer.as_tensor()


def emit_gather(emitter: Emitter, operation: Operation, x: Tensor, indices: Tensor) -> Tensor:
    (output,), params = operation.outputs, operation.params
    x = emitter.materialize(x) if math.prod(output.shape) > x.size else x

    def read(index: Index) -> Value:
        starts = _read_starts(indices, params, index)
        source, is_inside = _locate_element(x, starts, params, index, output.shape)
        if params["mode"] != GatherScatterMode.FILL_OR_DROP or not starts:
            return _read_element(x, source)
        return select(is_inside, _read_element(x, source), params["fill_value"])

    return emitter.derive(output, read, [x, indices], cost=2)


def define_scatter(combine: Callable[[Value, Value], Value]) -> Rule:
    """Return a scatter rule that replaces each indexed element with `combine(old, new)`."""

    def combine_or_drop(old: Value, new: Value, is_inside: Value) -> Value:
        return select(is_inside, combine(old, new), old)

    def emit(
        emitter: Emitter, operation: Operation, x: Tensor, indices: Tensor, updates: Tensor
    ) -> Tensor:
        params = operation.params
        if operation.name == "scatter" and params["update_jaxpr"] is not None:
            raise UnsupportedError("no rule for a scatter that applies a function")
        indices, updates = emitter.detach(indices, x), emitter.detach(updates, x)
        buffer = emitter.make_writable(x, operation.outputs[0])

        def write_group(group: list[Index]) -> None:
            operands = [(i, _read_starts(indices, params, i), updates.read(i)) for i in group]
            for index, starts, update in operands:
                target, is_inside = _locate_element(x, starts, params, index, updates.shape)
                if params["mode"] == GatherScatterMode.CLIP or not starts:
                    buffer.update(target, combine, update)
                elif is_inside.is_vector or not emitter.limits.has_branch_prediction:
                    buffer.update(target, combine_or_drop, update, is_inside)
                else:
                    with emitter.builder.if_then(is_inside.llvm, likely=True):
                        buffer.update(target, combine, update)

        emitter.for_each_group(updates.shape, write_group)
        return buffer.as_tensor()

    return emit


def _read_element(table: Tensor, index: Index) -> Value:
    """Return `table.read(index)`. In a short vector, selecting is faster than a load per lane."""
    is_short = len(table.shape) == 1 and 1 < table.size <= _MAX_SELECTED_SIZE and not table.cost
    if is_short and isinstance(index[0], Value) and index[0].is_vector:
        return select_case(index[0], *(table.read([i]) for i in range(table.size)))
    return table.read(index)


def _read_starts(indices: Tensor, params: dict[str, Any], index: Index) -> list[Value]:
    """Return the start of the window of `index`, in a gather's result or a scatter's updates."""
    batch_index = [i for axis, i in enumerate(index) if axis not in params["dimension_numbers"][0]]
    return [indices.read([*batch_index, position]) for position in range(indices.shape[-1])]


def _locate_element(
    operand: Tensor, starts: Index, params: dict[str, Any], index: Index, shape: tuple[int, ...]
) -> tuple[Index, Value]:
    """Map `index`, in a gather's result or a scatter's updates of `shape`, into `operand`.

    Returns the index with its window clamped into range, and whether it was in range already.
    """
    window_axes, collapsed, indexed_axes, batch_axes, index_batch_axes = params["dimension_numbers"]
    if not operand.size:
        raise UnsupportedError("no rule for indexing an empty array")
    kept_axes = [a for a in range(len(operand.shape)) if a not in (*collapsed, *batch_axes)]
    batch_index = [i for axis, i in enumerate(index) if axis not in window_axes]
    target: list[Any] = [0] * len(operand.shape)
    max_starts = [size - 1 for size in operand.shape]
    for axis, window_axis in zip(kept_axes, window_axes, strict=True):
        target[axis], max_starts[axis] = (
            index[window_axis],
            operand.shape[axis] - shape[window_axis],
        )
    for axis, index_axis in zip(batch_axes, index_batch_axes, strict=True):
        target[axis] = batch_index[index_axis]
    is_inside: Any = True
    is_clamped = params["mode"] != GatherScatterMode.FILL_OR_DROP
    for start, axis in zip(starts, indexed_axes, strict=True):
        clamped = clamp_index(start, max_starts[axis], is_exact=is_clamped)
        target[axis] += clamped
        is_inside &= clamped.astype(start.dtype) == start
    return target, is_inside


def _clamp_window(starts: Sequence[Value], shape: Sequence[int], window: Sequence[int]) -> Index:
    """Clamp `starts` so that a slice of shape `window` lies within `shape`."""
    triples = zip(starts, shape, window, strict=True)
    return [clamp_index(start, n - size) if n > size else 0 for start, n, size in triples]


def _add_indices(first: Index, second: Index) -> Index:
    return [a + b for a, b in zip(first, second, strict=True)]
