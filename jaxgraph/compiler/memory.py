"""Where a kernel's temporary arrays are stored: the stack, scratch memory or shared memory."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir

from jaxgraph.compiler.program import Program, Variable
from jaxgraph.compiler.tensors import (
    Buffer,
    Tensor,
    advance_pointer,
    compute_strides,
    get_storage_dtype,
)
from jaxgraph.compiler.values import Builder, to_llvm_type
from jaxgraph.core.complex_numbers import count_parts

_SHARED_ADDRESS_SPACE = 3
_ALIGNMENT = 16  # bytes
_MAX_REGISTER_SIZE = 32  # a smaller array stays on the stack, where it can become registers


@dataclass(frozen=True)
class Threads:
    """The threads that run a kernel, in blocks. Each integer is a Python int or an int64 `Value`.

    Attributes:
        block_size: The number of threads in a block.
        rank: This thread's index in its block.
        block_start: The number of threads in the preceding blocks.
        count: The number of threads in all blocks.
    """

    block_size: int = 1
    rank: Any = 0
    block_start: Any = 0
    count: Any = 1


class Allocator:
    """Allocates one thread's arrays. A block's threads interleave theirs, so accesses coalesce.

    An array goes to shared memory if it is in `shared_variables` and fits in `shared_bytes`, else
    to the stack if it fits in `stack_bytes`, and else to scratch memory: a buffer that XLA
    allocates, and that is the last parameter of the builder's function.

    Attributes:
        scratch_bytes: The scratch memory that each thread needs for the arrays so far.
    """

    def __init__(
        self,
        builder: Builder,
        threads: Threads,
        stack_bytes: int,
        shared_bytes: int = 0,
        shared_variables: Collection[Variable] = (),
    ) -> None:
        self.builder, self.scratch_bytes, self._threads = builder, 0, threads
        self._free_stack_bytes, self._free_shared_bytes = stack_bytes, shared_bytes
        self._shared_variables, self._shared_buffers = shared_variables, set[Buffer]()

    def allocate(self, template: Variable | Tensor) -> Buffer:
        """Return an uninitialised buffer with the shape, dtype and lanes of `template`."""
        builder, threads, size = self.builder, self._threads, math.prod(template.shape)
        lane_count = builder.lane_count if template.is_varying else 1
        stride, byte_count = lane_count * count_parts(template), self._count_bytes(template)
        element = to_llvm_type(get_storage_dtype(template.dtype))
        is_shared, offset = self._fits_shared_memory(template), threads.rank * stride
        if is_shared:
            self._free_shared_bytes -= byte_count
            stride *= threads.block_size
            pointer = advance_pointer(builder, self._declare_shared(element, size * stride), offset)
        elif byte_count <= self._free_stack_bytes or size <= _MAX_REGISTER_SIZE:
            self._free_stack_bytes -= byte_count
            pointer = builder.allocate(element, size * stride)
        else:
            start = threads.count * self.scratch_bytes + threads.block_start * byte_count
            self.scratch_bytes += byte_count
            stride *= threads.block_size
            pointer = advance_pointer(builder, builder.function.args[-1], start)
            pointer = advance_pointer(
                builder, builder.bitcast(pointer, element.as_pointer()), offset
            )
        lane_offsets = range(lane_count) if lane_count > 1 else None
        strides = compute_strides(template.shape, stride)
        buffer = Buffer(builder, pointer, template.shape, template.dtype, strides, lane_offsets)
        self._shared_buffers.update([buffer] * is_shared)
        return buffer

    def can_reuse(self, buffer: Buffer, variable: Variable) -> bool:
        """Return whether `buffer` is as fast for `variable` as a new one would be."""
        return buffer in self._shared_buffers or not self._fits_shared_memory(variable)

    def _fits_shared_memory(self, template: Variable | Tensor) -> bool:
        is_preferred = template in self._shared_variables
        return is_preferred and 0 < self._count_bytes(template) <= self._free_shared_bytes

    def _count_bytes(self, template: Variable | Tensor) -> int:
        lane_count = self.builder.lane_count if template.is_varying else 1
        byte_count = math.prod(template.shape) * lane_count * np.dtype(template.dtype).itemsize
        return -(-byte_count // _ALIGNMENT) * _ALIGNMENT

    def _declare_shared(self, element: ir.Type, count: int) -> ir.Value:
        """Return a pointer to `count` new elements of the block's shared memory."""
        module, array_type = self.builder.module, ir.ArrayType(element, count)
        name = module.get_unique_name("shared")
        array = ir.GlobalVariable(module, array_type, name, _SHARED_ADDRESS_SPACE)
        array.linkage, array.initializer = "internal", array_type(ir.Undefined)
        return self.builder.addrspacecast(array, element.as_pointer())


def find_scatter_targets(program: Program) -> set[Variable]:
    """Return the arrays that are written at run-time indices, and the loop carries that hold them.

    They cannot be registers.
    """
    operations, constants, targets = [*program.walk_operations()], set(), set()
    for operation in operations:
        is_constant = [x.constant is not None or x in constants for x in operation.inputs]
        if all(is_constant) and not operation.bodies:
            constants.update(operation.outputs)
        elif operation.name.startswith("scatter") and not is_constant[1]:
            targets.update(operation.outputs)
    for loop in (x for x in reversed(operations) if x.name in ("while", "scan")):
        body = loop.bodies[-1]
        carry = loop.outputs[: len(loop.inputs) - len(body.inputs)]
        targets.update(
            x for x, result in zip(carry, body.results, strict=False) if result in targets
        )
    return targets
