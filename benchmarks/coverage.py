"""Measure the interval coverage and false rejection rate of `fit_duplication` on simulated graphs.

An optional argument sets the number of graphs per model.
"""

import sys
from collections.abc import Sequence

import jax
import numpy as np

import jaxgraph as jg

# p, q, r, initial node count, steps. Each final graph has about 1,000 nodes.
MODELS = [
    (0.2, 0, 1, 2, 1000),
    (0.4, 0.5, 1, 2, 1000),
    (0.6, 0.25, 1, 2, 1000),
    (0.5, 1, 0, 1000, 10_000),
]


def main(
    graph_count: int = 75,
    *,
    models: Sequence[tuple[float, float, float, int, int]] = MODELS,
    bootstrap_count: int = 199,
) -> None:
    print("Each pair of columns is p, then deletion:")
    print("true value    median fit    median width  coverage      rejection rate")
    for p, q, r, nodes, steps in models:
        model = jg.DuplicationDeletion(p, q, r, nodes=nodes)
        true_values, rows = np.array([p, q / (q + r)]), []
        for seed, graph in enumerate(jg.evolve(model, steps=steps, replicas=graph_count), 1):
            fit = jg.fit_duplication(graph, replicas=bootstrap_count, seed=seed, progress=False)
            low, high = np.transpose([fit.p_interval, fit.deletion_interval])
            is_covered = (low <= true_values) & (true_values <= high)
            rows.append([fit.p, fit.deletion, *(high - low), *is_covered, not fit.fits])
        table = np.array(rows)
        summary = *true_values, *np.median(table[:, :4], 0), *table[:, 4:].mean(0)
        print("".join(f"{value:<7.2f}" for value in summary), flush=True)
        jax.clear_caches()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
