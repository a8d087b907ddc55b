"""Count the cycles of the CUDA kernels and their baselines on GPGPU-Sim's model of an H100.

One multiprocessor is simulated, so 64 replicas stand for 8,448 on a whole card. The emulator of the
tests supplies each kernel's inputs, and the results that the simulator must reproduce.

It requires the `test` and `deviceless` extras. `--simulator` is a GPGPU-Sim tree with the CUDA
toolkit in `cuda`. Its `build/libcudart.so` must also export `sim_count_cycles()`, and
`sim_load(ptx_path, entry, registers, local_bytes, shared_bytes)`, which returns a kernel's handle.
"""

import argparse
import contextlib
import ctypes
import math
import os
import pickle
import re
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np

from benchmarks.peers import workload

_XLA_BLOCK_STEPS = 4000
_BYTES_PER_CYCLE = 3e12 / 1.98e9  # of the whole card
_POINTER, _SIZE = ctypes.c_void_p, ctypes.c_size_t
_TO_DEVICE, _TO_HOST = 1, 2
# One multiprocessor and one memory channel, with about 1/132 of the L2 cache.
_CONFIGURATION = """
-gpgpu_n_clusters 1
-gpgpu_n_mem 1
-gpgpu_n_chiplet_partition 1
-gpgpu_memory_partition_indexing 0
-gpgpu_cache:dl2 S:64:128:24,L:B:m:L:X,A:384:4,32:0,32
-network_mode 2
-gpgpu_kernel_launch_latency 0
-gpgpu_perf_sim_memcpy 0
-gpgpu_runtime_stat 100000
-enable_ptx_file_line_stats 0
"""


class Launch(NamedTuple):
    """A kernel's launch. `expected` has the arrays that its first `arguments` must end with."""

    label: str
    ptx: str
    entry: str
    dimensions: tuple[int, int]  # the number of blocks, and of threads in each
    arguments: list[Any]  # ints and arrays
    expected: list[np.ndarray]


