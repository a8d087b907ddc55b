"""The distribution of each sampler's observations, and how trackers receive several at once."""

import jax
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from helpers import assert_mean, make_replica_keys
from scipy.stats import binom, norm

import jaxgraph as jg

GRAPH = nx.disjoint_union(nx.lollipop_graph(4, 2), nx.star_graph(9))
DEGREES, BINS = np.array([degree for _, degree in GRAPH.degree]), np.arange(16)
PMF = np.bincount(DEGREES, minlength=len(BINS)) / len(GRAPH)
NEIGHBOR_PMF = np.mean([np.eye(len(BINS))[DEGREES[list(GRAPH[x])]].mean(0) for x in GRAPH], 0)


def add_noise(pmf, std, miss_probability):
    thinned = binom.pmf(BINS[:, None], BINS, 1 - miss_probability) @ pmf
    return np.diff(norm.cdf(BINS[:, None] + 0.5, BINS, std) @ thinned, prepend=0)


def sample_friend(graph, rng, node, probability):
    node = graph.sample_node(rng)
    return jax.numpy.where(rng.bernoulli(probability), graph.sample_neighbor(rng, node), node)


def sample_degrees(source, steps):
    advance = jax.vmap(lambda key: source.advance(source.init(key, max_steps=steps), steps)[1])
    return np.asarray(advance(make_replica_keys(40_000)))[:, -1]


@pytest.mark.parametrize(
    ("sampler", "expected"),
    [
        (jg.RandomNeighbor(), NEIGHBOR_PMF),
        (jg.NoisyDegree(0.8, miss_probability=0.3), add_noise(PMF, 0.8, 0.3)),
        (jg.CustomSampler(sample_friend, {"probability": 0.25}), 0.75 * PMF + 0.25 * NEIGHBOR_PMF),
    ],
)
def test_observations_have_the_expected_distribution(sampler, expected):
    degrees = sample_degrees(jg.DuplicationDeletion(0, 0, initial_graph=GRAPH, sampler=sampler), 2)
    is_common = expected > 0.003
    assert_mean((degrees[:, None] == BINS)[:, is_common], expected[is_common], 0.03)


@pytest.mark.core
def test_a_recorded_network_takes_any_sampler():
    network = jg.read_edges(pd.DataFrame(list(GRAPH.edges), columns=["source", "target"]))
    source = jg.RecordedNetwork(network, sampler=lambda *x: sample_friend(*x, probability=1))
    assert_mean(sample_degrees(source, source.length)[:, None] == BINS, NEIGHBOR_PMF)


def test_multiple_walkers_are_independent_and_stay_uniform_as_nodes_are_removed():
    sampler = jg.MultipleNodes(2, jg.RandomWalk(0.01))
    model = jg.RandomGraph(
        lambda graph, rng: graph.remove_node(graph.node_count - 1),
        initial_graph=GRAPH,
        sampler=sampler,
    )
    is_leaf = sample_degrees(model, 4) == 1
    fraction = np.mean([degree == 1 for _, degree in GRAPH.subgraph(range(len(GRAPH) - 3)).degree])
    assert_mean(np.c_[is_leaf, is_leaf.all(1)], [fraction, fraction, fraction**2])


@pytest.mark.parametrize(
    ("tracker", "count", "every"), [(jg.EWMA(0.01), 3, 700), (jg.SlidingWindow(5000), 100, 3)]
)
def test_a_tracker_is_updated_with_each_of_multiple_samples(tracker, count, every):
    model = jg.DuplicationDeletion(0.3, 0.5, nodes=20, sampler=jg.MultipleNodes(count))
    key, steps = jax.random.key(1), 20 * every
    runs = jg.simulate(key, model, tracker, steps=steps, every=every, burn_in=5)
    observations = np.asarray(model.advance(model.init(key), 5 + steps)[1])
    np.testing.assert_array_equal(runs.observation, observations[runs.step - 1])
    estimates = jg.track(tracker, observations.ravel(), every=count, like=runs.target[0]).estimate
    np.testing.assert_allclose(runs.estimate, estimates[runs.step - 1], atol=1e-5)


def test_a_biased_sampler_has_no_formula_and_no_average_target():
    model = jg.DuplicationDeletion(0.3, 0.5, nodes=20, sampler=jg.RandomNeighbor())
    assert model.targets == ("regime", "graph")
    with pytest.raises(jg.NoFormulaError, match="RandomNeighbor"):
        jg.exact_mse(model, jg.EWMA(0.1))


@pytest.mark.parametrize(
    ("make_sampler", "message"),
    [
        (lambda: jg.UniformNode, "is not a sampler"),
        (lambda: lambda graph: 0, r"sampler=.*lambda.* sampler\(graph, rng, node\)"),
        (lambda: lambda graph, rng, node: 0.5, "sampler=.*lambda.* result is float32"),
        (lambda: lambda graph, rng, node: graph.add_node(), "sampler=.*lambda.* 'add_node'"),
        (lambda: jg.MultipleNodes(2, jg.MultipleNodes(2)), "multiply the counts"),
        (lambda: jg.MultipleNodes(2000), "count=2000 exceeds"),
        (lambda: jg.NoisyDegree(-1), "std=-1.0 is negative"),
    ],
)
def test_an_invalid_sampler_is_named(make_sampler, message):
    with pytest.raises(ValueError, match=message):
        jg.DuplicationDeletion(0.3, 0.5, nodes=20, sampler=make_sampler()).init(jax.random.key(0))
