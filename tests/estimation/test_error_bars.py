"""A standard error is finite only where it is reliable, and rounding does not bias a mean."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import PMFS, assert_agrees
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import t

import jaxgraph as jg
from jaxgraph.analytic.lms_moments import has_finite_fourth_moment
from jaxgraph.estimation.tails import TailSample

SCALAR_REGRESSION = jg.Regression([[1.0]])
RARE_PMF = [1 - 1e-6, 1e-6]


def assert_rare_flags(study, expected):
    assert study.rare.values.tolist() == np.isinf(study.mse_se).values.tolist() == expected


def compute_squared_loss(x, observation):
    return (observation.output - observation.inputs @ x) ** 2 / 2


def test_lms_with_infinite_variance_is_flagged_and_adds_no_replicas():
    study = jg.sweep(SCALAR_REGRESSION, jg.LMS(0.1), {"step_size": [0.1, 0.65, 0.7]}, rtol=0.1)
    assert_rare_flags(study, [False, True, True])
    assert np.isinf(study.excess_mse_se[1:]).all() and (study.rtol_met, study.replicas) == (0, 256)
    reseeded = jg.sweep(**jg.recipe(study, seed=1))
    assert_rare_flags(jg.merge([study, reseeded]), [False, True, True])


@pytest.mark.parametrize(
    ("source", "tracker"),
    [
        (SCALAR_REGRESSION, jg.GradientDescent(compute_squared_loss, 0.1)),
        (jg.Regression([[1.0]], correlation=0.1), jg.LMS(0.1)),
    ],
)
def test_heavy_tail_without_a_formula_is_flagged_from_the_sample(source, tracker):
    over = {"step_size": [0.05, 0.2, 0.55, 0.65]}
    study = jg.sweep(source, tracker, over, rtol=0.1, max_replicas=512)
    assert_rare_flags(study, [False, False, True, True])
    assert study.rtol_met == 0


def test_finite_lms_intervals_cover_up_to_the_stability_bound():
    """Each block of 64 replicas is an independent study."""
    over, study_count = {"step_size": [0.03, 0.1, 0.2, 0.3, 0.34, 0.4, 0.6]}, 1000
    options = {"replicas": 64 * study_count, "burn_in": 400, "steps": 1000, "every": 2}
    study = jg.sweep(SCALAR_REGRESSION, jg.LMS(0.1), over, per_replica=True, **options)
    assert_rare_flags(study, [False] * 5 + [True] * 2)
    samples = study.mse_replicas.values[:5].reshape(5, study_count, -1)
    margins = t.isf(0.025, 63) * samples.std(-1, ddof=1) / 8
    coverage = (abs(samples.mean(-1) - study.mse_exact.values[:5, None]) < margins).mean(1)
    assert_agrees(coverage, (0.95 * 0.05 / study_count) ** 0.5, 0.95, max_relative_margin=0.03)


@given(st.lists(st.floats(0.05, 1), min_size=1, max_size=3), st.floats(0.01, 1))
def test_fourth_moment_criterion_matches_the_spectral_radius(eigenvalues, step_size):
    """Gauss-Hermite quadrature is exact for the fourth Kronecker power of the update matrix."""
    eigenvalues, (nodes, weights) = np.array(eigenvalues), np.polynomial.hermite_e.hermegauss(5)
    operator = 0
    for indices in map(list, itertools.product(range(5), repeat=len(eigenvalues))):
        inputs = nodes[indices] * eigenvalues**0.5
        update = np.eye(len(inputs)) - step_size * np.outer(inputs, inputs)
        square = np.kron(update, update)
        operator += (weights[indices] / weights.sum()).prod() * np.kron(square, square)
    radius = np.linalg.eigvalsh(operator).max()
    assert has_finite_fourth_moment(eigenvalues, step_size) == (radius < 1)


@pytest.mark.parametrize(
    ("draw_sample", "is_heavy"),
    [
        (lambda rng, shape: rng.chisquare(1, shape), False),
        (lambda rng, shape: rng.pareto(5, shape), False),
        (lambda rng, shape: rng.random(shape) < 0.1, False),
        (lambda rng, shape: rng.pareto(1.1, shape), True),
        (
            lambda rng, shape: 1 + rng.random(shape) + 1e4 * (rng.random(shape) < 1e-3),
            True,
        ),
    ],
)
def test_tail_sample_classifies_known_distributions(draw_sample, is_heavy):
    values = draw_sample(np.random.default_rng(0), (256, 50, 200)).astype(float)
    tails = TailSample(200, {})
    for batch in np.split(values, 8):
        tails.add(batch.mean(1), batch.max(1))
    flags = tails.detect_heavy_tails(values.mean((0, 1)), np.zeros(200, bool))
    assert (flags == is_heavy).mean() > 0.97


@pytest.mark.parametrize(
    "source", [jg.SwitchingPmf(RARE_PMF), jg.SwitchingKernel([RARE_PMF, [0.5, 0.5]])]
)
def test_default_run_samples_a_rare_outcome_and_a_short_run_is_flagged(source):
    tracker = jg.EWMA(0.1, start=[1, 0])
    study = jg.sweep(source, tracker)
    assert_agrees(study.mse, study.mse_se, jg.exact_mse(source, tracker), max_relative_margin=0.4)
    assert_rare_flags(jg.sweep(source, tracker, steps=1000), True)


def test_rare_draws_are_flagged_whether_or_not_any_occurs():
    def draw_spike(key, regime, probability):
        return 1.0 * jax.random.bernoulli(key, probability)

    source = jg.SwitchingDraws(draw_spike, 0.0, parameters={"probability": 0.1})
    tracker = jg.StochasticApproximation(lambda x, y: y - x, 0.5)
    options = {"burn_in": 30, "steps": 1000, "every": 1}
    study = jg.sweep(source, tracker, {"probability": [2e-7, 3e-5, 1e-2]}, **options)
    assert_rare_flags(study, [True, True, False])
    assert jg.sweep(jg.SwitchingDraws(lambda key, regime: 1.0, 0.0), tracker, **options).mse_se == 0


@pytest.mark.core
@pytest.mark.parametrize(
    ("weights", "noise_variance"),
    [([1000.3, -7.1], 1e-10), ([1e-24, 1e-25], 1e-50), ([1e22], 1e42)],
)
def test_error_beyond_float32_is_computed_in_float64(weights, noise_variance, tmp_path):
    source, path = jg.Regression([weights], noise_variance=noise_variance), tmp_path / "study.nc"
    options = {"checkpoint": path, "burn_in": 1000 if weights == [1e22] else None}
    study = jg.sweep(source, jg.LMS(0.05), **options)
    assert_agrees(
        study.mse / study.mse_exact, study.mse_se / study.mse_exact, 1.0, max_relative_margin=0.06
    )
    assert study.precision == "float64" and not jax.config.jax_enable_x64
    assert jg.sweep(source, jg.LMS(0.05), **options).identical(study)


def test_small_noise_on_a_users_large_optimum_is_resolved():
    optimum = np.array([1000.3, -7.1])
    source = jg.SwitchingDraws(lambda key, _: optimum + 1e-5 * jax.random.normal(key, [2]), optimum)
    study = jg.sweep(source, jg.StochasticApproximation(lambda x, y: y - x, 0.05))
    assert_agrees(study.mse * 1e10, study.mse_se * 1e10, 2 * 0.05 / 1.95, max_relative_margin=0.06)


def test_nonfinite_metrics_keep_their_value():
    metrics = {
        "positive": lambda x, g: (g * jnp.log(g / x))[:3].sum(),
        "negative": lambda x, g: jnp.log(x[3]),
        "undefined": lambda x, g: x[3] / g[3],
    }
    for options in {}, {"curve": True, "steps": 10}:
        study = jg.sweep(jg.SwitchingPmf(PMFS[0]), jg.SlidingWindow(2), metrics=metrics, **options)
        values = [study[name].values.ravel()[-1] for name in metrics]
        np.testing.assert_array_equal(values, [np.inf, -np.inf, np.nan])


@pytest.mark.parametrize(
    "chain",
    [jg.Schedule([0, 1, 2], [3000, 6000]), jg.MarkovChain(np.ones((3, 3)) - 3 * np.eye(3), 1e-4)],
)
def test_default_measurement_interval_resolves_transients(chain):
    options = {"source": jg.SwitchingPmf(PMFS, chain), "tracker": jg.EWMA(0.01), "replicas": 2}
    options |= {"burn_in": 0, "steps": 9000}
    default_study, dense_study = jg.sweep(**options), jg.sweep(**options, every=1)
    np.testing.assert_allclose(default_study.mse, dense_study.mse, 0.01)
