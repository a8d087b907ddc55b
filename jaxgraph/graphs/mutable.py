"""The interface through which every rule changes a graph. It keeps the graph simple."""

from collections.abc import Callable
from functools import partial
from typing import Any, override

import jax
import jax.numpy as jnp
from jax import Array, Ref, lax
from jax.typing import ArrayLike

from jaxgraph.compiler import for_range
from jaxgraph.core.generator import RandomGenerator, draw_bits
from jaxgraph.core.user_functions import validate_scalar
from jaxgraph.graphs.storage import PagedGraph
from jaxgraph.graphs.view import NO_NODE, GraphView


class MutableGraph(GraphView):
    """The `graph` of a rule: a `GraphView` with methods that update it in place.

    A call does nothing if its `where` is false, if a node is out of range, or if it would add a
    self-loop or a second edge between two nodes.
    """

    _storage: PagedGraph

    def __init__(self, storage: PagedGraph, neighbor_stack: Ref | None = None) -> None:
        super().__init__(storage)
        self._stack, self._stack_top = neighbor_stack, jax.new_ref(jnp.int32(0))
        self._is_in_predicate = False

    @property
    def edge_count(self) -> Array:
        """The current number of edges."""
        return self._storage.edge_count

    def add_node(self, *, where: ArrayLike = True) -> Array:
        """Append an isolated node and return its index, or -1 if `where` is false."""
        return self._update_if(where, True, self._storage.add_node, NO_NODE)

    def remove_node(self, node: ArrayLike, *, where: ArrayLike = True) -> Array:
        """Remove `node` and its edges, unless it is the only node. Return whether it was removed.

        The last node takes its index, so that the indices have no gap.
        """
        index, is_valid = self._validate_node(node)
        is_valid &= self.node_count > 1
        return self._update_if(where, is_valid, partial(self._storage.remove_node, index), False)

    def add_edge(self, first: ArrayLike, second: ArrayLike, *, where: ArrayLike = True) -> Array:
        """Join two nodes, and return whether that added an edge."""
        nodes, is_valid = self._validate_pair(first, second)
        return self._update_if(where, is_valid, partial(self._storage.add_edge, *nodes), False)

    def remove_edge(self, first: ArrayLike, second: ArrayLike, *, where: ArrayLike = True) -> Array:
        """Remove the edge between two nodes, and return whether there was one."""
        nodes, is_valid = self._validate_pair(first, second)
        return self._update_if(where, is_valid, partial(self._storage.remove_edge, *nodes), False)

    def duplicate_node(
        self,
        parent: ArrayLike,
        should_copy: Callable[[Array], ArrayLike],
        *,
        replace: ArrayLike | None = None,
        where: ArrayLike = True,
    ) -> Array:
        """Add a node that is joined to `parent`, and to each neighbour that passes `should_copy`.

        It is faster than `add_edge` in a loop, because no edge can be a repeat.

        Args:
            parent: The node whose edges are copied.
            should_copy: A function of a neighbour, which must not change the graph.
            replace: A node other than `parent`, which is removed first and gives the new node its
                index. The default appends the new node.
            where: Whether to do anything.

        Returns:
            The index of the new node, or -1 if none was added.
        """
        if replace is None:
            (source, is_valid), index = self._validate_node(parent), None
        else:
            (source, index), is_valid = self._validate_pair(parent, replace)
        predicate = partial(self._call_predicate, should_copy)
        update = partial(self._storage.duplicate_node, source, predicate, index)
        return self._update_if(where, is_valid, update, NO_NODE)

    def sample_edge(self, rng: RandomGenerator) -> tuple[Array, Array]:
        """Return the nodes of a uniformly sampled edge in random order, or (-1, -1) if none exists.

        Each of them is therefore sampled in proportion to its degree.
        """
        return self._storage.sample_edge(partial(draw_bits, rng))

    @override
    def for_each_neighbor(self, node: ArrayLike, visit: Callable[[Array], Any]) -> None:
        """Call `visit(neighbor)` for each index that is a neighbour of `node` before the loop.

        `visit` may change the graph. The order is reproducible but unspecified.
        """
        stack, top, start = self._stack, self._stack_top, self._stack_top[...]
        assert stack is not None

        def push_neighbor(neighbor: Array) -> None:
            stack[top[...]] = neighbor
            top[...] += 1

        super().for_each_neighbor(node, push_neighbor)
        self._storage.flag_overflow("pages", top[...] > len(stack))
        for_range(start, top[...], lambda index: visit(stack[index]))
        top[...] = start

    def _validate_pair(self, first: ArrayLike, second: ArrayLike) -> tuple[list[Array], Array]:
        """Return both nodes as int32, and whether they are distinct and in range."""
        (a, is_a_valid), (b, is_b_valid) = map(self._validate_node, (first, second))
        return [a, b], is_a_valid & is_b_valid & (a != b)

    @override
    def _call_predicate(self, predicate: Callable[[Array], ArrayLike], neighbor: Array) -> Array:
        was_in_predicate, self._is_in_predicate = self._is_in_predicate, True
        result = super()._call_predicate(predicate, neighbor)
        self._is_in_predicate = was_in_predicate
        return result

    def _update_if(
        self, where: ArrayLike, is_valid: ArrayLike, update: Callable[[], Any], default: Any
    ) -> Array:
        """Return `update()` if the call applies, or else `default`."""
        if self._is_in_predicate:
            raise TypeError("a predicate changes the graph: use `for_each_neighbor`.")
        applies = validate_scalar("where", where, "b", "a boolean") & is_valid
        return lax.cond(applies, update, lambda: default)
