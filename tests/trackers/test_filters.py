"""Adaptive filters against padasip and against their theory."""

import jax
import numpy as np
import oracle
import pytest
from helpers import (
    INPUT_COVARIANCE,
    THREE_STATE_GENERATOR,
    WEIGHTS,
    assert_agrees,
    assert_mean,
    assert_study_agrees,
    simulate_replicas,
)
from hypothesis import given
from hypothesis import strategies as st
from oracle_approximation import compute_lms_mse

import jaxgraph as jg

SOURCE = jg.Regression(
    WEIGHTS,
    jg.MarkovChain(THREE_STATE_GENERATOR, 0.3),
    covariance=INPUT_COVARIANCE,
    noise_variance=0.25,
)


@pytest.mark.parametrize(
    ("tracker", "name"),
    [
        (jg.LMS(0.05), "LMS"),
        (jg.NLMS(0.7), "NLMS"),
        (jg.RLS(0.98), "RLS"),
        (jg.SignLMS(0.01, "both"), "SSLMS"),
    ],
)
def test_filter_matches_padasip(tracker, name):
    from padasip import filters

    rng = np.random.default_rng(0)
    inputs, outputs = rng.normal(size=(500, 4)), rng.normal(size=500)
    reference = getattr(filters, f"Filter{name}")(4, mu=jax.tree.leaves(tracker)[0], w="zeros")
    prior_weights = reference.run(outputs, inputs)[2]
    estimates = jg.track(tracker, (inputs, outputs)).estimate
    np.testing.assert_allclose(estimates[:-1], prior_weights[1:], atol=1e-10)


@pytest.mark.core
def test_lms_mse_matches_oracle_at_each_switching_rate():
    over = {"rho": [0.003, 0.05, 0.8], "step_size": [0.02, 0.15]}
    study = jg.sweep(SOURCE, jg.LMS(0.1), over, steps=20_000, every=10)
    model = WEIGHTS, INPUT_COVARIANCE, 0.25, THREE_STATE_GENERATOR
    for metric, name in ("mse", "msd"), ("excess_mse", "emse"):
        exact = [
            [compute_lms_mse(*model, mu, rho)[name] for mu in over["step_size"]]
            for rho in over["rho"]
        ]
        np.testing.assert_allclose(study[f"{metric}_exact"], exact, rtol=1e-9)
        assert_agrees(
            study[metric] / exact, study[f"{metric}_se"] / exact, 1.0, max_relative_margin=0.04
        )


def test_lms_mse_against_the_average_target_matches_simulation():
    over = {"rho": [0.05, 0.8], "step_size": [0.02, 0.15]}
    study = jg.sweep(SOURCE, jg.LMS(0.1), over, steps=20_000, every=10, target="average")
    assert_study_agrees(study, study.mse_exact.values)


def test_diverged_grid_point_is_counted_and_does_not_affect_the_others():
    options = {"replicas": 8, "burn_in": 2000, "steps": 200, "every": 100}
    study = jg.sweep(SOURCE, jg.LMS(0.1), {"step_size": [0.05, 5, 0.1]}, **options)
    stable_study = jg.sweep(SOURCE, jg.LMS(0.1), {"step_size": [0.05, 0.07, 0.1]}, **options)
    assert study.diverged.values.tolist() == [0, 8, 0]
    assert study.mse[1] == study.mse_exact[1] == np.inf and np.isnan(study.mse_se[1])
    assert (study.mse[::2] == stable_study.mse[::2]).all()
    assert "diverged" in [text.get_text() for text in jg.plot.mse(study).get_legend().texts]


@given(st.lists(st.floats(0.01, 100), min_size=3, max_size=3))
def test_lms_mse_diverges_at_the_stability_bound(variances):
    step_sizes = jg.analytic.lms_step_bound(np.diag(variances)) * np.array([1 - 1e-9, 1 + 1e-9])
    options = {"covariance": variances, "noise_variance": 1}
    mse, _ = jg.analytic.lms_mse([[1, 2, 3]], [[0]], step_sizes, 0, **options)
    assert 1e5 < mse[0] < mse[1] == np.inf


def test_best_step_size_minimises_lms_mse():
    chain = jg.MarkovChain(THREE_STATE_GENERATOR, 1e-3)
    source = jg.Regression(WEIGHTS, chain, covariance=0.01 * INPUT_COVARIANCE)
    best = jg.best_step_size(source, jg.LMS(0.1))
    errors = [jg.exact_mse(source, jg.LMS(best * factor)) for factor in (0.99, 1, 1.01)]
    assert best > 1 and np.argmin(errors) == 1


def test_delay_line_is_a_shifted_ar1_signal():
    source = jg.Regression([1, 0, -1], covariance=4, correlation=-0.6, noise_variance=0)
    inputs, outputs = simulate_replicas(40_000, source, jg.LMS(0.01), steps=5).observation
    assert (inputs[:, 1:, 1:] == inputs[:, :-1, :-1]).all()
    np.testing.assert_allclose(outputs, inputs[..., 0] - inputs[..., 2], atol=1e-5)
    assert_mean(
        inputs[:, [0, 4]] * inputs[:, [0, 4], :1], [4, -2.4, 1.44], max_relative_margin=0.03
    )
    with pytest.raises(jg.NoFormulaError, match="independent inputs"):
        jg.exact_mse(source, jg.LMS(0.01))


@pytest.mark.parametrize(
    "tracker", [jg.NLMS(1, 0.5), *(jg.SignLMS(1, signs) for signs in ("error", "input", "both"))]
)
def test_mean_direction_matches_sample_mean(tracker):
    rng, deviation = np.random.default_rng(0), np.array([0.8, -0.3])
    inputs = rng.multivariate_normal([0, 0], INPUT_COVARIANCE, 400_000)
    outputs = inputs @ deviation + 0.5 * rng.normal(size=len(inputs))
    directions = jax.vmap(tracker.compute_direction, (None, 0))(np.zeros(2), (inputs, outputs))
    assert_mean(directions, tracker.compute_mean_direction(deviation, INPUT_COVARIANCE, 0.25))


def test_sign_lms_and_lms_have_different_average_targets():
    trackers = {"lms": jg.LMS(0.001), "sign": jg.SignLMS(0.001)}
    options = {"target": "average", "burn_in": 30_000, "steps": 1, "every": 1}
    runs_by_name = {
        name: simulate_replicas(256, SOURCE, tracker, **options)
        for name, tracker in trackers.items()
    }
    mean_weights = oracle.compute_stationary_pmf(THREE_STATE_GENERATOR) @ WEIGHTS
    np.testing.assert_allclose(runs_by_name["lms"].target[0, 0], mean_weights, 1e-6)
    assert abs(runs_by_name["lms"].target - runs_by_name["sign"].target).max() > 0.05
    for runs in runs_by_name.values():
        assert_mean(runs.estimate[:, 0] + 1, runs.target[0, 0] + 1)


@pytest.mark.parametrize("tracker", [jg.NLMS(0.5), jg.SignLMS(0.5, "both")])
@pytest.mark.parametrize("dtype", [np.int16, np.uint8, bool])
def test_integer_and_boolean_inputs_match_float_inputs(tracker, dtype):
    inputs, outputs = np.array([[250, 200], [0, 190]]).astype(dtype), np.array([3.0, -1])
    actual, expected = (jg.track(tracker, (x, outputs)).estimate for x in (inputs, 1.0 * inputs))
    np.testing.assert_allclose(actual, expected)
