"""The interface between the engine and a tracker."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxgraph.blocks.segments import Segments, SegmentUpdate
from jaxgraph.core.compensated import flush_compensation
from jaxgraph.core.types import NumericArray


class RelaxationContext(NamedTuple):
    """The properties of a source on which a tracker's relaxation time may depend."""

    switching_time: float  # the regime chain's relaxation time, or 0
    input_covariance: np.ndarray | None  # if the observations are pairs with Gaussian inputs
    # Maps a `Recursion` to its ODE's relaxation times, averaged over regimes and within one.
    get_ode_times: Callable[[Any], tuple[float, float]]


class Tracker(ABC):
    """A `component` that estimates a target from observations. States and estimates are pytrees.

    A subclass implements three pure methods, and may override the other members. A user's class
    need not inherit from this one: `adapt_tracker` gives it these defaults.
    """

    shared_fields: ClassVar[tuple[str, ...]] = ()
    """The fields of the state that are equal across a bank. Only `begin_block` updates them."""

    @abstractmethod
    def init(self, like: Any, key: Array) -> Any:
        """Return the initial state. `like` is a target filled with zeros."""

    @abstractmethod
    def update(self, state: Any, observation: Any) -> Any:
        """Return the state after one `observation`."""

    @abstractmethod
    def estimate(self, state: Any) -> Any:
        """Return the estimate, which has the target's shape."""

    @property
    def start(self) -> Any:
        """The initial estimate, or None for the default."""
        return None

    @property
    def tracks_laws(self) -> bool:
        """Whether the estimate is a distribution, which `track` sizes for integer observations."""
        return True

    @property
    def is_categorical(self) -> bool:
        """Whether each observation must be an index of the estimate, which is a distribution."""
        return False

    @property
    def window_lengths(self) -> tuple[NumericArray, ...]:
        """The lengths of any windows over which the state holds sums."""
        return ()

    @property
    def relaxation_time(self) -> float:
        """The time constant of the initial error, in steps: inf if it has none, NaN if unknown."""
        return np.nan

    def compute_relaxation_time(self, context: RelaxationContext) -> float:
        """Return the relaxation time on one source. Override this if the source affects it."""
        return self.relaxation_time

    def get_recursion(self) -> Any:
        """Return a `Recursion` that converges to the same root, or None."""
        return None

    def watching(self, source: Any) -> "Tracker":
        """Return the tracker to run on `source`, with any parameters that it takes from it."""
        return self

    def normalize_state(self, state: Any) -> Any:
        """Return `state` as `record` sees it: with its sums flushed, and no `shared_fields`."""
        shared = dict.fromkeys(self.shared_fields)
        return flush_compensation(state._replace(**shared) if shared else state)

    def get_original(self) -> Any:
        """Return the object that the user passed."""
        return self

    @property
    def has_block_form(self) -> bool:
        """Whether `begin_block` is overridden."""
        return type(self).begin_block is not Tracker.begin_block

    def begin_block(
        self, state: Any, observations: Any, segments: Segments
    ) -> tuple[Any, SegmentUpdate]:
        """Return the state, and a function that applies one segment of a block's `observations`.

        The default calls `update_range`. Only the returned function runs in the kernel,
        where the `shared_fields` of the state are None.
        """

        def update_segment(state: Any, segment: Array) -> Any:
            return self.update_range(
                state, observations, segment * segments.length, segments.length
            )

        return state, update_segment

    def update_range(
        self, state: Any, observations: Any, first_row: Array, row_count: Array
    ) -> Any:
        """In a kernel, return the state after `row_count` consecutive rows of `observations`."""

        def update_step(step: Array, state: Any) -> Any:
            return self.update(state, get_row(observations, first_row + step))

        return lax.fori_loop(0, row_count, update_step, state)


def get_row(observations: Any, index: Array) -> Any:
    """Return one observation. An unsigned index needs no check for negative values."""
    return jax.tree.map(lambda array: array[jnp.uint32(index)], observations)


def validate_category(tracker: Tracker, observation: Any) -> None:
    """Raise `ValueError` unless `observation` is an integer scalar."""
    if getattr(observation, "shape", None) != () or observation.dtype.kind not in "iu":
        raise ValueError(
            f"{type(tracker).__name__} tracks a distribution from integers, and these observations "
            "are not integers: use a filter such as LMS, or StochasticApproximation."
        )
