"""A mock CUDA driver, which runs the CUDA form of each kernel on the CPU, thread by thread.

The kernel's IR and XLA's handler are the ones that a GPU gets. `ptxas` assembles the kernel's PTX.
"""

import contextlib
import ctypes
import re
import shutil
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import jax
import pytest

from jaxgraph.compiler import backends, cuda, native, ptx
from jaxgraph.core.cache import memoize_by_digest

REGISTERS = "nctaid", "ctaid", "tid"
POINTER, UINT = ctypes.c_void_p, ctypes.c_uint
LAUNCH_TYPE = ctypes.CFUNCTYPE(ctypes.c_int, POINTER, *[UINT] * 7, POINTER, POINTER, POINTER)
OUT_OF_RESOURCES = 701

driver_state = SimpleNamespace(launch_count=0, status=0)
_message = ctypes.create_string_buffer(b"too many resources requested for launch")


@LAUNCH_TYPE
def launch_kernel(kernel, block_count, _y, _z, block_size, *arguments):
    driver_state.launch_count += 1
    # PYFUNCTYPE holds the GIL, because all launches of a kernel use the same shared memory.
    ctypes.PYFUNCTYPE(None, UINT, UINT, POINTER)(kernel)(block_count, block_size, arguments[-2])
    return driver_state.status


@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.POINTER(POINTER))
def get_error_string(status, message):
    message[0] = ctypes.addressof(_message)
    return 0


def assemble_ptx(text):
    """Raise an exception if `ptxas` rejects the PTX `text`."""
    if sys.platform == "darwin":  # NVIDIA does not build `ptxas` for macOS
        return
    ptxas = shutil.which("ptxas") or Path(
        find_spec("nvidia.cuda_nvcc").submodule_search_locations[0], "bin", "ptxas"
    )
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "kernel.ptx").write_text(text)
        subprocess.run([ptxas, "-arch=sm_75", "kernel.ptx"], cwd=directory, check=True)


@memoize_by_digest
def load_kernel(source):
    """Return the address of a function that runs all threads, from the last to the first."""
    assemble_ptx(ptx.compile_to_ptx(source))
    parameters = re.search(r'define ptx_kernel void @"kernel"\((.*)\)', source)[1].split(", ")
    types = [parameter.split()[0] for parameter in parameters]
    registers = ", ".join(f"i32 %{name}" for name in REGISTERS)
    source = source.replace('ptx_kernel void @"kernel"(', f'void @"kernel"({registers}, ')
    source = re.sub(r"declare .*llvm\.nvvm.*", "", source)
    source = re.sub(r'call i32 @"llvm.nvvm.read.ptx.sreg.(\w+).x"\(\)', r"add i32 %\1, 0", source)
    loads = "".join(
        f"""
        %slot{i} = getelementptr i8**, i8*** %parameters, i32 {i}
        %address{i} = load i8**, i8*** %slot{i}
        %raw{i} = load i8*, i8** %address{i}
        %p{i} = bitcast i8* %raw{i} to {pointer_type}"""
        for i, pointer_type in enumerate(types)
    )
    arguments = ", ".join(f"{pointer_type} %p{i}" for i, pointer_type in enumerate(types))
    source += f"""
    define void @launch(i32 %nctaid, i32 %ntid, i8*** %parameters) {{
      entry:{loads}
        %count = mul i32 %nctaid, %ntid
        br label %loop
      loop:
        %previous = phi i32 [%count, %entry], [%thread, %loop]
        %thread = sub i32 %previous, 1
        %ctaid = udiv i32 %thread, %ntid
        %tid = urem i32 %thread, %ntid
        call void @kernel({registers}, {arguments})
        %is_last = icmp eq i32 %thread, 0
        br i1 %is_last, label %end, label %loop
      end:
        ret void
    }}"""
    return native.compile_for_host(source)("launch")


@contextlib.contextmanager
def emulate_cuda():
    """Run each kernel's CUDA form on the CPU within this context. Yield the mock driver's state."""
    driver = SimpleNamespace(cuLaunchKernel=launch_kernel, cuGetErrorString=get_error_string)
    register = native.register_handler
    with pytest.MonkeyPatch.context() as patch, jax.default_device(jax.devices("cpu")[0]):
        patch.setattr(cuda, "_load_driver", lambda: driver)
        patch.setattr(cuda, "load_kernel", load_kernel)
        patch.setattr(cuda, "count_processors", lambda: 2)
        patch.setattr(native.Handler, "get_stream", lambda _: native.WORD(0))
        patch.setattr(
            native,
            "register_handler",
            lambda signature, symbols, _, name, size: register(
                signature, symbols, "cpu", f"mock {name}", size
            ),
        )
        patch.setattr(
            backends, "compile_kernel", lambda signature, _: cuda.compile_kernel(signature)
        )
        jax.clear_caches()
        try:
            yield driver_state
        finally:
            jax.clear_caches()
