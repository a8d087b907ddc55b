"""Hamdi et al. (2014), Example 3: tracking the fraction of degree 3 through two switches."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import jax

import jaxgraph as jg
from jaxgraph.papers.claims import Claim, Comparison, Estimate, Question

STEP_SIZE = 0.002  # the paper does not specify one
BURN_IN = 40_000  # makes the initial graph stationary; the paper does not specify one


def run_experiment(left_ax: Any, right_ax: Any, replicas: int = 400) -> Iterator[Claim]:
    """Track samples from the stationary distributions (eq. 13), then from the live graph."""
    schedule = jg.Schedule((0, 1, 2), jumps=(BURN_IN + 3000, BURN_IN + 6000))
    graph = jg.DuplicationDeletion([0.05, 0.2, 0.4], [0.05, 0.1, 0.15], nodes=500, chain=schedule)
    keys, tracker = jax.random.split(jax.random.key(0), replicas), jg.EWMA(STEP_SIZE)
    options: dict[str, Any] = {"burn_in": BURN_IN, "steps": 9000, "every": 50}

    def compare_final_estimate(source: Any, title: str, ax: Any) -> Comparison:
        runs = jax.vmap(lambda key: jg.simulate(key, source, tracker, **options))(keys)
        runs = replace(runs, step=runs.step - BURN_IN)
        jg.plot.path(runs, 3, ax=ax).set(title=title, ylim=(0, 0.18))
        ax.set_ylabel("fraction of nodes with degree 3")
        estimate = Estimate.from_samples(runs.estimate[:, -1, 3])
        return estimate.check_equal(runs.target[0, -1, 3], tolerance=0.002)

    independent = jg.SwitchingPmf.from_graph(graph)
    quantity = "mean estimate for degree 3 at step 9,000"
    yield Claim(
        "Fig. 4",
        "The estimate follows the regime's stationary distribution, sampled as in eq. 13",
        quantity,
        compare_final_estimate(independent, "Fig. 4, with independent samples", left_ax),
    )
    yield Question(
        "Our question: Fig. 4 on the live graph",
        "Does the estimate also follow it if the samples are nodes of the live graph?",
        quantity,
        compare_final_estimate(graph, "With samples from the live graph", right_ax),
    )
