"""Loads and launches kernels on an NVIDIA GPU, through its driver."""

import ctypes
from functools import cache, partial
from typing import Any

import jaxlib.version
from jax import Array, lax
from llvmlite import ir

from jaxgraph.compiler import native, ptx
from jaxgraph.compiler.errors import UnsupportedError
from jaxgraph.compiler.native import INT, WORD
from jaxgraph.compiler.signature import Signature
from jaxgraph.core.cache import memoize_by_digest

_PROCESSOR_COUNT_ATTRIBUTE = 16
_MAX_ARRAY_COUNT = 511  # their addresses and the scratch memory's fill the 4 KiB of parameters
_NEEDS_BARRIERS = jaxlib.version.__version_info__ < (0, 12, 1)


def compile_kernel(signature: Signature) -> native.Launcher:
    """Compile `signature` to PTX, and register an XLA FFI handler that launches it."""
    if (array_count := len(signature.list_parameter_axes())) > _MAX_ARRAY_COUNT:
        raise UnsupportedError(f"{array_count} arrays exceed a GPU's limit of {_MAX_ARRAY_COUNT}")
    source, block_count, block_size, scratch_bytes = ptx.build_kernel(signature, count_processors())
    dimensions = block_count, 1, 1, block_size, 1, 1
    handler = native.Handler(ir.Module(), signature, scratch_bytes)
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
    symbols, identity = native.assemble_for_host(str(builder.module)), f"{source}{block_count}"
    launch = native.register_handler(signature, symbols, "CUDA", identity, scratch_bytes)
    if _NEEDS_BARRIERS and signature.state_count:
        return partial(_launch_between_barriers, launch, signature.state_count)
    return launch


def _launch_between_barriers(
    launch: native.Launcher, state_count: int, *inputs: Array
) -> list[Array]:
    """Call `launch`, but prevent XLA from fusing a slice of its state into the call.

    Before jaxlib 0.12.1, that fusion drops the aliasing, so the kernel reads uninitialised memory.
    """
    outputs = launch(*lax.optimization_barrier(inputs[:state_count]), *inputs[state_count:])
    return [*lax.optimization_barrier(outputs[:state_count]), *outputs[state_count:]]


@memoize_by_digest
def load_kernel(source: str) -> int:
    """Load the LLVM IR `source` into the driver. Return a handle that is valid on every device."""
    library, kernel = ctypes.c_void_p(), ctypes.c_void_p()
    text = native.compile_with_cache(lambda x: ptx.compile_to_ptx(x).encode(), source, "ptx")
    _call_driver("cuLibraryLoadData", ctypes.byref(library), text, None, None, 0, None, None, 0)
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
