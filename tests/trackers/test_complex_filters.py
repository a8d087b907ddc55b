"""Trackers on complex signals, against NumPy recursions and the exact error of complex LMS."""

import itertools

import jax
import numpy as np
import optax
import pytest
import xarray as xr
from helpers import THREE_STATE_GENERATOR, assert_agrees, assert_mean, simulate_replicas
from hypothesis import given
from hypothesis import strategies as st

import jaxgraph as jg
from jaxgraph.analytic.lms_moments import has_finite_fourth_moment

pytestmark = pytest.mark.usefixtures("disable_xla_optimizations")

WEIGHTS = np.array([[1, 0.5j], [-1j, 0.5], [0.3 + 0.4j, -1]])
COVARIANCE = np.array([[1, 0.2 + 0.5j], [0.2 - 0.5j, 0.7]])
CHAIN = jg.MarkovChain(THREE_STATE_GENERATOR, 0.05)
SOURCE = jg.Regression(WEIGHTS, CHAIN, covariance=COVARIANCE, noise_variance=0.25)
SEEDS = st.integers(0, 2**32 - 1)


def draw_normals(rng, *shape):
    return rng.normal(size=(*shape, 2)) @ [1, 1j] / 2**0.5


def compute_loss(x, observation):
    return abs(observation[1] - observation[0] @ x) ** 2 / 2


def compute_sign(z):
    return np.sign(z.real) + 1j * np.sign(z.imag)


def run_recursion(compute_change, inputs, outputs):
    estimates = [np.zeros(inputs.shape[1])]
    for u, y in zip(inputs, outputs, strict=True):
        estimates.append(estimates[-1] + compute_change(u, y - u @ estimates[-1]))
    return np.array(estimates[1:])


@pytest.mark.parametrize(
    ("tracker", "compute_change"),
    [
        (jg.LMS(0.1), lambda u, e: 0.1 * e * u.conj()),
        (jg.NLMS(0.7, 0.2), lambda u, e: 0.7 * e * u.conj() / (0.2 + np.vdot(u, u))),
        (jg.SignLMS(0.1, "both"), lambda u, e: 0.1 * compute_sign(e) * compute_sign(u.conj())),
        (jg.GradientDescent(compute_loss, 0.1), lambda u, e: 0.1 * e * u.conj()),
        (jg.Optimizer(compute_loss, optax.sgd(0.1)), lambda u, e: 0.1 * e * u.conj()),
    ],
)
def test_filter_matches_numpy_recursion(tracker, compute_change):
    rng = np.random.default_rng(0)
    inputs, outputs = draw_normals(rng, 200, 3), draw_normals(rng, 200)
    first = jg.track(tracker, (inputs[:50], outputs[:50]))
    second = jg.track(tracker, (inputs[50:], outputs[50:]), state=first.state)
    expected = run_recursion(compute_change, inputs, outputs)
    np.testing.assert_allclose(np.vstack([first.estimate, second.estimate]), expected, atol=1e-12)


@given(SEEDS, st.floats(0.8, 1), st.floats(0.01, 10))
def test_rls_solves_weighted_least_squares(seed, forgetting, regularization):
    rng = np.random.default_rng(seed)
    inputs, outputs, start = draw_normals(rng, 40, 3), draw_normals(rng, 40), draw_normals(rng, 3)
    estimate = jg.track(jg.RLS(forgetting, regularization, start), (inputs, outputs)).estimate[-1]
    weighted = inputs.conj().T * forgetting ** np.arange(40)[::-1]
    prior = regularization * forgetting**40
    matrix, vector = weighted @ inputs + prior * np.eye(3), weighted @ outputs + prior * start
    np.testing.assert_allclose(estimate, np.linalg.solve(matrix, vector), atol=1e-10)


def test_rls_stays_accurate_on_collinear_inputs():
    inputs = draw_normals(np.random.default_rng(0), 20_000, 1) * [1, 0.3 - 0.7j, 0]
    outputs = inputs @ [1j, 2, 3]
    estimate = jg.track(jg.RLS(0.9), (inputs, outputs)).estimate[-1]
    np.testing.assert_allclose(inputs @ estimate, outputs, atol=1e-9)
    assert abs(estimate).max() < 10


