"""The padded arrays of a graph, and its statistics, against NetworkX."""

import warnings

import jax
import networkx as nx
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import jaxgraph as jg
from jaxgraph.graphs.packing import pack_edges
from jaxgraph.graphs.pages import Capacity, PageTable, Tables

MAX_NODES = 24
REFERENCES = {
    "count_triangles": lambda graph: sum(nx.triangles(graph).values()) / 3,
    "compute_transitivity": nx.transitivity,
    "compute_mean_clustering": nx.average_clustering,
    "compute_assortativity": nx.degree_assortativity_coefficient,
    "compute_largest_component_fraction": lambda graph: (
        max(map(len, nx.connected_components(graph))) / len(graph)
    ),
}
STATISTICS = {name: getattr(jg.statistics, name) for name in jg.statistics.__all__}
PAGED = Capacity(MAX_NODES, bins=MAX_NODES, page_width=4, overflow_page_count=140)
UNPAGED = Capacity(MAX_NODES, bins=MAX_NODES, page_width=32, overflow_page_count=0)
GRAPHS = st.builds(nx.gnp_random_graph, st.integers(1, MAX_NODES), st.floats(0, 1), st.integers(0))


def make_padded_graph(graph, capacity):
    tables = Tables(*(np.zeros(shape, "int32") for shape in capacity.shapes))
    edges = np.array(graph.edges, int).reshape(-1, 2)
    for name, (indices, values) in pack_edges(edges, len(graph), capacity).items():
        getattr(tables, name).flat[indices] = values
    return jg.PaddedGraph(PageTable(tables, capacity))


def compute_reference(name, graph):
    with warnings.catch_warnings(action="ignore"):  # of an undefined assortativity
        return REFERENCES[name](graph)


@pytest.mark.parametrize("capacity", [pytest.param(PAGED, marks=pytest.mark.core), UNPAGED])
@given(GRAPHS)
@example(nx.complete_graph(MAX_NODES))
@example(nx.star_graph(MAX_NODES - 1))
@example(nx.cycle_graph(7))
def test_arrays_and_statistics_match_networkx(capacity, graph):
    padded, padding = make_padded_graph(graph, capacity), MAX_NODES - len(graph)
    assert padded.node_mask.tolist() == [True] * len(graph) + [False] * padding
    assert padded.degrees.tolist() == [degree for _, degree in graph.degree] + [0] * padding
    for node, row in enumerate(padded.neighbors.tolist()):
        neighbors = sorted(graph.adj.get(node, []))
        assert sorted(row[: len(neighbors)]) == neighbors and set(row[len(neighbors) :]) <= {-1}
    half_edges = list(zip(padded.senders.tolist(), padded.receivers.tolist(), strict=True))
    count = 2 * len(graph.edges)
    assert sorted(half_edges[:count]) == sorted(graph.to_directed().edges)
    assert set(half_edges[count:]) <= {(-1, -1)}
    for name, function in STATISTICS.items():
        expected = compute_reference(name, graph)
        assert float(function(padded)) == pytest.approx(expected, abs=1e-5, nan_ok=True), name


def test_evolve_measures_each_replica_at_each_step():
    model, options = jg.DuplicationDeletion(0.6, 0.2, 0.1, nodes=5), {"replicas": 3, "burn_in": 7}
    statistics = STATISTICS | {"degrees": lambda graph: graph.degrees}
    graphs = jg.evolve(model, steps=2400, every=1200, statistics=statistics, **options)
    for row, steps in enumerate([1200, 2400]):
        for replica, graph in enumerate(jg.evolve(model, steps=steps, **options)):
            for name in STATISTICS:
                expected = compute_reference(name, graph.to_networkx())
                assert graphs.statistics[name][replica, row] == pytest.approx(expected, rel=1e-9)
            degrees = graphs.statistics["degrees"][replica, row]
            assert degrees[: graph.nodes].tolist() == graph.degrees.tolist()


def test_memory_is_linear_on_a_hub():
    """An adjacency table [node, slot] of this star would take 10 GB."""
    model = jg.DuplicationDeletion(0, 0, initial_graph=nx.star_graph(50_000))
    graph = jax.eval_shape(model.init, jax.random.key(0)).graph
    compiled = jax.jit(lambda x: [f(x) for f in STATISTICS.values()]).lower(graph).compile()
    memory = compiled.memory_analysis()
    assert memory.temp_size_in_bytes + memory.argument_size_in_bytes < 400 * 50_000


@pytest.mark.parametrize(
    ("statistics", "message"),
    [
        ([nx.transitivity], "statistics=.* is not a dict"),
        ({"x": lambda: 0}, r"statistics\['x'\]=.*lambda.* required signature"),
        ({"x": nx.transitivity}, r"statistics\['x'\]=transitivity .* PaddedGraph"),
        ({"x": lambda graph: None}, "returns None"),
        ({"x": lambda graph: int(graph.node_count)}, "cannot be traced"),
    ],
)
def test_an_invalid_statistic_is_named(statistics, message):
    with pytest.raises(ValueError, match=message):
        jg.evolve(jg.DuplicationDeletion(0.5, 0.5, nodes=5), steps=1, statistics=statistics)
