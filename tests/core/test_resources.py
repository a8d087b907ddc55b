"""Limits on memory and cores, and the device that formulas run on."""

import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import jaxgraph as jg
from jaxgraph.compiler import cuda, platform
from jaxgraph.core import cgroups, memory
from jaxgraph.runtime import job

pytestmark = pytest.mark.core

CGROUP_LAYOUTS = {
    "version 2, limited by an ancestor": {
        "membership": "0::/slurm/job/step",
        "slurm/job/step/memory.max": "max",
        "slurm/job/step/cpu.max": "max 100000",
        "slurm/job/memory.max": str(2**30),
        "slurm/job/cpu.max": "50000 100000",
    },
    "version 1, mounted at the container's group": {
        "membership": "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc\n1:name=systemd:/",
        "memory/memory.limit_in_bytes": str(2**30),
        "cpu,cpuacct/cpu.cfs_quota_us": "50000",
        "cpu,cpuacct/cpu.cfs_period_us": "100000",
    },
}


@pytest.fixture
def mock_cgroups(tmp_path, monkeypatch):
    def write_files(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")

    monkeypatch.setattr(cgroups, "_MEMBERSHIP_FILE", tmp_path / "membership")
    monkeypatch.setattr(cgroups, "_MOUNT_POINT", tmp_path)
    for name in "get_memory_limit", "get_cpu_limit":
        monkeypatch.setattr(cgroups, name, getattr(cgroups, name).__wrapped__)
    return write_files


def mock_gpu(monkeypatch, memory_stats):
    client = SimpleNamespace(platform_version="PJRT C API\ncuda 13000")
    device = SimpleNamespace(memory_stats=lambda: memory_stats, client=client, local_hardware_id=0)
    monkeypatch.setattr(platform, "get_device", lambda: device)
    monkeypatch.setattr(cuda, "get_total_memory", lambda ordinal: 2**34)


@pytest.mark.parametrize("layout", CGROUP_LAYOUTS)
def test_cgroups_limit_memory_and_workers(mock_cgroups, layout):
    assert cgroups.get_memory_limit() == cgroups.get_cpu_limit() == np.inf
    mock_cgroups(CGROUP_LAYOUTS[layout])
    assert (memory.get_host_memory_limit(), job.count_cores()) == (0.75 * 2**30, 1)
    with pytest.raises(ValueError, match=r"the limit is 0\.8 GiB"):
        jg.track(jg.EWMA(0.1), np.arange(20_000))


@pytest.mark.parametrize("memory_stats", [{"bytes_limit": 0}, {"bytes_in_use": 0}, None])
def test_allocator_without_a_limit_uses_total_gpu_memory(monkeypatch, memory_stats):
    mock_gpu(monkeypatch, memory_stats)
    assert platform.get_device_memory_limit() == 0.75 * 2**34


def test_host_arrays_are_validated_against_the_host_memory_limit(monkeypatch):
    mock_gpu(monkeypatch, {"bytes_limit": 2**50})
    with pytest.raises(ValueError, match="The estimate array needs about"):
        jg.track(jg.EWMA(0.1), np.arange(10**6))
    mock_gpu(monkeypatch, {"bytes_limit": 1})
    assert jg.track(jg.EWMA(0.5), [0]).estimate.tolist() == [[0.5, 0.5]]


def test_formulas_run_on_the_first_cpu_regardless_of_the_default_device():
    script = """
import jax
jax.config.update("jax_num_cpu_devices", 2)
from jaxgraph.core.precision import jit_float64
first_cpu = jax.devices("cpu")[0]
print_device = jit_float64(lambda x: print(jax.config.jax_default_device == first_cpu) or x)
with jax.default_device(jax.devices("cpu")[1]):
    print_device(1.0)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "True\n"
