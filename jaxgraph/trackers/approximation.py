"""Stochastic approximation: `x += step_size * direction(x, observation)` (Yin et al. 2009)."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Any, ClassVar, NamedTuple, override

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxgraph.core.compensated import Compensated, get_totals, map_compensated
from jaxgraph.core.complex_numbers import has_complex_dtype
from jaxgraph.core.component import component, set_frozen_fields
from jaxgraph.core.types import ArrayField, OptionalArrayField, as_field_default
from jaxgraph.core.user_functions import (
    call_scalar_function,
    call_user_function,
    format_function,
    validate_function,
    validate_output_shape,
)
from jaxgraph.core.validation import (
    raise_value_error,
    validate_condition,
    validate_nonnegative,
    validate_positive,
    validate_pytree,
)
from jaxgraph.trackers.initial_estimates import make_initial_point, validate_real_or_complex
from jaxgraph.trackers.projections import Projection
from jaxgraph.trackers.tracker import RelaxationContext, Tracker


class RecursionState(NamedTuple):
    x: Any  # a pytree of compensated sums, so that small updates are not rounded away
    step_number: Compensated | None  # of the next update, from 1; None without `decay`


@component
class Recursion(Tracker):
    """The base class of `x = project(x + step_size * compute_direction(x, observation))`.

    `StochasticApproximation` documents the fields. Each subclass declares `step_size` itself, to
    choose its position among the arguments.
    """

    _: KW_ONLY
    start: Any = None
    decay: OptionalArrayField = as_field_default(None)
    project: Projection | None = None

    tracks_laws = False
    has_linear_drift: ClassVar[bool] = False
    """Whether, for Gaussian inputs, the mean direction is linear in the error of x."""

    def __post_init__(self) -> None:
        step_size = validate_positive("step_size", vars(self)["step_size"], [0])
        start = validate_pytree("start", self.start, allow_complex=True)
        set_frozen_fields(self, step_size=step_size, start=start)
        if self.decay is not None:
            decay = validate_nonnegative("decay", self.decay, [0])
            problem = "makes the sum of the step sizes finite: pass a value of at most 1"
            set_frozen_fields(self, decay=validate_condition(decay <= 1, "decay", decay, problem))
        if not isinstance(self.project, Projection | None):
            problem = "is not a constraint set: pass Box(low, high) or Simplex()"
            raise_value_error("project", self.project, problem)

    @abstractmethod
    def compute_direction(self, x: Any, observation: Any) -> Any:
        """Return the change to `x` for a step size of 1."""

    @override
    def get_recursion(self) -> "Recursion":
        return self

    @override
    def compute_relaxation_time(self, context: RelaxationContext) -> float:
        """Return the ODE's relaxation time over the step size, or inf with `decay`.

        The ODE is that of one regime if the chain is the slower, and otherwise the averaged one.
        """
        if self.decay:
            return np.inf
        step_size = self._get_effective_step_size(context)
        averaged_time, regime_time = context.get_ode_times(self)
        is_chain_slow = context.switching_time > regime_time / step_size
        return (regime_time if is_chain_slow else averaged_time) / step_size

    def _get_effective_step_size(self, context: RelaxationContext) -> float:
        """Return the ODE time that elapses in one step."""
        return float(vars(self)["step_size"])

    @override
    def init(self, like: Any, key: Array) -> RecursionState:
        if self.project and has_complex_dtype(like):
            raise_value_error("project", self.project, "cannot bound a complex estimate: omit it")
        x = make_initial_point(self.start, like)
        x = jax.tree.map(Compensated.from_value, self.project(x) if self.project else x)
        step_number = None if self.decay is None else Compensated.from_value(jnp.ones(()))
        return RecursionState(x, step_number)

    @override
    def update(self, state: RecursionState, observation: Any) -> RecursionState:
        (x, step_number), step_size = state, vars(self)["step_size"]
        if self.decay is not None and step_number is not None:
            step_size = step_size * step_number.total**-self.decay
            step_number = step_number.add(jnp.ones(()))
        direction = self.compute_direction(self.estimate(state), observation)
        x = map_compensated(lambda total, change: total.add(step_size * change), x, direction)
        if self.project:
            projected = self.project(get_totals(x))
            x = map_compensated(_replace_value, x, projected)
        return RecursionState(x, step_number)

    @override
    def estimate(self, state: RecursionState) -> Any:
        if self.project:  # adding the compensation could violate the constraint
            return map_compensated(lambda x: x.value, state.x)
        return get_totals(state.x)


@component
class StochasticApproximation(Recursion):
    """A user-defined recursion, `x += step_size * move(x, observation)`, for any pytree x.

    Args:
        move: A JAX function that returns the update direction, with the structure and shapes of x.
        step_size: A positive scalar.
        start: The initial estimate, or a scalar for all its entries. The default is 0.
        decay: An exponent in [0, 1]. If given, step n has the size `step_size / n**decay`.
        project: A `Box` or `Simplex` onto which x is projected after each update.

    >>> from jaxgraph import track
    >>> running_mean = StochasticApproximation(lambda x, y: y - x, 1, decay=1)
    >>> track(running_mean, [2.0, 4.0, 9.0], like=0).estimate.round(6)
    array([2., 3., 5.])
    """

    move: Callable[[Any, Any], Any]
    step_size: ArrayField

    def __post_init__(self) -> None:
        validate_function("move", self.move, "x", "observation")
        super().__post_init__()

    @override
    def compute_direction(self, x: Any, observation: Any) -> Any:
        direction = call_user_function("move", self.move, x, observation)
        validate_real_or_complex("The result of `move`", direction, x)
        return validate_output_shape("move", self.move, direction, x, "a change to x")


@component
class GradientDescent(Recursion):
    """Stochastic gradient descent: `x -= step_size * grad(loss)(x, observation)`.

    For a complex x it uses the conjugate of JAX's gradient, which points along the steepest ascent.

    Args:
        loss: A JAX function of a pytree x and an observation, which returns a real scalar.
        step_size: A positive scalar.
        start, decay, project: As in `StochasticApproximation`.

    >>> from jaxgraph import track
    >>> tracker = GradientDescent(lambda x, y: (x - y) ** 2 / 2, 0.5)
    >>> track(tracker, [4.0, 4.0], like=0).estimate
    array([2., 3.])
    """

    loss: Callable[[Any, Any], Array]
    step_size: ArrayField

    def __post_init__(self) -> None:
        validate_function("loss", self.loss, "x", "observation")
        super().__post_init__()

    @override
    def compute_direction(self, x: Any, observation: Any) -> Any:
        gradient = jax.grad(lambda x: -call_loss(self.loss, x, observation))(x)
        return jax.tree.map(jnp.conj, gradient)


def call_loss(loss: Callable[[Any, Any], Array], x: Any, observation: Any) -> Array:
    """Return `loss(x, observation)`, or raise `ValueError` if that is not a real scalar."""
    value = call_scalar_function("loss", loss, x, observation)
    if has_complex_dtype(value):
        hint = "it must return a real scalar, such as `abs(error) ** 2`"
        raise ValueError(f"{format_function('loss', loss)} returns a complex number: {hint}.")
    return value


def _replace_value(x: Compensated, value: Array) -> Compensated:
    """Return `x` with a new `value`, keeping only the rounding error of its total."""
    return x._replace(value=value, compensation=Compensated.from_sum(*x).compensation)
