"""Hamdi et al. (2014), Example 2: the degree distribution of a fixed-size graph.

Their footnote 4 forbids a deletion that would isolate a node, which is `isolation="redraw"`.
A turnover is nodes / q steps, in which each node is replaced once on average.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

import jaxgraph as jg
from jaxgraph import analytic
from jaxgraph.papers.claims import Claim, Estimate, Variant

P, Q = 0.4, 0.1


def simulate_pmfs(nodes: int, replicas: int, isolation: Any = "allow") -> np.ndarray:
    """Return degree distributions as [replica, turnover, degree], for 20 turnovers from a ring."""
    model = jg.DuplicationDeletion(P, Q, nodes=nodes, isolation=isolation)
    turnover = round(nodes / Q)
    counts = jg.evolve(model, steps=20 * turnover, every=turnover, replicas=replicas).degree_counts
    return counts / nodes


def estimate_total_variation(pmfs: np.ndarray, reference: np.ndarray) -> Estimate:
    """Return the total variation distance between the mean of `pmfs` and `reference`."""
    return Estimate.from_samples(pmfs, lambda pmf: 1 - np.minimum(pmf, reference[: len(pmf)]).sum())


def iterate_recursion(generator: np.ndarray, nodes: int) -> np.ndarray:
    """Return the degree distribution that eq. 5 predicts after one turnover from a ring."""
    transition = np.eye(len(generator)) + generator / nodes
    return np.linalg.matrix_power(transition, round(nodes / Q))[2]


def run_experiment(left_ax: Any, right_ax: Any, replicas: int = 400) -> Iterator[Claim]:
    """Test Theorem 3.1 and Figs. 2 and 3. The 10-node graphs use 20 times `replicas`."""
    small_redraw = simulate_pmfs(10, 20 * replicas, "redraw")
    small_allow, large_allow = simulate_pmfs(10, 20 * replicas), simulate_pmfs(1000, replicas)

    printed = iterate_recursion(analytic.printed.fixed_generator(P, Q, 10), 10)
    corrected = iterate_recursion(analytic.degree_generator(P, Q, 1000, bins=64), 1000)
    yield Claim(
        "Theorem 3.1",
        "The expected degree distribution has the transition matrix I + L / N",
        "fraction of degree 1 after one turnover, at 10 nodes with footnote 4's deletion rule",
        Estimate.from_samples(small_redraw[:, 0, 1]).check_equal(printed[1]),
        Variant(
            "at 1,000 nodes, with unrestricted deletion and degree 0 added to L",
            Estimate.from_samples(large_allow[:, 0, 1]).check_equal(corrected[1]),
        ),
    )

    reflected = analytic.printed.laws(P, 10)["reflected"]
    with_degree_zero = analytic.stationary_degrees(P, 10, large_n=True)
    yield Claim(
        "Fig. 2",
        "The computed stationary distribution is close to the simulated one at 10 nodes",
        "total variation after 20 turnovers, with footnote 4's deletion rule",
        estimate_total_variation(small_redraw[:, -1], reflected).check_at_most(0.05),
        Variant(
            "with unrestricted deletion and degree 0 added to L",
            estimate_total_variation(small_allow[:, -1], with_degree_zero).check_at_most(0.05),
        ),
    )
    slope_change = Estimate.from_samples(
        large_allow[:, -1], lambda pmf: np.log2(pmf[8] * pmf[2] / pmf[4] ** 2)
    )
    yield Claim(
        "Fig. 3",
        "The degree distribution at 1,000 nodes is a power law",
        "log-log slope over degrees 4 to 8 minus that over 2 to 4, after 20 turnovers",
        slope_change.check_equal(0, tolerance=0.5),
    )

    left_ax.plot(small_redraw[:, -1].mean(0), "s", label="simulated, footnote 4's rule")
    left_ax.plot(small_allow[:, -1].mean(0), "o", label="simulated, unrestricted")
    left_ax.plot(reflected, ":", label="eq. 6 with zero row sums")
    left_ax.plot(with_degree_zero, "--", label="eq. 6 with degree 0")
    left_ax.plot(analytic.stationary_degrees(P, 10), "k", lw=1, label="exact, unrestricted")
    left_ax.set(xlabel="degree", ylabel="fraction of nodes", title=f"Fig. 2: 10 nodes, $p = {P}$")
    left_ax.legend(fontsize="small")
    mean_counts = 1000 * large_allow[:, -1].mean(0)
    right_ax.loglog(range(1, len(mean_counts)), mean_counts[1:], "o", label="simulated")
    exact_counts = 1000 * analytic.stationary_degrees(P, 1000, bins=16)
    right_ax.loglog(range(1, 16), exact_counts[1:], "k", lw=1, label="exact")
    right_ax.set(xlabel="degree", ylabel="mean number of nodes", title="Fig. 3: 1,000 nodes")
    right_ax.set_xticks([1, 2, 4, 8, 16], ["1", "2", "4", "8", "16"])
    right_ax.set_xticks([], minor=True)
    right_ax.legend(fontsize="small")
