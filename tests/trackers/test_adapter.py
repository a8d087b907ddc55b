"""Duck-typed trackers: their validation, and the effect of their optional members."""

from dataclasses import replace

import jax
import numpy as np
import pytest

import jaxgraph as jg
from jaxgraph.mean_field.relaxation import compute_relaxation_times
from jaxgraph.trackers.adapter import adapt_tracker, validate_tracker

pytestmark = pytest.mark.usefixtures("disable_xla_optimizations")

SOURCE = jg.SwitchingPmf([0.25, 0.75])
WINDOW = 4

with_and_without_averaging = pytest.mark.parametrize(
    "wrap", [lambda x: x, lambda x: jg.Averaged(x, WINDOW)], ids=["unwrapped", "averaged"]
)


@jg.component
class ConstantTracker:
    """Has only the required methods. Each entry of its estimate is `value`."""

    value: float = 0.0

    def init(self, like, key):
        return like + self.value

    def update(self, state, observation):
        return state

    def estimate(self, state):
        return state


def make_tracker(**members):
    """Return a `ConstantTracker` whose class has the additional `members`."""
    return jg.component(type("CustomTracker", (ConstantTracker,), members))()


@pytest.mark.parametrize(
    ("typo", "member"),
    [("relaxation_tim", "relaxation_time"), ("track_laws", "tracks_laws"), ("watchng", "watching")],
)
def test_misspelt_optional_member_raises(typo, member):
    tracker, message = make_tracker(**{typo: 1}), f"tracker=.* has `{typo}`.* to `{member}`"
    with pytest.raises(ValueError, match=message):
        jg.sweep(SOURCE, tracker)
    with pytest.raises(ValueError, match=message):
        jg.track(tracker, [0, 1])
    with pytest.raises(ValueError, match=message):
        jg.Averaged(tracker)


@pytest.mark.parametrize(
    "members", [{"relaxation_rate": 0.1}, {"relaxation_time": 5, "relaxation_times": (5, 6)}]
)
def test_similar_member_that_is_not_a_typo_is_accepted(members):
    tracker = make_tracker(**members)
    assert validate_tracker("tracker", tracker).get_original() is tracker


@pytest.mark.parametrize("tracker", [ConstantTracker, make_tracker(update=None), 0.1])
def test_object_without_the_required_methods_raises(tracker):
    with pytest.raises(ValueError, match=r"tracker=.* is not a tracker"):
        validate_tracker("tracker", tracker)


def test_class_that_is_not_a_pytree_raises():
    class UnregisteredTracker(ConstantTracker):
        pass

    with pytest.raises(ValueError, match=r"is not a pytree.*jaxgraph\.component"):
        validate_tracker("tracker", UnregisteredTracker())


def test_built_in_tracker_is_not_wrapped():
    tracker = jg.EWMA(0.1)
    assert adapt_tracker(tracker) is tracker


def test_missing_optional_members_have_defaults():
    adapter = adapt_tracker(ConstantTracker())
    assert adapter.start is None and adapter.tracks_laws and np.isnan(adapter.relaxation_time)
    assert adapter.watching(SOURCE) is adapter


def test_averaging_adds_its_window_to_the_relaxation_time():
    tracker = make_tracker(relaxation_time=50)
    trackers = [adapt_tracker(tracker), jg.Averaged(tracker, WINDOW), jg.Averaged(tracker)]
    assert compute_relaxation_times(SOURCE, trackers).tolist() == [50, 50 + WINDOW, np.inf]


@with_and_without_averaging
def test_relaxation_time_sets_the_default_burn_in(wrap):
    def get_burn_in(tracker):
        return jg.sweep(SOURCE, wrap(tracker), replicas=2, steps=10).burn_in

    assert get_burn_in(make_tracker(relaxation_time=200)) == get_burn_in(jg.EWMA(1 / 200)) >= 2000
    with pytest.raises(ValueError, match="burn_in=None"):
        get_burn_in(ConstantTracker())


@with_and_without_averaging
def test_tracks_laws_selects_whether_integer_observations_size_the_estimate(wrap):
    observations = [0, 5, 2]
    assert jg.track(wrap(ConstantTracker()), observations).estimate.shape == (3, 6)
    tracker = wrap(make_tracker(tracks_laws=False))
    assert jg.track(tracker, observations, like=np.zeros(2)).estimate.shape == (3, 2)
    with pytest.raises(ValueError, match="like=None"):
        jg.track(tracker, observations)


@with_and_without_averaging
def test_watching_receives_the_source(wrap):
    tracker = make_tracker(watching=lambda self, source: replace(self, value=source.pmfs[0]))
    runs = jg.simulate(jax.random.key(0), SOURCE, wrap(tracker), steps=1)
    np.testing.assert_allclose(runs.estimate[0], SOURCE.pmfs[0])
    over = {"pmfs": [[[0.5, 0.5]], [[0.1, 0.9]]]}
    study = jg.sweep(SOURCE, wrap(tracker), over, replicas=2, burn_in=0, steps=10)
    np.testing.assert_allclose(study.mse, 0, atol=1e-12)
