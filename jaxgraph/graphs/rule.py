"""The graph's update rule: Procedure 1 of Hamdi et al. (2014)."""

from dataclasses import dataclass
from typing import Literal

import jax.numpy as jnp
from jax import Array, Ref

from jaxgraph.compiler import do_while, when
from jaxgraph.core.streams import UInt64Pair
from jaxgraph.graphs.mutable import MutableGraph

Isolation = Literal["allow", "redraw", "skip"]

# Exceeds every node index, so the redraws are independent of the draws that copy edges.
_REDRAW_STREAM_INDEX = UInt64Pair.from_int(2**32)


@dataclass(frozen=True)
class UpdateRule:
    """The growth and replacement events, which update `graph` in place.

    Attributes:
        graph: The graph to update.
        isolation: The policy for deleting a protected node, which is a node whose deletion would
            isolate a neighbour.
        protected_count: Caches that the nodes 0, ..., `protected_count` - 1 are all protected.
    """

    graph: MutableGraph
    isolation: Isolation
    protected_count: Ref

    def add_node(self, draw: UInt64Pair, p: Array) -> None:
        """Append a node. `draw` selects the parent and is the edge-copy key."""
        self._duplicate_node(None, draw.to_bounded_int(self.graph.node_count), p, draw)

    def replace_node(self, eligible_count: Array, draw: UInt64Pair, p: Array) -> None:
        """Delete one of the first `eligible_count` nodes, and reuse its index for a duplicate."""

        def delete_and_duplicate(deleted_node: Array) -> None:
            parent = draw.get_unused_bits(eligible_count).to_bounded_int(self.graph.node_count - 1)
            self._duplicate_node(deleted_node, parent + (parent >= deleted_node), p, draw)

        if self.isolation == "redraw":
            stream = draw.fold_in(_REDRAW_STREAM_INDEX)
            deleted_node = self._sample_deletable_node(stream, eligible_count)
            when(deleted_node >= 0, lambda: delete_and_duplicate(deleted_node))
            return
        deleted_node = draw.to_bounded_int(eligible_count)
        if self.isolation == "skip":
            when(~self._is_protected(deleted_node), lambda: delete_and_duplicate(deleted_node))
        else:
            delete_and_duplicate(deleted_node)

    def _duplicate_node(
        self, index: Array | None, parent: Array, p: Array, key: UInt64Pair
    ) -> None:
        """Join a new node to `parent`, and to each neighbour of it with probability `p`."""

        def should_copy_edge(neighbor: Array) -> Array:
            return key.fold_in(neighbor).to_uniform() < p

        self.graph.duplicate_node(parent, should_copy_edge, replace=index)
        if self.isolation == "redraw":
            self.protected_count[...] = 0

    def _is_protected(self, node: Array) -> Array:
        """Return whether `node` has a neighbour of degree 1."""
        return self.graph.count_neighbors(node, lambda x: self.graph.get_degree(x) == 1) > 0

    def _sample_deletable_node(self, stream: UInt64Pair, eligible_count: Array) -> Array:
        """Sample an unprotected node uniformly by rejection, or return -1 if there is none.

        Each rejected draw also advances a linear scan, which ends the search if all are protected.
        """
        scan_index = self.protected_count

        def scan_next_node() -> None:
            scan_index[...] += self._is_protected(scan_index[...])

        def draw_node(carry: tuple[Array, Array]) -> tuple[tuple[Array, Array], Array]:
            node = stream.fold_in(carry[0]).to_bounded_int(eligible_count)
            is_rejected = self._is_protected(node)
            when(is_rejected & (scan_index[...] < eligible_count), scan_next_node)
            should_continue = is_rejected & (scan_index[...] < eligible_count)
            return (carry[0] + 1, jnp.where(is_rejected, -1, node)), should_continue

        return do_while(draw_node, (jnp.int32(0), jnp.int32(-1)))[1]
