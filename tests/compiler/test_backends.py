"""The choice of a kernel's backend, the known-answer test, and XLA's interface."""

import re
import shutil
import subprocess
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pytest
from cuda_emulator import emulate_cuda
from helpers import simulate_replicas

import jaxgraph as jg
from jaxgraph.compiler import (
    backends,
    call_kernel,
    cpu,
    cuda,
    get_device,
    known_answers,
    native,
    rules,
)
from jaxgraph.compiler.errors import UnsupportedError

pytestmark = pytest.mark.core

assert_close = partial(np.testing.assert_allclose, rtol=1e-5, atol=1e-6)

GRAPH = jg.DuplicationDeletion(0.4, 0.5, nodes=20)
FFI_HEADER = Path(jax.ffi.include_dir(), "xla/ffi/api/c_api.h")


def trace_sum(array_count):
    """Return the signature of a kernel that adds `array_count` - 1 scalars to its state."""
    call = partial(call_kernel, lambda total, values: (total + sum(values), None))
    (equation,) = jax.make_jaxpr(call)(np.int32(0), [np.int32(0)] * (array_count - 1)).eqns
    return equation.params["signature"]


def simulate_graph():
    jax.clear_caches()
    runs = simulate_replicas(3, GRAPH, jg.EWMA(0.1), steps=300, every=10)
    return runs.observation, runs.estimate


@pytest.fixture
def mock_platform(monkeypatch):
    """Lower each kernel as for another platform."""
    compile_kernel = backends.compile_kernel
    backends.verify_cuda.cache_clear()
    yield lambda name: monkeypatch.setattr(
        backends, "compile_kernel", lambda signature, _: compile_kernel(signature, name)
    )
    backends.verify_cuda.cache_clear()
    jax.clear_caches()


def test_other_accelerators_run_kernels_on_the_host(mock_platform):
    expected = simulate_graph()
    mock_platform(None)
    jax.tree.map(assert_close, simulate_graph(), expected)


def test_a_host_callback_keeps_64_bits(mock_platform):
    observations = np.arange(200_000) % 5
    expected = jg.track(jg.EWMA(0.1), observations).estimate
    jax.clear_caches()
    mock_platform(None)
    np.testing.assert_allclose(jg.track(jg.EWMA(0.1), observations).estimate, expected, 1e-12)


def test_the_cuda_backend_passes_the_known_answer_test():
    with emulate_cuda() as driver:
        launch_count = driver.launch_count
        known_answers.verify_backend(cuda.compile_kernel, jax.devices("cpu")[0])
        assert driver.launch_count == launch_count + 3


@pytest.mark.parametrize("primitive", ["population_count", "sqrt"])
def test_a_faulty_gpu_warns_and_falls_back_to_the_host(primitive, mock_platform, monkeypatch):
    def compile_with_fault(signature):
        with pytest.MonkeyPatch.context() as patch:
            patch.setitem(rules.RULES, primitive, rules.define_elementwise(lambda x: x))
            return cpu.compile_callback(signature)

    expected = simulate_graph()
    monkeypatch.setattr(cuda, "compile_kernel", compile_with_fault)
    monkeypatch.setattr(backends, "_get_cuda_device", get_device)
    mock_platform("cuda")
    with pytest.warns(RuntimeWarning, match=r"known-answer test .*wrong .* on the host"):
        jax.tree.map(assert_close, simulate_graph(), expected)


def test_the_known_answer_test_detects_a_lost_state():
    def compile_with_fault(signature):
        launch = cpu.compile_callback(signature)
        return lambda state, starts: launch(0 * state, starts)

    with pytest.raises(ArithmeticError, match="wrong integer results"):
        known_answers.verify_backend(compile_with_fault, get_device())


def test_the_known_answer_test_runs_on_a_gpu_that_is_not_the_default(mock_platform, monkeypatch):
    tested_devices = []
    monkeypatch.setattr(jax, "local_devices", lambda backend="cpu": [f"{backend}:0"])
    monkeypatch.setattr(known_answers, "verify_backend", lambda _, x: tested_devices.append(x))
    assert backends.verify_cuda()
    assert tested_devices == ["cuda:0"]


def test_a_host_callback_is_unsupported_without_a_cpu_backend():
    signature, platforms = trace_sum(2), jax.config.jax_platforms
    jax.config.update("jax_platforms", "cuda")
    try:
        with pytest.raises(UnsupportedError, match="requires cpu in JAX_PLATFORMS"):
            backends.compile_kernel(signature, None)
    finally:
        jax.config.update("jax_platforms", platforms)


def test_a_gpu_kernel_takes_up_to_511_arrays():
    with emulate_cuda():
        launch = cuda.compile_kernel(trace_sum(511))
        assert jax.jit(launch)(*np.ones(511, "int32")) == [511]
        with pytest.raises(UnsupportedError, match="512 arrays exceed"):
            cuda.compile_kernel(trace_sum(512))


def test_jaxlib_implements_the_declared_ffi_version():
    major, minor = map(int, re.findall(r"define XLA_FFI_API_M..OR (\d+)", FFI_HEADER.read_text()))
    assert major == native.API_VERSION[0] and minor >= native.API_VERSION[1]


@pytest.mark.skipif(not shutil.which("c++"), reason="requires a C++ compiler")
def test_the_ffi_word_indices_match_the_header():
    indices = {
        "CallFrame, extension_start": native._FRAME_EXTENSION,
        "CallFrame, api": native._FRAME_API,
        "CallFrame, ctx": native._FRAME_CONTEXT,
        "CallFrame, args.args": native._FRAME_INPUTS,
        "CallFrame, rets.rets": native._FRAME_OUTPUTS,
        "Metadata_Extension, extension_base.type": native._EXTENSION_TYPE,
        "Metadata_Extension, metadata": native._EXTENSION_METADATA,
        "Metadata, api_version.major_version": native._METADATA_VERSION,
        "Metadata, traits": native._METADATA_TRAITS,
        "Metadata, state_type_id": native._METADATA_STATE_TYPE,
        "Buffer, data": native._BUFFER_DATA,
        "Api, XLA_FFI_Error_Create": native._API_CREATE_ERROR,
        "Api, XLA_FFI_Stream_Get": native._API_GET_STREAM,
        "Error_Create_Args, errc": 3,
        "Stream_Get_Args, stream": 3,
    }
    conditions = [f"offsetof(XLA_FFI_{field}) == {8 * index}" for field, index in indices.items()]
    conditions += [
        f"XLA_FFI_Extension_Metadata == {native._METADATA_TYPE_ID}",
        f"XLA_FFI_Error_Code_INTERNAL == {native._INTERNAL_ERROR}",
    ]
    source = f'#include "{FFI_HEADER}"\n' + "".join(f"static_assert({x});\n" for x in conditions)
    command = ["c++", "-std=c++17", "-fsyntax-only", "-xc++", "-"]
    assert subprocess.run(command, input=source, text=True).returncode == 0
