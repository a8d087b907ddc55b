"""Hamdi et al. (2014), eqs. 6, 20, 30 and 31: the recursions for the degree distribution."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import jaxgraph as jg
from jaxgraph import analytic
from jaxgraph.papers.claims import Claim, Estimate, Variant

P, Q, NODES = 0.5, 0.5, 200


def run_experiment(left_ax: Any, right_ax: Any, replicas: int = 20_000) -> Iterator[Claim]:
    """Check the row sums of eq. 6, and compare the others with one simulated step from a ring."""
    printed = analytic.printed.fixed_generator(P, Q, 10)
    corrected = analytic.degree_generator(P, Q, 10)
    yield Claim(
        "Eq. 6",
        "L is a generator",
        "largest absolute row sum, at 10 nodes",
        Estimate(float(abs(printed.sum(1)).max())).check_equal(0),
        Variant(
            "with degree 0 added and no transitions beyond the largest degree",
            Estimate(float(abs(corrected.sum(1)).max())).check_equal(0),
        ),
    )

    # Every node of a ring has degree 2, so one step measures row 2 of L, up to O(1 / NODES).
    model, tolerance = jg.DuplicationDeletion(P, Q, r=1, nodes=NODES), 10 / NODES
    counts = jg.evolve(model, steps=1, replicas=replicas).degree_counts[:, :5]
    change = counts - (NODES + 1) * np.eye(5)[2]
    printed_row = analytic.printed.growth_generator(P, Q, 10)[2, :5]
    corrected_row = (1 + Q) * analytic.limit_generator(P, Q, bins=10)[2, :5]
    diagonal = Estimate.from_samples(change[:, 2])
    yield Claim(
        "Theorem 5.1",
        "A growing graph's expected degree distribution has the generator of eq. 20",
        "entry (2, 2)",
        diagonal.check_equal(printed_row[2], tolerance),
        Variant(
            "with the diagonal that makes each row sum to 0",
            diagonal.check_equal(corrected_row[2], tolerance),
        ),
    )
    degree_one_gain = Estimate.from_samples(change[:, 1])
    gain_from_deletion, no_copy_probability = 2 * Q, (1 - P) ** 2
    yield Claim(
        "Eqs. 30 and 31",
        "The term for new nodes has the factor q, for any r",
        "increase in the number of nodes of degree 1 in one step, at r = 1",
        degree_one_gain.check_equal(gain_from_deletion + Q * no_copy_probability, tolerance),
        Variant(
            "with the factor r + q",
            degree_one_gain.check_equal(
                gain_from_deletion + (1 + Q) * no_copy_probability, tolerance
            ),
        ),
    )

    left_ax.bar(range(11), printed.sum(1), label="eq. 6 as printed")
    left_ax.axhline(0, color="k", lw=1, label="required of a generator")
    left_ax.set(xlabel="row (degree)", xticks=range(11), ylabel="row sum", ylim=(-3.3, 0.3))
    left_ax.set_title("Row sums of eq. 6, at 10 nodes")
    left_ax.legend(fontsize="small")
    right_ax.plot(change.mean(0), "o", label="simulated")
    right_ax.plot(printed_row, "x", ms=8, label="eq. 20 as printed")
    right_ax.plot(corrected_row, "k_", ms=16, label="corrected")
    right_ax.set(xlabel="degree $j$", xticks=range(5), ylabel="generator entry $(2, j)$")
    right_ax.set_title("Row 2 of eq. 20")
    right_ax.legend(fontsize="small")
