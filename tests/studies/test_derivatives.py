"""Gradients through `simulate` and `track`, and the values that `record` returns."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import PMFS, THREE_STATE_GENERATOR, WEIGHTS

import jaxgraph as jg

CHAIN, KEY = jg.MarkovChain(THREE_STATE_GENERATOR, 0.01), jax.random.key(0)
GRAPH = jg.DuplicationDeletion([0.1, 0.3, 0.5], 0.3, nodes=20, chain=CHAIN)
SAMPLES = jg.SwitchingPmf(PMFS, CHAIN)
OBSERVATIONS = np.random.default_rng(0).integers(3, size=211)


def compute_mse(source, tracker, **options):
    return jg.simulate(KEY, source, tracker, **options).squared_error.mean()


def make_closure_tracker(gain):
    return jg.StochasticApproximation(lambda x, y: gain * (jax.nn.one_hot(y, 4) - x), 0.5)


LOSSES = {
    "graph": lambda x: compute_mse(GRAPH, jg.EWMA(x), steps=140, every=10, burn_in=30),
    "long intervals": lambda x: compute_mse(
        jg.Regression(WEIGHTS, CHAIN), jg.LMS(x / 50), steps=6600, every=2200
    ),
    "noise": lambda x: compute_mse(
        jg.Regression(WEIGHTS[0], noise_variance=x), jg.LMS(0.1), steps=50
    ),
    "closure": lambda x: compute_mse(SAMPLES, make_closure_tracker(x), steps=1031),
    "track": lambda x: jg.track(jg.EWMA(x), OBSERVATIONS, like=np.zeros(3)).estimate[:, 0].var(),
}


@pytest.mark.usefixtures("disable_xla_optimizations")
@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[pytest.mark.core] * (x in ("graph", "track"))) for x in LOSSES]
)
def test_gradients_match_finite_differences(name):
    loss, step = jax.jit(LOSSES[name]), 1e-6
    with jax.enable_x64(True):
        value, gradient = jax.value_and_grad(loss)(0.1)
        np.testing.assert_allclose(value, loss(0.1), rtol=1e-9)
        difference = (loss(0.1 + step) - loss(0.1 - step)) / (2 * step)
        np.testing.assert_allclose(gradient, difference, rtol=1e-6)
        assert gradient != 0


@pytest.mark.usefixtures("disable_xla_optimizations")
def test_gradients_pass_through_vmap_and_closures_without_jit():
    def compute_loss(gain):
        estimates = jg.track(make_closure_tracker(gain), OBSERVATIONS, like=np.zeros(4)).estimate
        return estimates.var() + compute_mse(SAMPLES, jg.EWMA(gain), steps=16)

    gains = jnp.array([0.1, 0.3])
    gradients = jax.grad(lambda x: jax.vmap(compute_loss)(x).sum())(gains)
    differences = (
        jax.vmap(compute_loss)(gains + 1e-3) - jax.vmap(compute_loss)(gains - 1e-3)
    ) / 2e-3
    np.testing.assert_allclose(gradients, differences, rtol=1e-3)


def test_the_memory_of_a_gradient_is_sublinear_in_steps():
    def get_bytes(steps):
        gradient = jax.grad(lambda x: compute_mse(SAMPLES, jg.EWMA(x), steps=steps, every=steps))
        return jax.jit(gradient).lower(0.1).compile().memory_analysis().temp_size_in_bytes

    assert get_bytes(10**8) < 3 * get_bytes(10**4)


@pytest.mark.parametrize(
    ("name", "make_source"),
    [
        ("q", lambda x: jg.DuplicationDeletion(0.3, x, nodes=9)),
        ("pmfs", lambda x: jg.SwitchingPmf(jnp.array([x, 1 - x]))),
        ("chain.rho", lambda x: jg.Regression(WEIGHTS, jg.MarkovChain(THREE_STATE_GENERATOR, x))),
    ],
)
def test_a_derivative_by_a_rate_points_to_the_exact_error(name, make_source):
    with pytest.raises(ValueError, match=rf"no derivative by source\.{name}.*`exact_mse`"):
        jax.grad(lambda x: compute_mse(make_source(x), jg.EWMA(0.1), steps=9))(0.1)


def test_simulate_and_track_record_a_function_of_the_state():
    tracker = jg.HMMFilter(SAMPLES)

    def record(state):
        return {"posterior": tracker.get_posterior(state), "fit": tracker.get_log_likelihood(state)}

    runs = jg.simulate(KEY, SAMPLES, tracker, steps=300, record=record)
    tracked = jg.track(tracker, np.asarray(runs.observation), every=10, record=record)
    traced = jax.jit(lambda x: jg.track(tracker, x, like=PMFS[0], record=record))(runs.observation)
    for name, values in runs.recorded.items():
        np.testing.assert_allclose(values[9::10], tracked.recorded[name], 1e-5, 1e-6)
        np.testing.assert_allclose(values, traced.recorded[name], 1e-5, 1e-6)
    predictions = tracked.recorded["posterior"] @ CHAIN.kernel @ PMFS
    np.testing.assert_allclose(predictions, tracked.estimate, rtol=1e-9)


def test_record_gets_flushed_sums_and_no_shared_fields():
    runs = jg.simulate(KEY, SAMPLES, jg.EWMA(1e-4), steps=200, record=lambda state: state)
    np.testing.assert_allclose(runs.recorded.value, runs.estimate, atol=1e-7)
    runs = jg.simulate(KEY, SAMPLES, jg.SlidingWindow(5), steps=9, record=lambda state: state)
    assert runs.recorded.counts.sum(1).tolist() == [1, 2, 3, 4, 5, 5, 5, 5, 5]


@pytest.mark.parametrize(
    ("record", "message"),
    [(lambda: 0, "signature"), (lambda state: None, "returns None"), ("value", "signature")],
)
def test_an_invalid_record_is_named(record, message):
    with pytest.raises(ValueError, match=rf"record=.*{message}"):
        jg.track(jg.EWMA(0.1), [0, 1], record=record)
