"""Hamdi et al. (2014), footnote 2: a giant component for a mean degree above 1."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import jaxgraph as jg
from jaxgraph import analytic
from jaxgraph.papers.claims import ERROR_BAR_Z_SCORE, Claim, Estimate

P, NODE_COUNTS = 0.4, (250, 1000, 4000)


def run_experiment(left_ax: Any, right_ax: Any, replicas: int = 80) -> Iterator[Claim]:
    """Measure the largest component of stationary fixed-size graphs as the size increases."""
    fractions = []
    for nodes in NODE_COUNTS:
        model = jg.DuplicationDeletion(P, q=1, nodes=nodes)
        graphs = jg.evolve(model, steps=20 * nodes, replicas=replicas)
        fractions.append(graphs.component_sizes()[:, 0] / nodes)
        if nodes == NODE_COUNTS[0]:
            jg.plot.graph(graphs[0], ax=left_ax).set_title(f"A stationary graph of {nodes} nodes")

    yield Claim(
        "Footnote 2",
        "A random graph with a mean degree above 1 has a giant component",
        f"fraction in the largest component at {NODE_COUNTS[-1]:,} nodes divided by that at "
        f"{NODE_COUNTS[0]}, for fixed-size graphs of mean degree {analytic.mean_degree(P):.2f}",
        Estimate.from_ratio(fractions[-1], fractions[0]).check_at_least(0.8),
    )
    means, errors = np.transpose([*map(Estimate.from_samples, fractions)])
    right_ax.errorbar(NODE_COUNTS, means, ERROR_BAR_Z_SCORE * errors, fmt="o:")
    right_ax.set(
        xscale="log", yscale="log", ylim=(1e-3, 1e-1), title=f"The largest component, $p = {P}$"
    )
    right_ax.set(xlabel="number of nodes", ylabel="fraction in the largest component")
    right_ax.set_xticks(NODE_COUNTS, [f"{nodes:,}" for nodes in NODE_COUNTS])
    right_ax.set_xticks([], minor=True)
