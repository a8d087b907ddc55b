"""A sweep on several devices or processes returns the single-device result."""

import os
import socket
import subprocess
import sys

import pytest
import xarray as xr

import jaxgraph as jg

SWEEP_SCRIPT = """
import jaxgraph as jg
chain = jg.MarkovChain([[-1, 1], [2, -2]], 0.01)
model = jg.DuplicationDeletion([0.2, 0.5], 0.5, nodes=30, chain=chain, max_degree=7)
options = {"replicas": 5, "steps": 900, "burn_in": 100, "exact": False, "per_replica": True}
study = jg.sweep(model, jg.EWMA(0.1), {"rho": [0.01, 0.1, 0.2]}, checkpoint=path, **options)
"""

SETUP_SCRIPT = """
import sys, jax
from jaxgraph.runtime import worker
path, device_count, process_count, process_index, port = sys.argv[1], *map(int, sys.argv[2:])
worker._SNAPSHOT_SECONDS = 0
jax.config.update("jax_num_cpu_devices", device_count)
if process_count > 1:
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(
        address, process_count, process_index, coordinator_bind_address=address
    )
assert jax.device_count() == 4
"""


@pytest.mark.parametrize("process_count", [1, pytest.param(2, marks=pytest.mark.core)])
def test_four_devices_return_the_single_device_result(tmp_path, process_count):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    script = SETUP_SCRIPT + SWEEP_SCRIPT + "study.to_netcdf(f'{path}.{process_index}')"
    arguments = [tmp_path / "study.nc", 4 // process_count, process_count]
    command = [sys.executable, "-c", script, *arguments]
    env = {k: x for k, x in os.environ.items() if not k.lower().endswith("_proxy")}
    env["JAX_PLATFORMS"] = "cpu"
    children = [
        subprocess.Popen([*map(str, [*command, i, port])], env=env) for i in range(process_count)
    ]
    try:
        exec(SWEEP_SCRIPT, namespace := {"path": None})
        assert [child.wait(timeout=300) for child in children] == [0] * process_count
    finally:
        for child in children:
            child.kill()
    for name in "study.nc", f"study.nc.{process_count - 1}":
        xr.testing.assert_allclose(jg.load(tmp_path / name), namespace["study"], rtol=1e-5)
