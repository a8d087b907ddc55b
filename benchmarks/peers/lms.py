"""LMS baselines with white Gaussian inputs and true weights that switch between two vectors.

Each returns the mean squared weight error over the second half of a run, as [replica, step size].
"""

import numpy as np
from numba import njit, prange
from padasip.filters import FilterLMS

RHO, NOISE_STD, MEASUREMENT_INTERVAL = 1e-3, 0.1, 100


@njit(parallel=True, fastmath=True)
def run_numba(weights, step_sizes, replicas, steps):
    """Run LMS in a compiled loop, in parallel over replicas."""
    tap_count = weights.shape[1]
    totals = np.zeros((replicas, len(step_sizes)))
    for replica in prange(replicas):
        np.random.seed(replica)
        regime, x, inputs = replica % 2, np.zeros((len(step_sizes), tap_count)), np.empty(tap_count)
        for n in range(1, steps + 1):
            output = NOISE_STD * np.random.standard_normal()
            for k in range(tap_count):
                inputs[k] = np.random.standard_normal()
                output += inputs[k] * weights[regime, k]
            for setting in range(len(step_sizes)):
                error = output
                for k in range(tap_count):
                    error -= inputs[k] * x[setting, k]
                for k in range(tap_count):
                    x[setting, k] += step_sizes[setting] * error * inputs[k]
            if np.random.random() < RHO:
                regime = 1 - regime
            if n % MEASUREMENT_INTERVAL == 0 and 2 * n > steps:
                for setting in range(len(step_sizes)):
                    for k in range(tap_count):
                        totals[replica, setting] += (x[setting, k] - weights[regime, k]) ** 2
    return totals / (steps // MEASUREMENT_INTERVAL // 2)


def run_padasip(weights, step_sizes, replicas, steps):
    """Run padasip's `FilterLMS` once per replica and step size."""
    rng, tap_count = np.random.default_rng(0), weights.shape[1]
    errors = np.zeros((replicas, len(step_sizes)))
    for row in errors:
        true_weights = weights[np.cumsum(rng.random(steps + 1) < RHO) % 2]
        inputs = rng.normal(size=true_weights.shape)
        outputs = (inputs * true_weights).sum(1) + NOISE_STD * rng.normal(size=len(true_weights))
        for setting, step_size in enumerate(step_sizes):
            x = FilterLMS(tap_count, step_size, w="zeros").run(outputs, inputs)[2]
            row[setting] = (
                ((x - true_weights)[steps // 2 + MEASUREMENT_INTERVAL :: MEASUREMENT_INTERVAL] ** 2)
                .sum(1)
                .mean()
            )
    return errors
