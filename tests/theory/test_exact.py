"""Exact formulas against Monte Carlo, under JAX transformations, and for unsupported models."""

from dataclasses import replace

import jax
import networkx as nx
import numpy as np
import oracle
import pytest
from helpers import (
    PMFS,
    THREE_STATE_GENERATOR,
    TWO_STATE_GENERATOR,
    assert_degree_pmf,
    assert_mean,
    assert_study_agrees,
    simulate_replicas,
)

import jaxgraph as jg
from jaxgraph import analytic

CHAIN, EWMA = jg.MarkovChain(TWO_STATE_GENERATOR, 0.01), jg.EWMA(0.1)
SOURCE = jg.SwitchingPmf(PMFS, jg.MarkovChain(THREE_STATE_GENERATOR, 0.02))
MODEL = jg.DuplicationDeletion([0.1, 0.5], [0.5, 0.8], nodes=8, chain=CHAIN)


def test_window_estimate_is_the_mean_of_the_last_samples():
    window, key = jg.SlidingWindow(1000, PMFS[0]), jax.random.key(0)
    dense = jg.simulate(key, SOURCE, window, steps=7000)
    samples = np.r_[np.tile(PMFS[0], (1000, 1)), np.eye(4)[dense.observation]].cumsum(0)
    np.testing.assert_allclose(dense.estimate, (samples[1000:] - samples[:-1000]) / 1000, atol=1e-6)
    sparse = jg.simulate(key, SOURCE, window, burn_in=7, steps=6000, every=1000)
    np.testing.assert_array_equal(sparse.estimate, dense.estimate[sparse.step - 1])


def test_window_steady_state_mse_matches_simulation():
    study = jg.sweep(SOURCE, jg.SlidingWindow(5), {"length": [1, 7, 60]}, replicas=600, steps=6000)
    assert_study_agrees(study, study.mse_exact.values)
    np.testing.assert_allclose(
        study.mse_exact[2], oracle.compute_window_mse(PMFS, THREE_STATE_GENERATOR, 60, 0.02)
    )


@pytest.mark.parametrize(
    "chain", [jg.MarkovChain(THREE_STATE_GENERATOR, 0.05, initial=2), jg.Schedule([2, 0], [24])]
)
def test_exact_learning_curves_match_simulation(chain):
    trackers = {"ewma": jg.EWMA(0.1, PMFS[1]), "window": jg.SlidingWindow(20, PMFS[1])}
    source = jg.SwitchingPmf(PMFS, chain)
    study = jg.sweep(source, trackers, replicas=120_000, steps=48, every=12, curve=True)
    assert_study_agrees(study, study.mse_exact.values)


def test_truncated_live_mse_matches_simulation():
    model = replace(MODEL, nodes=40)
    study = jg.sweep(model, EWMA, {"step_size": [0.002, 0.1]}, replicas=400, steps=100_000)
    assert_study_agrees(study, study.mse_exact.values)
    higher_cap_mse = analytic.live_mse(
        model.p, model.q, 40, TWO_STATE_GENERATOR, study.step_size.values, 0.01, cap=18
    )
    np.testing.assert_allclose(study.mse_exact, higher_cap_mse, rtol=1e-3)


def test_two_node_graph_has_zero_mse():
    assert abs(jg.exact_mse(replace(MODEL, nodes=2), EWMA)) < 1e-12


@pytest.mark.parametrize(
    "overrides",
    [
        {"r": [0.7, 0], "chain": jg.Schedule([1, 0, 1], [3, 10])},
        {"nodes": None, "initial_graph": nx.star_graph(7)},
    ],
)
@pytest.mark.usefixtures("disable_xla_optimizations")
def test_expected_degrees_match_simulation(overrides):
    model = replace(MODEL, **overrides)
    graphs = jg.evolve(model, steps=12, every=6, replicas=40_000)
    for counts, pmf in zip(
        graphs.degree_counts.swapaxes(0, 1), jg.expected_degrees(model, [6, 12]), strict=True
    ):
        assert_degree_pmf(counts, pmf)


def test_expected_degrees_are_stationary_after_1e15_steps():
    pmf = analytic.expected_degrees(0.4, 0.1, nodes=500, steps=10**15, bins=30)
    np.testing.assert_allclose(pmf, analytic.stationary_degrees(0.4, 500, bins=30), rtol=1e-9)


def test_heavy_tailed_limit_pmf_matches_truncated_chain():
    truncated_pmf = analytic.stationary(analytic.limit_generator(0.4, 0.1, bins=800))
    np.testing.assert_allclose(
        analytic.limit_degrees(0.4, 0.1, bins=50), truncated_pmf[:50], rtol=1e-4
    )


def test_mean_estimate_matches_mean_ode_path():
    source = jg.SwitchingPmf(PMFS, jg.MarkovChain(THREE_STATE_GENERATOR, 0.001, initial=0))
    start = np.eye(4)[3]
    runs = simulate_replicas(8000, source, jg.EWMA(0.001, start), steps=2000, every=1000)
    path = analytic.mean_ode_path(PMFS, THREE_STATE_GENERATOR, start, [1, 2], [1, 0, 0])
    assert_mean(runs.estimate, path, 0.03)


def test_estimate_mean_and_covariance_match_diffusion_limit():
    source = jg.SwitchingPmf(PMFS, jg.Schedule([1, 2], [1000]))
    runs = simulate_replicas(40_000, source, jg.EWMA(0.001, PMFS[0]), steps=2000, every=1000)
    path = analytic.ode_path(PMFS[1:], PMFS[0], [1, 2], jumps=[1])
    np.testing.assert_allclose(runs.estimate.mean(0), path, atol=5e-4)  # O(step_size) bias
    scaled = (runs.estimate[:, 0] - path[0]) / 0.001**0.5
    covariance = analytic.diffusion_covariance(analytic.sample_covariance(PMFS[1]), 1)
    assert_mean(scaled[:, None] * scaled[..., None], covariance, 0.03)


