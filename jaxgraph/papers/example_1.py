"""Hamdi et al. (2014), Example 1: the power law of a growing graph."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import jaxgraph as jg
from jaxgraph import analytic
from jaxgraph.papers.claims import Claim, Estimate, Variant

P, Q, NODES = 0.5, 0.1, 10_000


def estimate_exponent(pmf: np.ndarray, degree: int) -> float:
    """Return the local power-law exponent of `pmf`, from its mass in two octaves from `degree`."""
    return 1 + np.log2(pmf[degree : 2 * degree].sum() / pmf[2 * degree : 4 * degree].sum())


def run_experiment(left_ax: Any, right_ax: Any, replicas: int = 200) -> Iterator[Claim]:
    """Compare grown graphs and the limiting degree distribution with the exponent of eq. 9."""
    from scipy.special import zeta

    model = jg.DuplicationDeletion(P, Q, r=1, nodes=2)
    graphs = jg.evolve(model, steps=NODES - 2, replicas=replicas)
    pmfs, beta = graphs.degree_counts / NODES, analytic.power_law_exponent(P, Q)

    # This does not use eq. 9. The local exponent's error is O(1 / degree), so extrapolate.
    limit = analytic.stationary(analytic.limit_generator(P, Q, bins=1500))
    tail_exponent = Estimate(2 * estimate_exponent(limit, 64) - estimate_exponent(limit, 32))
    tail = tail_exponent.check_equal(float(beta), tolerance=0.05)
    yield Claim(
        "Theorem 3.2",
        "The tail of the limiting degree distribution has the exponent of eq. 9",
        "local exponent in the tail",
        tail,
    )
    middle_exponent = Estimate.from_samples(pmfs, lambda pmf: estimate_exponent(pmf, 10))
    yield Claim(
        "Fig. 1",
        "A grown graph follows that power law, most closely at the middle degrees",
        f"local exponent over degrees 10 to 39, at {NODES:,} nodes (the paper gives no size)",
        middle_exponent.check_equal(float(beta), tolerance=0.1),
        Variant("in the tail of the limiting distribution", tail),
    )
    yield Claim(
        "Remark 5.1",
        "The limiting distribution is k^-beta / zeta(beta) at every degree k",
        f"fraction of degree 1, at {NODES:,} nodes ({limit[1]:.3f} in the limit)",
        Estimate.from_samples(pmfs[:, 1]).check_equal(1 / zeta(beta), tolerance=0.01),
    )

    degrees = np.arange(1, len(limit) // 2)
    jg.plot.degrees(graphs, label=f"simulated, {NODES:,} nodes", ax=left_ax)
    left_ax.plot(
        degrees, degrees**-beta / zeta(beta), "k:", label=r"Remark 5.1: $k^{-\beta} / \zeta(\beta)$"
    )
    jg.plot.degrees(
        analytic.limit_degrees(P, Q, bins=750), label="limiting distribution", ax=left_ax
    )
    left_ax.set(xlabel="degree $k$", title=f"Fig. 1: a grown graph, $p = {P}$, $q = {Q}$")
    jg.plot.exponent(ax=right_ax).set_title("The exponent of eq. 9, $r = 1$")
