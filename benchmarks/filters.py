"""Compare an LMS sweep with padasip and with a plain Numba loop."""

import sys
from collections.abc import Sequence
from functools import partial

import numpy as np

import jaxgraph as jg
from benchmarks.peers import lms
from benchmarks.timing import DISAGREEMENT_MESSAGE, print_machine_info, time_interleaved

CHAIN = jg.MarkovChain([[-1, 1], [1, -1]], lms.RHO)
SHAPES = [(8, 16), (2, 16), (32, 16), (16, 5), (8, 1)]  # tap count, step size count


def run_jaxgraph(
    weights: np.ndarray, step_sizes: np.ndarray, replicas: int, steps: int
) -> np.ndarray:
    """Return the MSE over the second half of `steps`, as [replica, step size]."""
    source = jg.Regression(weights, CHAIN, noise_variance=lms.NOISE_STD**2)
    schedule = {"burn_in": steps // 2, "steps": steps // 2, "every": lms.MEASUREMENT_INTERVAL}
    options = {"replicas": replicas, "per_replica": True, "exact": False, "progress": False}
    study = jg.sweep(source, jg.LMS(0.01), {"step_size": step_sizes}, **schedule, **options)
    return study.mse_replicas.values.T


def compare_with_baselines(tap_count: int, step_size_count: int, replicas: int, steps: int) -> bool:
    """Print the throughput and speedups, and return whether the baselines agree with jaxgraph."""
    weights = np.random.default_rng(0).normal(size=(2, tap_count))
    step_sizes = np.geomspace(0.3, 0.03, step_size_count) / tap_count
    jobs = {
        "jaxgraph": (run_jaxgraph, replicas),
        "Numba": (lms.run_numba, replicas),
        "padasip": (lms.run_padasip, 1),
    }
    timings = time_interleaved(
        {name: partial(run, weights, step_sizes, n, steps) for name, (run, n) in jobs.items()}
    )
    rates = {name: n * steps / timings[name].seconds for name, (_, n) in jobs.items()}
    rate = rates.pop("jaxgraph")
    print(
        f"{tap_count:3} taps,{step_size_count:3} step sizes: {np.median(rate):.2e} steps/s",
        *(f"{np.median(rate / rates[name]):7.2f} x {name}" for name in rates),
    )
    reference = timings["jaxgraph"].result
    scaled_differences = [
        (timing.result.mean(0) - reference.mean(0)) * (len(timing.result) / 2) ** 0.5
        for timing in timings.values()
    ]
    return bool((np.abs(scaled_differences) < 4.5 * reference.std(0)).all())


def main(
    shapes: Sequence[tuple[int, int]] = SHAPES, replicas: int = 256, steps: int = 10_000
) -> None:
    print_machine_info()
    agreements = [compare_with_baselines(*shape, replicas, steps) for shape in shapes]
    sys.exit(0 if all(agreements) else DISAGREEMENT_MESSAGE)


if __name__ == "__main__":
    main()
