"""A kernel on an NVIDIA GPU, with a thread for each element of the grid.

LLVM emits PTX for a T4, and the driver compiles that for the GPU in use, so no toolkit is needed.
"""

import ctypes
import math
from functools import cache
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir

from jaxgraph.compiler import native
from jaxgraph.compiler.emitter import Limits
from jaxgraph.compiler.entry import EntryPoint
from jaxgraph.compiler.native import INT, WORD
from jaxgraph.compiler.signature import Signature
from jaxgraph.compiler.tensors import unravel_index
from jaxgraph.compiler.values import INT32, Builder, Value

# The driver reserves a kernel's stack for every thread that the GPU can hold.
LIMITS = Limits(unrolled_size=32, staged_size=128, stack_bytes=2**13)

_WARP_SIZE, _UNIFORM_BLOCK_SIZE = 32, 64
_DIVERGENT_WARPS_PER_PROCESSOR = 16
_PROCESSOR_COUNT_ATTRIBUTE = 16


def compile_kernel(signature: Signature) -> native.Launcher:
    """Compile `signature` to PTX, and register an XLA FFI handler that launches it."""
    source, is_divergent = build_source(signature)
    thread_count = math.prod(signature.grid_shape)
    block_size = choose_block_size(thread_count, is_divergent, count_processors())
    dimensions = -(-thread_count // block_size), 1, 1, block_size, 1, 1
    handler = native.Handler(ir.Module(), signature)
    builder, stream = handler.builder, handler.get_stream()
    parameters = handler.build_array(*map(handler.build_array, handler.addresses))
    kernel, shared_bytes, extra = WORD(load_kernel(source)), INT(0), WORD(0)
    arguments = kernel, *map(INT, dimensions), shared_bytes, stream, parameters, extra
    status = handler.call_address(_get_address("cuLaunchKernel"), INT, *arguments)
    with builder.if_then(builder.icmp_unsigned("!=", status, INT(0))):
        message = handler.build_array(WORD(0))
        handler.call_address(_get_address("cuGetErrorString"), INT, status, message)
        handler.return_error(builder.load(builder.inttoptr(message, WORD.as_pointer())))
    builder.ret(WORD(0))
    return native.register_handler(signature, str(builder.module), "CUDA", f"{source}{block_size}")


def build_source(signature: Signature) -> tuple[str, bool]:
    """Return the kernel's LLVM IR, and whether adjacent threads can take different branches."""
    entry = EntryPoint(signature)
    kernel = entry.declare_function()
    kernel.calling_convention, builder = "ptx_kernel", Builder(kernel)

    def read_register(name: str) -> Value:
        intrinsic = f"llvm.nvvm.read.ptx.sreg.{name}.x"
        function = ir.Function(kernel.module, ir.FunctionType(INT, []), intrinsic)
        return Value(builder, builder.call(function, []), INT32)

    thread = read_register("ctaid") * read_register("ntid") + read_register("tid")
    with builder.if_then((thread < math.prod(signature.grid_shape)).llvm):
        index = unravel_index(thread, signature.grid_shape[::-1])[::-1]
        entry.emit_element(builder, LIMITS, index)
    builder.ret_void()
    return str(kernel.module), entry.is_divergent


def choose_block_size(thread_count: int, is_divergent: bool, processor_count: int) -> int:
    """Return the threads per block. A warp serialises branches, so divergent warps are partial."""
    if not is_divergent:
        return _UNIFORM_BLOCK_SIZE
    size = -(-thread_count // (_DIVERGENT_WARPS_PER_PROCESSOR * processor_count))
    return size if size <= _WARP_SIZE else _UNIFORM_BLOCK_SIZE


def compile_to_ptx(source: str) -> str:
    """Optimise the LLVM IR `source`, and return PTX for compute capability 7.5."""
    native.initialize_llvm()
    machine = llvm.Target.from_triple("nvptx64-nvidia-cuda").create_target_machine("sm_75")
    return machine.emit_assembly(native.optimize_module(source, machine))


@cache
def load_kernel(source: str) -> int:
    """Load the LLVM IR `source` into the driver. Return a handle that is valid on every device."""
    library, kernel = ctypes.c_void_p(), ctypes.c_void_p()
    ptx = compile_to_ptx(source).encode()
    _call_driver("cuLibraryLoadData", ctypes.byref(library), ptx, None, None, 0, None, None, 0)
    _call_driver("cuLibraryGetKernel", ctypes.byref(kernel), library, b"kernel")
    return kernel.value or 0


@cache
def count_processors() -> int:
    """Return the number of streaming multiprocessors on the first GPU."""
    count = ctypes.c_int()
    _call_driver("cuDeviceGetAttribute", ctypes.byref(count), _PROCESSOR_COUNT_ATTRIBUTE, 0)
    return count.value


def get_total_memory(ordinal: int) -> int:
    """Return the bytes of memory on the GPU with that `ordinal`."""
    size = ctypes.c_size_t()
    _call_driver("cuDeviceTotalMem_v2", ctypes.byref(size), ordinal)
    return size.value


@cache
def _load_driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _get_address(name: str) -> ir.Constant:
    return WORD(ctypes.cast(getattr(_load_driver(), name), ctypes.c_void_p).value)


def _call_driver(name: str, *arguments: Any) -> None:
    if status := getattr(_load_driver(), name)(*arguments):
        raise RuntimeError(f"{name} failed with CUDA error {status}.")