def capture_sweep(name: str, replicas: int, block_steps: int) -> list[Launch]:
    """Run a sweep of `SWEEPS` in the emulator, and return each kernel's last launch."""
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
    import cuda_emulator

    import jaxgraph as jg
    from benchmarks.sweeps import SWEEPS
    from jaxgraph.compiler import cuda, kernel, platform, ptx
    from jaxgraph.engine import builder

    build_kernel, launch_kernel = ptx.build_kernel, cuda_emulator.launch_kernel
    kernels, launches = {}, {}

    def record_kernel(signature: Any, processor_count: int) -> Any:
        kernel, jaxpr = build_kernel(signature, processor_count), signature.jaxpr
        variables = [*jaxpr.outvars, *jaxpr.invars[signature.state_count :]]
        types = [
            (math.prod(signature.add_grid(x.aval.shape, axes)), x.aval.dtype)
            for x, axes in zip(variables, signature.list_parameter_axes(), strict=True)
        ]
        kernels[cuda_emulator.load_kernel(kernel.source)] = signature, kernel, types
        return kernel

    @cuda_emulator.LAUNCH_TYPE
    def record_launch(handle: int, *arguments: Any) -> int:
        def read_arrays() -> list[np.ndarray]:
            slots = ctypes.cast(arguments[-2], ctypes.POINTER(ctypes.POINTER(_POINTER)))
            return [
                np.frombuffer(ctypes.string_at(slots[i][0], size * dtype.itemsize), dtype)
                for i, (size, dtype) in enumerate(types)
            ]

        signature, kernel, types = kernels[handle]
        inputs = [*read_arrays(), np.zeros(kernel.scratch_bytes, "uint8")]
        status = launch_kernel(handle, *arguments)
        dimensions = kernel.block_count, kernel.block_size
        launches[handle] = Launch(
            repr(signature), kernel.source, "kernel", dimensions, inputs, read_arrays()
        )
        return status

    device = SimpleNamespace(platform="gpu", memory_stats=lambda: {"bytes_limit": 2**33})
    with (
        patch.object(cuda_emulator, "launch_kernel", record_launch),
        cuda_emulator.emulate_cuda(),
        patch.object(ptx, "build_kernel", record_kernel),
        patch.object(cuda, "count_processors", lambda: 1),
        patch.object(platform, "get_device", lambda: device),
        patch.object(builder, "MAX_BLOCK_STEPS", block_steps),
        patch.object(kernel, "_MAX_TRANSPOSED_SIZE", block_steps // 4),  # as in a whole block
    ):
        schedule = {"burn_in": 8000, "steps": 2 * block_steps, "every": 100}
        options = schedule | SWEEPS[name].options
        jg.sweep(*SWEEPS[name][:3], replicas=replicas, exact=False, progress=False, **options)
    return [x._replace(ptx=ptx.compile_to_ptx(x.ptx)) for x in launches.values()]


def estimate_xla_cycles(name: str, replicas: int) -> float:
    """Return the cycles per step of XLA's operations, if each reads as many bytes as it writes."""
    from benchmarks import deviceless
    from benchmarks.sweeps import SWEEPS

    source, tracker, over, options = SWEEPS[name]
    options = options | {"replicas": replicas * deviceless.PROCESSOR_COUNT}
    with deviceless.mock_gpu():
        instructions = deviceless.compile_sweep(source, tracker, over, **options)
    operations = [x for x in instructions if x.is_launch and x.loop_depth and not x.kernel_name]
    return 2 * sum(x.output_bytes for x in operations) / _BYTES_PER_CYCLE / _XLA_BLOCK_STEPS


def build_baseline(simulator: Path, entry: str, replicas: int, steps: int) -> Launch:
    """Return a launch of the kernel `entry` of the CUDA baselines."""
    sizes = {"NODE_COUNT": workload.NODE_COUNT, "BIN_COUNT": workload.BIN_COUNT, "TAP_COUNT": 8}
    sizes |= {"MEASUREMENT_INTERVAL": 100, "REGIME_COUNT": workload.REGIME_COUNT}
    sizes |= dict.fromkeys(["TRACKER_COUNT", "SETTING_COUNT"], len(workload.STEP_SIZES))
    if entry == "run_lms":
        name, arrays = "lms_with_cuda", [np.ones((3, 8)), workload.STEP_SIZES / 4]
    else:
        tables = np.zeros(replicas * workload.NODE_COUNT * workload.BIN_COUNT // 2)
        name, arrays = "with_cuda", [workload.P, workload.Q, workload.STATIONARY_PMFS]
        arrays += [workload.STEP_SIZES, tables]
    arrays = [np.full(replicas, 1e-3), *arrays, np.zeros(replicas * len(workload.STEP_SIZES))]
    command = [simulator / "cuda/bin/nvcc", "-ptx", "-arch=sm_75", "--use_fast_math", "-o", "-"]
    command += [f"-D{key}={value}" for key, value in sizes.items()]
    ptx = subprocess.check_output([*command, Path(__file__).parent / f"peers/{name}.cu"], text=True)
    dimensions = replicas * (32 if entry == "run_tuned" else 1) // 64, 64
    return Launch(entry, ptx, entry, dimensions, [steps, *map(np.float32, arrays)], [])


def count_cycles(simulator: Path, launch: Launch) -> int:
    """Simulate `launch` in a new process, as the simulator cannot be reset."""
    code = "from benchmarks.simulator import *; replay_launch(*pickle.load(sys.stdin.buffer))"
    with tempfile.TemporaryDirectory() as directory:
        arguments = pickle.dumps((simulator, Path(directory), tuple(launch)))
        path = f"{simulator}/cuda/bin:{os.environ['PATH']}"
        options = {"env": os.environ | {"PATH": path}, "stdout": subprocess.DEVNULL}
        subprocess.run([sys.executable, "-c", code], input=arguments, check=True, **options)
        return int(Path(directory, "cycles").read_text())


def replay_launch(simulator: Path, directory: Path, fields: tuple[Any, ...]) -> None:
    """Write the cycles of `Launch(*fields)` to `directory`, check its results, and exit."""
    launch = Launch(*fields)
    with contextlib.chdir(directory):
        defaults = (simulator / "configs/tested-cfgs/SM90_H100/gpgpusim.config").read_text()
        Path("gpgpusim.config").write_text(defaults + _CONFIGURATION)
        library = ctypes.CDLL(simulator / "build/libcudart.so")
        library.sim_load.restype, library.sim_count_cycles.restype = _POINTER, ctypes.c_uint64
        kernel = _load_kernel(library, launch)
        arguments = [_copy_to_device(library, x) for x in launch.arguments]
        parameters = (_POINTER * len(arguments))(*map(ctypes.addressof, arguments))
        block_count, block_size = launch.dimensions
        library.cuLaunchKernel(
            kernel, block_count, 1, 1, block_size, 1, 1, 0, None, parameters, None
        )
        library.cudaDeviceSynchronize()
        Path("cycles").write_text(str(library.sim_count_cycles()))
    all_agree = True
    for pointer, expected in zip(arguments, launch.expected, strict=False):
        actual = np.zeros_like(expected)
        library.cudaMemcpy(_POINTER(actual.ctypes.data), pointer, _SIZE(actual.nbytes), _TO_HOST)
        tolerance = 1e-4 if expected.dtype.kind == "f" else 0
        all_agree &= np.allclose(actual, expected, tolerance, tolerance, equal_nan=True)
    os._exit(0 if all_agree else 1)  # the simulator's thread never ends


def _load_kernel(library: ctypes.CDLL, launch: Launch) -> ctypes.c_void_p:
    """Load the PTX with the registers and shared memory that `ptxas` allocates."""
    Path("kernel.ptx").write_text(launch.ptx)
    command = ["ptxas", "-v", "-arch=sm_90", "-e", launch.entry, "kernel.ptx"]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    registers, shared_bytes, local_bytes = (
        max(map(int, re.findall(pattern, log + launch.ptx)), default=0)
        for pattern in (r"(\d+) registers", r"(\d+) bytes smem", r"__local_depot\d+\[(\d+)\]")
    )
    # The simulator lacks the first form and miscomputes the second, whose operands fit 32 bits.
    ptx = re.sub(r"\.maxnreg \d+", "", launch.ptx).replace("bfind.shiftamt.u32", "clz.b32")
    Path("kernel.ptx").write_text(ptx.replace("cvt.rn.f32.u64", "cvt.rn.f32.u32"))
    sizes = registers, local_bytes, shared_bytes
    return _POINTER(library.sim_load(b"kernel.ptx", launch.entry.encode(), *sizes))


def _copy_to_device(library: ctypes.CDLL, value: int | np.ndarray) -> Any:
    if isinstance(value, int):
        return ctypes.c_int(value)
    pointer = _POINTER()
    library.cudaMalloc(ctypes.byref(pointer), _SIZE(max(value.nbytes, 16)))
    if value.nbytes:
        library.cudaMemcpy(pointer, value.tobytes(), _SIZE(value.nbytes), _TO_DEVICE)
    return pointer


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--simulator", type=lambda x: Path(x).resolve(), required=True)
    parser.add_argument("--sweep", default="headline", help="a name in benchmarks/sweeps.py")
    parser.add_argument("--replicas", type=int, default=64, help="on the multiprocessor")
    parser.add_argument("--steps", type=int, default=400, help="in a block: a multiple of 100")
    parser.add_argument("--baseline", choices=["run_plain", "run_tuned", "run_lms"])
    options = parser.parse_args(arguments)
    simulator, replicas = options.simulator, options.replicas
    print("Simulated cycles per step")
    if options.baseline:
        steps = 30 if options.baseline == "run_plain" else options.steps
        launches = (build_baseline(simulator, options.baseline, replicas, n) for n in (0, steps))
        setup_cycles, cycles = (count_cycles(simulator, launch) for launch in launches)
        print(f"{(cycles - setup_cycles) / steps:8.0f}  {options.baseline}")
        return
    total = estimate_xla_cycles(options.sweep, replicas)
    print(f"{total:8.0f}  XLA's operations, estimated")
    for launch in capture_sweep(options.sweep, replicas, options.steps):
        total += (cycles := count_cycles(simulator, launch) / options.steps)
        print(f"{cycles:8.0f}  {launch.label}", flush=True)
    print(f"{total:8.0f}  total")


if __name__ == "__main__":
    main()
