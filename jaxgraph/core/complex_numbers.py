"""Functions of NumPy or JAX arrays that may be real or complex. Real arrays incur no extra work."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import DTypeLike


def has_complex_dtype(*trees: Any) -> bool:
    """Return whether any leaf of the pytrees `trees` has a complex dtype."""
    return any(map(np.iscomplexobj, jax.tree.leaves(trees)))


def count_parts(array: Any) -> int:
    """Return the number of real numbers in each element: 2 if `array` is complex, or else 1."""
    return 2 if np.iscomplexobj(array) else 1


def get_scalar_type(array: Any) -> type:
    """Return `complex` or `float`, which as a dtype has the library's default precision."""
    return complex if np.iscomplexobj(array) else float


def get_part_dtype(dtype: DTypeLike) -> np.dtype:
    """Return the dtype of the real part."""
    return np.zeros((), dtype).real.dtype


def compute_squared_magnitude(array: Any) -> Any:
    """Return `abs(array) ** 2`, without a square root."""
    return array.real**2 + array.imag**2 if np.iscomplexobj(array) else array**2


def map_parts(function: Callable[[Any], Any], array: Any) -> Any:
    """Apply `function` to the real part, and separately to any imaginary part."""
    if np.iscomplexobj(array):
        return _make_complex(function(array.real), function(array.imag))
    return function(array)


def split_parts(array: Any) -> Any:
    """Return a real array with a new last axis, which has the `count_parts` of each element."""
    if np.iscomplexobj(array):
        return (jnp if isinstance(array, jax.Array) else np).stack([array.real, array.imag], -1)
    return array[..., None]


def join_parts(parts: Any) -> Any:
    """Invert `split_parts`."""
    return _make_complex(parts[..., 0], parts[..., 1]) if parts.shape[-1] == 2 else parts[..., 0]


def _make_complex(real: Any, imag: Any) -> Any:
    return jax.lax.complex(real, imag) if isinstance(real, jax.Array) else real + 1j * imag
