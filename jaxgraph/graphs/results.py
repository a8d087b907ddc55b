"""The results of `evolve`: the statistics of all replicas, and the final graph of each."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from jaxgraph.core.display import format_call, format_value

if TYPE_CHECKING:
    import networkx as nx
    from scipy.sparse import csr_array


@dataclass(frozen=True, eq=False)
class Graph:
    """A simple undirected graph on the nodes 0, ..., `nodes` - 1.

    The initial nodes keep their order, and a node that replaces a deleted node reuses its index.

    Attributes:
        nodes: The number of nodes.
        edges: Sorted rows of (smaller node, larger node).
    """

    nodes: int
    edges: np.ndarray

    def __repr__(self) -> str:
        return f"Graph(nodes={self.nodes}, edges={len(self.edges)})"

    @property
    def degrees(self) -> np.ndarray:
        """The degree of each node."""
        return np.bincount(self.edges.ravel(), minlength=self.nodes)

    def to_networkx(self) -> nx.Graph:
        """Return a `networkx.Graph` with the same nodes and edges."""
        import networkx as nx

        graph = nx.empty_graph(self.nodes)
        graph.add_edges_from(self.edges.tolist())
        return graph

    def to_scipy(self) -> csr_array:
        """Return the symmetric adjacency matrix as a SciPy CSR array."""
        from scipy.sparse import csr_array

        coordinates = self.edges.ravel(), self.edges[:, ::-1].ravel()
        return csr_array((np.ones(self.edges.size, int), coordinates), (self.nodes, self.nodes))

    def component_sizes(self) -> np.ndarray:
        """Return the number of nodes in each connected component, in descending order."""
        from scipy.sparse.csgraph import connected_components

        _, component_labels = connected_components(self.to_scipy(), directed=False)
        return np.sort(np.bincount(component_labels))[::-1]


@dataclass(frozen=True, eq=False)
class Graphs(Sequence[Graph]):
    """The statistics of every replica. `graphs[i]` is the final `Graph` of replica i.

    Attributes:
        degree_counts: The number of nodes with each degree, with shape [replica, degree], or
            [replica, step, degree] if `every` was given.
        regime: The regime index, with shape [replica], or [replica, step] if `every` was given.
        step: The step of the measurement, or of each measurement if `every` was given.
        statistics: The values of each function in `statistics`, with the leading axes of `regime`.
        attrs: The model, seed, versions and device.
    """

    degree_counts: np.ndarray
    regime: np.ndarray
    step: Any
    statistics: dict[str, Any]
    attrs: dict[str, Any]
    _get_final_graph: Callable[[int], Graph]

    @property
    def sizes(self) -> np.ndarray:
        """The number of nodes, with the shape of `regime`."""
        return self.degree_counts.sum(-1)

    @property
    def edge_counts(self) -> np.ndarray:
        """The number of edges, with the shape of `regime`."""
        return self.degree_counts @ np.arange(self.degree_counts.shape[-1]) // 2

    def component_sizes(self) -> np.ndarray:
        """Return the sizes of the connected components of each final graph.

        The shape is [replica, component]. Each row is in descending order, padded with zeros.
        """
        sizes = [graph.component_sizes() for graph in self]
        max_component_count = max(map(len, sizes))
        return np.stack([np.pad(row, (0, max_component_count - len(row))) for row in sizes])

    def __repr__(self) -> str:
        names = "step", "sizes", "degree_counts"
        fields = {name: format_value(getattr(self, name)) for name in names}
        return format_call("Graphs", {"replicas": str(len(self)), **fields})

    def __len__(self) -> int:
        return len(self.degree_counts)

    @overload
    def __getitem__(self, index: int) -> Graph: ...
    @overload
    def __getitem__(self, index: slice) -> list[Graph]: ...
    def __getitem__(self, index: int | slice) -> Graph | list[Graph]:
        selection = range(len(self))[index]
        if isinstance(selection, range):
            return [*map(self._get_final_graph, selection)]
        return self._get_final_graph(selection)
