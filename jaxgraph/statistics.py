"""Statistics of a `PaddedGraph`, for `state.graph` and for the `statistics` of `evolve`.

Each agrees with NetworkX, returns a float for each graph of a batch, and uses memory in proportion
to nodes plus edges. In float32, a count is exact up to 2^24; `evolve` uses float64.
"""

import jax.numpy as jnp
from jax import Array

from jaxgraph.graphs.padded import PaddedGraph, map_over_graphs
from jaxgraph.graphs.traversals import (
    count_node_triangles,
    find_largest_component_size,
    sum_neighbor_degrees,
)

__all__ = [
    "compute_assortativity",
    "compute_largest_component_fraction",
    "compute_mean_clustering",
    "compute_transitivity",
    "count_triangles",
]


@map_over_graphs
def count_triangles(graph: PaddedGraph) -> Array:
    """Return the number of triangles.

    >>> from jaxgraph import DuplicationDeletion, evolve
    >>> model = DuplicationDeletion(p=1, q=0, r=1, nodes=3)  # always a complete graph
    >>> evolve(model, steps=2, statistics={"triangles": count_triangles}).statistics
    {'triangles': array([10.])}
    """
    return jnp.round(count_node_triangles(graph).sum(dtype=float) / 3)


@map_over_graphs
def compute_transitivity(graph: PaddedGraph) -> Array:
    """Return the fraction of paths of two edges that a third edge closes, or 0 if there is none."""
    path_count = _count_neighbor_pairs(graph).sum()
    return count_node_triangles(graph).sum(dtype=float) / jnp.maximum(path_count, 1)


@map_over_graphs
def compute_mean_clustering(graph: PaddedGraph) -> Array:
    """Return the mean local clustering coefficient. A node of degree below 2 counts as 0."""
    coefficients = count_node_triangles(graph) / jnp.maximum(_count_neighbor_pairs(graph), 1)
    return coefficients.sum() / graph.node_count


@map_over_graphs
def compute_assortativity(graph: PaddedGraph) -> Array:
    """Return the correlation of the degrees at the ends of an edge; NaN if they are all equal."""
    # Subtracting an integer first makes the deviations of equal degrees exactly 0.
    degrees, weights = graph.degrees, graph.degrees.astype(float)
    origin = jnp.round((weights**2).sum() / jnp.maximum(weights.sum(), 1))
    offset = (weights * (degrees - origin)).sum() / weights.sum()
    deviations = degrees - origin - offset
    neighbor_deviations = sum_neighbor_degrees(graph) - weights * origin - weights * offset
    return (deviations * neighbor_deviations).sum() / (weights * deviations**2).sum()


@map_over_graphs
def compute_largest_component_fraction(graph: PaddedGraph) -> Array:
    """Return the fraction of the nodes that are in the largest connected component."""
    return find_largest_component_size(graph).astype(float) / graph.node_count


def _count_neighbor_pairs(graph: PaddedGraph) -> Array:
    degrees = graph.degrees.astype(float)
    return degrees * (degrees - 1) / 2
