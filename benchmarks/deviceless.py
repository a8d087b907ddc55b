"""Compile sweeps for an H100 with XLA's real CUDA compiler and no GPU, and count their launches.

It requires the `deviceless` extra. Nothing runs, and the process must not use a real GPU.
"""

import argparse
import math
import os
import re
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple
from unittest.mock import patch

import jax
import jaxlib.version
from jax.experimental import topologies

import jaxgraph as jg
from benchmarks.sweeps import SWEEPS
from jaxgraph.compiler import backends, cuda, native, platform, ptx
from jaxgraph.core.cache import memoize_by_digest
from jaxgraph.runtime import stacking, worker

H100 = """platform_name: "CUDA" device_description_str: "H100" gpu_device_info {
  threads_per_block_limit: 1024 threads_per_warp: 32 threads_per_core_limit: 2048
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472 l2_cache_size: 52428800
  core_count: 132 fpus_per_core: 128 clock_rate_ghz: 1.98
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  thread_dim_limit_x: 1024 thread_dim_limit_y: 1024 thread_dim_limit_z: 64
  memory_bandwidth: 3352320000000 device_memory_size: 84942979072
  registers_per_core_limit: 65536 registers_per_block_limit: 65536
  cuda_compute_capability { major: 9 } driver_version: "13.0.0" runtime_version: "13.0.0"
}"""
PROCESSOR_COUNT = 132
SWEEP_OPTIONS = {"replicas": 64 * PROCESSOR_COUNT, "burn_in": 50_000, "steps": 50_000, "every": 100}
CAN_LOSE_STATES = jaxlib.version.__version_info__ < (0, 12, 1)
"""Later versions copy a slice that they fuse into a call (openxla/xla 63ed7d6a6f)."""

_LAUNCH_OPCODES = "fusion", "custom-call", "copy", "sort"
_COMPUTATION = re.compile(r"(?ms)^(ENTRY )?(%\S+) [^\n]*\{\n(.*?)^\}")
_INSTRUCTION = re.compile(r"(?m)^\s+(?:ROOT )?(%\S+) = (.*?) ([\w-]+)\((.*?)\)(.*)$")
_CALLEES = re.compile(r"\b(?:body|condition|calls|to_apply|\w+_computations?)=(\{[^}]*\}|[^\s,]+)")
_NAME = re.compile(r"%[\w.-]+")


class Instruction(NamedTuple):
    """An instruction of optimised HLO, inside `loop_depth` loops and perhaps a fusion."""

    name: str
    shape: str
    opcode: str
    operands: list[str]
    attributes: str
    loop_depth: int
    is_fused: bool

    @property
    def is_launch(self) -> bool:
        return self.opcode in _LAUNCH_OPCODES and not self.is_fused

    @property
    def kernel_name(self) -> str | None:
        """The name of the jaxgraph kernel that it calls, if any."""
        match = re.search(r'custom_call_target="jaxgraph_(\w+)_[0-9a-f]+"', self.attributes)
        return match and match[1]

    @property
    def output_bytes(self) -> int:
        return sum(
            int(bits or 8) // 8 * math.prod(map(int, filter(None, sizes.split(","))))
            for bits, sizes in re.findall(r"[a-z]+(\d*)\[([\d,]*)\]", self.shape)
        )


def has_plugin() -> bool:
    """Return whether the packages of the `deviceless` extra are installed."""
    return all(map(find_spec, ["jax_cuda13_plugin", "nvidia"])) and _find_ptxas().exists()


@contextmanager
def mock_gpu() -> Iterator[None]:
    """Make jaxgraph build its programs for an H100, and assemble its kernels with `ptxas`."""
    device = SimpleNamespace(platform="gpu", memory_stats=lambda: {"bytes_limit": 60 * 10**9})
    replacements = [
        (platform, "get_device", lambda: device),
        (backends, "verify_cuda", lambda: True),
        (cuda, "count_processors", lambda: PROCESSOR_COUNT),
        (cuda, "_get_address", lambda _: native.WORD(0)),
        (cuda, "load_kernel", _assemble_kernel),
    ]
    _get_sharding()
    with ExitStack() as stack:
        for replacement in replacements:
            stack.enter_context(patch.object(*replacement))
        yield


def compile_function(function: Callable[..., Any], *arguments: Any) -> list[Instruction]:
    """Compile `function` for the types of `arguments`, within `mock_gpu`."""
    types = jax.tree.map(
        lambda x: x.update(sharding=_get_sharding()), jax.eval_shape(lambda *x: x, *arguments)
    )
    jitted: Any = function if hasattr(function, "lower") else jax.jit(function)
    options = {  # the first three features query a device
        "xla_gpu_autotune_level": 0,
        "xla_gpu_enable_triton_gemm": False,
        "xla_gpu_enable_cub_radix_sort": False,
        "xla_gpu_cuda_data_dir": str(_find_ptxas().parents[1]),
    }
    return list(parse_hlo(jitted.lower(*types).compile(options).as_text()))