def test_chain_covariance_predicts_small_step_mse():
    kernel = np.eye(3) + 0.5 * THREE_STATE_GENERATOR
    study = jg.sweep(jg.SwitchingKernel(kernel), jg.EWMA(0.001), replicas=300, steps=200_000)
    assert_study_agrees(study, 0.001 * np.trace(analytic.chain_covariance(kernel)) / 2)


@pytest.mark.parametrize(
    ("source", "step_size"),
    [
        (jg.SwitchingPmf(PMFS[0]), 0),
        (jg.SwitchingPmf(PMFS, jg.MarkovChain(THREE_STATE_GENERATOR, 0.8)), 0),
        (
            jg.SwitchingPmf(np.eye(2), jg.MarkovChain(TWO_STATE_GENERATOR, 0.01)),
            pytest.approx(0.985, abs=0.015),
        ),
    ],
)
def test_best_step_size_can_be_on_the_boundary(source, step_size):
    assert jg.best_step_size(source, EWMA) == step_size


@pytest.mark.parametrize("target", ["regime", "graph"])
def test_best_step_size_minimises_graph_mse(target):
    model = replace(MODEL, chain=jg.MarkovChain(TWO_STATE_GENERATOR, 1e-5))
    step_size = jg.best_step_size(model, EWMA, target=target)
    errors = [jg.exact_mse(model, jg.EWMA(step_size * x), target=target) for x in (0.99, 1, 1.01)]
    assert np.argmin(errors) == 1


KERNELS = np.array(
    [np.eye(3) + 0.5 * THREE_STATE_GENERATOR, np.eye(3) + 0.1 * THREE_STATE_GENERATOR[::-1, ::-1]]
)
FORMULAS = {
    "stationary": lambda x: analytic.stationary(
        THREE_STATE_GENERATOR * np.eye(3)[0] * x + THREE_STATE_GENERATOR
    )[0],
    "stationary degrees": lambda x: analytic.stationary_degrees(x, 30)[3],
    "limit": lambda x: analytic.limit_degrees(x, 0.1, bins=4)[3],
    "exponent": lambda x: analytic.power_law_exponent(x, 0.1),
    "mean": lambda x: analytic.mean_degree(x, 0.1, 1) + analytic.relaxation_time(x, 1, 9),
    "fixed": lambda x: analytic.expected_degrees(x, 0.5, nodes=9, steps=20, bins=9)[3],
    "growing": lambda x: analytic.expected_degrees(0.3, 0.5, x, nodes=3, steps=6, bins=9)[3],
    "ewma": lambda x: jg.exact_mse(SOURCE, jg.EWMA(x)),
    "window": lambda x: analytic.window_mse(PMFS, THREE_STATE_GENERATOR, 9, x / 10),
    "markov": lambda x: (
        analytic.markov_mse(KERNELS, TWO_STATE_GENERATOR, 0.1, x / 10)
        + analytic.markov_mse(KERNELS, TWO_STATE_GENERATOR, x, 0.1)
    ),
    "live": lambda x: analytic.live_mse([x, 0.1], 0.5, 6, TWO_STATE_GENERATOR, 0.1, 0.01, cap=4),
    "live step": lambda x: jg.exact_mse(MODEL, jg.EWMA(x)),
    "ode": lambda x: analytic.mean_ode_path(
        PMFS, THREE_STATE_GENERATOR * x, PMFS[0], 1.0, [1, 0, 0]
    )[0],
}


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(x, marks=[pytest.mark.core] * (x == "stationary degrees" or "live" in x))
        for x in FORMULAS
    ],
)
@pytest.mark.usefixtures("disable_xla_optimizations")
def test_formula_supports_jit_vmap_and_grad(name):
    formula, x = FORMULAS[name], np.array([0.3, 0.4])
    values, gradients = jax.jit(jax.vmap(jax.value_and_grad(formula)))(x)
    assert values.dtype == "float32" and isinstance(formula(0.3), np.float64)
    np.testing.assert_allclose(values, [*map(formula, x)], rtol=2e-4)
    finite_differences = [(formula(point + 1e-6) - formula(point - 1e-6)) / 2e-6 for point in x]
    np.testing.assert_allclose(gradients, finite_differences, rtol=1e-2)


@pytest.mark.parametrize(
    ("source", "tracker", "message"),
    [
        (replace(MODEL, r=0.1), EWMA, "only for r = 0"),
        (replace(MODEL, sampler=jg.RandomWalk()), EWMA, "uniform samples"),
        (replace(MODEL, p=0.95, nodes=500), EWMA, "to 0.1% exceeds the work limit"),
        (replace(MODEL, p=1, nodes=100), EWMA, "to 0.1% exceeds the work limit"),
        (replace(MODEL, q=0), EWMA, "absorbed where q = 0"),
        (MODEL, jg.SlidingWindow(5), "its formulas are for SwitchingPmf, SwitchingZipf"),
        (jg.SwitchingPmf(PMFS, jg.Schedule([0, 1], [5])), EWMA, "no steady state"),
    ],
)
def test_unsupported_model_raises_no_formula_error(source, tracker, message):
    with pytest.raises(jg.NoFormulaError, match=message):
        jg.exact_mse(source, tracker)


def test_sweep_omits_exact_mse_if_burn_in_is_too_short():
    study = jg.sweep(MODEL, EWMA, {"step_size": [0.001, 0.1]}, replicas=2, burn_in=1000, steps=100)
    assert study.mse_exact.isnull().values.tolist() == [True, False]
    assert "burn_in" in study.mse_exact.missing
