"""The initial graph of a run, and its conversion from each supported input type."""

from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256
from typing import Any

import numpy as np

from jaxgraph.core.component import set_frozen_fields
from jaxgraph.core.validation import (
    raise_value_error,
    validate_condition,
    validate_integer,
    validate_square,
)

_MAX_NODES = 10**8


@dataclass(frozen=True)
class InitialGraph:
    """A simple graph on nodes 0, 1, ..., hashed by content so that it can be a static argument.

    Attributes:
        nodes: The number of nodes.
        digest: A hash of `explicit_edges`, or "ring".
        explicit_edges: Sorted rows of (smaller node, larger node), or None for a ring.
    """

    nodes: int
    digest: str = "ring"
    explicit_edges: np.ndarray | None = field(default=None, compare=False, repr=False)

    def __repr__(self) -> str:
        sizes = f"nodes={self.nodes}, edges={len(self.edges)}"
        return f"InitialGraph({sizes}, digest={self.digest[:8]!r})"

    @cached_property
    def edges(self) -> np.ndarray:
        """`explicit_edges`, or else the edges of the ring, with shape [edge, 2]."""
        if self.explicit_edges is not None:
            return self.explicit_edges
        sources = np.arange(self.nodes if self.nodes > 2 else self.nodes - 1)
        return np.stack([sources, (sources + 1) % self.nodes], axis=1)

    @cached_property
    def degrees(self) -> np.ndarray:
        """The degree of each node."""
        return np.bincount(self.edges.ravel(), minlength=self.nodes)

    @property
    def max_degree(self) -> int:
        return min(2, self.nodes - 1) if self.explicit_edges is None else int(self.degrees.max())

    @property
    def mean_degree(self) -> float:
        return self.max_degree if self.explicit_edges is None else 2 * len(self.edges) / self.nodes


def set_initial_graph_fields(model: Any) -> InitialGraph:
    """Validate and convert the fields `nodes` and `initial_graph` of `model`. Return the graph."""
    if model.nodes is not None:
        set_frozen_fields(model, nodes=validate_integer("nodes", model.nodes, maximum=_MAX_NODES))
    graph = validate_initial_graph(model.initial_graph, model.nodes)
    set_frozen_fields(model, initial_graph=None if model.initial_graph is None else graph)
    return graph


def validate_initial_graph(graph: Any, nodes: int | None) -> InitialGraph:
    """Validate `graph` as simple and undirected, or return a ring of size `nodes` if it is None."""
    if graph is None:
        if nodes is None:
            problem = "does not set the size: pass `nodes` or `initial_graph`"
            raise_value_error("nodes", nodes, problem)
        return InitialGraph(nodes)
    if isinstance(graph, InitialGraph):
        initial_graph = graph
    elif isinstance(getattr(graph, "edges", None), np.ndarray) and hasattr(graph, "nodes"):
        initial_graph = _convert_edge_array(graph.edges, graph.nodes)  # a `Graph` or a `Network`
    elif hasattr(graph, "is_directed"):
        initial_graph = _convert_networkx_graph(graph)
    elif hasattr(graph, "tocoo"):
        initial_graph = _convert_sparse_matrix(graph)
    else:
        initial_graph = _convert_edge_array(graph, nodes)
    if nodes not in (None, initial_graph.nodes):
        problem = f"differs from the {initial_graph.nodes:,} nodes of initial_graph: omit `nodes`"
        raise_value_error("nodes", nodes, problem)
    return initial_graph


def _convert_networkx_graph(graph: Any) -> InitialGraph:
    """Convert a NetworkX graph, whose nodes are indexed in iteration order."""
    if graph.is_directed():
        raise_value_error("initial_graph", str(graph), "is directed: pass `graph.to_undirected()`")
    indices = {label: i for i, label in enumerate(graph)}
    edges = np.array([(indices[a], indices[b]) for a, b in graph.edges()], int).reshape(-1, 2)
    loop_hint = "call `graph.remove_edges_from(list(networkx.selfloop_edges(graph)))`"
    duplicate_hint = "pass `networkx.Graph(graph)`"
    return _validate_simple_graph(edges, len(indices), loop_hint, duplicate_hint, tuple(indices))


def _convert_sparse_matrix(matrix: Any) -> InitialGraph:
    """Convert a SciPy sparse adjacency matrix, in which each nonzero entry is an edge."""
    validate_square("initial_graph", matrix)
    adjacency = matrix.tocsr() != 0
    if (adjacency != adjacency.T).nnz:
        raise_value_error("initial_graph", matrix, "is not symmetric: pass `matrix + matrix.T`")
    entries = np.stack(adjacency.nonzero(), axis=1).astype(int)
    edges = entries[entries[:, 0] <= entries[:, 1]]
    return _validate_simple_graph(edges, matrix.shape[0], "call `matrix.setdiag(0)`", "")


def _convert_edge_array(edges: Any, nodes: int | None) -> InitialGraph:
    """Convert rows of two node indices. If `nodes` is None, every node must have an edge."""
    hint = (
        "pass a Graph, a Network, a NetworkX graph (for labels), a SciPy sparse matrix, "
        "or rows of two node indices"
    )
    try:
        array = np.array(edges).reshape(len(edges), 2)
    except (TypeError, ValueError):
        raise_value_error("initial_graph", edges, f"is not an edge array: {hint}")
    has_indices = array.dtype.kind in "iuf" and ((array >= 0) & (array % 1 == 0)).all()
    validate_condition(has_indices, "initial_graph", array, f"is not numbered from 0: {hint}")
    array, node_count = array.astype(int), max(nodes or 0, int(array.max(initial=-1)) + 1)
    if nodes is None:
        isolated_nodes = np.setdiff1d(np.arange(min(node_count, array.size + 1)), array)
        if len(isolated_nodes):
            problem = (
                f"has no edge at node {isolated_nodes[0]}: number the nodes from 0 without gaps, "
                f"or pass nodes={node_count} to keep the isolated nodes"
            )
            raise_value_error("initial_graph", array, problem)
    loop_hint = "keep `edges[edges[:, 0] != edges[:, 1]]`"
    duplicate_hint = "pass `np.unique(np.sort(edges), axis=0)`"
    return _validate_simple_graph(array, node_count, loop_hint, duplicate_hint)


def _validate_simple_graph(
    edges: np.ndarray,
    node_count: int,
    loop_hint: str,
    duplicate_hint: str,
    labels: tuple[Any, ...] | None = None,
) -> InitialGraph:
    """Sort `edges` into an `InitialGraph`.

    A self-loop or a duplicate edge raises a `ValueError` with the matching hint. The message
    identifies the nodes by their `labels`, if given.
    """

    def reject_edges(invalid_edges: np.ndarray, description: str, hint: str) -> None:
        if len(invalid_edges):
            edge = tuple(labels[node] if labels else node for node in invalid_edges[0].tolist())
            message = f"has {len(invalid_edges):,} {description}, such as {edge!r}"
            raise ValueError(f"initial_graph {message}, but must be a simple graph: {hint}.")

    edges = np.sort(edges, axis=1)
    edges = edges[np.lexsort(edges.T[::-1])]
    reject_edges(edges[edges[:, 0] == edges[:, 1]], "loop(s)", loop_hint)
    duplicates = edges[1:][(edges[1:] == edges[:-1]).all(1)]
    reject_edges(duplicates, "repeated or reversed edge(s)", duplicate_hint)
    return InitialGraph(node_count, sha256(edges.tobytes()).hexdigest()[:16], edges)
