"""The "average" target: the root of a tracker's drift, averaged over the regimes."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import jax
import numpy as np

from jaxgraph.core.component import get_value_key
from jaxgraph.core.precision import is_traced
from jaxgraph.core.user_code import has_user_code
from jaxgraph.core.validation import raise_value_error
from jaxgraph.mean_field.ode import AveragedODE
from jaxgraph.sources.source import Source
from jaxgraph.trackers.approximation import Recursion
from jaxgraph.trackers.tracker import Tracker


def compute_tracker_targets(
    source: Source, trackers: Sequence[Tracker], target: str, steps: int
) -> list[Any]:
    """Return each tracker's root if `target` is "average", or else None for each.

    A root with no closed form is estimated from 256 samples for each of the run's `steps`, so that
    its error adds 1/256 to the minimum error of any tracker.
    """
    if target != "average":
        return [None] * len(trackers)
    sample_count = int(np.clip(256 * steps, 2**20, 2**30))

    @memoize_by_direction
    def solve_root(recursion: Recursion) -> Any:
        if is_traced(source, recursion):
            hint = "build the source and the tracker outside `jit`, except for the step size"
            raise_value_error("target", target, f"needs a root, which cannot be traced: {hint}")
        with jax.core.eval_context():
            return AveragedODE(source, recursion, samples=sample_count).root

    get_average_target = cache(source.compute_average_target)

    def get_root(tracker: Tracker) -> Any:
        recursion = tracker.get_recursion()
        if recursion is not None and not _is_linear(source, recursion):
            return solve_root(recursion)
        if get_average_target() is None:
            name = type(tracker.get_original()).__name__
            hint = "use a StochasticApproximation, a GradientDescent or an Optimizer"
            raise_value_error("target", target, f"is not known for a {name}: {hint}")
        return get_average_target()

    return [*map(get_root, trackers)]


def memoize_by_direction[T](function: Callable[[Recursion], T]) -> Callable[[Recursion], T]:
    """Cache `function`, so that recursions that differ only in their step sizes share one call."""
    results: dict[Hashable, T] = {}

    def call_cached(recursion: Recursion) -> T:
        recursion = replace(recursion, step_size=1, decay=None)  # type: ignore[call-arg]
        if is_traced(recursion):
            return function(recursion)
        if (key := get_value_key(recursion)) not in results:
            results[key] = function(recursion)
        return results[key]

    return call_cached


def _is_linear(source: Source, recursion: Recursion) -> bool:
    """Return whether the drift is linear in the weights, so that its root is their mean."""
    is_unmodified = not (recursion.project or has_user_code(recursion))
    return is_unmodified and recursion.has_linear_drift and source.input_covariance is not None
