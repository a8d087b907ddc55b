"""A plain CUDA baseline for LMS, through CuPy: a thread per replica, with weights in registers."""

from pathlib import Path

import cupy as cp
import numpy as np

from benchmarks.peers.workload import MEASUREMENT_INTERVAL, REGIME_COUNT, RHOS

SOURCE = Path(__file__).with_suffix(".cu").read_text()
BLOCK_SIZE = 32


def run_sweep(replicas: int, steps: int, optima: np.ndarray, step_sizes: np.ndarray) -> np.ndarray:
    """Return the MSE as [rho, step size]. `replicas` is per rho, and must be a multiple of 4."""
    sizes = {
        "REGIME_COUNT": REGIME_COUNT,
        "MEASUREMENT_INTERVAL": MEASUREMENT_INTERVAL,
        "TAP_COUNT": optima.shape[1],
        "SETTING_COUNT": len(step_sizes),
    }
    options = "--use_fast_math", *(f"-D{name}={value}" for name, value in sizes.items())
    inputs = [cp.asarray(x, cp.float32) for x in (np.repeat(RHOS, replicas), optima, step_sizes)]
    totals = cp.zeros((len(RHOS), replicas, len(step_sizes)), cp.float32)
    grid = (len(RHOS) * replicas // BLOCK_SIZE,)
    cp.RawKernel(SOURCE, "run_lms", options)(
        grid, (BLOCK_SIZE,), (np.int32(steps), *inputs, totals)
    )
    return totals.mean(axis=1).get() / (steps // MEASUREMENT_INTERVAL // 2)
