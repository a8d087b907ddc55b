"""Conversions between `jax.random` keys and the uint32 words that hold them in memory."""

from typing import Any

import jax
from jax import Array


def is_key_dtype(dtype: Any) -> bool:
    return jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key)


def unwrap_key(array: Array) -> Array:
    """Return the words of an array of keys, along a new last axis, and any other `array` as is."""
    return jax.random.key_data(array) if is_key_dtype(array.dtype) else array


def wrap_key(words: Array, like: Any) -> Array:
    """Invert `unwrap_key`, for an array with the dtype of `like`."""
    return jax.random.wrap_key_data(words, dtype=like.dtype) if is_key_dtype(like.dtype) else words
