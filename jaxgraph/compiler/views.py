"""Rules that rearrange elements by a static pattern: views, reshapes, concatenation and padding."""

import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from jaxgraph.compiler.emitter import Emitter, Rule
from jaxgraph.compiler.errors import UnsupportedError
from jaxgraph.compiler.program import Operation, Variable
from jaxgraph.compiler.tensors import Index, Tensor, clamp_index, compute_strides, unravel_index
from jaxgraph.compiler.values import INT32, Value, select


def define_view(map_index: Callable[[Index, tuple[int, ...], dict[str, Any]], Index]) -> Rule:
    """Return a rule whose output at `index` is the operand at `map_index(index, shape, params)`."""

    def emit(emitter: Emitter, operation: Operation, x: Tensor) -> Tensor:
        (output,), params = operation.outputs, operation.params
        x = emitter.materialize(x) if math.prod(output.shape) > x.size else x
        return emitter.derive(output, lambda index: x.read(map_index(index, x.shape, params)), [x])

    return emit


def map_broadcast(index: Index, shape: tuple[int, ...], params: dict[str, Any]) -> Index:
    pairs = zip(params["broadcast_dimensions"], shape, strict=True)
    return [index[axis] if size > 1 else 0 for axis, size in pairs]


def map_broadcast_to(index: Index, shape: tuple[int, ...], params: dict[str, Any]) -> Index:
    trailing_axes = range(len(index) - len(shape), len(index))
    return map_broadcast(index, shape, {"broadcast_dimensions": trailing_axes})


def map_transpose(index: Index, shape: tuple[int, ...], params: dict[str, Any]) -> Index:
    return [index[axis] for axis in np.argsort(params["permutation"])]


def map_reverse(index: Index, shape: tuple[int, ...], params: dict[str, Any]) -> Index:
    return [shape[a] - 1 - i if a in params["dimensions"] else i for a, i in enumerate(index)]


def map_slice(index: Index, shape: tuple[int, ...], params: dict[str, Any]) -> Index:
    strides = params["strides"] or [1] * len(shape)
    triples = zip(index, params["start_indices"], strides, strict=True)
    return [i * stride + start for i, start, stride in triples]


def map_tile(index: Index, shape: tuple[int, ...], params: dict[str, Any]) -> Index:
    return [i % size for i, size in zip(index, shape, strict=True)]


def emit_reshape(emitter: Emitter, operation: Operation, x: Tensor) -> Tensor:
    (output,) = operation.outputs
    if operation.name == "reshape" and operation.params["dimensions"] is not None:
        raise UnsupportedError("no rule for a reshape that transposes")

    def read(index: Index) -> Value:
        if [n for n in x.shape if n != 1] == [n for n in output.shape if n != 1]:
            positions = (i for i, size in zip(index, output.shape, strict=True) if size != 1)
            return x.read([0 if size == 1 else next(positions) for size in x.shape])
        terms = zip(index, compute_strides(output.shape), strict=True)
        return x.read(unravel_index(sum(i * stride for i, stride in terms), x.shape))

    return emitter.derive(output, read, [x])


def emit_bitcast(emitter: Emitter, operation: Operation, x: Tensor) -> Tensor:
    """Reinterpret the bits. The narrower type has one more axis, with the low bits first."""
    (output,) = operation.outputs
    source, target = (np.dtype(f"u{y.dtype.itemsize}") for y in (x, output))

    def read(index: Index) -> Value:
        if source == target:
            return x.read(index).view(output.dtype)
        if source.itemsize > target.itemsize:
            shift = emitter.builder.make_constant(8 * target.itemsize, INT32) * index[-1]
            bits = x.read(index[:-1]).view(source) >> shift.astype(source)
            return bits.astype(target).view(output.dtype)
        parts = (x.read([*index, i]).view(source).astype(target) for i in range(x.shape[-1]))
        shifted = (part << 8 * source.itemsize * i for i, part in enumerate(parts))
        return reduce(operator.or_, shifted).view(output.dtype)

    x = emitter.materialize(x) if math.prod(output.shape) > x.size else x
    return emitter.derive(output, read, [x], cost=1, is_elementwise=source == target)


def emit_iota(emitter: Emitter, operation: Operation) -> Tensor:
    (output,) = operation.outputs

    def read(index: Index) -> Value:
        position = index[operation.params["dimension"]]
        if not isinstance(position, Value):
            position = emitter.builder.make_constant(position, INT32)
        return position.astype(output.dtype)

    return emitter.derive(output, read, [])


def emit_split(emitter: Emitter, operation: Operation, x: Tensor) -> list[Tensor]:
    """Emit `split`, or `unstack`, whose outputs lack the axis."""
    axis, x = operation.params["axis"], emitter.materialize(x)

    def get_part(output: Variable, start: int) -> Tensor:
        def read(index: Index) -> Value:
            index = _insert_axis(index, axis) if operation.name == "unstack" else index
            return x.read(_shift_axis(index, axis, start))

        return emitter.derive(output, read, [x])

    starts = np.cumsum([0, *operation.params.get("sizes", [1] * x.shape[axis])]).tolist()
    return [*map(get_part, operation.outputs, starts)]


def emit_concatenate(emitter: Emitter, operation: Operation, *parts: Tensor) -> Tensor:
    """Emit `concatenate`, or `stack`, whose operands lack the axis."""
    is_stack, buffer = operation.name == "stack", emitter.allocate(operation.outputs[0])
    axis, start = operation.params["axis" if is_stack else "dimension"], 0

    def write_part(part: Tensor, start: int) -> None:
        def write(index: Index) -> None:
            target = _insert_axis(index, axis) if is_stack else index
            buffer.write(_shift_axis(target, axis, start), part.read(index))

        emitter.for_each(part.shape, write)

    for part in parts:
        write_part(part, start)
        start += 1 if is_stack else part.shape[axis]
    return buffer.as_tensor()


def emit_pad(emitter: Emitter, operation: Operation, x: Tensor, fill: Tensor) -> Tensor:
    (output,), padding = operation.outputs, operation.params["padding_config"]

    def read(index: Index) -> Value:
        source, is_inside = [], emitter.builder.make_constant(True, np.dtype(bool))
        for i, size, (low, _, interior) in zip(index, x.shape, padding, strict=True):
            offset = emitter.builder.make_constant(-low, INT32) + i
            source.append(clamp_index(offset // (interior + 1), size - 1))
            is_inside &= source[-1] * (interior + 1) == offset
        return select(is_inside, x.read(source), fill.read(())) if x.size else fill.read(())

    return x if not np.any(padding) else emitter.derive(output, read, [x, fill], cost=1)


def _insert_axis(index: Index, axis: int) -> Index:
    return [*index[:axis], 0, *index[axis:]]


def _shift_axis(index: Index, axis: int, offset: int) -> Index:
    return [*index[:axis], index[axis] + offset, *index[axis + 1 :]]
