"""Compare the MSE of `AdaptiveEWMA` with that of the best fixed step size, on the same samples.

The pmfs are random, and differ from those on which the default `rate` was tuned.
"""

import sys
from collections.abc import Sequence

import numpy as np

import jaxgraph as jg

# Regime count, support size, Dirichlet concentration.
CASES = [(2, 2, 1), (2, 30, 0.2), (3, 5, 10), (5, 12, 1), (4, 8, 0.1)]
MAX_MSE_RATIO = 1.1


def measure_mse_ratio(pmfs: np.ndarray, rho: float) -> float:
    """Return the MSE of `AdaptiveEWMA()` divided by that of the best `EWMA`."""
    regime_count = len(pmfs)
    generator = (1 - regime_count * np.eye(regime_count)) / (regime_count - 1)
    source = jg.SwitchingPmf(pmfs, jg.MarkovChain(generator, rho))
    best_ewma = jg.EWMA(max(jg.best_step_size(source, jg.EWMA(1)), 1e-5))
    trackers = {"adaptive": jg.AdaptiveEWMA(), "fixed": best_ewma}
    study = jg.sweep(source, trackers, replicas=32, steps=max(30 / rho, 3e5) // 1, exact=False)
    return float(study.mse[0] / study.mse[1])


def main(
    cases: Sequence[tuple[int, int, float]] = CASES,
    rhos: Sequence[float] = (1e-5, 1e-4, 1e-3, 1e-2),
) -> None:
    rng, ratios = np.random.default_rng(0), []
    print("regimes values concentration, then the MSE ratio at rho =", *rhos)
    for regime_count, support_size, concentration in cases:
        pmfs = rng.dirichlet(np.full(support_size, concentration), regime_count)
        ratios += (row := [measure_mse_ratio(pmfs, rho) for rho in rhos])
        label = f"{regime_count:7}{support_size:7}{concentration:14}"
        print(label, *(f"{ratio:7.3f}" for ratio in row), flush=True)
    message = f"The MSE ratio must be below {MAX_MSE_RATIO}; got {max(ratios):.3f}."
    sys.exit(0 if max(ratios) < MAX_MSE_RATIO else message)


if __name__ == "__main__":
    main()
