"""A kernel's LLVM function: its parameters, and the code for one element of its grid."""

import math
from collections.abc import Sequence
from typing import Any

from llvmlite import ir

from jaxgraph.compiler.emitter import Emitter, Limits
from jaxgraph.compiler.errors import UnsupportedError
from jaxgraph.compiler.memory import Allocator
from jaxgraph.compiler.program import Variable, build_program, mark_varying
from jaxgraph.compiler.rules import RULES
from jaxgraph.compiler.signature import Signature
from jaxgraph.compiler.tensors import (
    Buffer,
    Index,
    advance_pointer,
    compute_offset,
    compute_strides,
    get_storage_dtype,
)
from jaxgraph.compiler.values import Builder, to_llvm_type
from jaxgraph.core.complex_numbers import count_parts

_MAX_GRID_SIZE = 2**31 - 1024  # an int32 counts its elements, rounded up to a block of threads


class EntryPoint:
    """The function takes a pointer to each output, to each read-only input, and to scratch memory.

    It `is_divergent` if elements along the grid's `lane_axis` can take different branches.
    """

    def __init__(self, signature: Signature) -> None:
        self.signature, self.program = signature, build_program(signature.jaxpr)
        if not 0 < math.prod(signature.grid_shape) < _MAX_GRID_SIZE:
            raise UnsupportedError(f"the grid must have 1 to {_MAX_GRID_SIZE - 1:,} elements")
        self.lane_axis = self._choose_lane_axis()
        axes = signature.grid[self.lane_axis].input_axes if signature.grid else ()
        mapped = [x for x, axis in zip(self.program.inputs, axes, strict=False) if axis is not None]
        self.is_divergent = mark_varying(self.program, mapped)
        self._parameters = self.program.results + self.program.inputs[signature.state_count :]

    def declare_function(self) -> ir.Function:
        """Return the empty function "kernel", in a new module."""
        types = [to_llvm_type(get_storage_dtype(x.dtype)).as_pointer() for x in self._parameters]
        types.append(ir.IntType(8).as_pointer())
        function = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), types), "kernel")
        for parameter in function.args:
            parameter.add_attribute("noalias")
        return function

    def emit_element(
        self, allocator: Allocator, limits: Limits, grid_index: Index, lanes: Sequence[Any] = ()
    ) -> None:
        """Emit the program at `grid_index`, or at each offset in `lanes` along the lane axis."""
        program, state_count = self.program, self.signature.state_count
        emitter, output_count = Emitter(allocator, limits, RULES), len(program.results)
        buffers = self._bind_parameters(allocator.builder, grid_index, lanes)
        input_buffers = buffers[:state_count] + buffers[output_count:]
        for variable, buffer in zip(program.inputs, input_buffers, strict=True):
            # A stack copy has contiguous lanes, and can become registers.
            tensor, is_strided = buffer.as_tensor(), isinstance(buffer.lane_offsets, list)
            max_size = limits.staged_size if is_strided or buffer.is_writable else 1
            emitter.live[variable] = emitter.copy(tensor) if tensor.size <= max_size else tensor
        outputs = dict(zip(program.results[state_count:], buffers[state_count:], strict=False))
        for freeze in (x for x in program.operations if x.name == "freeze"):
            if freeze.outputs[0] in outputs:
                emitter.destinations[freeze.inputs[0]] = outputs[freeze.outputs[0]]
        variables = [Variable(x.shape, x.dtype) for x in program.results]
        emitter.store_all(variables, buffers[:output_count], emitter.emit_program(program))

    def _choose_lane_axis(self) -> int:
        """Return the innermost grid axis, whose elements share most inputs, unless it is short.

        With a scatter, two lanes that share its indices suffice. With no state, lanes share
        nothing, so the longest axis is chosen.
        """
        has_scatter = any("scatter" in x.name for x in self.program.walk_operations())
        sufficient_size = math.inf if not self.signature.state_count else 2 if has_scatter else 5
        sizes = [min(size, sufficient_size) for size in self.signature.grid_shape]
        return sizes.index(max(sizes)) if sizes else 0

    def _bind_parameters(
        self, builder: Builder, grid_index: Index, lanes: Sequence[Any]
    ) -> list[Buffer]:
        """Return a buffer for each parameter's element at `grid_index`."""
        signature, buffers = self.signature, list[Buffer]()
        parameters = builder.function.args[:-1], self._parameters, signature.list_parameter_axes()
        for pointer, variable, axes in zip(*parameters, strict=True):
            strides = compute_strides(
                signature.add_grid(variable.shape, axes), count_parts(variable)
            )
            grid_strides = [0 if axis is None else strides.pop(axis) for axis in axes[::-1]][::-1]
            pointer = advance_pointer(builder, pointer, compute_offset(grid_index, grid_strides))
            lane_offsets = None
            if lanes and axes[self.lane_axis] is not None:
                stride = grid_strides[self.lane_axis]
                lane_offsets = lanes if stride == 1 else [lane * stride for lane in lanes]
            layout = variable.shape, variable.dtype, strides, lane_offsets
            is_output = len(buffers) < len(self.program.results)
            buffers.append(Buffer(builder, pointer, *layout, is_writable=is_output))
        return buffers
