"""How often LMS's finite 95% intervals cover the exact error, up to its stability bound."""

import argparse
from collections.abc import Sequence

import numpy as np
from scipy.stats import t

import jaxgraph as jg

BOUND_FRACTIONS = np.array([0.02, 0.1, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.98])
SOURCES = {
    "1 tap": jg.Regression([1.0]),
    "4 taps, unequal variances": jg.Regression([1, -1, 0.5, 0], covariance=[1, 1, 0.5, 0.25]),
    "2 taps, switching": jg.Regression([[1, 0], [0, 1]], jg.MarkovChain([[-1, 1], [2, -2]], 0.01)),
}


def compute_squared_loss(x: np.ndarray, observation: tuple[np.ndarray, float]) -> float:
    inputs, output = observation
    return (output - (inputs * x).sum()) ** 2 / 2


TRACKERS = {"formula": jg.LMS(0.1), "sample": jg.GradientDescent(compute_squared_loss, 0.1)}
"""The same recursion twice: only the first has a formula for its variance."""


def measure_coverage(source: jg.Regression, seed_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the counts of finite and of covering intervals, as [step size, tracker]."""
    step_sizes = BOUND_FRACTIONS * jg.analytic.lms_step_bound(source.input_covariance)
    exact = np.array([[jg.exact_mse(source, jg.LMS(x))] for x in step_sizes])
    options = {"over": {"step_size": step_sizes}, "exact": False, "progress": False}
    first = jg.sweep(source, TRACKERS["formula"], **options, replicas=2)
    options |= {"burn_in": first.burn_in, "steps": 2000, "every": 10}
    finite_count, covering_count = np.zeros((2, len(step_sizes), len(TRACKERS)), int)
    for seed in range(seed_count):
        study = jg.sweep(source, TRACKERS, **options, seed=seed)
        margin = t.isf(0.025, study.replicas - 1) * study.mse_se.values
        finite_count += np.isfinite(margin)
        covering_count += np.isfinite(margin) & (abs(study.mse.values - exact) <= margin)
    return finite_count, covering_count


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=1000)
    seed_count = parser.parse_args(arguments).seeds
    for name, source in SOURCES.items():
        print(
            f"{name}: covering / finite\n{'step / bound':14}"
            + "".join(f"{x:>12}" for x in TRACKERS)
        )
        for fraction, *counts in zip(
            BOUND_FRACTIONS, *measure_coverage(source, seed_count), strict=True
        ):
            cells = (f"{covering} / {finite}" for finite, covering in zip(*counts, strict=True))
            print(f"{fraction:<14}" + "".join(f"{cell:>12}" for cell in cells), flush=True)


if __name__ == "__main__":
    main()
