import contextlib
import gc
import os
import sys

import jax
import matplotlib
import pytest
from cuda_emulator import emulate_cuda
from hypothesis import HealthCheck, settings

from jaxgraph.cli import main
from jaxgraph.compiler.errors import warn_of_fallback
from jaxgraph.runtime import stacking

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # the workers share a GPU
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", "")  # or the commands write to the home
gc.set_threshold(50_000)  # tracing makes many objects and few cycles
matplotlib.use("agg")
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.function_scoped_fixture],  # all examples share `backend`
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="module")
def clear_compilation_caches():
    """Clear JAX's caches after each module, as they would grow to gigabytes over the suite."""
    yield
    jax.clear_caches()


@pytest.fixture
def disable_xla_optimizations(monkeypatch):
    """Halve compile times, in subprocesses too. Not for tests that assert bit-for-bit equality."""
    monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


def pytest_configure(config):
    config.addinivalue_line("filterwarnings", "error::jaxgraph.FallbackWarning")


@pytest.fixture(autouse=True)
def forbid_xla_fallback():
    """Make every fallback warn, which is an error unless the test expects it."""
    warn_of_fallback.cache_clear()


@pytest.fixture(autouse=True)
def reset_program_count():
    """Keep earlier tests' programs from triggering a release while a test counts compilations."""
    stacking._traced_layouts.clear()


@pytest.fixture(params=["native", "emulated CUDA"])
def backend(request):
    """Run the test on the default device, and again on the CUDA form of its kernels."""
    with contextlib.nullcontext() if request.param == "native" else emulate_cuda():
        yield


@pytest.fixture
def run_cli(monkeypatch, tmp_path):
    """Return a function that runs a command in an empty directory and returns its exit code."""
    monkeypatch.chdir(tmp_path)

    def run_command(command_line):
        monkeypatch.setattr(sys, "argv", ["jaxgraph", *command_line.split()])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return exit_info.value.code

    return run_command
