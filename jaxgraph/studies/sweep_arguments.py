"""Validates the arguments of `sweep`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from jaxgraph.core.validation import (
    raise_value_error,
    validate_condition,
    validate_finite_array,
    validate_integer,
)
from jaxgraph.runtime.job import MAX_REPLICAS
from jaxgraph.sources.source import Source, validate_source, validate_target
from jaxgraph.studies.grid import Grid
from jaxgraph.studies.precision_goal import PrecisionGoal
from jaxgraph.trackers.adapter import validate_tracker


def validate_sources(source: Any) -> Any:
    """Return a source, or a dict of sources with string keys."""
    return _validate_one_or_dict("source", source, lambda _, value: validate_source(value))


def validate_trackers(tracker: Any) -> Any:
    """Return the user's tracker, or a dict of trackers with string keys."""
    return _validate_one_or_dict("tracker", tracker, lambda *x: validate_tracker(*x).get_original())


def _validate_one_or_dict(name: str, argument: Any, validate: Callable[[str, Any], Any]) -> Any:
    """Apply `validate(label, value)` to `argument`, or to each value if it is a dict."""
    if type(argument) in (list, tuple):
        problem = f"is not a {name}: pass one, or a dict of them by name"
        raise_value_error(name, argument, problem)
    if not isinstance(argument, Mapping):
        return validate(name, argument)
    validate_condition(len(argument) > 0, name, argument, f"is empty: pass at least one {name}")
    values = {str(key): validate(f"{name}[{key!r}]", value) for key, value in argument.items()}
    problem = "has keys that are equal as strings: use distinct strings"
    validate_condition(len(values) == len(argument), name, list(argument), problem)
    return values


def validate_common_target(target: str | None, sources: Sequence[Source]) -> str:
    """Like `validate_target`, but also raise `ValueError` if `sources` have no target in common."""
    target_sets = list(dict.fromkeys(source.targets for source in sources))
    problem = f"cannot be met by sources whose targets are {target_sets}: sweep them separately"
    has_common_target = bool(set(target_sets[0]).intersection(*target_sets))
    validate_condition(has_common_target, "target", target, problem)
    return validate_target(target, sources)


def validate_precision_goal(
    replicas: Any, max_replicas: int | None, rtol: Any, grid: Grid
) -> PrecisionGoal:
    """Return the stopping rule that these arguments define, with the default `max_replicas`."""
    counts = _validate_replica_counts(replicas, grid)
    if rtol is None:
        problem = "has no effect without `rtol`: pass `rtol`, or omit `max_replicas`"
        validate_condition(max_replicas is None, "max_replicas", max_replicas, problem)
        return PrecisionGoal(counts, counts, None)
    rtol = float(validate_finite_array("rtol", rtol, [0]))
    problem = "is outside (0, 1): pass a relative standard error such as 0.01"
    validate_condition(0 < rtol < 1, "rtol", rtol, problem)
    if max_replicas is None:
        max_replicas = min(max(64 * int(counts.max()), 2**14), MAX_REPLICAS)
    max_replicas = validate_integer("max_replicas", max_replicas, counts.max(), MAX_REPLICAS)
    return PrecisionGoal(counts, np.full_like(counts, max_replicas), rtol)


def _validate_replica_counts(replicas: Any, grid: Grid) -> np.ndarray:
    """Return a count for each point, from one integer or from an array like `replica_count`."""
    (dims, point_indices), array = grid.get_point_table(), np.asarray(replicas, object)
    hint = "pass an integer"
    if dims:
        hint += f", or an array of shape {point_indices.shape} over {dims}"
    is_valid = array.shape in ((), point_indices.shape)
    validate_condition(is_valid, "replicas", array, f"has shape {array.shape}: {hint}")
    values = [validate_integer("replicas", x, maximum=MAX_REPLICAS) for x in array.flat]
    counts = np.zeros(len(grid.points), int)
    np.maximum.at(counts, point_indices, np.reshape(values, array.shape))
    return counts
