"""Adapts a duck-typed class with `init`, `update` and `estimate` to the `Tracker` interface."""

from difflib import get_close_matches
from typing import Any, override

import jax
from jax import Array

from jaxgraph.core.component import component
from jaxgraph.core.validation import raise_value_error
from jaxgraph.trackers.tracker import Tracker

_REQUIRED_METHODS = "init", "update", "estimate"
_OPTIONAL_MEMBERS = "relaxation_time", "tracks_laws", "watching"
_MIN_TYPO_SIMILARITY = 0.9  # matches `relaxation_tim`, but not `relaxation_rate`


@component
class TrackerAdapter(Tracker):
    """Forwards to `tracker`, and supplies a default for each optional member that it lacks."""

    tracker: Any

    @override
    def init(self, like: Any, key: Array) -> Any:
        return self.tracker.init(like, key)

    @override
    def update(self, state: Any, observation: Any) -> Any:
        return self.tracker.update(state, observation)

    @override
    def estimate(self, state: Any) -> Any:
        return self.tracker.estimate(state)

    @property
    @override
    def start(self) -> Any:
        return getattr(self.tracker, "start", super().start)

    @property
    @override
    def tracks_laws(self) -> bool:
        return getattr(self.tracker, "tracks_laws", super().tracks_laws)

    @property
    @override
    def relaxation_time(self) -> float:
        return getattr(self.tracker, "relaxation_time", super().relaxation_time)

    @override
    def watching(self, source: Any) -> Tracker:
        if not hasattr(self.tracker, "watching"):
            return self
        return adapt_tracker(self.tracker.watching(source))

    @override
    def get_original(self) -> Any:
        return self.tracker


def adapt_tracker(tracker: Any) -> Tracker:
    """Return `tracker` itself if it is a `Tracker`, or else a `TrackerAdapter` around it."""
    return tracker if isinstance(tracker, Tracker) else TrackerAdapter(tracker)


def validate_tracker(name: str, tracker: Any) -> Tracker:
    """Return `adapt_tracker(tracker)`, or raise `ValueError` about the argument `name`.

    `tracker` must be a pytree with the required methods, and with no misspelt optional member.
    """
    missing = [x for x in _REQUIRED_METHODS if not callable(getattr(tracker, x, None))]
    if isinstance(tracker, type) or missing:
        hint = "pass an instance such as EWMA(0.01), with the methods init, update and estimate"
        raise_value_error(name, tracker, f"is not a tracker: {hint}")
    if jax.tree_util.all_leaves([tracker]):
        problem = "is not a pytree: decorate its class with jaxgraph.component"
        raise_value_error(name, tracker, problem)
    attributes = [name for name in dir(tracker) if not name.startswith("_")]
    for member in (x for x in _OPTIONAL_MEMBERS if x not in attributes):
        if typos := get_close_matches(member, attributes, n=1, cutoff=_MIN_TYPO_SIMILARITY):
            problem = f"has `{typos[0]}`, which would be ignored: rename it to `{member}`"
            raise_value_error(name, tracker, problem)
    return adapt_tracker(tracker)
