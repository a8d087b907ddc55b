"""Numba baselines for growth without deletion, in parallel over replicas.

`grow_plain` is a straightforward loop over adjacency lists. `grow_tuned` approximates the
hardware's limit with flat arrays that do not support edge deletion.
"""

import numba as nb
import numpy as np


@nb.njit
def grow_plain(nodes, p):
    """Grow a graph from one edge to `nodes` nodes, and return its degrees."""
    adjacency = [[1], [0]]
    for child in range(2, nodes):
        parent = int(np.random.random() * child)
        neighbours = [node for node in adjacency[parent] if np.random.random() < p]
        neighbours.append(parent)
        for node in neighbours:
            adjacency[node].append(child)
        adjacency.append(neighbours)
    return np.array([len(neighbours) for neighbours in adjacency])


@nb.njit
def grow_tuned(nodes, p):
    """Return the same as `grow_plain`, storing each node's half-edges in a linked list."""
    list_head, degree = np.full(nodes, -1, np.int32), np.zeros(nodes, np.int32)
    endpoint, next_half_edge = np.empty(16 * nodes, np.int32), np.empty(16 * nodes, np.int32)
    half_edge_count = 0
    for child in range(1, nodes):
        parent = int(np.random.random() * child)
        if half_edge_count + 2 * degree[parent] + 2 > len(endpoint):
            endpoint = np.concatenate((endpoint, endpoint))
            next_half_edge = np.concatenate((next_half_edge, next_half_edge))
        half_edge = list_head[parent]
        while True:
            node = endpoint[half_edge] if half_edge >= 0 else parent
            if half_edge < 0 or np.random.random() < p:
                endpoint[half_edge_count], next_half_edge[half_edge_count], list_head[child] = (
                    node,
                    list_head[child],
                    half_edge_count,
                )
                (
                    endpoint[half_edge_count + 1],
                    next_half_edge[half_edge_count + 1],
                    list_head[node],
                ) = child, list_head[node], half_edge_count + 1
                degree[child] += 1
                degree[node] += 1
                half_edge_count += 2
            if half_edge < 0:
                break
            half_edge = next_half_edge[half_edge]
    return degree


@nb.njit(parallel=True)
def count_edges(grow_graph, replicas, nodes, p):
    """Return the edge count of each of `replicas` graphs from `grow_graph`."""
    counts = np.zeros(replicas)
    for replica in nb.prange(replicas):
        counts[replica] = grow_graph(nodes, p).sum() / 2
    return counts
