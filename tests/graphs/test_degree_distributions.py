"""The degree distributions of simulated graphs against exact values."""

from dataclasses import replace

import networkx as nx
import numpy as np
import oracle
import pytest
from helpers import (
    TWO_STATE_GENERATOR,
    assert_agrees,
    assert_degree_pmf,
    assert_mean,
    make_ring_pmf,
    simulate_replicas,
)

import jaxgraph as jg


@pytest.mark.parametrize(
    ("nodes", "p", "replica_count"),
    [
        pytest.param(5, 0.9, 60_000, marks=pytest.mark.core),
        (5, 0.2, 40_000),
        (12, 0.9, 100_000),
        (500, 0.4, 400),
    ],
)
def test_fixed_size_graph_converges_to_stationary_distribution(nodes, p, replica_count):
    model = jg.DuplicationDeletion(p, q=1, nodes=nodes)
    graphs = jg.evolve(model, steps=int(8 * model.relaxation_time), replicas=replica_count)
    assert_degree_pmf(graphs.degree_counts, oracle.compute_fixed_size_pmf(nodes, p))


@pytest.mark.parametrize(("nodes", "p"), [(2, 0.3), (6, 1), (40, 1)])
def test_stationary_graph_is_complete_with_two_nodes_or_p_one(nodes, p):
    graphs = jg.evolve(jg.DuplicationDeletion(p, q=1, nodes=nodes), steps=30_000, replicas=4)
    assert (graphs.edge_counts == nodes * (nodes - 1) // 2).all()
    assert jg.analytic.stationary_degrees(p, nodes)[-1] == 1


@pytest.mark.parametrize(
    ("r", "spare_newborn"), [(0, False), (0.4, False), (1, False), (0.7, True), (1, True)]
)
@pytest.mark.usefixtures("disable_xla_optimizations")
def test_transient_distribution_matches_oracle_with_regimes_and_growth(r, spare_newborn):
    p, q, chain = [0.2, 0.8], [0.9, 0.4], jg.MarkovChain(TWO_STATE_GENERATOR, 0.1, initial=0)
    model = jg.DuplicationDeletion(p, q, r, nodes=4, chain=chain, spare_newborn=spare_newborn)
    graphs = jg.evolve(model, steps=6, replicas=60_000)
    initial_pmfs, transition = (make_ring_pmf(4), [1, 0]), np.eye(2) + 0.1 * TWO_STATE_GENERATOR
    joint_pmf = oracle.compute_expected_pmf(*initial_pmfs, transition, p, q, r, 6, spare_newborn)
    assert_degree_pmf(graphs.degree_counts, joint_pmf.sum(0))
    assert_mean(graphs.regime == 0, joint_pmf[0].sum())


def test_growth_probability_follows_the_scheduled_regime():
    schedule = jg.Schedule([0, 1, 0], jumps=[30, 50])
    model = jg.DuplicationDeletion(0.3, 0.1, r=[1, 0], nodes=2, chain=schedule)
    graphs = jg.evolve(model, steps=60, every=10)
    assert graphs.sizes.tolist() == [[12, 22, 32, 32, 32, 42]]
    assert graphs.regime.tolist() == [[0, 0, 1, 1, 0, 0]]


@pytest.mark.parametrize("isolation", ["allow", "redraw", "skip"])
@pytest.mark.usefixtures("disable_xla_optimizations")
def test_one_step_distribution_matches_oracle_for_each_isolation_policy(isolation):
    graph = nx.Graph([(0, 1), (1, 2), (2, 3), (3, 1), (3, 4), (5, 6), (2, 7), (3, 7)])
    model = jg.DuplicationDeletion(0.6, 0.8, initial_graph=graph, isolation=isolation)
    expected_pmf = oracle.compute_next_pmf(nx.to_numpy_array(graph), 0.6, 0.8, isolation)
    graphs = jg.evolve(model, steps=1, replicas=40_000)
    assert_degree_pmf(graphs.degree_counts, expected_pmf, max_relative_margin=0.01)


def test_mean_edge_count_matches_oracle():
    graphs = jg.evolve(jg.DuplicationDeletion(0.5, 0.1, 1, nodes=2), steps=298, replicas=4000)
    assert_mean(graphs.edge_counts, oracle.compute_expected_edge_count(2, 1, 300, 0.5, 0.1))


def test_growth_without_deletion_matches_networkx_distribution():
    def compute_statistics(counts):
        """Return the fractions of degrees 0 to 7, and a tenth of the mean degree."""
        return np.c_[counts[:, :8] / 40, counts @ np.arange(counts.shape[1]) / 400]

    graphs = (nx.partial_duplication_graph(40, 2, 0.4, 1, seed=seed) for seed in range(8000))
    counts = [np.bincount([degree for _, degree in graph.degree], minlength=40) for graph in graphs]
    expected = compute_statistics(np.array(counts))
    model = jg.DuplicationDeletion(0.4, 0, 1, nodes=2)
    actual = compute_statistics(jg.evolve(model, steps=38, replicas=20_000).degree_counts)
    error = (actual.var(0) / len(actual) + expected.var(0) / len(expected)) ** 0.5
    assert_agrees(actual.mean(0), error, expected.mean(0))


@pytest.mark.core
def test_copying_every_edge_gives_the_complete_graph():
    (graph,) = jg.evolve(jg.DuplicationDeletion(1, 0, 1, nodes=2), steps=148)
    assert nx.utils.graphs_equal(graph.to_networkx(), nx.complete_graph(150))


def estimate_bias(model, **options):
    """Return the mean of EWMA estimate - graph pmf at degrees 0 to 7, and its standard error."""
    metrics = {f"{k}": lambda estimate, target, k=k: estimate[k] - target[k] for k in range(8)}
    study = jg.sweep(model, jg.EWMA(0.01), target="graph", metrics=metrics, **options)
    return np.array([[study[name], study[f"{name}_se"]] for name in metrics]).T


def test_random_walk_is_unbiased_on_a_disconnected_graph():
    model = jg.DuplicationDeletion(0.4, 0.1, nodes=500, sampler=jg.RandomWalk())
    bias, error = estimate_bias(model, replicas=100, burn_in=20_000, steps=40_000)
    expected_pmf = oracle.compute_fixed_size_pmf(500, 0.4)[:8]
    assert_agrees(expected_pmf + bias, error, expected_pmf)


def test_random_walk_and_uniform_sampling_have_equal_bias_on_a_growing_graph():
    model = jg.DuplicationDeletion(0.4, 0.1, 1, nodes=2)
    options = {"replicas": 4000, "steps": 600, "every": 300}
    walk_model = replace(model, sampler=jg.RandomWalk())
    uniform_bias, uniform_error = estimate_bias(model, **options)
    walk_bias, walk_error = estimate_bias(walk_model, seed=1, **options)
    scale = 0.15  # the probability of the modal degree
    assert_agrees(scale + walk_bias - uniform_bias, np.hypot(walk_error, uniform_error), scale)


def test_random_walk_changes_component_only_by_jumping():
    cliques = nx.disjoint_union(nx.complete_graph(3), nx.complete_graph(6))
    model = jg.DuplicationDeletion(0.5, 0, initial_graph=cliques, sampler=jg.RandomWalk(jump=0.2))
    observations = simulate_replicas(200, model, jg.EWMA(0.1), steps=5000).observation
    assert_mean((np.diff(observations) != 0).mean(1), 0.2 * 2 * (1 / 3) * (2 / 3))
