"""Measure how often a sweep's 95% intervals cover known values: of quantiles, and under `rtol`."""

import argparse
from collections.abc import Sequence

import jax
import numpy as np
from scipy.stats import chi2, t

import jaxgraph as jg

LEVELS = np.array([0.05, 0.5, 0.95, 0.99])
STEP_SIZES = np.array([0.01, 0.1, 0.5])
RHOS = [3e-4, 3e-3, 3e-2]
OPTIONS = {"burn_in": 1000, "steps": 2000, "progress": False}

# The error of this recursion is a Gaussian AR(1) process, so its square is a scaled chi-square.
NOISE = jg.SwitchingDraws(lambda key, regime: jax.random.normal(key), 0.0)
MEAN_TRACKER = jg.StochasticApproximation(lambda x, y: y - x, 0.1)


def measure_quantile_coverage(seed_count: int, **options: int) -> np.ndarray:
    """Return the fraction of intervals that cover the quantile, as [step size, level]."""
    expected = (STEP_SIZES / (2 - STEP_SIZES))[:, None] * chi2.ppf(LEVELS, 1)
    options |= OPTIONS | {"over": {"step_size": STEP_SIZES}, "quantiles": LEVELS, "exact": False}
    covering_count = 0
    for seed in range(seed_count):
        study = jg.sweep(NOISE, MEAN_TRACKER, seed=seed, **options).squeeze()
        lower, upper = study.squared_error_lower.values, study.squared_error_upper.values
        covering_count += (lower <= expected) & (expected <= upper)
    return covering_count / seed_count


def measure_mse_coverage(seed_count: int, **options: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the coverage of the exact MSE as [rho, step size], and each rho's mean replicas."""
    source = jg.SwitchingPmf(0.1 + 0.7 * np.eye(3), jg.MarkovChain(1 - 3 * np.eye(3), RHOS[0]))
    over, covering_count, replica_count = {"rho": RHOS, "step_size": STEP_SIZES}, 0, 0
    options |= OPTIONS | {"every": 10}
    expected = jg.sweep(source, jg.EWMA(0.1), over, **options).mse_exact
    for seed in range(seed_count):
        study = jg.sweep(source, jg.EWMA(0.1), over, seed=seed, exact=False, **options)
        margin = t.isf(0.025, study.replica_count - 1)[:, None] * study.mse_se
        covering_count += abs(study.mse - expected) <= margin
        replica_count += study.replica_count
    return covering_count.values / seed_count, replica_count.values / seed_count


def print_table(title: str, row_labels: Sequence[str], coverage: np.ndarray) -> None:
    print(title)
    for label, row in zip(row_labels, coverage, strict=True):
        print(f"  {label:32}" + "".join(f"{x:8.1%}" for x in row), flush=True)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=500)
    seed_count = parser.parse_args(arguments).seeds
    for replicas, every in (256, 10), (32, 10), (256, 2000):
        coverage = measure_quantile_coverage(seed_count, replicas=replicas, every=every)
        title = f"Quantiles at {LEVELS}: {replicas} replicas, every={every}"
        print_table(title, [f"step size {x}" for x in STEP_SIZES], coverage)
    for replicas, rtol in (256, 0.005), (16, 0.02):
        coverage, counts = measure_mse_coverage(seed_count, replicas=replicas, rtol=rtol)
        labels = [f"rho {x}, {n:,.0f} replicas" for x, n in zip(RHOS, counts, strict=True)]
        title = f"MSE at step sizes {STEP_SIZES}: from {replicas} replicas, rtol={rtol}"
        print_table(title, labels, coverage)


if __name__ == "__main__":
    main()
