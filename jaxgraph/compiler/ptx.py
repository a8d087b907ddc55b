"""A kernel as code for an NVIDIA GPU, with a thread for each element of the grid.

LLVM emits PTX for a T4, and the driver compiles that for the GPU in use, so no toolkit is needed.
"""

import math
from typing import NamedTuple

import llvmlite.binding as llvm
from llvmlite import ir

from jaxgraph.compiler import native
from jaxgraph.compiler.emitter import Limits
from jaxgraph.compiler.entry import EntryPoint
from jaxgraph.compiler.memory import Allocator, Threads, find_scatter_targets
from jaxgraph.compiler.signature import Signature
from jaxgraph.compiler.tensors import unravel_index
from jaxgraph.compiler.values import INT32, INT64, Builder, Value, join_branches, to_llvm_type

LIMITS = Limits(unrolled_size=32, staged_size=128, overlapped_loads=20)

_STACK_BYTES = 2**12  # the driver reserves a kernel's stack for every thread that the GPU can hold
_SHARED_BYTES = 2**9  # for each thread
_MAX_SCRATCH_BYTES = 2**30  # for all threads; a larger grid gives each thread several elements
_ALIGNMENT = 16  # of the buffers that XLA allocates, in bytes
_MAX_REGISTERS = 128  # beside shared memory, where more would leave too few warps to hide latency
_WARP_SIZE, _UNIFORM_BLOCK_SIZE = 32, 64
_DIVERGENT_WARPS_PER_PROCESSOR = 16


class DeviceKernel(NamedTuple):
    """The LLVM IR of the function "kernel", and the dimensions of its launch."""

    source: str
    block_count: int
    block_size: int
    scratch_bytes: int


def build_kernel(signature: Signature, processor_count: int) -> DeviceKernel:
    """Emit `signature` for a GPU with `processor_count` streaming multiprocessors."""
    entry, element_count = EntryPoint(signature), math.prod(signature.grid_shape)
    block_size = choose_block_size(element_count, entry.is_divergent, processor_count)
    kernel = entry.declare_function()
    kernel.calling_convention, builder = "ptx_kernel", Builder(kernel)
    for parameter in kernel.args:
        parameter.attributes.align = _ALIGNMENT
    rank, block, block_count = (_read_register(builder, x) for x in ("tid", "ctaid", "nctaid"))
    block_start, thread_count = block * block_size, block_count * block_size
    threads = Threads(block_size, *(x.astype(INT64) for x in (rank, block_start, thread_count)))
    shared_variables = find_scatter_targets(entry.program)
    allocator = Allocator(builder, threads, _STACK_BYTES, _SHARED_BYTES, shared_variables)

    first_element, start = block_start + rank, builder.block
    body, end = builder.append_basic_block(), builder.append_basic_block()
    builder.cbranch((first_element < element_count).llvm, body, end)
    builder.position_at_end(body)
    element = join_branches((first_element, start))
    entry.emit_element(allocator, LIMITS, unravel_index(element, signature.grid_shape[::-1])[::-1])
    launch_size, block_bytes = -(-element_count // block_size), block_size * allocator.scratch_bytes
    if launch_size * block_bytes > _MAX_SCRATCH_BYTES:
        launch_size = max(_MAX_SCRATCH_BYTES // block_bytes, 1)
        element.llvm.add_incoming((element + thread_count).llvm, builder.block)
        builder.cbranch((element < element_count - thread_count).llvm, body, end)
    else:
        builder.branch(end)
    builder.position_at_end(end)
    builder.ret_void()
    if shared_variables:
        limit = to_llvm_type(INT32)(_MAX_REGISTERS)
        kernel.module.add_named_metadata("nvvm.annotations", [kernel, "maxnreg", limit])
    return DeviceKernel(str(kernel.module), launch_size, block_size, launch_size * block_bytes)


def choose_block_size(thread_count: int, is_divergent: bool, processor_count: int) -> int:
    """Return the threads per block. A warp serialises branches, so divergent warps are partial."""
    if not is_divergent:
        return _UNIFORM_BLOCK_SIZE
    size = -(-thread_count // (_DIVERGENT_WARPS_PER_PROCESSOR * processor_count))
    return min(size, _WARP_SIZE // 2) if size <= _WARP_SIZE else _UNIFORM_BLOCK_SIZE


def compile_to_ptx(source: str) -> str:
    """Optimise the LLVM IR `source`, and return PTX for compute capability 7.5."""
    native.initialize_llvm()
    machine = llvm.Target.from_triple("nvptx64-nvidia-cuda").create_target_machine("sm_75")
    return machine.emit_assembly(native.optimize_module(source, machine))


def _read_register(builder: Builder, name: str) -> Value:
    """Emit a read of the special register `name`, such as the thread's index in its block."""
    function_type = ir.FunctionType(to_llvm_type(INT32), [])
    function = ir.Function(builder.module, function_type, f"llvm.nvvm.read.ptx.sreg.{name}.x")
    return Value(builder, builder.call(function, []), INT32)
