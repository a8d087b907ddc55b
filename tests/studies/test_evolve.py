"""The initial graphs and the results of `evolve`."""

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxgraph as jg
from jaxgraph.studies import evolve

MODEL = jg.DuplicationDeletion(0.4, 0.5, nodes=50)


@pytest.mark.core
def test_all_representations_of_a_result_agree():
    graphs = jg.evolve(MODEL, steps=400, replicas=3, every=100)
    assert graphs.step.tolist() == [100, 200, 300, 400] and (graphs.sizes == 50).all()
    for i, graph in enumerate(graphs):
        network, counts = graph.to_networkx(), graphs.degree_counts[i, -1]
        assert np.trim_zeros(counts, "b").tolist() == nx.degree_histogram(network)
        assert graphs.edge_counts[i, -1] == network.number_of_edges()
        assert (graph.to_scipy() != nx.to_scipy_sparse_array(network)).nnz == 0
        sizes = sorted(map(len, nx.connected_components(network)), reverse=True)
        assert np.trim_zeros(graphs.component_sizes()[i]).tolist() == sizes


def test_uncached_graph_is_simulated_again(monkeypatch):
    cached = jg.evolve(MODEL, steps=400, replicas=3, every=100)
    monkeypatch.setattr(evolve, "_MAX_CACHE_BYTES", 0)
    uncached = jg.evolve(MODEL, steps=400, replicas=3, every=100)
    assert (uncached[-1].edges == cached[2].edges).all()


@given(st.integers(2, 40), st.floats(0, 1), st.integers(0, 99))
def test_all_representations_of_an_initial_graph_agree(nodes, density, seed):
    graph = nx.gnp_random_graph(nodes, density, seed)
    representations = (
        nx.relabel_nodes(graph, str),
        nx.to_scipy_sparse_array(graph),
        list(graph.edges),
    )
    for representation in representations:
        start = jg.DuplicationDeletion(
            0.5, 0, nodes=nodes, initial_graph=representation
        ).resolved_initial_graph
        assert start.edges.tolist() == sorted(map(list, graph.edges)) and start.nodes == nodes


def test_initial_graph_with_hubs_keeps_every_edge():
    graph = nx.barabasi_albert_graph(400, 3, seed=1)
    (final_graph,) = jg.evolve(jg.DuplicationDeletion(0.5, 0, initial_graph=graph), steps=1)
    assert max(final_graph.degrees) > 32 and nx.utils.graphs_equal(final_graph.to_networkx(), graph)


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (nx.DiGraph([(0, 1)]), r"is directed: pass `graph.to_undirected\(\)`"),
        (nx.MultiGraph([("a", "b"), ("b", "a")]), r"1 repeated .* such as \('a', 'b'\)"),
        (nx.Graph([(0, 1), (1, 1)]), r"1 loop\(s\), such as \(1, 1\)"),
        (nx.to_scipy_sparse_array(nx.DiGraph([(0, 1)])), "is not symmetric"),
        ([[0, 1], [1, 0]], "repeated or reversed"),
        ([[1, 2], [2, 3]], "has no edge at node 0"),
        ([[0, 1.5]], "is not numbered from 0"),
        (np.ones((3, 3)), "is not an edge array"),
    ],
)
def test_invalid_initial_graph_raises(graph, message):
    with pytest.raises(ValueError, match=f"initial_graph.*{message}"):
        jg.DuplicationDeletion(0.5, 0.1, initial_graph=graph)
