"""The matrices exactly as printed by Hamdi et al. (2014), for comparison. See docs/papers.md.

Rows and columns are indexed by degree from 0, and those for degree 0 are zero.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxgraph.analytic.degrees import make_limit_rates
from jaxgraph.analytic.markov import compute_scale, dot, pad_to_length, stationary
from jaxgraph.core.precision import jit_float64
from jaxgraph.core.types import ArrayLike, ResultArray
from jaxgraph.core.validation import validate_integer, validate_probabilities

__all__ = ["fixed_generator", "growth_generator", "laws"]

_MAX_NODES = 2000


def fixed_generator(p: ArrayLike, q: ArrayLike, nodes: int) -> ResultArray:
    """Return eq. 6 of Hamdi et al. (2014) as printed, whose first and last rows do not sum to 0.

    Args:
        p, q: The probabilities of copying an edge and of replacing a node, as scalars.
        nodes: The number of nodes, at most 2,000.

    Returns:
        A square matrix over the degrees 0 to `nodes`. Row 0 and column 0 are zero padding.
    """
    return _compute_fixed_generator(
        *_validate_rates(p, q), nodes=validate_integer("nodes", nodes, 2, _MAX_NODES)
    )


def growth_generator(p: ArrayLike, q: ArrayLike, nodes: int) -> ResultArray:
    """Return eq. 20 of Hamdi et al. (2014) as printed, none of whose rows sums to 0.

    The arguments and the shape of the result are as in `printed.fixed_generator`.
    """
    return _compute_growth_generator(
        *_validate_rates(p, q), nodes=validate_integer("nodes", nodes, 2, _MAX_NODES)
    )


def laws(p: ArrayLike, nodes: int) -> dict[str, ResultArray]:
    """Return two degree pmfs derived from `printed.fixed_generator`, which has no stationary pmf.

    Args:
        p, nodes: As in `printed.fixed_generator`.

    Returns:
        A dict of pmfs over the degrees 0 to `nodes`. "reflected" is the stationary pmf after
        adjusting the diagonal so that rows sum to 0. "perron" is the normalised dominant left
        eigenvector.
    """
    matrix = fixed_generator(p, 1, nodes)[1:, 1:]
    pmfs = {"reflected": stationary(matrix), "perron": _compute_perron_vector(matrix)}
    return {name: pad_to_length(pmf[::-1], nodes + 1)[::-1] for name, pmf in pmfs.items()}


def _validate_rates(p: ArrayLike, q: ArrayLike) -> tuple[ResultArray, ResultArray]:
    return validate_probabilities("p", p, [0]), validate_probabilities("q", q, [0])


def _assemble_generator(p: Array, kappa: Array | float, diagonal: Array) -> Array:
    """Return the large-graph rates plus `diagonal`, with row 0 and column 0 set to zero."""
    rates = jax.vmap(make_limit_rates(p, kappa, len(diagonal)))(jnp.arange(len(diagonal)))
    return jnp.pad((rates + jnp.diag(diagonal))[1:, 1:], (1, 0))


@jit_float64
def _compute_fixed_generator(p: Array, q: Array, *, nodes: int) -> Array:
    k = jnp.arange(nodes + 1)
    return q * _assemble_generator(p, 1.0, -(k + 2 + p * k))


@jit_float64
def _compute_growth_generator(p: Array, q: Array, *, nodes: int) -> Array:
    k, kappa = jnp.arange(nodes + 1), q / (1 + q)
    return (1 + q) * _assemble_generator(p, kappa, 1 + p * k - kappa * (k + 1))


@jit_float64
def _compute_perron_vector(matrix: Array) -> Array:
    """Return the dominant left eigenvector, normalised to sum to 1, by repeated squaring."""

    def square(matrix: Array, _: None) -> tuple[Any, None]:
        return dot(matrix, matrix) / compute_scale(matrix) ** 2, None

    positive = matrix + 2 * compute_scale(matrix) * jnp.eye(len(matrix))
    row = lax.scan(square, positive, length=30)[0][0]
    return row / row.sum()
