"""Plain Numba baselines for preferential attachment from a star, in parallel over replicas.

Both sample from a list of edge endpoints, as NetworkX does. `grow_endpoints` stores nothing else,
so it supports no other rule. `grow_adjacency` also keeps the lists that a general rule needs.
"""

import numba as nb
import numpy as np


@nb.njit
def grow_endpoints(nodes, edge_count):
    """Return the degrees of a graph in which each new node has `edge_count` edges."""
    endpoints, size = np.zeros(2 * edge_count * (nodes - edge_count), np.int32), 2 * edge_count
    endpoints[1:size:2] = np.arange(1, edge_count + 1)
    for node in range(edge_count + 1, nodes):
        old_size = size
        while size < old_size + 2 * edge_count:
            target, is_new = endpoints[int(np.random.random() * old_size)], True
            for index in range(old_size, size, 2):
                is_new &= endpoints[index] != target
            if is_new:
                endpoints[size], endpoints[size + 1] = target, node
                size += 2
    return np.bincount(endpoints)


@nb.njit
def grow_adjacency(nodes, edge_count):
    """Return the same as `grow_endpoints`, from adjacency lists."""
    adjacency = [list(range(1, edge_count + 1))] + [[0] for _ in range(edge_count)]
    endpoints = [0] * edge_count + adjacency[0]
    for node in range(edge_count + 1, nodes):
        targets = [endpoints[int(np.random.random() * len(endpoints))]]
        while len(targets) < edge_count:
            target = endpoints[int(np.random.random() * len(endpoints))]
            if target not in targets:
                targets.append(target)
        for target in targets:
            adjacency[target].append(node)
            endpoints.append(target)
            endpoints.append(node)
        adjacency.append(targets)
    return np.array([len(neighbors) for neighbors in adjacency])


@nb.njit(parallel=True)
def count_smallest_degree(grow_graph, replicas, nodes, edge_count):
    """Return the number of nodes of degree `edge_count` in each graph from `grow_graph`."""
    counts = np.zeros(replicas)
    for replica in nb.prange(replicas):
        counts[replica] = (grow_graph(nodes, edge_count) == edge_count).sum()
    return counts
