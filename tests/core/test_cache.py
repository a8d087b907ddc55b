"""The caches of compiled code, in memory and on disk."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import pytest

from jaxgraph.compiler import native
from jaxgraph.core.cache import load_or_compile, memoize_by_digest

pytestmark = pytest.mark.core

SWEEP_SCRIPT = """
import collections, jax, jaxgraph as jg
from jaxgraph.compiler import native
counts, optimize, export = collections.Counter(), native.optimize_module, jax.export.export
native.optimize_module = lambda *x: counts.update(["kernels"]) or optimize(*x)
jax.export.export = lambda *x, **y: counts.update(["formulas"]) or export(*x, **y)
jax.monitoring.register_event_listener(lambda name, **_: counts.update([name.split("/")[-1]]))
study = jg.sweep(jg.SwitchingPmf([0.5, 0.5]), jg.EWMA(0.1), replicas=2, steps=100)
print(*(counts[x] for x in ("kernels", "formulas", "cache_misses", "cache_hits")))
print(float(study.mse), float(study.mse_exact))
"""


@pytest.fixture
def configure(tmp_path):
    """Point the cache at `tmp_path`, and return `jax.config.update`."""
    defaults = {
        "jax_compilation_cache_dir": str(tmp_path),
        "jax_enable_compilation_cache": True,
        "jax_compilation_cache_max_size": -1,
    }
    originals = {name: jax.config.values[name] for name in defaults}
    for option in defaults.items():
        jax.config.update(*option)
    yield jax.config.update
    for option in originals.items():
        jax.config.update(*option)


def test_a_new_process_compiles_nothing_and_gets_the_same_result(tmp_path):
    environment = os.environ | {
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    command = [sys.executable, "-c", SWEEP_SCRIPT]
    cold, warm = (
        [*map(float, subprocess.check_output(command, env=environment).split())] for _ in "12"
    )
    kernel_count, formula_count, program_count, _, mse, exact_mse = cold
    assert min(kernel_count, formula_count, program_count) > 0
    assert warm == [0, 0, 0, program_count, mse, exact_mse]
    assert exact_mse == pytest.approx(0.5 * 0.1 / (2 - 0.1))


@pytest.mark.parametrize("damage", ["empty", "truncated", "bit flip", "another key's entry"])
def test_an_invalid_entry_is_recompiled_and_replaced(damage, configure, tmp_path):
    load_or_compile(lambda: b"other code", "other source")
    (other_path,) = tmp_path.glob("*-cache")
    load_or_compile(lambda: b"old code", "source")
    (path,) = set(tmp_path.glob("*-cache")) - {other_path}
    entry = path.read_bytes()
    contents = {
        "empty": b"",
        "truncated": entry[:-1],
        "bit flip": entry[:-1] + bytes([entry[-1] ^ 1]),
        "another key's entry": other_path.read_bytes(),
    }
    path.write_bytes(contents[damage])
    assert load_or_compile(lambda: b"new code", "source") == b"new code"
    assert load_or_compile(pytest.fail, "source") == b"new code"


def test_an_entry_depends_on_the_llvm_version_and_the_target(configure, monkeypatch):
    def load_code(code, *target):
        return native.compile_with_cache(lambda _: code, "source", *target)

    assert [load_code(b"1", "avx2"), load_code(b"2", "avx2")] == [b"1", b"1"]
    assert load_code(b"3", "avx512") == b"3"
    monkeypatch.setattr(native.llvm, "llvm_version_info", (0, 0, 0))
    assert load_code(b"4", "avx2") == b"4"


@pytest.mark.parametrize(
    "option",
    [
        ("jax_enable_compilation_cache", False),
        ("jax_compilation_cache_max_size", 0),
        ("jax_compilation_cache_dir", None),
        ("jax_compilation_cache_dir", "scheme://directory"),
        ("jax_compilation_cache_dir", f"{os.devnull}/unwritable"),
    ],
)
def test_nothing_is_stored_without_a_usable_cache(option, configure, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    configure(*option)
    assert [load_or_compile(x.encode, "source") for x in "12"] == [b"1", b"2"]
    assert not any(tmp_path.iterdir())


def test_concurrent_writers_leave_one_whole_entry(configure, tmp_path):
    code = bytes(2**22)
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(load_or_compile, [lambda: code] * 16, ["source"] * 16)) == {code}
    assert load_or_compile(pytest.fail, "source") == code
    assert sorted(path.name[-5:] for path in tmp_path.iterdir()) == ["atime", "cache"]


def test_jax_evicts_kernels_from_a_full_cache(configure, tmp_path):
    load_or_compile(lambda: bytes(2**20), "source")
    environment = os.environ | {
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path),
        "JAX_COMPILATION_CACHE_MAX_SIZE": str(2**20),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    subprocess.run([sys.executable, "-c", "import jax; jax.numpy.sin(1)"], env=environment)
    assert any(tmp_path.glob("jit*")) and not any(tmp_path.glob("jaxgraph*"))


def test_a_memoized_function_does_not_retain_its_argument():
    calls, source = [], "source" + str(os.getpid())
    count_characters = memoize_by_digest(lambda text: calls.append(None) or len(text))
    reference_count = sys.getrefcount(source)
    assert count_characters(source) == count_characters(source) == len(source)
    assert len(calls) == 1 and sys.getrefcount(source) == reference_count
