"""Monte Carlo MSEs against the oracle, with enough samples to detect a 2% relative error."""

from dataclasses import replace

import jax
import numpy as np
import oracle
import pytest
from helpers import (
    PMFS,
    THREE_STATE_GENERATOR,
    TWO_STATE_GENERATOR,
    assert_agrees,
    assert_mean,
    assert_study_agrees,
    simulate_replicas,
)
from scipy.special import zeta

import jaxgraph as jg

STEP_SIZES = [0.01, 0.1, 0.6]
EWMA = jg.EWMA(0.1)


@pytest.mark.core
def test_ewma_mse_on_independent_samples():
    rhos = [0, 0.003, 0.05, 1 / 1.2]
    source = jg.SwitchingPmf(PMFS, jg.MarkovChain(THREE_STATE_GENERATOR, 0.1))
    over = {"rho": rhos, "step_size": STEP_SIZES}
    study = jg.sweep(source, EWMA, over, replicas=8000, steps=6000, every=20)
    exact = [
        [oracle.compute_ewma_mse(PMFS, THREE_STATE_GENERATOR, eps, rho) for eps in STEP_SIZES]
        for rho in rhos
    ]
    assert_study_agrees(study, exact)
    np.testing.assert_allclose(study.mse_exact, exact, rtol=1e-9)


def test_ewma_learning_curve():
    source = jg.SwitchingPmf(PMFS, jg.MarkovChain(THREE_STATE_GENERATOR, 0.02, initial=2))
    start = np.eye(4)[0]
    study = jg.sweep(source, jg.EWMA(0.05, start), replicas=200_000, steps=60, every=12, curve=True)
    model = PMFS, THREE_STATE_GENERATOR, 0.05, 0.02, np.eye(3)[2], start
    exact = [oracle.compute_ewma_mse_at(*model, step) for step in study.step.values]
    assert_study_agrees(study, exact)
    np.testing.assert_allclose(study.mse_exact, exact, rtol=1e-9)


def test_exact_mse_includes_the_transient_after_a_short_burn_in():
    source = jg.SwitchingPmf(PMFS, jg.MarkovChain(THREE_STATE_GENERATOR, 0.001))
    study = jg.sweep(source, jg.EWMA(0.01), replicas=40_000, burn_in=20, steps=200, every=50)
    assert_study_agrees(study, study.mse_exact.values)
    assert study.mse_exact > 2 * jg.exact_mse(source, jg.EWMA(0.01))


@pytest.mark.parametrize("target", ["regime", "graph"])
@pytest.mark.parametrize(
    ("nodes", "p"), [pytest.param(5, [0.9, 0.3], marks=pytest.mark.core), (10, [0.1, 0.9])]
)
def test_ewma_mse_on_an_evolving_graph(nodes, p, target):
    q, kernel = [0.5, 0.2], np.eye(2) + 0.005 * TWO_STATE_GENERATOR
    model = jg.DuplicationDeletion(
        p, q, nodes=nodes, chain=jg.MarkovChain(TWO_STATE_GENERATOR, 0.005)
    )
    over = {"step_size": STEP_SIZES}
    study = jg.sweep(model, EWMA, over, replicas=500, steps=40_000, every=50, target=target)
    exact = [
        oracle.compute_live_mse(nodes, kernel, p, q, eps, nodes)[f"vs_{target}"]
        for eps in STEP_SIZES
    ]
    assert_study_agrees(study, exact)
    assert study.target == target
    np.testing.assert_allclose(study.mse_exact, exact, rtol=1e-8)


def test_ewma_mse_on_switching_pmf_from_graph():
    model = jg.DuplicationDeletion(
        [0.1, 0.9], 0.1, nodes=40, chain=jg.MarkovChain(TWO_STATE_GENERATOR, 0.01)
    )
    pmfs = np.array([oracle.compute_fixed_size_pmf(40, p) for p in model.p])
    study = jg.sweep(jg.SwitchingPmf.from_graph(model), EWMA, replicas=500, steps=4000)
    assert_study_agrees(study, oracle.compute_ewma_mse(pmfs, TWO_STATE_GENERATOR, 0.1, 0.01))


