"""Compare seven sweeps of users' algorithms with plain Numba loops."""

import sys
from collections.abc import Iterable
from functools import partial

import numpy as np

import jaxgraph as jg
from benchmarks.peers import algorithms
from benchmarks.sweeps import SWEEPS
from benchmarks.timing import DISAGREEMENT_MESSAGE, print_machine_info, time_interleaved

BASELINES = {
    "LMS, delay line": algorithms.run_delay_line_lms,
    "RLS, 48 taps": algorithms.run_rls,
    "correlated draws": algorithms.run_correlated_draws,
    "phase-locked loop": algorithms.run_phase_locked_loop,
    "argmax": algorithms.run_classifier,
    "affine projection": algorithms.run_affine_projection,
    "SPSA": algorithms.run_spsa,
}


def run_jaxgraph(name: str, replicas: int, steps: int) -> np.ndarray:
    """Return the MSE over the second half of `steps`, as [replica, setting]."""
    source, tracker, over, options = SWEEPS[name]
    every = algorithms.MEASUREMENT_INTERVAL
    schedule = {"replicas": replicas, "burn_in": steps // 2, "steps": steps // 2, "every": every}
    options = options | schedule | {"per_replica": True, "exact": False, "progress": False}
    return jg.sweep(source, tracker, over, **options).mse_replicas.values.T


def run_numba(name: str, replicas: int, steps: int) -> np.ndarray:
    """Like `run_jaxgraph`, with the baseline."""
    source, _, over, _ = SWEEPS[name]
    (settings,) = over.values()
    return BASELINES[name](np.array(source.optima, float), np.array(settings), replicas, steps)


def compare_with_baseline(name: str, replicas: int, steps: int) -> bool:
    """Print the throughput and the speedup, and return whether the MSEs agree."""
    functions = {"jaxgraph": run_jaxgraph, "Numba": run_numba}
    timings = time_interleaved({k: partial(f, name, replicas, steps) for k, f in functions.items()})
    ours, baseline = timings.values()
    standard_errors = np.sqrt((ours.result.var(0) + baseline.result.var(0)) / replicas)
    deviation = np.max(abs(ours.result.mean(0) - baseline.result.mean(0)) / standard_errors)
    print(
        f"{name:18} {replicas * steps / ours.median_seconds:.2e} steps/s",
        f"{np.median(baseline.seconds / ours.seconds):6.2f} x Numba,",
        f"MSEs within {deviation:.1f} standard errors",
    )
    return bool(deviation < 4.5)


def main(names: Iterable[str] = BASELINES, replicas: int = 128, steps: int = 6000) -> None:
    print_machine_info()
    agreements = [compare_with_baseline(name, replicas, steps) for name in names]
    sys.exit(0 if all(agreements) else DISAGREEMENT_MESSAGE)


if __name__ == "__main__":
    main(sys.argv[1:] or BASELINES)
