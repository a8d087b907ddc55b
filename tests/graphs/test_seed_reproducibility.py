"""A seed determines the results, independently of the back end, batch size and capacity."""

from dataclasses import replace

import jax
import networkx as nx
import numpy as np
import pytest
import reference_graph
from cuda_emulator import emulate_cuda
from helpers import PMFS, THREE_STATE_GENERATOR, TWO_STATE_GENERATOR, simulate_replicas

import jaxgraph as jg
from jaxgraph.graphs import sizing

CHAIN = jg.MarkovChain(TWO_STATE_GENERATOR, 0.02, initial=0)
MODELS = {
    "fixed": jg.DuplicationDeletion([0.2, 0.5], [0.1, 0.6], nodes=30, chain=CHAIN),
    "growing": jg.DuplicationDeletion(
        [0.3, 0.7],
        0.3,
        [0.9, 0.2],
        chain=CHAIN,
        initial_graph=nx.star_graph(40),
        spare_newborn=True,
    ),
    "redraw": jg.DuplicationDeletion(0.5, 0.5, 0.1, nodes=2, isolation="redraw", chain=CHAIN),
}
OTHER_SOURCES = {
    "walk": replace(MODELS["growing"], sampler=jg.RandomWalk()),
    "kernel": jg.SwitchingKernel([[[0.9, 0.1], [0.3, 0.7]], [[0.2, 0.8], [0.6, 0.4]]], CHAIN),
    "zipf": jg.SwitchingZipf([1.2, 2], CHAIN),
}
EWMA = jg.EWMA(0.05)


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[pytest.mark.core] * (x == "fixed")) for x in MODELS]
)
def test_simulate_and_evolve_match_reference_graph(name):
    model, seed = MODELS[name], 5
    runs = simulate_replicas(2, model, EWMA, seed, steps=700, target="graph")
    graphs = jg.evolve(model, steps=700, replicas=2, seed=seed)
    for i in range(2):
        regimes = [0, *runs.regime[i, :-1]]
        graph, observations = reference_graph.simulate_graph(model, regimes, seed, i)
        assert runs.observation[i].tolist() == observations
        assert graphs[i].edges.tolist() == graph.get_edges()
        pmf = np.bincount(graph.degrees, minlength=runs.target.shape[-1]) / graph.node_count
        np.testing.assert_allclose(runs.target[i, -1], pmf, rtol=1e-6)


@pytest.mark.parametrize("name", [*MODELS, *OTHER_SOURCES])
def test_simulate_results_match_on_emulated_cuda(name):
    source = (MODELS | OTHER_SOURCES)[name]
    options = {"steps": 700, "target": source.targets[-1]}
    native = simulate_replicas(2, source, EWMA, 5, **options)
    with emulate_cuda():
        emulated = simulate_replicas(2, source, EWMA, 5, **options)
    assert not native.void.any()
    assert (emulated.regime == native.regime).all()
    assert (emulated.observation == native.observation).all()
    np.testing.assert_allclose(emulated.squared_error**0.5, native.squared_error**0.5, atol=2e-6)


def test_default_device_and_cpu_produce_equal_graphs():
    """With a GPU this compares two devices, and otherwise two batch sizes."""
    graphs = jg.evolve(MODELS["growing"], steps=700, replicas=70)
    with jax.default_device(jax.devices("cpu")[0]):
        expected = jg.evolve(MODELS["growing"], steps=700, replicas=67)
    assert all(np.array_equal(a.edges, b.edges) for a, b in zip(graphs, expected, strict=False))


def run_sweep(source=MODELS["fixed"], **options):
    """Return the MSE of a small sweep, with shape [rho, step_size, replica]."""
    over = {"rho": [0.001, 0.3], "step_size": [1e-3, 0.2, 1]}
    options = {"replicas": 5, "steps": 9000, "burn_in": 130, "every": 90, "seed": 3} | options
    return jg.sweep(source, EWMA, over, per_replica=True, exact=False, **options).mse_replicas


@pytest.mark.core
def test_sweep_results_match_on_emulated_cuda():
    native = run_sweep()
    with emulate_cuda():
        np.testing.assert_allclose(run_sweep(), native, rtol=1e-5)


def test_sweep_replicas_match_simulate():
    model = replace(MODELS["fixed"], chain=replace(CHAIN, rho=0.3))
    runs = simulate_replicas(5, model, jg.EWMA(0.2), 3, steps=9000, burn_in=130, every=90)
    np.testing.assert_allclose(run_sweep()[1, 1], runs.squared_error.mean(1), rtol=1e-5)


def test_replica_results_are_independent_of_replica_count():
    np.testing.assert_allclose(run_sweep(replicas=37)[..., :5], run_sweep(), rtol=1e-6)


def test_x64_mode_changes_only_the_rounding():
    with jax.enable_x64(True):
        x64_mse = run_sweep()
    np.testing.assert_allclose(x64_mse, run_sweep(), rtol=1e-5)
    assert not jax.config.jax_enable_x64


def test_high_32_bits_of_seed_affect_results():
    assert (run_sweep(seed=2**32 + 3) != run_sweep()).all()


def test_sweep_increases_bin_capacity_after_overflow():
    undersized = replace(MODELS["fixed"], max_degree=7)
    np.testing.assert_allclose(run_sweep(undersized), run_sweep(), rtol=1e-6)


def test_evolve_increases_node_and_page_capacity_after_overflow(monkeypatch):
    model, options = jg.DuplicationDeletion(0.6, 0.1, 0.5, nodes=2), {"steps": 600, "replicas": 2}
    full_capacity = jg.evolve(model, **options)
    underestimate = sizing.SizeEstimate(200, max_degree=100, mean_degree=1, node_limit=602)
    monkeypatch.setattr(sizing.GrowthRates, "estimate_size", lambda *_: underestimate)
    undersized = jg.evolve(model, **options)
    assert full_capacity.sizes.min() > 200
    assert all((a.edges == b.edges).all() for a, b in zip(full_capacity, undersized, strict=True))


@pytest.mark.parametrize(("burn_in", "every"), [(0, 7), (33, 100), (5, 2053)])
def test_estimates_are_independent_of_measurement_interval(burn_in, every):
    source = jg.SwitchingPmf(PMFS, jg.MarkovChain(THREE_STATE_GENERATOR, 0.01))
    dense = jg.simulate(jax.random.key(1), source, EWMA, steps=9000)
    sparse = jg.simulate(jax.random.key(1), source, EWMA, steps=8500, burn_in=burn_in, every=every)
    assert (sparse.step == np.arange(burn_in + every, burn_in + 8501, every)).all()
    assert (sparse.observation == dense.observation[sparse.step - 1]).all()
    assert (sparse.regime == dense.regime[sparse.step - 1]).all()
    np.testing.assert_allclose(sparse.estimate, dense.estimate[sparse.step - 1], atol=1e-6)
