"""Recursive least squares with a bounded covariance."""

from functools import partial
from typing import Any, NamedTuple, override

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from jaxgraph.core.compensated import Compensated
from jaxgraph.core.component import component, set_frozen_fields
from jaxgraph.core.types import ArrayField, OptionalArrayField, as_field_default
from jaxgraph.core.validation import validate_positive, validate_pytree, validate_step_size
from jaxgraph.trackers.filters import compute_output_error
from jaxgraph.trackers.initial_estimates import make_initial_point
from jaxgraph.trackers.tracker import Tracker

_MAX_VARIANCE_GROWTH = 10
"""The factor by which the variance of an unexcited direction may exceed its initial value."""


class RLSState(NamedTuple):
    x: Compensated
    columns: Array  # the transpose of U, which is unit upper triangular
    diagonal: Array  # D, where the covariance is P = U diag(D) U^H


@component
class RLS(Tracker):
    """Recursive least squares: x minimises the exponentially weighted sum of squared errors.

    With the covariance P initially `I / regularization`:

        gain = P @ conj(inputs) / (forgetting + inputs @ P @ conj(inputs))
        x += gain * (output - inputs @ x)
        P = (P - outer(gain, inputs @ P)) / forgetting

    P is stored as U diag(D) U^H (Bierman 1977), in which rounding cannot make it indefinite.

    With `forgetting < 1`, P would grow without bound in any direction that the inputs do not
    excite, as with zero or collinear inputs. So in a step whose inputs have no component along
    column i of U, to within rounding, D[i] does not grow past `10 / regularization`. This test is
    relative, so exciting inputs of any scale or offset give the exact solution.

    Args:
        forgetting: The weight of each observation relative to the next, in (0, 1].
        regularization: The weight of `start`, relative to one observation with unit inputs.
        start: The initial estimate. The default is 0.

    >>> from jaxgraph import track
    >>> inputs = np.array([[1.0, 0.0], [1.0, 1.0]])
    >>> track(RLS(1), (inputs, inputs @ [2, -1])).estimate[-1].round(1)
    array([ 2., -1.])
    """

    forgetting: ArrayField
    regularization: ArrayField = as_field_default(0.001)
    start: OptionalArrayField = as_field_default(None)

    def __post_init__(self) -> None:
        set_frozen_fields(
            self,
            forgetting=validate_step_size("forgetting", self.forgetting, [0]),
            regularization=validate_positive("regularization", self.regularization, [0]),
            start=validate_pytree("start", self.start, allow_complex=True),
        )

    @property
    @override
    def relaxation_time(self) -> float:
        return 1 / float(1 - self.forgetting) if self.forgetting < 1 else np.inf

    @override
    def init(self, like: Array, key: Array) -> RLSState:
        x = Compensated.from_value(make_initial_point(self.start, like))
        return RLSState(
            x, jnp.eye(len(like), dtype=like.dtype), like.real + 1 / self.regularization
        )

    @override
    def update(self, state: RLSState, observation: Any) -> RLSState:
        inputs, error = compute_output_error(self, state.x.total, observation)
        rounding_level, excitation_level = self._compute_thresholds(inputs.dtype)
        max_variance = jnp.finfo(inputs.dtype).max ** 0.5

        def update_column(j: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
            """`gain` and `variance` are sums over the columns of U before column `j`."""
            columns, diagonal, gain, variance = carry
            column, old = columns[j], diagonal[j]
            projection = (inputs * column).sum()
            size = _compute_l1_magnitude(projection)
            magnitude = _compute_l1_magnitude(inputs * column).sum()
            projection = jnp.where(size > rounding_level * magnitude, projection, 0)
            weight = old * projection.conj()
            next_variance = variance + (weight * projection).real
            unexcited_limit = jnp.maximum(old, _MAX_VARIANCE_GROWTH / self.regularization)
            limit = jnp.where(size > excitation_level * magnitude, max_variance, unexcited_limit)
            new = jnp.minimum(old * (variance / (self.forgetting * next_variance)), limit)
            set_row = partial(lax.dynamic_update_index_in_dim, index=j, axis=0)
            columns = set_row(columns, column - gain * (projection / variance))
            return columns, set_row(diagonal, new), gain + column * weight, next_variance

        variance = jnp.asarray(self.forgetting, state.diagonal.dtype)
        initial = state.columns, state.diagonal, jnp.zeros_like(inputs), variance
        columns, diagonal, gain, variance = lax.fori_loop(0, len(inputs), update_column, initial)
        return RLSState(state.x.add(gain * (error / variance)), columns, diagonal)

    @override
    def estimate(self, state: RLSState) -> Array:
        return state.x.total

    def _compute_thresholds(self, dtype: DTypeLike) -> tuple[Array, Array]:
        """Return the relative sizes below which a projection is rounding error, and is unexciting.

        U converges by steps of relative size `1 - forgetting`, so it stalls at eps over that. Below
        sqrt(eps), the inputs' covariance is singular in working precision.
        """
        eps, rate = jnp.finfo(dtype).eps, 1 - self.forgetting
        rounding_level = jnp.where(rate > 0, 4 * eps / jnp.maximum(rate, 16 * eps**0.75), 0)
        return rounding_level, jnp.maximum(16 * rounding_level, eps**0.5 / 4)


def _compute_l1_magnitude(array: Array) -> Array:
    """Return |real part| + |imaginary part|, which unlike a complex `abs` needs no square root."""
    return abs(array.real) + abs(array.imag) if jnp.iscomplexobj(array) else abs(array)
