"""Any optax optimiser as a tracker."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from inspect import signature
from typing import Any, NamedTuple, override

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxgraph.core.compensated import Compensated, get_totals, map_compensated
from jaxgraph.core.component import component, set_frozen_fields
from jaxgraph.core.precision import is_key, is_traced
from jaxgraph.core.user_functions import call_user_function, validate_function
from jaxgraph.core.validation import (
    raise_value_error,
    validate_finite_array,
    validate_mapping,
    validate_pytree,
)
from jaxgraph.trackers.approximation import GradientDescent, call_loss
from jaxgraph.trackers.initial_estimates import make_initial_point
from jaxgraph.trackers.tracker import Tracker


class OptimizerState(NamedTuple):
    x: Any  # a pytree of compensated sums
    inner: Any  # the optax state


@dataclass(frozen=True, eq=False)
class _StaticArgument:
    """A static argument of the optimiser. It compares by identity, because it may be an array."""

    value: Any


@component
class Optimizer(Tracker):
    """Track the minimiser of the expected `loss(x, observation)` with an optax optimiser.

    Each step is `x += optimizer.update(grad(loss)(x, observation))`.

    Args:
        loss: A JAX function of a pytree x and an observation, which returns a real scalar.
        optimizer: A factory such as `optax.adam`, or a transformation such as `optax.adam(0.01)`.
        hyperparameters: The factory's arguments, as in `{"learning_rate": 0.01}`. `sweep` can vary
            the real-valued ones, including those left at their defaults.
        start: The initial estimate, or a scalar for all its entries. The default is 0.

    >>> import optax
    >>> from jaxgraph import track
    >>> tracker = Optimizer(lambda x, y: (x - y) ** 2 / 2, optax.sgd, {"learning_rate": 0.5})
    >>> track(tracker, [4.0, 4.0], like=0).estimate
    array([2., 3.])
    """

    loss: Callable[[Any, Any], Array]
    optimizer: Callable[..., Any] | Any = field(metadata={"static": True})
    hyperparameters: Mapping[str, Any] = field(default_factory=dict)
    _: KW_ONLY
    start: Any = None
    # The hyperparameters that are not real numbers, such as flags and schedules.
    _settings: tuple[tuple[str, _StaticArgument], ...] = field(default=(), repr=False)

    tracks_laws = False

    def __post_init__(self) -> None:
        validate_function("loss", self.loss, "x", "observation")
        validate_mapping("hyperparameters", self.hyperparameters, "{'learning_rate': 0.01}")
        defaults = self._validate_optimizer()
        arguments = {name: x for name, x in defaults.items() if isinstance(x, float)}
        arguments |= self._arguments
        real_arguments = {
            name: validate_finite_array(name, x)
            for name, x in arguments.items()
            if _is_real_valued(name, x, defaults.get(name))
        }
        static_arguments = dict(self._settings) | {
            name: _StaticArgument(x)
            for name, x in self.hyperparameters.items()
            if name not in real_arguments
        }
        set_frozen_fields(
            self,
            hyperparameters=real_arguments,
            _settings=tuple(static_arguments.items()),
            start=validate_pytree("start", self.start, allow_complex=True),
        )

    def _validate_optimizer(self) -> dict[str, Any]:
        """Check that `optimizer` accepts the hyperparameters, and return its default arguments."""
        arguments = self._arguments
        if not callable(self.optimizer):
            if arguments or not hasattr(self.optimizer, "update"):
                hint = "pass a function such as optax.adam, uncalled, and its `hyperparameters`"
                raise_value_error("optimizer", self.optimizer, f"is not a factory: {hint}")
            return {}
        try:
            bound = signature(self.optimizer).bind(**arguments)
        except TypeError as error:
            hint = "pass the arguments of `optimizer`, such as {'learning_rate': 0.01}"
            problem = f"does not match the signature ({error}): {hint}"
            raise_value_error("hyperparameters", arguments, problem)
        return {name: x.default for name, x in bound.signature.parameters.items()}

    @property
    def _arguments(self) -> dict[str, Any]:
        return {name: x.value for name, x in self._settings} | dict(self.hyperparameters)

    @override
    def get_recursion(self) -> GradientDescent:
        return GradientDescent(self.loss, 1, start=self.start)

    @override
    def init(self, like: Any, key: Array) -> OptimizerState:
        def reseed_key(leaf: Array) -> Array:
            """Give each replica an independent stream for the optimiser's noise."""
            if not is_key(leaf):
                return leaf
            return jax.random.fold_in(leaf, jax.random.bits(key, (), "uint32"))

        x = make_initial_point(self.start, like)
        sums = jax.tree.map(Compensated.from_value, x)
        return OptimizerState(sums, jax.tree.map(reseed_key, self._build_transformation().init(x)))

    @override
    def update(self, state: OptimizerState, observation: Any) -> OptimizerState:
        def compute_loss(x: Any) -> Array:
            return call_loss(self.loss, x, observation)

        x = self.estimate(state)
        value, grad = jax.value_and_grad(compute_loss)(x)
        grad = jax.tree.map(jnp.conj, grad)  # as in `GradientDescent`
        extras = {"value": value, "grad": grad, "value_fn": compute_loss}
        updates, inner = self._build_transformation().update(grad, state.inner, x, **extras)
        sums = map_compensated(lambda total, update: total.add(update), state.x, updates)
        return OptimizerState(sums, inner)

    @override
    def estimate(self, state: OptimizerState) -> Any:
        return get_totals(state.x)

    def _build_transformation(self) -> Any:
        from optax import with_extra_args_support

        transformation = self.optimizer
        if callable(self.optimizer):
            transformation = call_user_function("optimizer", self.optimizer, **self._arguments)
        return with_extra_args_support(transformation)


def _is_real_valued(name: str, value: Any, default: Any) -> bool:
    """Return whether an argument can be a leaf. An integer can only if it cannot set a shape."""
    if is_key(value):
        return False
    if is_traced(value):
        return True
    expects_float = name in ("learning_rate", "momentum") or isinstance(default, float)
    return np.asarray(value).dtype.kind in ("iuf" if expects_float else "f")
