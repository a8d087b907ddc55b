"""An EWMA that adapts its step size to an unknown switching rate."""

from typing import NamedTuple, override

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxgraph.core.compensated import Compensated
from jaxgraph.core.component import component, set_frozen_fields
from jaxgraph.core.types import ArrayField, OptionalArrayField, as_field_default
from jaxgraph.core.validation import validate_step_size
from jaxgraph.trackers.ewma import update_pmf
from jaxgraph.trackers.initial_estimates import make_initial_pmf, validate_start_pmf
from jaxgraph.trackers.tracker import RelaxationContext, Tracker, validate_category

_INITIAL_STEP_SIZE = 0.03
_MAX_LOG_STEP_CHANGE = 0.3


class AdaptiveEWMAState(NamedTuple):
    pmf: Compensated
    sensitivity: Array  # the derivative of `pmf` with respect to log(step_size)
    step_size: Array


@component
class AdaptiveEWMA(Tracker):
    """An EWMA that adapts its step size by gradient descent on its squared prediction error.

    For an observation y, with s the derivative of the estimate x in log(step_size):

        innovation = one_hot(y) - x
        step_size *= exp(rate * (innovation @ s) / max(1 - x @ x, step_size))
        x += step_size * innovation
        s += step_size * (innovation - s)

    The step size starts at 0.03 and is at most 1. The exponent is clipped to [-0.3, 0.3].

    Args:
        rate: The learning rate of log(step_size), in (0, 1]. The default suits a `rho` from 1e-5
            to 1e-2.
        start: The initial estimate, as for `EWMA`.
    """

    rate: ArrayField = as_field_default(0.04)
    start: OptionalArrayField = as_field_default(None)

    is_categorical = True

    def __post_init__(self) -> None:
        set_frozen_fields(self, rate=validate_step_size("rate", self.rate, [0]))
        set_frozen_fields(self, start=validate_start_pmf(self.start))

    @override
    def compute_relaxation_time(self, context: RelaxationContext) -> float:
        """The step size converges to about 1 / sqrt(switching time), or to 0 with no switching."""
        if not context.switching_time:
            return np.inf
        return max(4 * context.switching_time**0.5, 500) / float(self.rate)

    @override
    def init(self, like: Array, key: Array) -> AdaptiveEWMAState:
        pmf = Compensated.from_value(make_initial_pmf(self.start, like) + like)
        return AdaptiveEWMAState(pmf, like, jnp.asarray(_INITIAL_STEP_SIZE, like.dtype))

    @override
    def update(self, state: AdaptiveEWMAState, observation: Array) -> AdaptiveEWMAState:
        validate_category(self, observation)
        pmf, sensitivity, step_size = state
        indicator = jax.nn.one_hot(observation, len(sensitivity), dtype=sensitivity.dtype)
        innovation = indicator - pmf.total
        variance = jnp.maximum(1 - (pmf.total**2).sum(), step_size)
        log_change = self.rate * (innovation * sensitivity).sum() / variance
        log_change = jnp.clip(log_change, -_MAX_LOG_STEP_CHANGE, _MAX_LOG_STEP_CHANGE)
        step_size = jnp.minimum(step_size * jnp.exp(log_change), 1)
        pmf = update_pmf(pmf, observation, step_size)
        sensitivity = sensitivity + step_size * (innovation - sensitivity)
        return AdaptiveEWMAState(pmf, sensitivity, step_size)

    @override
    def estimate(self, state: AdaptiveEWMAState) -> Array:
        return state.pmf.total
