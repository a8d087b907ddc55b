"""Kernels that visit a whole graph, with a few integers of memory for each node."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, Ref, lax

from jaxgraph.compiler import for_range, when
from jaxgraph.graphs.padded import PaddedGraph, run_graph_kernel
from jaxgraph.graphs.view import Adjacency


def count_node_triangles(graph: PaddedGraph) -> Array:
    """Return the number of triangles at each node.

    Each edge scans the neighbours of its lower-degree node, so the time is O(edges^1.5) at worst.
    """

    def count_triangles(refs: list[Ref], storage: Adjacency) -> None:
        counts, marks = refs

        def visit_node(node: Array) -> None:
            def mark_neighbor(neighbor: Array) -> None:
                marks[neighbor] = node + 1

            def count_if_marked(third: Array) -> None:
                counts[third] += marks[third] == node + 1

            def visit_edge(neighbor: Array) -> None:
                other = storage.get_degree(neighbor)
                is_lower = (other < degree) | (other == degree) & (neighbor < node)
                when(is_lower & (other > 1), lambda: for_each(neighbor, count_if_marked))

            def visit_edges() -> None:
                for_each(node, mark_neighbor)
                for_each(node, visit_edge)

            degree, for_each = storage.get_degree(node), storage.for_each_neighbor
            when(degree > 1, visit_edges)

        for_range(0, storage.node_count, visit_node)

    return run_graph_kernel(count_triangles, [_make_node_array(graph)] * 2, graph)[0]


def sum_neighbor_degrees(graph: PaddedGraph) -> Array:
    """Return, for each node, the sum of its neighbours' degrees."""

    def sum_degrees(sums: Ref, storage: Adjacency) -> None:
        def visit_node(node: Array) -> None:
            def add_degree(neighbor: Array) -> None:
                sums[node] += storage.get_degree(neighbor)

            storage.for_each_neighbor(node, add_degree)

        for_range(0, storage.node_count, visit_node)

    return run_graph_kernel(sum_degrees, _make_node_array(graph), graph)


def find_largest_component_size(graph: PaddedGraph) -> Array:
    """Return the number of nodes in the largest connected component, by breadth-first search."""

    def search_components(refs: list[Any], storage: Adjacency) -> None:
        (max_size, is_visited, queue), tail = refs, jax.new_ref(jnp.int32(0))

        def enqueue(node: Array) -> None:
            def append_node() -> None:
                is_visited[node], queue[tail[...]] = 1, node
                tail[...] += 1

            when(is_visited[node] == 0, append_node)

        def expand_node(carry: tuple[Array, Array]) -> tuple[Array, Array]:
            storage.for_each_neighbor(queue[carry[0]], enqueue)
            return carry[0] + 1, tail[...]

        def search_from(root: Array) -> None:
            start = tail[...]
            enqueue(root)
            lax.while_loop(lambda carry: carry[0] < carry[1], expand_node, (start, tail[...]))
            max_size[...] = jnp.maximum(max_size[...], tail[...] - start)

        for_range(0, storage.node_count, search_from)

    buffers = [jnp.int32(0), *[_make_node_array(graph)] * 2]
    return run_graph_kernel(search_components, buffers, graph)[0]


def _make_node_array(graph: PaddedGraph) -> Array:
    return jnp.zeros(graph.node_mask.shape, "int32")
