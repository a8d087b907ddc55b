"""Constraint sets for a stochastic approximation. Calling one projects a pytree onto it."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxgraph.core.component import component, set_frozen_fields
from jaxgraph.core.types import OptionalArrayField, ResultArray, as_field_default
from jaxgraph.core.validation import validate_broadcast, validate_condition, validate_finite_array


@component
class Box:
    """The constraint `low <= x <= high` on each entry. The projection is `clip(x, low, high)`.

    Args:
        low: The lower bound, which broadcasts against each array of x. None means unbounded.
        high: The upper bound, likewise.

    >>> Box(0, 1)(jnp.array([-2.0, 0.5, 3.0])).tolist()
    [0.0, 0.5, 1.0]
    """

    low: OptionalArrayField = as_field_default(None)
    high: OptionalArrayField = as_field_default(None)

    def __post_init__(self) -> None:
        bounds = {name: validate_finite_array(name, x) for name, x in self._bounds.items()}
        set_frozen_fields(self, **bounds)
        if self.low is not None and self.high is not None:
            validate_broadcast(low=self.low, high=self.high)
            problem = "is above `high`: pass the lower bound first"
            low = validate_condition(self.low <= self.high, "low", self.low, problem)
            set_frozen_fields(self, low=low)

    def __call__(self, x: Any) -> Any:
        return jax.tree.map(self._clip_array, x)

    @property
    def _bounds(self) -> dict[str, ResultArray]:
        return {name: x for name, x in vars(self).items() if x is not None}

    def _clip_array(self, array: Array) -> Array:
        validate_broadcast(estimate=array, **self._bounds)
        return jnp.clip(array, self.low, self.high)


@component
class Simplex:
    """The constraint `x >= 0` and `sum(x) == 1`, enforced by Euclidean projection."""

    def __call__(self, x: Any) -> Any:
        from optax.projections import projection_simplex

        return projection_simplex(x)


Projection = Box | Simplex
