"""The default burn-in reaches the steady state, or else `mse_exact` is omitted."""

import numpy as np
import pytest
from helpers import PMFS, assert_study_agrees

import jaxgraph as jg

pytestmark = pytest.mark.usefixtures("disable_xla_optimizations")

SYMMETRIC_GENERATOR, EWMA = [[-1, 1], [1, -1]], jg.EWMA(0.1)


def make_random_walk_kernel(up_probability, state_count=40):
    kernel = up_probability * np.eye(state_count, k=1)
    kernel += (1 - up_probability) * np.eye(state_count, k=-1)
    return kernel + np.diag(1 - kernel.sum(1))


def make_graph_model(q, chain):
    return jg.DuplicationDeletion([0, 0.9], q, nodes=8, chain=chain)


def test_default_burn_in_covers_a_slow_absorbing_regime():
    model = make_graph_model([1, 0.05], jg.MarkovChain([[-1, 1], [0, 0]], 0.1, initial=0))
    assert model.relaxation_time == pytest.approx(jg.analytic.relaxation_time(0.9, 0.05, 8))
    study = jg.sweep(model, EWMA, replicas=4000)
    assert_study_agrees(study, study.mse_exact.values)


def test_default_burn_in_covers_kernels_whose_mixture_is_slow():
    kernels = [make_random_walk_kernel(0.3), make_random_walk_kernel(0.7)]
    source = jg.SwitchingKernel(kernels, jg.MarkovChain(SYMMETRIC_GENERATOR, 0.5))
    assert source.relaxation_time > 5 * jg.SwitchingKernel(kernels[0]).relaxation_time
    study = jg.sweep(source, EWMA)
    assert_study_agrees(study, study.mse_exact.values)


def test_periodic_chain_is_measured_in_every_phase():
    model = make_graph_model([1, 0.2], jg.MarkovChain(SYMMETRIC_GENERATOR, 1, initial=0))
    study = jg.sweep(model, EWMA, replicas=2000)
    assert_study_agrees(study, jg.exact_mse(model, EWMA))
    assert "periodic" in study.mse_exact.missing
    nearly_periodic_chain = jg.MarkovChain(SYMMETRIC_GENERATOR, 0.9999, initial=0)
    assert nearly_periodic_chain.initial_relaxation_time == pytest.approx(5000)


def test_samples_that_never_mix_have_no_formula():
    source = jg.SwitchingKernel([[[0, 1], [1, 0]]] * 2, jg.MarkovChain(SYMMETRIC_GENERATOR, 1))
    with pytest.raises(jg.NoFormulaError, match="does not mix"):
        jg.exact_mse(source, EWMA)


def test_closed_classes_are_weighted_by_absorption_probability():
    chain = jg.MarkovChain([[-4, 1, 3], [0, 0, 0], [0, 0, 0]], 0.01, initial=0)
    regime_errors = [jg.exact_mse(jg.SwitchingPmf(pmf), EWMA) for pmf in PMFS]
    mixture_error = jg.exact_mse(jg.SwitchingPmf(PMFS, chain), EWMA)
    assert mixture_error == pytest.approx(np.dot([0, 0.25, 0.75], regime_errors), rel=1e-9)
