"""Hamdi et al. (2014), eq. 18 and Theorem 5.3: the covariance of the limiting diffusion."""

from collections.abc import Iterator
from typing import Any

import jaxgraph as jg
from jaxgraph import analytic
from jaxgraph.papers.claims import Claim, Estimate, Restriction, Variant

P, Q, NODES, STEP_SIZE = 0.4, 0.1, 10, 1e-4


def run_experiment(left_ax: Any, right_ax: Any, replicas: int = 200) -> Iterator[Claim]:
    """Estimate the covariance for independent samples and for samples from a Markov chain."""
    kernel = analytic.degree_transition(P, Q, NODES, large_n=True)
    pmf = analytic.stationary(kernel)
    sigma = analytic.chain_covariance(kernel)

    def make_covariance_metric(k: int, j: int) -> Any:
        """Return a metric whose mean is entry (k, j) of the diffusion's noise covariance."""
        return lambda x, target: 2 * (x[k] - target[k]) * (x[j] - target[j]) / STEP_SIZE

    metrics = {f"{k}{j}": make_covariance_metric(k, j) for k in range(4) for j in range(4)}
    options: dict[str, Any] = {
        "metrics": metrics,
        "replicas": replicas,
        "burn_in": 50_000,
        "steps": 200_000,
        "every": 1000,
    }
    independent, markov = (
        jg.sweep(source, jg.EWMA(STEP_SIZE, start=pmf), **options)
        for source in (jg.SwitchingPmf(pmf), jg.SwitchingKernel(kernel))
    )
    yield Claim(
        "Eq. 18",
        "It is the covariance for any mixing sample sequence (Assumption 4.1)",
        "entry (1, 1), for independent samples",
        Estimate.from_cell(independent, "11").check_equal(sigma[1, 1]),
        Restriction(
            "for Markov samples with transition matrix B",
            Estimate.from_cell(markov, "11").check_equal(sigma[1, 1]),
        ),
    )
    yield Claim(
        "Theorem 5.3, Lemma 7.3",
        "The diffusion's entries are independent, with the stated variances",
        "entry (1, 2), for independent samples",
        Estimate.from_cell(independent, "12").check_equal(0),
        Variant(
            "for the variance of entry 1",
            Estimate.from_cell(independent, "11").check_equal(pmf[1] * (1 - pmf[1])),
        ),
    )

    panels = {"Independent samples": (left_ax, independent, analytic.sample_covariance(pmf))}
    panels["Markov samples"] = right_ax, markov, sigma
    for title, (ax, study, exact) in panels.items():
        simulated = [study[name] for name in metrics]
        ax.plot(exact[:4, :4].ravel(), simulated, "o", label="entries for degrees 0 to 3")
        ax.axline((0, 0), slope=1, color="k", lw=1, label="equality")
        ax.set(xlabel="exact covariance", ylabel="simulated covariance", title=title)
        ax.legend(fontsize="small")
