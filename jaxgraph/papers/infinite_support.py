"""Hamdi et al. (2014), Section V: distributions with infinite support, for rho = step^2."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import jaxgraph as jg
from jaxgraph import analytic
from jaxgraph.papers.claims import Claim, Comparison, Estimate, Restriction

EXPONENTS, GENERATOR = np.array([1.8, 4.0]), [[-1, 1], [1, -1]]
STEP_SIZES = np.array([0.01, 0.001])
COMPARED_BINS = 100


def make_distance_metric(reference: np.ndarray) -> Any:
    """Return a metric for the squared distance to `reference` over the first COMPARED_BINS."""
    return lambda estimate, _: ((estimate[:COMPARED_BINS] - reference) ** 2).sum()


def check_convergence(study: Any, metric: str, time: int) -> Comparison:
    """Check that `metric`, after time / step_size steps, is 5 times lower at the smaller step."""
    values = study[f"{metric}_replicas"]
    coarse, fine = (values.sel(step_size=x, step=round(time / x)) for x in STEP_SIZES)
    return Estimate.from_ratio(fine, coarse).check_at_most(0.2)


def run_experiment(left_ax: Any, right_ax: Any, replicas: int = 1000) -> Iterator[Claim]:
    """Measure convergence with one regime, a random initial regime and a fixed initial regime."""
    from scipy.stats import zipf

    pmfs, start = zipf.pmf(np.arange(COMPARED_BINS), EXPONENTS[:, None]), np.eye(COMPARED_BINS)[1]
    limits = {"mean": pmfs.mean(0), "first": pmfs[0]}
    ode_values = {f"{name}_ode": analytic.ode_path(pmf, start, 1) for name, pmf in limits.items()}
    metrics = {name: make_distance_metric(pmf) for name, pmf in (limits | ode_values).items()}

    def run_sweep(initial: list[float], rhos: np.ndarray) -> Any:
        source = jg.SwitchingZipf(EXPONENTS, jg.MarkovChain(GENERATOR, 0, initial=initial))
        options: dict[str, Any] = {"metrics": metrics, "curve": True, "per_replica": True}
        options |= {"replicas": replicas, "steps": 6000, "every": 100}
        return jg.sweep(source, jg.EWMA(0.1), {("step_size", "rho"): (STEP_SIZES, rhos)}, **options)

    one_regime = run_sweep([1, 0], 0 * STEP_SIZES)
    random_start = run_sweep([0.5, 0.5], STEP_SIZES**2)
    fixed_start = run_sweep([1, 0], STEP_SIZES**2)
    ode_quantity, limit_quantity = (
        f"squared distance at t = {time}, at step size 0.001 divided by that at 0.01"
        for time in (1, 6)
    )
    yield Claim(
        "Theorem 5.2",
        "With one regime, paths converge to the ODE of eq. 22",
        ode_quantity,
        check_convergence(one_regime, "first_ode", 1),
    )
    yield Claim(
        "Corollary 5.1",
        "With one regime, paths converge to its distribution as t grows",
        limit_quantity,
        check_convergence(one_regime, "mse", 6),
    )
    hypothesis = "if the initial regime is deterministic"
    yield Claim(
        "Theorem 5.4",
        "With several regimes, paths converge to the ODE of eq. 26",
        ode_quantity,
        check_convergence(random_start, "mean_ode", 1),
        Restriction(hypothesis, check_convergence(fixed_start, "first_ode", 1)),
    )
    as_stated = check_convergence(random_start, "mean", 6)
    restriction = Restriction(hypothesis, check_convergence(fixed_start, "first", 6))
    for label, statement in [
        ("Corollary 5.2", "Paths converge to the initial mixture of the distributions as t grows"),
        ("Theorem 5.5", "The squared distance to that mixture is O(step)"),
    ]:
        yield Claim(label, statement, limit_quantity, as_stated, restriction)

    for ax, metric, reference in [
        (left_ax, "mse", "the regime's distribution"),
        (right_ax, "mean", "the mixture of the distributions"),
    ]:
        jg.plot.mse(random_start, metric=metric, ax=ax)
        ax.set(title=f"Distance to {reference}", ylabel="mean squared distance")
