"""Converts between an estimate, which is a pytree, and the vector of its real coordinates.

A complex entry has two adjacent coordinates: its real part, and then its imaginary part.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxgraph.core.complex_numbers import count_parts, join_parts, split_parts
from jaxgraph.core.precision import is_traced


def count_coordinates(like: Any) -> int:
    """Return the number of real coordinates of a pytree."""
    return sum(leaf.size * count_parts(leaf) for leaf in jax.tree.leaves(like))


def flatten_tree(tree: Any, batch_ndim: int = 0) -> Any:
    """Return the coordinates of `tree` along a last axis, after its first `batch_ndim` axes."""
    xp: Any = jnp if is_traced(tree) else np
    leaves = map(xp.asarray, jax.tree.leaves(tree))
    parts = [split_parts(leaf).reshape(*leaf.shape[:batch_ndim], -1) for leaf in leaves]
    return xp.concatenate(parts, -1, dtype=float)


def unflatten_tree(x: Any, like: Any) -> Any:
    """Return the last axis of `x` as a pytree with the structure and shapes of `like`."""
    leaves, structure = jax.tree.flatten(like)
    stops = np.cumsum([*map(count_coordinates, leaves)])

    def get_leaf(leaf: Any, start: int, stop: int) -> Any:
        return join_parts(x[..., start:stop].reshape(*x.shape[:-1], *leaf.shape, count_parts(leaf)))

    return jax.tree.unflatten(structure, map(get_leaf, leaves, [0, *stops], stops))
