"""A baseline for the headline workload: NetworkX and NumPy in a Python loop, on one core."""

import random

import networkx as nx
import numpy as np

from benchmarks.peers.workload import (
    BIN_COUNT,
    MEASUREMENT_INTERVAL,
    NODE_COUNT,
    REGIME_COUNT,
    RHOS,
    STATIONARY_PMFS,
    STEP_SIZES,
    P,
    Q,
)


def run_replica(rho: float, steps: int) -> np.ndarray:
    """Return the MSE of one replica for each step size."""
    graph = nx.cycle_graph(NODE_COUNT)
    regime = random.randrange(REGIME_COUNT)
    estimate = np.zeros((BIN_COUNT, len(STEP_SIZES)))
    estimate[1] = 1
    errors = []
    for n in range(1, steps + 1):
        estimate *= 1 - STEP_SIZES
        estimate[graph.degree[random.randrange(NODE_COUNT)]] += STEP_SIZES
        if random.random() < Q[regime]:
            replaced_node = random.randrange(NODE_COUNT)
            graph.remove_node(replaced_node)
            parent = (replaced_node + random.randrange(1, NODE_COUNT)) % NODE_COUNT
            copied_neighbours = [v for v in graph[parent] if random.random() < P[regime]]
            graph.add_edges_from((replaced_node, v) for v in [parent, *copied_neighbours])
        if random.random() < rho:
            regime = (regime + random.randrange(1, REGIME_COUNT)) % REGIME_COUNT
        if n % MEASUREMENT_INTERVAL == 0 and 2 * n > steps:
            errors.append(((estimate - STATIONARY_PMFS[regime][:, None]) ** 2).sum(axis=0))
    return np.mean(errors, axis=0)


def run_sweep(replicas: int, steps: int) -> np.ndarray:
    """Return the MSE as [rho, step size], with `replicas` per rho."""
    return np.array(
        [np.mean([run_replica(rho, steps) for _ in range(replicas)], 0) for rho in RHOS]
    )
