"""Graphs with a user's rule: distributions, parameters, capacities and errors."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import networkx as nx
import numpy as np
import pytest
from helpers import assert_agrees, assert_mean, make_replica_keys

import jaxgraph as jg
from jaxgraph.graphs import random_graph
from jaxgraph.graphs.sizing import SizeEstimate


def add_leaves(graph, rng, count):
    def add_leaf(*_):
        parent = graph.sample_node(rng)
        graph.add_edge(graph.add_node(), parent)

    jax.lax.fori_loop(0, count, add_leaf, None)


@pytest.mark.core
def test_preferential_attachment_matches_networkx_in_distribution():
    def summarize_degrees(counts):
        """Return the counts of three degrees, and the squared degrees and the maximum."""
        degrees = np.arange(counts.shape[1])
        return np.c_[counts[:, 2:5], counts @ degrees**2, ((counts > 0) * degrees).max(1)]

    model = jg.RandomGraph(
        jg.rules.attach_preferentially, {"edge_count": 2}, initial_graph=nx.star_graph(2)
    )
    actual = summarize_degrees(jg.evolve(model, steps=27, replicas=20_000).degree_counts)
    graphs = (nx.barabasi_albert_graph(30, 2, seed) for seed in range(6000))
    counts = [np.bincount([d for _, d in graph.degree], minlength=30) for graph in graphs]
    expected = summarize_degrees(np.array(counts))
    errors = np.hypot(*(x.std(0) / len(x) ** 0.5 for x in (actual, expected)))
    assert_agrees(actual.mean(0) / expected.mean(0), errors / expected.mean(0), 1, 0.03)


def test_mutation_has_the_exact_mean_edge_count():
    p, mutation, edge_count = 0.4, 1.5, 3
    for node_count in range(3, 23):
        copied, probability = 1 + p * 2 * edge_count / node_count, mutation / node_count
        edge_count += copied + probability * (node_count - copied)
    model = jg.RandomGraph(
        jg.rules.duplicate_with_mutation, {"p": p, "mutation": mutation}, nodes=3
    )
    assert_mean(jg.evolve(model, steps=20, replicas=8000).edge_counts, edge_count, 0.01)


def test_rate_and_parameters_follow_the_regime():
    schedule = jg.Schedule([0, 1, 2], jumps=[100, 200])
    model = jg.RandomGraph(
        add_leaves, {"count": [1, 3, 9]}, rate=[1, 0.25, 0], nodes=2, chain=schedule
    )
    added = np.diff(jg.evolve(model, steps=300, every=100, replicas=2000).sizes, prepend=2)
    assert (added[:, 0] == 100).all() and (added[:, 2] == 0).all() and (added[:, 1] % 3 == 0).all()
    assert_mean(added[:, 1], 75)


def test_sweep_varies_the_parameters_and_scores_the_current_graph():
    model, tracker = jg.RandomGraph(add_leaves, {"count": 1}, nodes=2), jg.EWMA(0.05)
    options = {"steps": 60, "every": 60}
    over = {("count", "rate"): ([1, 2], [1.0, 0.5])}
    study = jg.sweep(model, tracker, over, replicas=2, per_replica=True, **options)
    model = replace(model, parameters={"count": 2}, rate=0.5)
    runs = jg.simulate(make_replica_keys(2)[1], model, tracker, **options)
    np.testing.assert_allclose(study.mse_replicas[1, 1], runs.squared_error[0], rtol=1e-5)
    counts = jg.evolve(model, steps=60, replicas=2).degree_counts[1]
    np.testing.assert_allclose(runs.target[0, : len(counts)], counts / counts.sum(), rtol=1e-6)


def test_capacities_grow_without_changing_the_graph_or_blocking_a_loop(monkeypatch):
    def attach_until_done(graph, rng):
        """This loop could not end if its graph had no free node or page."""
        node = graph.add_node()

        def add_edge(_):
            graph.for_each_neighbor(node, lambda _: rng.uniform())
            graph.add_edge(node, graph.sample_edge(rng)[0])
            return graph.get_degree(node)

        jax.lax.while_loop(lambda degree: degree < 9, add_edge, jnp.int32(0))

    model = jg.RandomGraph(attach_until_done, initial_graph=nx.complete_graph(10))
    expected = jg.evolve(model, steps=150)[0]
    estimate = SizeEstimate(100, max_degree=60, mean_degree=1, node_limit=np.inf)
    monkeypatch.setattr(random_graph, "estimate_rule_size", lambda *_: estimate)
    np.testing.assert_array_equal(jg.evolve(model, steps=150)[0].edges, expected.edges)


def test_traced_parameters_require_bounds():
    def count_nodes(rate, **bounds):
        model = jg.RandomGraph(add_leaves, {"count": 2}, rate=rate, nodes=2, **bounds)
        return model.advance(model.init(jax.random.key(0), max_steps=9), 9)[0].graph.node_count

    rates = jnp.array([0.0, 1.0])
    bounded = jax.vmap(lambda rate: count_nodes(rate, max_degree=19, max_nodes=20))
    assert bounded(rates).tolist() == [2, 20]
    with pytest.raises(ValueError, match=r"max_degree=None .* tracer"):
        jax.vmap(count_nodes)(rates)
    with pytest.raises(ValueError, match=r"max_nodes=None .* adds nodes"):
        count_nodes(1.0, max_degree=19)


def test_the_capacity_covers_a_jump_after_the_pilot_run():
    schedule, steps = jg.Schedule([0, 1], jumps=[90_000]), 100_000
    model = jg.RandomGraph(add_leaves, {"count": [0, 1]}, nodes=2, chain=schedule)
    state, _ = model.advance(model.init(jax.random.key(0), max_steps=steps), steps)
    assert not state.void and state.graph.node_count == 10_002


@pytest.mark.parametrize(
    "sample_node",
    [
        lambda rng: jax.random.randint(jax.random.key(rng.integers(2**30)), (), 0, 9),
        pytest.param(lambda rng: jnp.int32(9 * jnp.sin(rng.uniform())), marks=pytest.mark.core),
    ],
)
def test_a_rule_with_keys_or_sines_gives_the_same_graph_in_x64_mode(sample_node):
    def add_random_edge(graph, rng):
        a, b = sample_node(rng), sample_node(rng)
        graph.add_edge(a, jax.lax.cond(b > 2, lambda: b, lambda: 0))

    model = jg.RandomGraph(add_random_edge, nodes=9, max_degree=8)
    expected = jg.evolve(model, steps=20)[0].edges
    with jax.enable_x64(True):
        np.testing.assert_array_equal(jg.evolve(model, steps=20)[0].edges, expected)
    assert len(expected) > 9


def test_a_changed_closure_takes_effect():
    counts = [1]
    model = jg.RandomGraph(lambda graph, rng: add_leaves(graph, rng, counts[0]), nodes=2)
    assert jg.evolve(model, steps=5)[0].nodes == 7
    counts[0] = 2
    assert jg.evolve(model, steps=5)[0].nodes == 12


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda graph: None, "required signature"),
        (lambda graph, rng: graph.add_edge(0, 0.5), r"node is float32\[\]"),
        (lambda graph, rng: graph.add_edge(0, jnp.arange(2)), r"node is int32\[2\]"),
        (lambda graph, rng: graph.add_node(where=rng.uniform()), "where is float32"),
        (lambda graph, rng: graph.add_edge(0), "missing 1 required"),
        (lambda graph, rng: rng.bernoulli(jnp.ones(2)), r"probability is float32\[2\]"),
        (lambda graph, rng: jax.debug.print("{}", graph.node_count), "side effect"),
        (lambda graph, rng: graph.add_nodes(), "no attribute 'add_nodes'"),
        (lambda graph, rng: jax.random.uniform(rng), "RandomGenerator"),
        (lambda graph, rng: rng.bernoulli(0.5) and graph.add_node(), "cannot be traced"),
        (lambda graph, rng: graph.duplicate_node(0, graph.remove_node), "predicate changes"),
    ],
)
def test_an_invalid_rule_is_named(rule, message):
    with pytest.raises(ValueError, match=rf"(?s)rule=<lambda>.*{message}"):
        jg.evolve(jg.RandomGraph(rule, nodes=3), steps=1)
