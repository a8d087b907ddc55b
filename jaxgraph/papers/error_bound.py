"""Hamdi et al. (2014), Theorem 4.1: the MSE as a function of the step size and rho."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import jaxgraph as jg
from jaxgraph import analytic
from jaxgraph.papers.claims import ERROR_BAR_Z_SCORE, Claim, Estimate, Restriction

GENERATOR = (1 - 3 * np.eye(3)) / 2
STEP_SIZES = np.logspace(-1, -3, 5)


def run_experiment(left_ax: Any, right_ax: Any, replicas: int = 128) -> Iterator[Claim]:
    """Measure how the MSE scales with the step size for rho = step and for rho = step^2."""
    chain = jg.MarkovChain(GENERATOR, rho=0.01)
    source = jg.SwitchingPmf(analytic.stationary_degrees([0.05, 0.2, 0.4], 500, bins=32), chain)

    def estimate_mse_ratio(power: int, label: str) -> Estimate:
        """Return the MSE at step size 0.001 divided by that at 0.01, with rho = step^power."""
        over = {("step_size", "rho"): (STEP_SIZES, STEP_SIZES**power)}
        study = jg.sweep(
            source, jg.EWMA(0.1), over, steps=40_000, replicas=replicas, per_replica=True
        )
        half_width = ERROR_BAR_Z_SCORE * study.mse_se
        left_ax.errorbar(STEP_SIZES, study.mse, half_width, fmt="o", label=label)
        left_ax.loglog(STEP_SIZES, study.mse_exact, "k", lw=1, label="exact" if power == 1 else "")
        return Estimate.from_ratio(study.mse_replicas[4], study.mse_replicas[2])

    # For both powers the bound of eq. 14 predicts a ratio of 0.1. The check allows 0.2.
    as_stated = estimate_mse_ratio(1, r"$\rho = \varepsilon$").check_at_most(0.2)
    slow_ratio = estimate_mse_ratio(2, r"$\rho = \varepsilon^2$")
    restriction = Restriction("if rho = O(step^2)", slow_ratio.check_at_most(0.2))
    quantity = "MSE at step size 0.001 divided by that at 0.01, with rho = step"
    yield Claim(
        "Theorem 4.1", "The MSE is O(step + rho + rho^2 / step)", quantity, as_stated, restriction
    )
    yield Claim(
        "Corollary 4.1", "The MSE is O(step) if rho = O(step)", quantity, as_stated, restriction
    )

    left_ax.set(xlabel=r"step size $\varepsilon$", ylabel="MSE (regime target)")
    left_ax.set_title("Switching rate tied to the step size")
    left_ax.legend(fontsize="small")
    over = {"rho": np.logspace(-4, -2, 5), "step_size": np.logspace(-4, -1, 13)}
    study = jg.sweep(source, jg.EWMA(0.1), over, steps=40_000, replicas=replicas, exact=False)
    jg.plot.surface(study, ax=right_ax).set_title("Switching rate varied separately")
