"""The duplication model's expected degree distribution at a finite size, for use in a fit.

Degrees above 32 lie on a geometric grid that extends to the graph's size, so the cost is constant.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.stats import norm

from jaxgraph.analytic.degrees import make_copy_degree_pmf
from jaxgraph.analytic.markov import as_generator, dot
from jaxgraph.core.types import NumericArray

_EXACT_DEGREE_COUNT, _COARSE_DEGREE_COUNT = 32, 64
_MAX_BIRTHS_PER_NODE = 10
_SQUARING_COUNT = 22


def compute_start_size_and_births(deletion: Array, nodes: Array) -> tuple[Array, Array]:
    """Return the initial node count and the number of births with which a graph reaches `nodes`.

    The initial graph is one edge, or a larger ring if that would take more than ten births per
    node. After so many births, the initial graph has a negligible effect.
    """
    births = (nodes - 2) / jnp.maximum(1 - deletion, 1 / _MAX_BIRTHS_PER_NODE)
    return nodes - (1 - deletion) * births, births


def make_degree_grid(nodes: NumericArray) -> Array:
    """Return the degrees at which the distribution is computed."""
    ratio = jnp.maximum(nodes / 8, 1) ** (1 / _COARSE_DEGREE_COUNT)
    coarse = _EXACT_DEGREE_COUNT - 1 + jnp.cumsum(ratio ** jnp.arange(_COARSE_DEGREE_COUNT))
    return jnp.append(jnp.arange(_EXACT_DEGREE_COUNT), coarse)


def compute_interpolation_weights(values: Array, knots: Array) -> Array:
    """Return the linear interpolation weights as [value, knot]. They preserve the mean."""
    return jax.vmap(lambda basis: jnp.interp(values, knots, basis), 0, 1)(jnp.eye(len(knots)))


def compute_non_isolated_pmf(
    p: Array, deletion: Array, non_isolated_count: Array
) -> tuple[Array, Array]:
    """Return the non-isolated nodes' pmf on `make_degree_grid`, and the total node count."""
    degrees = make_degree_grid(non_isolated_count)
    generator = _build_generator(p, deletion, degrees)

    def compute_pmf(nodes: Array) -> Array:
        start_size, births = compute_start_size_and_births(deletion, nodes)
        # `time` is the sum of 1 / size over the births. The floor on `growth` avoids 0 / 0.
        growth = jnp.maximum((nodes - start_size) / (start_size + 0.5), 1e-9)
        time = births / (start_size + 0.5) * jnp.log1p(growth) / growth
        initial = compute_interpolation_weights(jnp.minimum(start_size - 1, 2)[None], degrees)[0]
        # Compute expm(generator * time) - I by scaling and squaring.
        change = generator * time / 2**_SQUARING_COUNT
        change = lax.fori_loop(0, _SQUARING_COUNT, lambda _, x: 2 * x + dot(x, x), change)
        return initial + dot(initial, change)

    def update_node_count(nodes: Array, _: None) -> tuple[Array, Array]:
        """Iterate to a fixed point. Two steps suffice, as P(degree 0) barely depends on size."""
        pmf = compute_pmf(nodes)
        return non_isolated_count / (1 - pmf[0]), pmf

    nodes, (_, pmf) = lax.scan(update_node_count, non_isolated_count, length=2)
    return pmf.at[0].set(0) / (1 - pmf[0]), nodes


def _build_generator(p: Array, deletion: Array, degrees: Array) -> Array:
    """Return `analytic.limit_generator` on the grid, with each degree's drift and variance."""
    size, gaps = len(degrees), jnp.diff(degrees)
    gain, loss, below, above = 1 + p * degrees, deletion * degrees, jnp.r_[1, gaps], jnp.r_[gaps, 1]
    drift, variance = gain - loss, gain + loss
    up = (variance + drift * below) / (above * (above + below))
    down = ((variance - drift * above) / (below * (above + below))).at[-1].set(loss[-1] / gaps[-1])

    # The copy of a high-degree node has an approximately normal degree. Its weights on the grid
    # are the second differences of E max(copy - k, 0).
    high_degrees = degrees[_EXACT_DEGREE_COUNT:, None]
    std = jnp.sqrt(high_degrees * p * (1 - p) + 1e-6)
    z = (1 + p * high_degrees - degrees[1:]) / std
    survival = -jnp.diff(std * (z * norm.cdf(z) + norm.pdf(z))) / gaps[1:]
    high_copies = -jnp.diff(survival, prepend=jnp.ones((len(survival), 2)), append=0)
    low_copies = jax.vmap(make_copy_degree_pmf(p, size))(jnp.arange(_EXACT_DEGREE_COUNT))
    copies = jnp.vstack([low_copies, high_copies])
    return as_generator(jnp.diag(up[:-1], 1) + jnp.diag(down[1:], -1) + copies)
