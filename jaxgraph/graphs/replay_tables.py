"""The graph of a recorded network's unexpired contacts, and two ways to index its nodes."""

from collections.abc import Callable
from typing import Any, NamedTuple

from jax import Array

from jaxgraph.compiler import for_range
from jaxgraph.core.component import component


class ReplayTables(NamedTuple):
    """The int32 arrays of one replica, or in a kernel their Refs."""

    active_count: Any  # the number of nodes that have an edge
    walker: Any
    oldest_contact: Any
    degrees: Any
    active_nodes: Any  # the first `active_count` entries are valid
    node_indices: Any  # into `active_nodes`
    contact_counts: Any  # for each edge
    endpoints: Any  # the adjacency list of each node, starting at its row offset
    endpoint_indices: Any  # into `endpoints`


@component
class ReplayGraph:
    """An `Adjacency` on all the network's nodes. Edge e has the endpoints 2e and 2e + 1."""

    tables: ReplayTables
    endpoint_nodes: Any
    row_offsets: Any
    max_degree: int

    @property
    def node_count(self) -> Array:
        return 0 * self.tables.active_count[...] + self.sizes[0]  # with any batch axes

    @property
    def sizes(self) -> tuple[int, int, int]:
        """Upper bounds on the number of nodes, a degree and the number of half-edges."""
        return self.tables.degrees.shape[-1], self.max_degree, self.endpoint_nodes.shape[-1]

    def get_degree(self, node: Array) -> Array:
        return self.tables.degrees[node]

    def for_each_neighbor(self, node: Array, visit: Callable[[Array], Any]) -> None:
        start, endpoints = self.row_offsets[node], self.tables.endpoints
        stop = start + self.get_degree(node)
        for_range(start, stop, lambda slot: visit(self.endpoint_nodes[endpoints[slot] ^ 1]))


class ActiveSubgraph(NamedTuple):
    """An `Adjacency` on the nodes that have an edge, by their indices in `active_nodes`."""

    graph: ReplayGraph

    @property
    def node_count(self) -> Array:
        return self.graph.tables.active_count[...]

    def get_degree(self, node: Array) -> Array:
        return self.graph.get_degree(self.graph.tables.active_nodes[node])

    def for_each_neighbor(self, node: Array, visit: Callable[[Array], Any]) -> None:
        tables = self.graph.tables
        self.graph.for_each_neighbor(
            tables.active_nodes[node], lambda x: visit(tables.node_indices[x])
        )
