"""Estimates stay within their valid range, and inputs that prevent this raise `ValueError`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxgraph as jg

pytestmark = pytest.mark.usefixtures("disable_xla_optimizations")

SOURCE = jg.SwitchingPmf(
    [[0.5, 0.5, 0, 0], [0, 0, 0.5, 0.5]], jg.MarkovChain([[-1, 1], [1, -1]], 1e-3)
)
PMF_TRACKERS = {
    "ewma": jg.EWMA(0.1),
    "slow ewma": jg.EWMA(1e-3),
    "averaged": jg.Averaged(jg.EWMA(0.1), 50),
    "adaptive": jg.AdaptiveEWMA(),
    "window": jg.Averaged(jg.SlidingWindow(7), 50),
    "projected": jg.StochasticApproximation(
        lambda x, y: jax.nn.one_hot(y, 4) - x, 0.1, project=jg.Simplex()
    ),
}


@pytest.mark.parametrize("every", [1, 100])
def test_estimated_distribution_is_never_negative(every):
    metrics = {"hellinger": lambda x, g: ((x**0.5 - g**0.5) ** 2).sum()}
    study = jg.sweep(
        SOURCE, PMF_TRACKERS, metrics=metrics, burn_in=0, steps=20_000, every=every, replicas=8
    )
    assert (study.hellinger > 0).all()


@pytest.mark.parametrize("name", PMF_TRACKERS)
def test_tracked_distribution_is_never_negative(name):
    observations = np.random.default_rng(0).integers(2, size=80_000) + np.repeat([0, 2], 40_000)
    assert jg.track(PMF_TRACKERS[name], observations, like=np.zeros(4)).estimate.min() >= 0


def test_small_ewma_entries_keep_their_relative_precision():
    runs = jg.simulate(
        jax.random.key(0), jg.SwitchingPmf([1, 0]), jg.EWMA(0.1), steps=700, every=10
    )
    np.testing.assert_allclose(runs.estimate[:, 1], 0.9 ** np.float64(runs.step), 1e-4)


def test_negative_start_raises():
    with pytest.raises(ValueError, match=r"start=.* is negative"):
        jg.EWMA(0.1, start=[2, -1])


@pytest.mark.parametrize("name", ["ewma", "averaged", "adaptive", "window"])
@pytest.mark.parametrize("low", [-1, 1])
def test_category_outside_the_target_raises(name, low):
    source = jg.SwitchingDraws(
        lambda key, _: jax.random.randint(key, (), low, low + 3), np.ones(3) / 3
    )
    message = "categories 0 to 2, and `draw` returned an observation outside"
    with pytest.raises(ValueError, match=message):
        jg.sweep(source, PMF_TRACKERS[name], replicas=2, burn_in=0, steps=100)


def test_category_outside_the_target_invalidates_traced_results():
    source = jg.SwitchingDraws(lambda key, _: jax.random.randint(key, (), 0, 3), [0.5, 0.5])
    simulate = jax.jit(lambda key: jg.simulate(key, source, jg.EWMA(0.1), steps=50))
    assert simulate(jax.random.key(0)).void
    tracked = jax.jit(lambda y: jg.track(jg.EWMA(0.1), y, like=np.zeros(2)))(jnp.array([0, 2, 1]))
    assert np.isnan(tracked.estimate).all(1).tolist() == [False, True, True]
    with pytest.raises(ValueError, match="the tracker's `start` has an entry outside"):
        jg.sweep(source, jg.EWMA(0.1, start=[0, 0, 1]))


def solve_weighted_least_squares(inputs, outputs, forgetting):
    weights = forgetting ** (np.arange(len(inputs))[::-1, None] / 2)
    prior = (1e-3 * forgetting ** len(inputs)) ** 0.5 * np.eye(inputs.shape[1])
    matrix = np.vstack([weights * inputs, prior])
    return np.linalg.lstsq(matrix, np.append(weights[:, 0] * outputs, 0 * prior[0]), rcond=None)[0]


def make_regression(row_count, seed=0):
    rng = np.random.default_rng(seed)
    inputs = rng.normal(size=(row_count, 2))
    return inputs, inputs @ [1, -1.5] + 0.01 * rng.normal(size=row_count)


@pytest.mark.parametrize("scale", [1e-4, 1, 3e4])
@pytest.mark.parametrize("forgetting", [0.9, 0.99])
def test_rls_splits_the_weight_of_a_repeated_column(scale, forgetting):
    inputs, outputs = make_regression(20_000)
    tracked = jg.track(jg.RLS(forgetting), (scale * inputs[:, [0, 1, 1]], scale * outputs))
    np.testing.assert_allclose(tracked.estimate[-1], [1, -0.75, -0.75], atol=0.02)


@pytest.mark.parametrize("is_traced", [False, True])
def test_rls_recovers_after_zero_inputs(is_traced):
    inputs, outputs = make_regression(9000)
    inputs[500:8500], outputs[500:8500], outputs[8500:] = 0, 0, -outputs[8500:]

    def compute_estimates(observations):
        return jg.track(jg.RLS(0.9), observations).estimate

    estimates = (jax.jit(compute_estimates) if is_traced else compute_estimates)((inputs, outputs))
    np.testing.assert_allclose(estimates[np.array([8499, -1])], [[1, -1.5], [-1, 1.5]], atol=0.02)
    assert abs(estimates).max() < 3


@given(st.lists(st.floats(-5, 5), min_size=2, max_size=2), st.floats(0.8, 1), st.integers(0, 99))
def test_rls_is_exact_on_persistently_exciting_inputs_of_any_scale(exponents, forgetting, seed):
    (inputs, outputs), scales = make_regression(400, seed), 10 ** np.array(exponents)
    estimate = jg.track(jg.RLS(forgetting), (inputs * scales, outputs)).estimate[-1]
    expected = solve_weighted_least_squares(inputs * scales, outputs, forgetting)
    np.testing.assert_allclose(estimate * scales, expected * scales, atol=1e-5)


@pytest.mark.parametrize("every", [1, 7, 10**6])
def test_track_reports_the_step_of_divergence(every):
    """The direction is 360 * 359^(n - 1) at step n of the signal, and 2^1024 is 359^120.6."""
    observations = np.full((70_500, 1), 60.0), np.full(70_500, 6.0)
    observations[0][:70_000] = 0
    with pytest.raises(ValueError, match=r"LMS\(step_size=0.1\) diverged.* step 70,121"):
        jg.track(jg.LMS(0.1), observations, every=every)


@pytest.mark.parametrize("order", [[0, 1], [1, 0]])
@pytest.mark.parametrize(("offset", "drift"), [(101_325, 0), (1.7e9, 10)])
def test_rls_is_exact_on_an_input_with_a_large_offset(offset, drift, order):
    signal = drift * np.arange(9000) + np.random.default_rng(0).normal(size=9000)
    inputs = np.c_[offset + signal, np.ones(9000)][:, order]
    estimate = jg.track(jg.RLS(0.99), (inputs, 2 * signal + 3)).estimate[-1]
    np.testing.assert_allclose(estimate[order], [2, 3 - 2 * offset], 1e-6)


@pytest.mark.parametrize("is_traced", [False, True])
def test_rls_is_stable_with_a_derived_column_and_after_a_decay_to_zero(is_traced):
    inputs, outputs = make_regression(200_000)
    envelope = np.r_[0.9 ** np.arange(10_000), np.ones(190_000)]
    inputs = envelope[:, None] * np.c_[inputs, inputs @ [0.3, 0.7]]

    def track(observations):
        return jg.track(jg.RLS(0.98), observations).estimate

    estimate = (jax.jit(track) if is_traced else track)((inputs, envelope * outputs))[-1]
    assert abs(estimate).max() < 3
    np.testing.assert_allclose(estimate[:2] + estimate[2] * np.array([0.3, 0.7]), [1, -1.5], 0.01)


@pytest.mark.parametrize("make_tracker", [jg.SlidingWindow, lambda n: jg.Averaged(jg.EWMA(1), n)])
def test_track_rejects_the_state_of_another_window_length(make_tracker):
    state = jg.track(make_tracker(3), [0, 0, 0]).state
    assert jg.track(make_tracker(3), [2] * 3, state=state).estimate[-1].tolist() == [0, 0, 1]
    with pytest.raises(ValueError, match=r"has windows of lengths \[3\], not \[2\]"):
        jg.track(make_tracker(2), [1], state=state)
