"""Selection of a kernel's backend, and the known-answer test that a GPU must pass first."""

import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import jax

from jaxgraph.compiler import cpu, cuda, known_answers
from jaxgraph.compiler.native import Launcher
from jaxgraph.compiler.platform import get_device
from jaxgraph.compiler.signature import Signature

_lock = threading.Lock()  # two threads must not register one kernel


def compile_kernel(signature: Signature, platform: str | None) -> Launcher:
    """Compile `signature` for `platform`: "cpu", "cuda", or None for a host callback."""
    with _lock:
        if platform == "cpu":
            return cpu.compile_kernel(signature)
        if platform == "cuda" and verify_cuda():
            return cuda.compile_kernel(signature)
        return cpu.compile_callback(signature)


def check_kernels() -> str:
    """Run the known-answer test on the device in use, and return how its kernels run.

    Raises an exception if the test fails.
    """
    device = get_device()
    if device.platform == "cpu":
        backend, location = cpu.compile_kernel, "native code"
    elif "cuda" in device.client.platform_version:
        backend, location = cuda.compile_kernel, "CUDA"
    else:
        backend, location = cpu.compile_callback, "host callbacks"
    with _lock:
        known_answers.verify_backend(backend, device)
    return location


@cache
def verify_cuda() -> bool:
    """Run the known-answer test on the GPU, and warn if it fails."""
    with ThreadPoolExecutor(1) as pool:  # a new thread is outside the caller's trace and settings
        error = pool.submit(
            lambda: known_answers.verify_backend(cuda.compile_kernel, _get_cuda_device())
        ).exception()
    if error:
        warnings.warn(
            f"jaxgraph's kernels failed their known-answer test on this GPU ({error}). They will "
            "run on the host instead, or in XLA if JAX_PLATFORMS excludes cpu, which is correct "
            "but slow. Update the NVIDIA driver and llvmlite, or set JAX_PLATFORMS=cpu.",
            RuntimeWarning,
            stacklevel=1,
        )
    return error is None


def _get_cuda_device() -> Any:
    """Return this process's first GPU, which need not be the default device."""
    return jax.local_devices(backend="cuda")[0]