def test_ewma_mse_on_markov_samples():
    kernels = np.array([oracle.make_fixed_size_kernel(6, p, 0.5) for p in (0.2, 0.8)])
    model = jg.DuplicationDeletion(
        [0.2, 0.8], 0.5, nodes=6, chain=jg.MarkovChain(TWO_STATE_GENERATOR, 0.01)
    )
    source = jg.SwitchingKernel.from_graph(model)
    study = jg.sweep(source, EWMA, {"step_size": STEP_SIZES}, replicas=500, steps=20_000)
    exact = [
        oracle.compute_markov_mse(kernels, np.eye(2) + 0.01 * TWO_STATE_GENERATOR, e)
        for e in STEP_SIZES
    ]
    assert_study_agrees(study, exact)
    np.testing.assert_allclose(study.mse_exact, exact, rtol=1e-8)


@pytest.mark.parametrize("exponents", [[1.1, 1.5], [2, 3]])
def test_zipf_mse_includes_the_tail(exponents):
    a = np.array(exponents)
    gram = zeta(a + a[:, None]) / np.outer(zeta(a), zeta(a))
    # Any rows with these inner products that sum to 1 have the same MSE.
    rows = np.linalg.cholesky(gram)
    uniform_pmf = np.ones(10**6) / 10**6
    pmfs = np.c_[rows, np.outer(1 - rows.sum(1), uniform_pmf)]
    source = jg.SwitchingZipf(a, jg.MarkovChain(TWO_STATE_GENERATOR, 0.01))
    study = jg.sweep(source, jg.EWMA(0.02), replicas=1500, steps=2000 * int(a[0]) ** 2, every=100)
    exact = oracle.compute_ewma_mse(pmfs, TWO_STATE_GENERATOR, 0.02, 0.01)
    assert_study_agrees(study, exact)
    np.testing.assert_allclose(study.mse_exact, exact, rtol=1e-5)


def test_zipf_samples_match_the_survival_function():
    runs = simulate_replicas(2000, jg.SwitchingZipf(1.2), EWMA, steps=100)
    values = np.take_along_axis(runs.support, runs.observation, 1)
    thresholds = np.array([2, 100, 150, 200, 3000, 10**6])
    is_in_tail = (values[..., None] >= thresholds) | (values[..., None] < 0)
    assert_mean(is_in_tail.mean(1), zeta(1.2, thresholds) / zeta(1.2), max_relative_margin=0.01)


def test_growing_graph_target_is_the_limit_distribution():
    model = jg.DuplicationDeletion(0.3, 0.1, 1, nodes=2)
    run = jg.simulate(jax.random.key(0), model, jg.EWMA(0.01), steps=500, every=500)
    pmf = oracle.compute_limit_pmf(700, 0.3, 0.1 / 1.1)
    estimate = np.pad(run.estimate[0], (0, 700 - run.estimate.shape[1]))
    assert run.target_name == "regime"
    np.testing.assert_allclose(run.squared_error[0], ((estimate - pmf) ** 2).sum(), rtol=1e-4)


@pytest.mark.parametrize("overrides", [{"p": 0.9}, {"isolation": "skip"}, {"q": 0, "r": 0}])
def test_model_without_limit_distribution_has_only_the_graph_target(overrides):
    model = replace(jg.DuplicationDeletion(0.3, 0.1, 1, nodes=4), **overrides)
    assert model.targets == ("graph",)
    with pytest.raises(
        ValueError, match="target='regime' needs a stationary or limit distribution"
    ):
        jg.sweep(model, EWMA, steps=10, target="regime")


def test_small_step_size_is_not_lost_to_rounding():
    source = jg.SwitchingPmf(PMFS[0])
    study = jg.sweep(
        source, jg.EWMA(1e-8, PMFS[0]), replicas=1500, steps=20_000, curve=True, every=10_000
    )
    assert_agrees(study.mse, study.mse_se, study.mse_exact, max_relative_margin=0.12)
