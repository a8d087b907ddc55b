"""Counter-based random draws: each is a pure function of a key and a position.

Everything is 32-bit integer arithmetic or exactly rounded float32, so that a draw is the same
on every device and in either precision mode.
"""

from enum import IntEnum, auto
from functools import partial, reduce
from math import factorial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxgraph.core.validation import raise_value_error

STREAM_VERSION = 1
"""The version of the random streams. Increment it if any seed's results change."""

_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
# Taylor coefficients of sin(x) / x in x^2, highest order first. `jnp.sin` does not vectorise.
_SINC_COEFFICIENTS = [(-1) ** k / factorial(2 * k + 1) for k in range(5, -1, -1)]


class StreamId(IntEnum):
    """The purpose of a random stream. Only append: a seed's results depend on these values."""

    START = auto()
    REGIME = auto()
    TRACKER = auto()
    SAMPLE = auto()
    REPLACEMENT = auto()
    GROWTH_TRIAL = auto()  # whether a step adds a node
    GROWTH = auto()  # the draws that build the added node
    JUMP = auto()
    NEIGHBOUR = auto()
    ACCEPT = auto()
    RULE = auto()  # a user's rule
    SAMPLER = auto()  # a user's sampler
    SAMPLE_INDEX = auto()  # the keys of a step's further samples
    NOISE = auto()


class UInt64Pair(NamedTuple):
    """64 bits as two uint32 halves: a key, a step number or a random draw."""

    high: Array
    low: Array

    @classmethod
    def from_int(cls, value: int) -> "UInt64Pair":
        """Split a Python integer in [0, 2^64) into its halves."""
        return cls(*np.array(divmod(value, 2**32), np.uint32))

    def add(self, count: ArrayLike) -> "UInt64Pair":
        """Return the sum of `self` and the 32-bit unsigned `count`, modulo 2^64."""
        low = self.low + _to_uint32(count)
        return UInt64Pair(self.high + _to_uint32(low < self.low), low)

    def fold_in(self, position: "UInt64Pair | ArrayLike") -> "UInt64Pair":
        """Return the draw at `position` of this key's stream. The draw is itself a valid key.

        It is Threefry-2x32-20 (Salmon et al. 2011), as in `jax.random`, unrolled so that it fuses.
        """
        if not isinstance(position, UInt64Pair):
            return UInt64Pair(*_encrypt_counter(*self, np.uint32(0), _to_uint32(position)))
        return UInt64Pair(*_encrypt_counter(*self, *position))

    def to_uniform(self) -> Array:
        """Return a uniform float32 in [0, 1) with resolution 2^-64 near 0, for rare events."""
        value = (self.high.astype("float32") + self.low.astype("float32") * 2.0**-32) * 2.0**-32
        return jnp.minimum(value, 1 - 2.0**-24)

    def to_normal(self) -> Array:
        """Return a standard normal float32 (Box and Muller 1958). Devices agree to rounding."""
        radius = jnp.sqrt(-2 * jnp.log((self.high.astype("float32") + 0.5) * 2.0**-32))
        angle = self.low.astype("int32").astype("float32") * (np.pi * 2.0**-32)
        scale = radius * angle
        return scale * reduce(lambda total, term: total * angle**2 + term, _SINC_COEFFICIENTS)

    def to_key(self) -> Array:
        """Return the same bits as a Threefry key for `jax.random`."""
        return jax.random.wrap_key_data(jnp.stack(self, -1), impl="threefry2x32")

    def to_bounded_int(self, count: ArrayLike) -> Array:
        """Return floor(self * count / 2^64): an int32 in [0, count), with bias < count / 2^64."""
        count = _to_uint32(count)
        middle = self.high * count
        carry = middle + lax.mulhi(self.low, count) < middle
        return (lax.mulhi(self.high, count) + _to_uint32(carry)).astype("int32")

    def get_unused_bits(self, count: ArrayLike) -> "UInt64Pair":
        """Return self * count mod 2^64: a second draw, independent of `to_bounded_int(count)`."""
        count = _to_uint32(count)
        return UInt64Pair(self.high * count + lax.mulhi(self.low, count), self.low * count)


def validate_key(key: Any, function_name: str) -> UInt64Pair:
    """Return the two 32-bit words of a single Threefry key."""
    if getattr(key, "dtype", None) == "uint32":  # from `jax.random.PRNGKey`
        words = jnp.asarray(key)
    elif str(getattr(key, "dtype", None)) == "key<fry>":
        words = jax.random.key_data(key)
    else:
        raise_value_error("key", key, "is not a Threefry key: pass `jax.random.key(seed)`")
    if words.shape != (2,):
        hint = f"map `{function_name}` over several with `jax.vmap`"
        raise_value_error("key", key, f"is not one key: {hint}")
    return UInt64Pair(words[0], words[1])


def _to_uint32(value: ArrayLike) -> Array:
    return jnp.asarray(value).astype("uint32")


@partial(jax.jit, inline=True)  # traced once
def _encrypt_counter(high: Array, low: Array, x: Array, y: Array) -> tuple[Array, Array]:
    """Apply Threefry-2x32-20 with the key (`high`, `low`) to the counter (`x`, `y`)."""
    keys = high, low, high ^ low ^ np.uint32(0x1BD11BDA)
    x, y = x + keys[0], y + keys[1]
    for i in range(1, 6):
        for shift in _ROTATIONS[(i - 1) % 2]:
            x += y
            y = (y << shift | y >> 32 - shift) ^ x
        x, y = x + keys[i % 3], y + keys[(i + 1) % 3] + i
    return x, y
