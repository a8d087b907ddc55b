"""The diffusion limit and iterate averaging for a fast Markov chain.

The introduction of Yin et al. (2009) announces results on both. The formulas tested here are
jaxgraph's own, and are derived in docs/theory.md.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

import jaxgraph as jg
from jaxgraph.papers.claims import ERROR_BAR_Z_SCORE, Claim, Estimate, Question, Variant

WEIGHTS, GENERATOR = np.array([[1.0], [-1.0]]), np.array([[-1, 1], [0.5, -0.5]])
BASE, STEP_SIZES = np.array([[0.8, 0.2], [0.6, 0.4]]), np.geomspace(0.01, 0.001, 3)


def build_source(rho: float) -> jg.Regression:
    """Return a scalar regression whose regimes have the transition matrix P + rho Q."""
    return jg.Regression(WEIGHTS, jg.MarkovChain(GENERATOR, rho, BASE))


def run_experiment(left_ax: Any, right_ax: Any, replicas: int = 1000) -> Iterator[Claim]:
    """Measure the scaled error of LMS, with at most 256 replicas, and its iterate average."""
    lms, rhos = jg.LMS(0.001), STEP_SIZES**0.25
    ode, base_ode = (jg.AveragedODE(build_source(rho), lms) for rho in (rhos[-1], 0))
    covariances, base_root = ode.covariances(), base_ode.root
    variance, average_variance = covariances.error.item(), covariances.average.item()

    over = {("step_size", "rho"): (STEP_SIZES, rhos)}
    metrics = {"about_base": lambda x, _: ((x - base_root) ** 2).sum()}
    options: dict[str, Any] = {"target": "average", "replicas": min(replicas, 256)}
    study = jg.sweep(build_source(0), lms, over, steps=50_000, metrics=metrics, **options)
    scaled = study / study.step_size
    cell = scaled.isel(step_size=-1)
    about_root = Estimate.from_cell(cell).check_equal(variance, tolerance=0.01 * variance)
    quantity = "mean squared scaled error at step size 0.001, with rho = step^(1/4)"
    yield Question(
        "Our question: diffusion variance",
        "Does the scaled error about the root for P + rho Q have the diffusion's variance?",
        quantity,
        about_root,
    )
    yield Question(
        "Our question: centring",
        "Does the scaled error about the root for P alone have that variance?",
        quantity,
        Estimate.from_cell(cell, "about_base").check_equal(variance),
        Variant("about the root for P + rho Q", about_root),
    )
    for name, matrix in ("mse", r"P + \rho Q"), ("about_base", "P"):
        label, half_width = (
            f"about the root for ${matrix}$",
            ERROR_BAR_Z_SCORE * scaled[f"{name}_se"],
        )
        left_ax.errorbar(STEP_SIZES, scaled[name], half_width, fmt="o:", label=label)
    label = r"diffusion's variance at $\varepsilon = 10^{-3}$"
    left_ax.axhline(variance, color="k", ls="--", lw=1, label=label)
    left_ax.set(xscale="log", yscale="log", ylim=(1, 200), xlabel=r"step size $\varepsilon$")
    left_ax.set(ylabel=r"MSE / $\varepsilon$", title=r"Scaled error for $\rho = \varepsilon^{1/4}$")
    left_ax.legend(fontsize="small")

    trackers = {"last iterate": jg.LMS(0.01), "mean of the iterates": jg.Averaged(jg.LMS(0.01))}
    options = {"target": "average", "replicas": replicas, "curve": True, "exact": False}
    curves = jg.sweep(build_source(rhos[-1]), trackers, steps=40_000, **options)
    final_cell = 40_000 * curves.sel(tracker="mean of the iterates").isel(step=-1)
    yield Question(
        "Our question: iterate averaging",
        "Does the mean of n iterates have Polyak's variance divided by n?",
        "n times the MSE, at n = 40,000 and step size 0.01",
        Estimate.from_cell(final_cell).check_equal(average_variance),
    )
    jg.plot.mse(curves, ax=right_ax)
    limit, label = average_variance / curves.step, "Polyak's variance / $n$"
    handles = right_ax.plot(curves.step, limit, "k--", lw=1, label=label)
    right_ax.legend(handles=[*right_ax.get_legend().legend_handles, *handles], fontsize="small")
    right_ax.set(
        xscale="log", xlabel="step $n$", title=r"Iterate averaging at $\varepsilon = 0.01$"
    )
