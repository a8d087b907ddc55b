"""A NetworkX and NumPy baseline that reads an edge list and tracks its degree distribution."""

import random
from collections import Counter
from itertools import islice

import networkx as nx
import numpy as np


def replay_edges(path, row_count, step_size, every):
    """Return an EWMA's MSE over the first `row_count` rows, with incremental degree counts."""
    graph, nodes, degree_counts, errors = nx.Graph(), [], Counter(), []
    estimate, step = np.array([0.0, 1.0]), 0
    with open(path) as file:
        for line in islice(file, row_count):
            source, target, _ = line.split()
            if source == target:
                continue
            if not graph.has_edge(source, target):
                graph.add_edge(source, target)
                for node in source, target:
                    degree = len(graph[node])
                    degree_counts[degree - 1] -= 1
                    degree_counts[degree] += 1
                    if degree == 1:
                        nodes.append(node)
                    if degree == len(estimate):
                        estimate = np.append(estimate, 0)
            estimate *= 1 - step_size
            estimate[len(graph[random.choice(nodes)])] += step_size
            step += 1
            if step % every == 0:
                pmf = np.array([degree_counts[k] for k in range(1, len(estimate))]) / len(nodes)
                errors.append(((estimate[1:] - pmf) ** 2).sum())
    return np.mean(errors)
