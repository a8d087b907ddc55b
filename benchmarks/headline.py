"""Compare `sweep` with every baseline that this machine can run, on the headline workload."""

import argparse
import sys
from collections.abc import Sequence
from functools import partial

import jax
import numpy as np
import xarray as xr
from scipy.stats import norm

import jaxgraph as jg
from benchmarks.peers import with_networkx, with_numba, with_textbook_jax
from benchmarks.peers.workload import (
    MEASUREMENT_INTERVAL,
    NODE_COUNT,
    REGIME_COUNT,
    RHOS,
    STEP_SIZES,
    P,
    Q,
    Sweep,
)
from benchmarks.timing import DISAGREEMENT_MESSAGE, print_machine_info, time_interleaved

CHAIN = jg.MarkovChain((1 - REGIME_COUNT * np.eye(REGIME_COUNT)) / (REGIME_COUNT - 1), RHOS[0])
MODEL = jg.DuplicationDeletion(P, Q, nodes=NODE_COUNT, chain=CHAIN)
GRID = {"rho": RHOS, "step_size": STEP_SIZES}
REFERENCE_REPLICAS = 512


def run_jaxgraph(replicas: int, steps: int, **options: int) -> xr.Dataset:
    """Sweep the headline grid, using the first half of `steps` as burn-in."""
    options |= {"burn_in": steps // 2, "steps": steps // 2, "every": MEASUREMENT_INTERVAL}
    return jg.sweep(
        MODEL, jg.EWMA(0.01), GRID, replicas=replicas, exact=False, progress=False, **options
    )


def get_baselines(replicas: int) -> dict[str, tuple[Sweep, int, int]]:
    """Return each baseline's function, replicas per rho, and steps for its full throughput."""
    if jax.default_backend() == "cpu":
        return {
            "Numba": (with_numba.run_plain_sweep, replicas // 2, 100_000),
            "Numba, tuned": (with_numba.run_tuned_sweep, replicas, 100_000),
            "NetworkX": (with_networkx.run_sweep, 2, 10_000),
            "textbook JAX": (with_textbook_jax.run_sweep, 4, 400),
        }
    from benchmarks.peers import with_cuda

    return {
        "CUDA": (with_cuda.run_plain_sweep, replicas, 10_000),
        "CUDA, tuned": (with_cuda.run_tuned_sweep, replicas, 100_000),
        "Numba, tuned": (with_numba.run_tuned_sweep, 64, 100_000),
        "textbook JAX": (with_textbook_jax.run_sweep, replicas, 2000),
    }


def agrees_with_jaxgraph(baseline_mse: np.ndarray, replicas: int, steps: int) -> bool:
    """Return whether `baseline_mse[rho, step size]` passes a z-test against a reference sweep."""
    # per_replica=True disables control variates, so the variance per replica is the baseline's.
    study = run_jaxgraph(REFERENCE_REPLICAS, steps, per_replica=True)
    standard_error = study.mse_se.values * np.sqrt(1 + REFERENCE_REPLICAS / replicas)
    # The MSE of a replica is skewed, so pool over rho and use a small significance level.
    z_scores = (baseline_mse - study.mse.values).sum(0) / np.sqrt((standard_error**2).sum(0))
    return bool(abs(z_scores).max() < norm.isf(1e-4 / len(z_scores)))


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    default_replicas = 64 if jax.default_backend() == "cpu" else 1024
    parser.add_argument("--replicas", type=int, default=default_replicas, help="per rho, of 8")
    parser.add_argument("--steps", type=int, default=100_000, help="also limits the baselines")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args(arguments)
    print_machine_info()
    jobs = {"jaxgraph": (run_jaxgraph, options.replicas, options.steps)}
    for name, (run_baseline, replicas, steps) in get_baselines(options.replicas).items():
        jobs[name] = run_baseline, replicas, min(steps, options.steps)
    timings = time_interleaved({name: partial(*job) for name, job in jobs.items()}, options.rounds)
    rates = {
        name: len(RHOS) * replicas * steps / timings[name].seconds
        for name, (_, replicas, steps) in jobs.items()
    }
    print(f"{'':14}{'steps/s':>10}{'speedup':>13}{'compile':>11}  agrees")
    all_agree = True
    for name, (_, replicas, steps) in jobs.items():
        timing, speedup = timings[name], np.median(rates["jaxgraph"] / rates[name])
        line = f"{name:14}{np.median(rates[name]):10.2e}{speedup:13.2f}"
        line += f"{max(timing.first_seconds - timing.median_seconds, 0):9.1f} s"
        if name != "jaxgraph":
            all_agree &= (agrees := agrees_with_jaxgraph(timing.result, replicas, steps))
            line += f"  {agrees}"
        print(line)
    sys.exit(0 if all_agree else DISAGREEMENT_MESSAGE)


if __name__ == "__main__":
    main()
