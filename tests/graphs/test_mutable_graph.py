"""Random sequences of the public graph operations, against NetworkX."""

from functools import cache, partial

import jax
import jax.numpy as jnp
import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax import lax

from jaxgraph.compiler import call_ref_kernel, for_range
from jaxgraph.graphs.mutable import MutableGraph
from jaxgraph.graphs.packing import build_tables, pack_edges, unpack_edges
from jaxgraph.graphs.pages import Capacity
from jaxgraph.graphs.storage import PagedGraph

INITIAL_GRAPH, CALL_COUNT, MAX_NODES = nx.wheel_graph(6), 40, 48
CAPACITY = Capacity(MAX_NODES, bins=MAX_NODES, page_width=2, overflow_page_count=1200)


def move_edges(graph, source, target, where):
    """Change the lists of both nodes while iterating over one, in a nested loop too."""

    def move_edge(neighbor):
        graph.remove_edge(source, neighbor, where=where)
        graph.for_each_neighbor(target, lambda _: graph.add_edge(target, neighbor, where=where))

    graph.for_each_neighbor(source, move_edge)
    return graph.edge_count


def is_odd(node):
    return node % 2 == 1


OPERATIONS = [
    lambda graph, a, b, where: graph.add_node(where=where),
    lambda graph, a, b, where: graph.remove_node(a, where=where),
    lambda graph, a, b, where: graph.add_edge(a, b, where=where),
    lambda graph, a, b, where: graph.remove_edge(a, b, where=where),
    lambda graph, a, b, where: graph.duplicate_node(a, is_odd, where=where),
    lambda graph, a, b, where: graph.duplicate_node(a, is_odd, replace=b, where=where),
    lambda graph, a, b, where: graph.has_edge(a, b),
    lambda graph, a, b, where: graph.get_degree(a),
    lambda graph, a, b, where: graph.count_neighbors(a, is_odd),
    lambda graph, a, b, where: move_edges(graph, a, b, where & ~graph.has_edge(a, b) & (a != b)),
]


class NetworkxGraph:
    """The documented behaviour of `MutableGraph`."""

    def __init__(self):
        self.graph = INITIAL_GRAPH.copy()

    @property
    def edge_count(self):
        return self.graph.number_of_edges()

    def list_neighbors(self, node):
        return list(self.graph[node]) if node in self.graph else []

    def get_degree(self, node):
        return len(self.list_neighbors(node))

    def has_edge(self, a, b):
        return np.bool_(self.graph.has_edge(a, b))

    def count_neighbors(self, node, predicate):
        return sum(map(predicate, self.list_neighbors(node)))

    def for_each_neighbor(self, node, visit):
        for neighbor in self.list_neighbors(node):
            visit(neighbor)

    def add_node(self, where):
        self.graph.add_nodes_from([len(self.graph)] * bool(where))
        return len(self.graph) - 1 if where else -1

    def remove_node(self, node, where):
        if applies := where and node in self.graph and len(self.graph) > 1:
            self.graph.remove_node(node)
            self.graph = nx.relabel_nodes(self.graph, {len(self.graph): node})
        return applies

    def add_edge(self, a, b, where):
        if applies := where and len({a, b} & set(self.graph)) == 2 and not self.has_edge(a, b):
            self.graph.add_edge(a, b)
        return applies

    def remove_edge(self, a, b, where):
        if applies := where and self.has_edge(a, b):
            self.graph.remove_edge(a, b)
        return applies

    def duplicate_node(self, parent, should_copy, where, replace=None):
        is_valid = parent in self.graph and (replace is None or replace in self.graph)
        if not (where and is_valid and replace != parent):
            return -1
        node = len(self.graph) if replace is None else replace
        self.graph.remove_nodes_from([node])
        neighbors = [parent, *filter(should_copy, self.graph[parent])]
        self.graph.add_edges_from((node, neighbor) for neighbor in neighbors)
        return node


@cache
def compile_kernel():
    def apply_calls(refs, calls):
        tables, stack, degree_counts, results = refs

        def update_degree_count(degree, change):
            degree_counts[degree] += change

        def apply_operation(operation, *arguments):
            return jnp.int32(operation(graph, *arguments))

        def apply_call(index):
            code, a, b, where = (calls[index, column] for column in range(4))
            branches = [partial(apply_operation, operation) for operation in OPERATIONS]
            results[index] = lax.switch(code, branches, a, b, where > 0)

        graph = MutableGraph(PagedGraph(tables, CAPACITY, update_degree_count), stack)
        for_range(0, CALL_COUNT, apply_call)

    def run_calls(calls):
        sparse_tables = pack_edges(np.array(INITIAL_GRAPH.edges), len(INITIAL_GRAPH), CAPACITY)
        stack, results = jnp.zeros(2 * MAX_NODES, "int32"), jnp.zeros(CALL_COUNT, "int32")
        buffers = (
            build_tables(sparse_tables, CAPACITY),
            stack,
            count_degrees(INITIAL_GRAPH),
            results,
        )
        return call_ref_kernel(apply_calls, buffers, calls)[0]

    return jax.jit(jax.vmap(run_calls))


def count_degrees(graph):
    return np.bincount([degree for _, degree in graph.degree], minlength=MAX_NODES)


@pytest.mark.core
@pytest.mark.usefixtures("backend")
@given(st.integers(0, 2**32), st.sampled_from([-(2**31), 2**31 - 1, MAX_NODES, 10**6]))
def test_operations_match_networkx(seed, invalid_node):
    rng = np.random.default_rng(seed)
    weights = rng.dirichlet(np.ones(len(OPERATIONS)))
    shape, nodes = (4, CALL_COUNT), [-1, invalid_node, *range(9)]
    codes = rng.choice(len(OPERATIONS), shape, p=weights)
    batch = np.stack([codes, *rng.choice(nodes, (2, *shape)), rng.integers(8, size=shape)], -1)
    outputs = jax.device_get(compile_kernel()(batch.astype("int32")))
    for replica, calls in enumerate(batch.tolist()):
        tables, _, degree_counts, results = jax.tree.map(lambda x, i=replica: x[i], outputs)
        reference = NetworkxGraph()
        expected = [int(OPERATIONS[code](reference, a, b, x > 0)) for code, a, b, x in calls]
        graph = reference.graph
        assert results.tolist() == expected
        assert unpack_edges(tables, CAPACITY).tolist() == sorted(map(sorted, graph.edges))
        assert (tables.node_count, tables.edge_count) == (len(graph), reference.edge_count)
        assert degree_counts.tolist() == count_degrees(graph).tolist()
        assert tables.allocated_page_count == sum(max(d - 1, 0) // 2 for _, d in graph.degree)
        assert not tables.overflow_flags
