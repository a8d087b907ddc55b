"""`track`: a tracker on the user's own observations."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxgraph.core.precision import is_traced, use_float64_on_cpu
from jaxgraph.core.user_code import UserCode, has_traced_code
from jaxgraph.core.validation import raise_value_error, validate_condition, validate_integer
from jaxgraph.studies.recording import trace_record
from jaxgraph.studies.track_inputs import TrackState, prepare_state, validate_observations
from jaxgraph.studies.track_loop import (
    DivergenceError,
    Tracked,
    TrackedWithRecord,
    track_in_chunks,
    track_traced,
)
from jaxgraph.trackers.adapter import validate_tracker
from jaxgraph.trackers.traced import wrap_user_tracker
from jaxgraph.trackers.tracker import Tracker


def track(
    tracker: Tracker,
    observations: Any,
    *,
    state: TrackState | None = None,
    every: int = 1,
    like: Any = None,
    seed: int = 0,
    record: Callable[[Any], Any] | None = None,
) -> Tracked | TrackedWithRecord:
    """Run a tracker over a stream of observations, and return its estimates.

    Concrete inputs are processed in float64 and give NumPy arrays. Traced inputs, as under
    `jax.jit` or `jax.grad`, keep their precision.

    Args:
        tracker: A built-in tracker, or a component with `init`, `update` and `estimate` methods.
        observations: An array or a pytree of arrays, with a row for each step: integer categories
            from 0 to track a distribution, or `(inputs, outputs)` for a filter.
        state: The `state` of an earlier result, from which to resume the stream.
        every: The number of steps between recorded estimates, counted from the start of the
            stream. It must be 1 if an input is traced.
        like: Zeros in the shape of an estimate. The default is a distribution over the observed
            categories, or else the shape of the tracker's `start` or of a filter's weights. Complex
            zeros give a complex estimate.
        seed: An integer from 0 to 2^32 - 1, for a tracker that draws random numbers.
        record: A JAX function of the tracker's state, to evaluate with each estimate.

    Returns:
        A named tuple of `step`, the number of observations that precede each estimate; `estimate`,
        with a row for each `step`; and `state`. With `record`, it also has `recorded`.

    Raises:
        ValueError: If a concrete estimate becomes inf or NaN. The message names the step.

    >>> from jaxgraph import EWMA
    >>> first = track(EWMA(0.5), [0, 0])
    >>> track(EWMA(0.5), [2], state=first.state).estimate
    array([[0.375, 0.125, 0.5  ]])
    """
    tracker = validate_tracker("tracker", tracker)
    every, seed = validate_integer("every", every), validate_integer("seed", seed, 0, 2**32 - 1)
    if not isinstance(state, TrackState | None):
        raise_value_error("state", state, "is not a state: pass the `state` of an earlier result")
    has_tracers = is_traced(tracker, observations, state)
    observations, length = validate_observations(observations)

    def prepare_inputs(tracker: Tracker) -> tuple[Any, UserCode | None, Any, int, TrackState]:
        start = prepare_state(tracker, observations, state, like, jax.random.key(seed))
        row_type = jax.tree.map(_get_row_type, observations)
        identified_tracker = wrap_user_tracker(tracker, start.like, row_type)
        code = trace_record(record, tracker, start.like)
        return identified_tracker, code, observations, length, start

    result = None
    if not has_tracers:
        with use_float64_on_cpu():
            # Copy the leaves, because `jit` caches the float32 conversion of an array.
            inputs = prepare_inputs(jax.tree.map(np.array, tracker))
            try:
                result = None if has_traced_code(inputs) else track_in_chunks(*inputs, every)
            except DivergenceError as error:
                hint = "reduce its step size, rescale the observations, or use NLMS"
                problem = f"diverged: its estimate is not finite from step {error.args[0]:,}"
                raise ValueError(f"tracker={tracker.get_original()} {problem}: {hint}.") from None
    if result is None:
        problem = "is not supported with traced inputs: pass every=1, and slice the result"
        validate_condition(every == 1, "every", every, problem)
        # Copy, because `jit` may have cached a 64-bit conversion of a NumPy array.
        observations = jax.tree.map(lambda x: x if is_traced(x) else np.array(x), observations)
        result = track_traced(*prepare_inputs(tracker))
    return Tracked(*result[:3]) if record is None else result


def _get_row_type(array: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(array.shape[1:], jax.dtypes.canonicalize_dtype(array.dtype))
