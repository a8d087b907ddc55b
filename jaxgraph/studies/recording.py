"""The `record` argument of `simulate` and `track`: a user's function of the tracker's state."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.tree_util import Partial

from jaxgraph.core.user_code import UserCode
from jaxgraph.core.user_functions import call_user_function, format_function, validate_function
from jaxgraph.trackers.tracker import Tracker


def trace_record(
    record: Callable[[Any], Any] | None, tracker: Tracker, like: Any
) -> UserCode | None:
    """Validate `record`, and identify it by its trace on a state of `tracker`."""
    if record is None:
        return None
    validate_function("record", record, "state")

    def call_for_trace(function: Partial, tracker: Tracker, like: Any) -> Any:
        state = lax.optimization_barrier(tracker.init(like, jax.random.key(0)))
        return function(tracker.normalize_state(state))

    # A `Partial` of a lambda has no leaves, even if `record` is itself a pytree.
    function = Partial(lambda state: _call_record(record, state))
    return UserCode.from_trace("record", function, call_for_trace, tracker, like)


def apply_record(record: UserCode, state: Any) -> Any:
    """Return what the result of `trace_record` records of `state`."""
    return record.call(_call_function, state)


def _call_function(function: Partial, state: Any) -> Any:
    return function(state)


def _call_record(record: Callable[[Any], Any], state: Any) -> Any:
    values = call_user_function("record", record, state)
    if not (leaves := jax.tree.leaves(values)) or any(isinstance(x, str) for x in leaves):
        problem = f"returns {values!r}: it must return an array or a pytree of arrays"
        raise ValueError(f"{format_function('record', record)} {problem}.")
    return jax.tree.map(jnp.asarray, values)
