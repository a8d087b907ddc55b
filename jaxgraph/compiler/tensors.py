"""Arrays inside a kernel: lazy functions of an index, and the buffers that they read."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from llvmlite import ir

from jaxgraph.compiler.values import BOOL, INT32, INT64, Builder, ComplexValue, Value, to_llvm_type
from jaxgraph.core.complex_numbers import get_part_dtype

type Index = Sequence[Any]
"""For each axis, a Python int or an int32 `Value`, in range."""


@dataclass(frozen=True, eq=False)
class Tensor:
    """`read(index)` emits the code of one element, so chains of operations fuse into one loop.

    Attributes:
        cost: The number of arithmetic operations in one `read`.
        sources: The buffers that `read` loads from.
        reindexed_sources: The `sources` that `read(index)` loads at an index other than `index`.
    """

    shape: tuple[int, ...]
    dtype: np.dtype
    is_varying: bool
    read: Callable[[Index], Value]
    cost: int = 0
    sources: tuple["Buffer", ...] = ()  # ordered, so that the emitted code is deterministic
    reindexed_sources: frozenset["Buffer"] = frozenset()
    buffer: "Buffer | None" = None  # if the tensor is exactly this buffer's contents

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True, eq=False)
class Buffer:
    """Lane l of an element is at `pointer[index @ strides + lane_offsets[l]]`.

    `lane_offsets` is None if the lanes share the element, and a `range` if they are contiguous.
    A complex buffer points to real numbers, and its strides and offsets count those.
    """

    builder: Builder
    pointer: ir.Value
    shape: tuple[int, ...]
    dtype: np.dtype
    strides: Sequence[int]
    lane_offsets: Sequence[Any] | None
    is_writable: bool = True

    def as_tensor(self) -> Tensor:
        is_varying = self.lane_offsets is not None
        return Tensor(self.shape, self.dtype, is_varying, self.read, 0, (self,), buffer=self)

    def read(self, index: Index) -> Value:
        if self.dtype.kind == "c":
            return ComplexValue(*(part.read(index) for part in self._get_parts()))
        builder, stored = self.builder, get_storage_dtype(self.dtype)
        pointers = self._get_pointers(index)
        loads = [builder.load(pointer, align=stored.itemsize) for pointer in pointers]
        result = loads[0]
        if len(loads) > 1:
            result = ir.VectorType(result.type, len(loads))(ir.Undefined)
            for lane, load in enumerate(loads):
                result = builder.insert_element(result, load, to_llvm_type(INT32)(lane))
        return Value(builder, result, stored).astype(self.dtype)

    def update(self, index: Index, function: Callable[..., Value], *operands: Value) -> None:
        """Replace the element `old` at `index` by `function(old, *operands)`."""
        is_scattered = any(isinstance(i, Value) and i.is_vector for i in index)
        if not (is_scattered and isinstance(self.lane_offsets, range)) or self.dtype.kind == "c":
            self.write(index, function(self.read(index), *operands))
            return
        for lane, pointer in enumerate(self._get_pointers(index)):  # faster than through a vector
            element = Buffer(self.builder, pointer, (), self.dtype, (), None)
            element.update((), function, *(x.get_lane(lane) for x in operands))

    def write(self, index: Index, value: Value) -> None:
        if isinstance(value, ComplexValue):
            for buffer, part in zip(self._get_parts(), (value.real, value.imag), strict=True):
                buffer.write(index, part)
            return
        value, pointers = value.astype(get_storage_dtype(self.dtype)), self._get_pointers(index)
        for lane, pointer in enumerate(pointers):
            is_vector = isinstance(pointer.type.pointee, ir.VectorType)
            part = value.broadcast() if is_vector else value.get_lane(lane)
            self.builder.store(part.llvm, pointer, align=value.dtype.itemsize)

    def _get_parts(self) -> tuple["Buffer", "Buffer"]:
        """Return the real and imaginary parts. Contiguous lanes have a vector for each part."""
        real = replace(self, dtype=get_storage_dtype(self.dtype))
        offset = len(self.lane_offsets) if isinstance(self.lane_offsets, range) else 1
        return real, replace(real, pointer=advance_pointer(self.builder, self.pointer, offset))

    def _get_pointers(self, index: Index) -> list[ir.Value]:
        """Return one pointer to a scalar or to a vector, or else one pointer for each lane."""
        builder, offset = self.builder, compute_offset(index, self.strides)
        if not (isinstance(offset, Value) and offset.is_vector):
            pointer = advance_pointer(builder, self.pointer, offset)
            if self.lane_offsets is None:
                return [pointer]
            if isinstance(self.lane_offsets, range):
                vector = ir.VectorType(pointer.type.pointee, builder.lane_count)
                return [builder.bitcast(pointer, vector.as_pointer())]
            return [advance_pointer(builder, pointer, lane) for lane in self.lane_offsets]
        starts = enumerate(self.lane_offsets or [0] * builder.lane_count)
        offsets = (offset.get_lane(lane) + start for lane, start in starts)
        return [advance_pointer(builder, self.pointer, offset) for offset in offsets]


def get_storage_dtype(dtype: np.dtype) -> np.dtype:
    """Return the dtype in memory, where a boolean takes a byte and a complex number two floats."""
    return np.dtype("uint8") if dtype == BOOL else get_part_dtype(dtype)


def compute_strides(shape: Sequence[int], element_stride: int = 1) -> list[int]:
    """Return the row-major strides of `shape`, in multiples of `element_stride`."""
    return [element_stride * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def compute_offset(index: Index, strides: Sequence[int]) -> Any:
    """Return `index @ strides` in 64 bits, as an operand can have more than 2^31 elements."""
    offset: Any = 0
    for position, stride in zip(index, strides, strict=True):
        if isinstance(position, Value):
            position = position.view("uint32").astype(INT64)
        offset = position * stride + offset
    return offset


def unravel_index(flat_index: Any, shape: Sequence[int]) -> list[Any]:
    """Convert a row-major `flat_index` to one index for each axis of `shape`."""
    index: list[Any] = []
    for size in shape[:0:-1]:
        index.insert(0, flat_index % size)
        flat_index = flat_index // size
    return [flat_index, *index][: len(shape)]


def clamp_index(index: Value, max_index: int, is_exact: bool = True) -> Value:
    """Clamp to [0, max_index]. Unless `is_exact`, negatives map to `max_index`, which is faster."""
    max_index = min(max_index, np.iinfo(index.dtype).max)
    index = index.call("smax", 0) if is_exact and index.dtype.kind == "i" else index
    return index.call("umin", max_index).astype(INT32)


def advance_pointer(builder: Builder, pointer: ir.Value, offset: Any) -> ir.Value:
    offset = offset if isinstance(offset, Value) else builder.make_constant(offset, INT64)
    return builder.gep(pointer, [offset.llvm], inbounds=True)
