"""A stateful random generator for users' functions that run in a kernel."""

from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxgraph.core.streams import UInt64Pair
from jaxgraph.core.user_functions import validate_scalar


class RandomGenerator:
    """The `rng` of a graph rule or a sampler. Each call returns a new independent scalar.

    It keeps a counter in a Ref, so it needs no key splitting, even inside a `jax.lax` loop.
    """

    def __init__(self, key: UInt64Pair, first_draws: Sequence[UInt64Pair] = ()) -> None:
        self._first_draws = first_draws  # `key.fold_in(0)` and so on, if the caller has them
        self._key, self._counter = key, jax.new_ref(jnp.uint32(0))

    def uniform(self) -> Array:
        """Return a uniform float32 in [0, 1)."""
        return draw_bits(self).to_uniform()

    def normal(self) -> Array:
        """Return a standard normal float32."""
        return draw_bits(self).to_normal()

    def bernoulli(self, probability: ArrayLike) -> Array:
        """Return True with the given `probability`."""
        return self.uniform() < validate_scalar("probability", probability, "biuf", "a real")

    def integers(self, count: ArrayLike) -> Array:
        """Return a uniform int32 from 0 to `count` - 1, or -1 if `count` is below 1."""
        count = validate_scalar("count", count, "iu", "an integer")
        return jnp.where(count < 1, -1, draw_bits(self).to_bounded_int(count))


def draw_bits(rng: RandomGenerator) -> UInt64Pair:
    """Return the next 64 bits of `rng`."""
    position = rng._counter[...]
    rng._counter[...] = position + 1
    branches = [partial(UInt64Pair._make, draw) for draw in rng._first_draws]
    return lax.switch(position, [*branches, lambda: rng._key.fold_in(position)])