def compile_sweep(*arguments: Any, **options: Any) -> list[Instruction]:
    """Compile the program that advances the first batch of a sweep, within `mock_gpu`."""

    def infer_states(*arguments: Any) -> Any:
        *arguments, layout = arguments
        return jax.eval_shape(partial(stacking.init_batch, layout=layout), *arguments)

    with (
        patch.object(worker, "init_batch", infer_states),
        patch.object(worker, "advance_batch", side_effect=InterruptedError) as advance_batch,
        suppress(InterruptedError),
    ):
        jg.sweep(*arguments, exact=False, progress=False, **SWEEP_OPTIONS | options)
    *inputs, layout = advance_batch.call_args_list[0].args
    advance = partial(stacking.advance_batch.__wrapped__, layout=layout)
    return compile_function(jax.jit(advance, donate_argnums=1), *inputs)


def parse_hlo(text: str) -> Iterator[Instruction]:
    """Yield the instructions of the entry computation and of all that it calls, depth first."""
    computations = _COMPUTATION.findall(text)
    bodies = {name: body for _, name, body in computations}

    def visit(computation: str, loop_depth: int, is_fused: bool) -> Iterator[Instruction]:
        for name, shape, opcode, operands, attributes in _INSTRUCTION.findall(bodies[computation]):
            operands = _NAME.findall(operands)
            yield Instruction(name, shape, opcode, operands, attributes, loop_depth, is_fused)
            for callee in _NAME.findall(" ".join(_CALLEES.findall(attributes))):
                depth = loop_depth + (opcode == "while")
                yield from visit(callee, depth, is_fused or opcode in _LAUNCH_OPCODES)

    return visit(next(name for is_entry, name, _ in computations if is_entry), 0, False)


def find_inner_loops(instructions: Sequence[Instruction]) -> list[str]:
    """Return the loops inside a sweep's loop over blocks, which launch at each step or segment."""
    loops = (x for x in instructions if x.opcode == "while" and x.loop_depth)
    return [(re.findall(r'op_name="(.*?)"', x.attributes) or [x.name])[0] for x in loops]


def find_lost_states(instructions: Sequence[Instruction]) -> list[str]:
    """Return the kernels whose state is a slice inside a fusion, which drops the aliasing."""
    if not CAN_LOSE_STATES:
        return []
    fused = {x.name: x for x in instructions if x.is_fused}

    def find_producer(name: str) -> Instruction:
        is_bitcast = fused[name].opcode == "bitcast"
        return find_producer(fused[name].operands[0]) if is_bitcast else fused[name]

    def identify_output(x: Instruction) -> tuple[str, str]:
        if x.opcode == "get-tuple-element":
            return x.operands[0], re.findall(r"index=(\d+)", x.attributes)[0]
        return x.name, ""

    updates = (x.operands[1] for x in fused.values() if x.opcode == "dynamic-update-slice")
    sliced_outputs = {identify_output(find_producer(name)) for name in updates}
    return [
        call.kernel_name
        for call in fused.values()
        if call.kernel_name
        for output, operand in re.findall(r"\{(\d*)\}: \((\d+), \{\}\)", call.attributes)
        if (call.name, output) in sliced_outputs
        or find_producer(call.operands[int(operand)]).opcode in ("slice", "dynamic-slice")
    ]


@cache
def _get_sharding() -> jax.sharding.Sharding:
    """Load the plugin without its CUDA libraries, and return a sharding on its absent GPU."""
    jax.config.update("jax_platforms", "cpu")
    with patch.dict(os.environ, JAX_SKIP_CUDA_CONSTRAINTS_CHECK="1"):
        jax.devices()
    topology = topologies.get_topology_desc(platform="cuda", target_config=H100, topology="1x1x1")
    return jax.sharding.make_single_device_sharding(topology.devices[0])


def _find_ptxas() -> Path:
    return Path(find_spec("nvidia").submodule_search_locations[0], "cu13", "bin", "ptxas")


@memoize_by_digest
def _assemble_kernel(source: str) -> int:
    """Raise an exception unless `ptxas` accepts the kernel. Return a null handle."""
    command = [_find_ptxas(), "-O0", "-arch=sm_90", "-o", os.devnull, "-"]
    subprocess.run(command, input=ptx.compile_to_ptx(source), text=True, check=True)
    return 0


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=list(SWEEPS), help="the default is all")
    parser.add_argument("--verbose", action="store_true", help="list each launch of a block")
    options, faults = parser.parse_args(arguments), []
    print(f"{'In each block':20}{'launches':>9}{'kernels':>9}{'XLA, MB':>9}{'loops':>7}")
    for name in options.names or SWEEPS:
        source, tracker, over, sweep_options = SWEEPS[name]
        with mock_gpu():
            instructions = compile_sweep(source, tracker, over, **sweep_options)
        loops = find_inner_loops(instructions)
        faults += [f"{name}: XLA runs the loop {x}" for x in loops]
        faults += [f"{name}: {x} loses its state" for x in find_lost_states(instructions)]
        launches = [x for x in instructions if x.is_launch and x.loop_depth]
        kernel_count = sum(bool(x.kernel_name) for x in launches)
        megabytes = sum(x.output_bytes for x in launches if not x.kernel_name) / 1e6
        print(f"{name:20}{len(launches):9}{kernel_count:9}{megabytes:9.0f}{len(loops):7}")
        for x in launches if options.verbose else ():
            print(f"{x.output_bytes / 1e6:12.1f} MB  {x.kernel_name or x.name}")
    sys.exit("\n".join(faults) or 0)


if __name__ == "__main__":
    main()
