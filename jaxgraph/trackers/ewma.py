"""The constant-step-size estimator of a probability mass function."""

from typing import Any, override

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import xlog1py
from jax.typing import DTypeLike

from jaxgraph.blocks.segments import Segments, SegmentUpdate
from jaxgraph.compiler import call_kernel
from jaxgraph.core.compensated import Compensated
from jaxgraph.core.component import component, set_frozen_fields
from jaxgraph.core.types import ArrayField, NumericArray, OptionalArrayField, as_field_default
from jaxgraph.core.validation import validate_step_size
from jaxgraph.trackers.initial_estimates import make_initial_pmf, validate_start_pmf
from jaxgraph.trackers.tracker import Tracker, get_row, validate_category


@component
class EWMA(Tracker):
    """An exponentially weighted moving average of a distribution (Hamdi et al. 2014, eq. 12).

    For an integer observation y, `x += step_size * (one_hot(y) - x)`. The summation is compensated,
    so small updates are not rounded away in float32.

    Args:
        step_size: The weight of the newest observation, in (0, 1].
        start: The initial estimate, padded with zeros. The default is the paper's, `one_hot(1)`.

    >>> from jaxgraph import track
    >>> track(EWMA(0.5, start=[1, 0]), [1, 1], like=[0, 0]).estimate.tolist()
    [[0.5, 0.5], [0.25, 0.75]]
    """

    step_size: ArrayField
    start: OptionalArrayField = as_field_default(None)

    is_categorical = True

    def __post_init__(self) -> None:
        set_frozen_fields(self, step_size=validate_step_size("step_size", self.step_size, [0]))
        set_frozen_fields(self, start=validate_start_pmf(self.start))

    @property
    @override
    def relaxation_time(self) -> float:
        return 1 / float(self.step_size)

    @override
    def init(self, like: Array, key: Array) -> Compensated:
        return Compensated.from_value(make_initial_pmf(self.start, like) + like)

    @override
    def update(self, pmf: Compensated, observation: Array) -> Compensated:
        validate_category(self, observation)
        return update_pmf(pmf, observation, self.step_size)

    @override
    def update_range(
        self, pmf: Compensated, observations: Any, first_row: Array, row_count: Array
    ) -> Compensated:
        """Sum the observations' weights from the newest back, and then decay the estimate once."""

        def add_weight(age: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
            weights, retention, decay = carry
            observation = get_row(observations, first_row + row_count - 1 - age)
            validate_category(self, observation)
            weight = self.step_size * retention
            weights = weights.at[observation].add(weight, wrap_negative_indices=False)
            return weights, retention - weight, decay + weight

        dtype = pmf.value.dtype
        initial = jnp.zeros_like(pmf.value), jnp.ones((), dtype), jnp.zeros((), dtype)
        weights, retention, decay = lax.fori_loop(0, row_count, add_weight, initial)
        return _mix_pmf(pmf, weights, retention, decay, self.step_size)

    @override
    def estimate(self, pmf: Compensated) -> Array:
        return pmf.total

    @override
    def begin_block(
        self, pmf: Compensated, observations: Array, segments: Segments
    ) -> tuple[Compensated, SegmentUpdate]:
        """Apply a segment as one decay of the estimate, plus one weight for each observation."""
        length, max_length = segments.length, segments.max_length
        ages = length - 1.0 - jnp.arange(max_length)
        weights = jnp.where(ages >= 0, self.step_size * jnp.exp(xlog1py(ages, -self.step_size)), 0)
        log_retention = xlog1py(1.0 * length, -self.step_size)
        retention, decay = jnp.exp(log_retention), -jnp.expm1(log_retention)
        is_large_step = _is_large_step(self.step_size, pmf.value.dtype)

        def move_total(pmf: Compensated) -> tuple[Compensated, None]:
            """A large step keeps the total in `compensation`, which decays without cancellation."""
            moved = jnp.where(is_large_step, pmf.value, 0)
            return type(pmf)(pmf.value - moved, pmf.compensation + moved), None

        def update_segment(pmf: Compensated, segment: Array) -> Compensated:
            indices = lax.dynamic_slice_in_dim(observations, segment * max_length, max_length)
            bins = (retention * pmf.compensation - decay * pmf.value).at[indices]
            return pmf._replace(compensation=bins.add(weights, wrap_negative_indices=False))

        return call_kernel(move_total, pmf)[0], update_segment  # XLA would copy the state


def update_pmf(pmf: Compensated, observation: Array, step_size: NumericArray) -> Compensated:
    """Return `pmf + step_size * (one_hot(observation) - pmf)`."""
    indicator = jax.nn.one_hot(observation, len(pmf.value), dtype=pmf.value.dtype)
    return _mix_pmf(pmf, step_size * indicator, 1 - step_size, step_size, step_size)


def _mix_pmf(
    pmf: Compensated, weights: Any, retention: Any, decay: Any, step_size: NumericArray
) -> Compensated:
    """Return `retention * pmf + weights`, with no entry below 0. `decay` is 1 - `retention`.

    A large step multiplies the entries, so small ones keep their relative precision. A small step
    subtracts, because `retention` is rounded.
    """
    is_large_step = _is_large_step(step_size, pmf.value.dtype)
    value = jnp.where(is_large_step, retention, 1) * pmf.value
    change = weights - jnp.where(is_large_step, 0, decay) * pmf.value
    return type(pmf)(value, retention * pmf.compensation).add(change)


def _is_large_step(step_size: NumericArray, dtype: DTypeLike) -> Array:
    """Return whether `step_size` exceeds 3 * sqrt(eps), which is 1e-3 in float32.

    A smaller step retains at least e^-4 of an entry over a block, which bounds the cancellation.
    """
    return step_size > 3 * jnp.finfo(dtype).eps ** 0.5
