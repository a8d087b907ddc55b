"""`track` on the user's own arrays."""

import pickle

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxgraph as jg
from jaxgraph.studies.track_loop import _choose_chunk_size

EWMA = jg.EWMA(0.2)


@given(st.lists(st.lists(st.integers(0, 3), max_size=9), min_size=1, max_size=4), st.integers(1, 3))
def test_chunked_stream_equals_the_unchunked_stream(chunks, every):
    tracker, state, steps, rows = jg.Averaged(EWMA, 3), None, [], []
    for chunk in chunks:
        result = jg.track(tracker, np.array(chunk, int), state=state, every=every)
        state = pickle.loads(pickle.dumps(result.state))
        steps += list(result.step)
        rows += [np.pad(row, (0, 4 - len(row))) for row in result.estimate]
    unchunked = jg.track(tracker, np.concatenate(chunks).astype(int), like=np.zeros(4))
    assert steps == list(unchunked.step[every - 1 :: every])
    expected = unchunked.estimate[every - 1 :: every]
    np.testing.assert_allclose(np.reshape(rows, (-1, 4)), expected, atol=1e-15)


def test_stream_longer_than_a_compiled_chunk():
    observations = np.random.default_rng(0).integers(3, size=150_000)
    result = jg.track(jg.SlidingWindow(70_000), observations, every=50_000)
    expected = np.bincount(observations[-70_000:]) / 70_000
    np.testing.assert_allclose(result.estimate[-1], expected)


def test_vmap_over_streams():
    observations = np.random.default_rng(0).integers(3, size=(2, 20))
    track_rows = jax.vmap(lambda row: jg.track(EWMA, row, like=np.zeros(3)).estimate)
    expected = jg.track(EWMA, observations[1]).estimate
    np.testing.assert_allclose(jax.jit(track_rows)(observations)[1], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("tracker", "observations", "options", "message"),
    [
        (EWMA, [1, -1], {}, "observations=-1 is negative"),
        (EWMA, ["a"], {}, "is not an array of numbers"),
        (EWMA, [1, np.nan], {}, "is not finite in row 1"),
        (EWMA, [1.5], {}, "categories with an integer dtype"),
        (EWMA, [10**15], {}, "number the categories from 0"),
        (EWMA, [1], {"like": 0}, r"like=\(\) is the target's shape, which is not a vector"),
        (EWMA, [1], {"state": 3}, "state=3 is not a state"),
        (jg.LMS(0.1), (np.ones((3, 2)), np.ones(4)), {}, r"\[3, 4\] are the lengths"),
        (jg.LMS(0.1), (np.ones(3), np.ones(3)), {}, r"pass a tuple \(inputs\[step, tap\]"),
        (jg.RLS(0.9), np.ones((3, 2)), {}, r"observations=\(3, 2\) is their shape"),
        (EWMA, (np.ones((4, 3)), np.ones(4)), {"every": 2}, "tracks a distribution from integers"),
        (jg.HMMFilter(), [1], {}, r"use HMMFilter\(model\)"),
        (jg.HMMFilter(jg.SwitchingPmf([0.5, 0.5])), [0.5], {}, "requires integer observations"),
        (jg.HMMFilter(jg.Regression([1, 2])), ([[1]], [1]), {}, "pairs of 2 inputs"),
        (jg.LMS(0.1, project=jg.Box([0, 0, 0])), ([[1, 1]], [1]), {}, r"low has shape \(3,\)"),
    ],
)
def test_invalid_input_raises(tracker, observations, options, message):
    with pytest.raises(ValueError, match=message):
        jg.track(tracker, observations, **options)


@given(
    st.lists(st.integers(0, 4), min_size=1, max_size=60),
    st.sampled_from([1e-9, 0.03, 0.9, 1]),
    st.integers(1, 70),
)
def test_ewma_at_any_interval_matches_its_recursion(observations, step_size, every):
    estimates = [np.eye(5)[1]]
    for indicator in np.eye(5)[observations]:
        estimates.append((1 - step_size) * estimates[-1] + step_size * indicator)
    actual = jg.track(jg.EWMA(step_size), observations, like=np.zeros(5), every=every).estimate
    np.testing.assert_allclose(actual, np.array(estimates)[every::every], rtol=1e-12)


@pytest.mark.parametrize("is_jit_disabled", [False, True])
def test_overridden_update_of_an_ewma_runs(is_jit_disabled):
    @jg.component
    class ReversedEWMA(jg.EWMA):
        def update(self, state, observation):
            return jg.EWMA.update(self, state, 1 - observation)

    with jax.disable_jit(is_jit_disabled):
        actual = jg.track(ReversedEWMA(0.5), [1, 1], every=2).estimate
    assert actual.tolist() == [[0.75, 0.25]]


@pytest.mark.parametrize("every", [1, 2])
def test_state_of_a_traced_call_resumes_with_concrete_observations(every):
    observations = np.arange(9) % 5
    state = jax.jit(lambda x: jg.track(EWMA, x, like=np.zeros(5)).state)(observations[:4])
    actual = jg.track(EWMA, observations[4:], state=state, every=every)
    expected = jg.track(EWMA, observations, every=every)
    np.testing.assert_array_equal(actual.step, expected.step[4 // every :])
    np.testing.assert_allclose(actual.estimate, expected.estimate[4 // every :], rtol=1e-6)


def test_wide_observations_get_a_small_chunk():
    observations = np.broadcast_to(0.0, (64, 16, 16384))
    assert _choose_chunk_size(observations, 64, 16384, every=64) == 16


def test_narrow_integers_do_not_wrap():
    assert jg.track(jg.SlidingWindow(2), np.uint8([255, 255])).estimate[-1, 255] == 1


def test_state_of_another_tracker_raises():
    with pytest.raises(ValueError, match="is another tracker's"):
        jg.track(jg.SlidingWindow(3), [1], state=jg.track(EWMA, [1]).state)