def test_averaged_filter_is_a_moving_average_on_real_inputs_with_complex_outputs():
    rng = np.random.default_rng(0)
    inputs, outputs = rng.normal(size=(30, 2)), draw_normals(rng, 30)
    iterates = run_recursion(lambda u, e: 0.2 * e * u, inputs, outputs)
    expected = [iterates[max(step - 3, 0) : step + 1].mean(0) for step in range(30)]
    actual = jg.track(jg.Averaged(jg.LMS(0.2), window=4), (inputs, outputs)).estimate
    np.testing.assert_allclose(actual, expected, atol=1e-12)


@pytest.mark.parametrize("options", [{"covariance": COVARIANCE}, {"correlation": -0.6}])
def test_simulation_has_circular_inputs_and_noise(options):
    source = jg.Regression(WEIGHTS[0], noise_variance=0.5, **options)
    runs = simulate_replicas(40_000, source, jg.LMS(0.1), steps=2)
    inputs, outputs = runs.observation
    expected = run_recursion(lambda u, e: 0.1 * e * u.conj(), inputs[0], outputs[0])
    np.testing.assert_allclose(runs.estimate[0], expected, 1e-5)
    z = np.c_[inputs[:, 0], outputs[:, 0] - inputs[:, 0] @ WEIGHTS[0]]
    covariance = np.diag([0, 0, 0.5 + 0j])
    covariance[:2, :2] = options.get("covariance", [[1, -0.6], [-0.6, 1]])
    products = z[:, :, None] * np.c_[z.conj(), z][:, None]
    assert_mean(products.view(float), np.c_[covariance, 0 * covariance].view(float), 0.03)


@pytest.mark.parametrize("target", ["regime", "average"])
def test_lms_matches_its_exact_error(target):
    over = {"rho": [0.01, 0.5], "step_size": [0.03, 0.25]}
    study = jg.sweep(SOURCE, jg.LMS(0.1), over, steps=10_000, every=10, target=target)
    for metric in "mse", "excess_mse":
        exact = study[f"{metric}_exact"]
        assert_agrees(study[metric] / exact, study[f"{metric}_se"] / exact, 1.0, 0.04)


@given(st.integers(1, 3), st.floats(0.01, 0.99))
def test_lms_mse_on_white_inputs_has_the_textbook_form(tap_count, bound_fraction):
    source = jg.Regression(np.ones(tap_count, complex), noise_variance=2)
    bound = jg.analytic.lms_step_bound(source.input_covariance)
    np.testing.assert_allclose(bound, 2 / (tap_count + 1))
    mu = bound_fraction * bound
    expected = 2 * mu * tap_count / (2 - mu * (tap_count + 1))
    np.testing.assert_allclose(jg.exact_mse(source, jg.LMS(mu)), expected)
    errors = jg.analytic.lms_mse(source.weights, [[0]], mu, 0, noise_variance=2)
    np.testing.assert_allclose(errors, expected)


def test_best_step_size_minimises_lms_mse():
    best = jg.best_step_size(SOURCE, jg.LMS(0.1))
    assert np.argmin([jg.exact_mse(SOURCE, jg.LMS(best * x)) for x in (0.99, 1, 1.01)]) == 1


@given(st.lists(st.floats(0.05, 1), min_size=1, max_size=2))
def test_fourth_moment_criterion_changes_where_the_spectral_radius_is_one(eigenvalues):
    """Gauss-Hermite quadrature is exact for the fourth Kronecker power of the update matrix."""
    eigenvalues, (nodes, weights) = np.array(eigenvalues), np.polynomial.hermite_e.hermegauss(5)
    low, high, size = 0, 50, len(eigenvalues)
    for _ in range(30):
        middle = (low + high) / 2
        is_finite = has_finite_fourth_moment(eigenvalues, middle, part_count=2)
        low, high = (middle, high) if is_finite else (low, middle)
    indices = np.array([*itertools.product(range(5), repeat=2 * size)])
    inputs = nodes[indices].view(complex) * (eigenvalues / 2) ** 0.5
    updates = np.eye(size) - low * inputs.conj()[:, :, None] * inputs[:, None]
    squares = np.einsum("nij,nkl->nikjl", updates, updates).reshape(-1, size**2, size**2)
    probabilities = (weights[indices] / weights.sum()).prod(1)
    operator = np.einsum("n,nij,nkl->ikjl", probabilities, squares, squares.conj())
    radius = np.linalg.eigvalsh(operator.reshape(size**4, -1)).max()
    np.testing.assert_allclose(radius, 1, atol=1e-5)


