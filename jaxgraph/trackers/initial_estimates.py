"""Converts a tracker's `start` to an initial estimate with the target's shape."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxgraph.analytic.markov import pad_to_length
from jaxgraph.core.complex_numbers import has_complex_dtype
from jaxgraph.core.precision import is_traced
from jaxgraph.core.types import ResultArray
from jaxgraph.core.validation import raise_value_error, validate_condition, validate_nonnegative
from jaxgraph.trackers.tracker import Tracker


def validate_start_pmf(start: Any) -> ResultArray | None:
    """Return `start` as a non-negative vector, or None."""
    return None if start is None else validate_nonnegative("start", start, [1])


def make_initial_pmf(start: ResultArray | None, like: Any) -> ResultArray:
    """Return `start` with the length of `like`. The default has all its mass on category 1."""
    if getattr(like, "ndim", None) != 1:
        problem = "is the target's shape, which is not a vector: use a tracker like GradientDescent"
        raise_value_error("like", jax.tree.map(np.shape, like), problem)
    bins = len(like)
    if start is None:
        return np.arange(bins) == min(1, bins - 1)
    return pad_to_length(start[:bins], bins)


def make_initial_point(start: Any, like: Any) -> Any:
    """Return `start` in the shape of `like`. A scalar fills it, and the default is 0."""
    validate_real_or_complex("`start`", start, like)
    if start is None or getattr(start, "ndim", None) == 0:
        return jax.tree.map(lambda zeros: zeros + (0 if start is None else start), like)
    actual_shape, expected_shape = (jax.tree.map(np.shape, tree) for tree in (start, like))
    problem = f"is not the target's shape: pass a scalar or the shape {expected_shape}"
    validate_condition(actual_shape == expected_shape, "start", actual_shape, problem)
    return jax.tree.map(jnp.add, like, start)


def validate_real_or_complex(description: str, value: Any, estimate: Any) -> None:
    """Raise `ValueError` if `value`, which is to be added to a real `estimate`, is complex."""
    if has_complex_dtype(value) and not has_complex_dtype(estimate):
        hint = "pass `track` a complex `like` and no real `state`, or use a complex Regression"
        raise ValueError(f"{description} is complex, but the estimate is real: {hint}.")


def count_start_entries(tracker: Tracker) -> int:
    """Return the length of `tracker.start` without its trailing entries of at most 1e-9."""
    if getattr(tracker.start, "ndim", 0) != 1:
        return 0
    if is_traced(tracker.start):
        return len(tracker.start)
    return int(np.flatnonzero(np.abs(tracker.start) > 1e-9).max(initial=-1)) + 1
