"""Hand-written CUDA baselines for the headline workload, through CuPy.

The plain kernel is a direct port with one thread per replica. The tuned kernel approximates the
GPU's limit with one warp per replica, geometric waiting times and blocks of observations.
"""

from pathlib import Path

import cupy as cp
import numpy as np

from benchmarks.peers.workload import (
    BIN_COUNT,
    MEASUREMENT_INTERVAL,
    NODE_COUNT,
    REGIME_COUNT,
    RHOS,
    STATIONARY_PMFS,
    STEP_SIZES,
    P,
    Q,
)

SIZES = {
    "NODE_COUNT": NODE_COUNT,
    "BIN_COUNT": BIN_COUNT,
    "MEASUREMENT_INTERVAL": MEASUREMENT_INTERVAL,
    "REGIME_COUNT": REGIME_COUNT,
}
SIZES |= {"TRACKER_COUNT": len(STEP_SIZES)}
MODULE = cp.RawModule(
    code=Path(__file__).with_suffix(".cu").read_text(),
    options=("--use_fast_math", *(f"-D{name}={value}" for name, value in SIZES.items())),
)
BLOCK_SIZE = 64


def launch_kernel(name: str, threads_per_replica: int, replicas: int, steps: int) -> np.ndarray:
    """Run the kernel `name` with `replicas` per rho, and return the MSE as [rho, step size]."""
    total_replicas = len(RHOS) * replicas
    if total_replicas * threads_per_replica % BLOCK_SIZE:
        raise ValueError(f"replicas must be a multiple of 8; got {replicas}.")
    inputs = [
        cp.asarray(x, cp.float32)
        for x in (np.repeat(RHOS, replicas), P, Q, STATIONARY_PMFS, STEP_SIZES)
    ]
    tables = cp.empty((total_replicas, NODE_COUNT, BIN_COUNT), cp.int16)
    totals = cp.zeros((len(RHOS), replicas, len(STEP_SIZES)), cp.float32)
    grid = (total_replicas * threads_per_replica // BLOCK_SIZE,)
    MODULE.get_function(name)(grid, (BLOCK_SIZE,), (np.int32(steps), *inputs, tables, totals))
    return totals.mean(axis=1).get() / (steps // MEASUREMENT_INTERVAL // 2)


def run_plain_sweep(replicas: int, steps: int) -> np.ndarray:
    return launch_kernel("run_plain", 1, replicas, steps)


def run_tuned_sweep(replicas: int, steps: int) -> np.ndarray:
    return launch_kernel("run_tuned", 32, replicas, steps)