@pytest.mark.parametrize(
    "tracker",
    [jg.LMS(1), jg.NLMS(1, 0.5), *(jg.SignLMS(1, signs) for signs in ("error", "input", "both"))],
)
def test_mean_direction_matches_sample_mean(tracker):
    rng, deviation = np.random.default_rng(0), np.array([0.8j, -0.3 + 0.2j])
    inputs = draw_normals(rng, 200_000, 2) @ np.linalg.cholesky(COVARIANCE).T
    observations = inputs, inputs @ deviation + 0.5 * draw_normals(rng, len(inputs))
    compute_directions = jax.jit(jax.vmap(tracker.compute_direction, (None, 0)))
    directions = np.array(compute_directions(0 * deviation, observations))
    expected = tracker.compute_mean_direction(deviation, COVARIANCE, 0.25)
    assert_mean(directions.view("float32"), expected.view(float))


def test_sampled_ode_matches_the_closed_form():
    trackers = jg.LMS(0.1), jg.GradientDescent(compute_loss, 0.1)
    exact, sampled = (jg.AveragedODE(SOURCE, tracker) for tracker in trackers)
    np.testing.assert_allclose(exact.root, CHAIN.limiting_distribution @ WEIGHTS, atol=1e-9)
    np.testing.assert_allclose(sampled.root, exact.root, atol=0.01)
    jacobian = -np.kron(COVARIANCE.real, np.eye(2)) - np.kron(COVARIANCE.imag, [[0, 1], [-1, 0]])
    np.testing.assert_allclose(exact.jacobian, jacobian, atol=1e-6)
    np.testing.assert_allclose(sampled.jacobian, jacobian, atol=0.01)


def test_study_is_stored_repeated_merged_and_resumed(tmp_path):
    tracker, path = jg.LMS(0.1, start=[-1j, 0]), tmp_path / "checkpoint.nc"
    options = {"replicas": 8, "steps": 200}
    jg.save(study := jg.sweep(SOURCE, tracker, **options), tmp_path / "study.nc")
    arguments = jg.recipe(jg.load(tmp_path / "study.nc"))
    xr.testing.assert_equal(jg.sweep(**arguments), study)
    assert jg.merge([study, jg.sweep(**arguments | {"seed": 1})]).replicas == 16
    jg.sweep(**arguments | {"replicas": 4}, checkpoint=path)
    xr.testing.assert_allclose(jg.sweep(**arguments, checkpoint=path), study)
    with pytest.raises(ValueError, match=r"start\.imag"):
        jg.sweep(**arguments | {"tracker": jg.LMS(0.1, start=[1j, 0])}, checkpoint=path)


@pytest.mark.parametrize(
    ("tracker", "like", "message"),
    [
        (jg.LMS(0.1), [0, 0], "observation is complex, but the estimate is real"),
        (jg.RLS(0.9, start=1j), [0, 0], "`start` is complex"),
        (jg.StochasticApproximation(lambda x, y: y[0] - x, 0.1), [0, 0], "`move` is complex"),
        (jg.LMS(0.1, project=jg.Box(0, 1)), None, "cannot bound a complex estimate"),
        (jg.GradientDescent(lambda x, y: y[0] @ x, 0.1), None, "returns a complex number"),
        (jg.HMMFilter(jg.Regression([1, 2])), None, "pass complex `weights`"),
        (jg.EWMA(0.1), None, "not integers"),
    ],
)
def test_unsupported_use_of_complex_data_is_rejected(tracker, like, message):
    with pytest.raises(ValueError, match=message):
        jg.track(tracker, (WEIGHTS, WEIGHTS[:, 0]), like=like)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"covariance": [[1, 0.5j], [0.5j, 1]]}, "covariance=.* is not Hermitian"),
        ({"covariance": 1j}, "covariance=.* is not Hermitian"),
        ({"noise_variance": 1j}, "noise_variance=1j is not real-valued"),
        ({"correlation": 0.5j}, "correlation=0.5j is not real-valued"),
    ],
)
def test_invalid_complex_model_is_rejected(options, message):
    with pytest.raises(ValueError, match=message):
        jg.Regression(WEIGHTS[0], **options)


def test_real_source_is_unchanged_by_a_complex_one_in_the_same_sweep():
    real, options = (
        jg.Regression([1, 2]),
        {"replicas": 4, "steps": 200, "burn_in": 100, "every": 10},
    )
    both = jg.sweep({"real": real, "complex": jg.Regression([1, 2j])}, jg.LMS(0.3), **options)
    expected = jg.sweep(real, jg.LMS(0.3), **options).mse
    np.testing.assert_allclose(both.mse.sel(source="real"), expected, rtol=1e-5)
