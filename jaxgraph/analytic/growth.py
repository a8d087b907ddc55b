"""The limit degree distribution of a growing graph, and its power-law tail.

It depends on q and r only through kappa = q / (r + q), the fraction of new nodes that replace a
deleted node.
"""

from functools import partial
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import gammaln

from jaxgraph.analytic.degrees import make_limit_rates, validate_graph_rates
from jaxgraph.analytic.markov import as_generator, compute_skip_free_pmf
from jaxgraph.core.precision import is_traced, jit_float64
from jaxgraph.core.types import ArrayLike, ResultArray
from jaxgraph.core.validation import raise_value_error, validate_integer

_TRUNCATION_SIZES = 2048, 8192, 32768  # numbers of degrees to solve for, tried in order
_MAX_HEAVY_TAIL_INDEX = 12  # a tail with a larger index is truncated


def has_limit_law(p: ArrayLike, q: ArrayLike, r: ArrayLike = 1.0) -> ResultArray:
    """Return whether the degree distribution converges as the graph grows.

    The condition is (r + q) (p + ln p) < q. It is false if mass escapes to infinite degree, or if
    q = r = 0.

    Args:
        p, q, r: The probabilities of copying an edge, replacing a node and adding a node. They
            broadcast.

    >>> has_limit_law(p=[0.5, 0.6], q=0)
    array([ True, False])
    """
    p, q, r = validate_graph_rates(p, q, r)
    with np.errstate(divide="ignore", invalid="ignore"):
        return (r + q) * (p + (jnp if is_traced(p) else np).log(p)) < q


def power_law_exponent(p: ArrayLike, q: ArrayLike, r: ArrayLike = 1.0) -> ResultArray:
    """Return the exponent beta of the limit degree distribution's tail, k^-beta.

    beta = 1 + s, where s is the positive root of p^s + (p - kappa) s = 1 and kappa = q / (r + q).
    This extends eq. 9 of Hamdi et al. (2014) to any r.

    Args:
        p, q, r: As in `has_limit_law`.

    Returns:
        beta, or NaN if there is no power law: either p <= kappa and the tail is geometric, or
        `has_limit_law` is false.

    >>> power_law_exponent(p=0.5, q=0.1).round(4)
    np.float64(2.6833)
    """
    tail_index = _compute_tail_index(*validate_graph_rates(p, q, r))
    xp = jnp if is_traced(tail_index) else np
    return xp.where(tail_index < np.inf, 1 + tail_index, np.nan)[()]


def limit_degrees(p: ArrayLike, q: ArrayLike, r: ArrayLike = 1.0, *, bins: int) -> ResultArray:
    """Return the limit degree pmf g of a growing graph: g L = 0, with L from `limit_generator`.

    Args:
        p, q, r: As in `has_limit_law`.
        bins: The number of entries to return. The remaining mass is at higher degrees.

    Returns:
        The pmf, with shape [..., bins]. It is NaN where `has_limit_law` is false.

    >>> limit_degrees(p=0, q=0, bins=4).round(6)
    array([0.   , 0.5  , 0.25 , 0.125])
    """
    return compute_limit_head_and_tail(
        *validate_graph_rates(p, q, r), validate_integer("bins", bins)
    )[0]


def limit_generator(p: ArrayLike, q: ArrayLike, r: ArrayLike = 1.0, *, bins: int) -> ResultArray:
    """Return the generator L of a large graph's expected degree pmf g.

    One step adds `(r + q) / nodes * g @ L` to g. Degree k moves to k + 1 at rate 1 + p k, to k - 1
    at rate k q / (r + q), and to 1 + Binomial(k, p) at rate 1.

    Args:
        p, q, r: As in `has_limit_law`.
        bins: The number of degrees. Transitions to higher degrees are dropped.

    Returns:
        L, with shape [..., bins, bins].
    """
    p, q, r = validate_graph_rates(p, q, r)
    return _compute_limit_generator(p, q, r, bins=validate_integer("bins", bins, maximum=2**14))


def compute_limit_head_and_tail(
    p: ResultArray, q: ResultArray, r: ResultArray, bins: int
) -> tuple[ResultArray, ResultArray]:
    """Return `limit_degrees`, and the sum of the squared probabilities of degrees >= `bins`."""
    for size in _TRUNCATION_SIZES:
        head, tail_squared_norm, truncation_error = _solve_limit_pmf(p, q, r, bins=bins, size=size)
        if is_traced(truncation_error):
            is_accurate = truncation_error < 1e-6
            head = jnp.where(is_accurate[..., None], head, jnp.nan)
            tail_squared_norm = jnp.where(is_accurate, tail_squared_norm, jnp.nan)
            return cast(ResultArray, head), cast(ResultArray, tail_squared_norm)
        if not np.any(truncation_error > 1e-11):
            return head, tail_squared_norm
    return raise_value_error("p", p, "gives too large a truncation error: decrease p or increase q")


@jit_float64
@jnp.vectorize
def _compute_tail_index(p: Array, q: Array, r: Array) -> Array:
    """Return the root s > 0 of p^s + (p - kappa) s = 1; inf for a light tail, NaN for no limit."""
    drift = p - q / (r + q)

    def compute_residual(s: Array) -> Array:
        return drift + jnp.expm1(s * jnp.log(p)) / s

    def halve_interval(bounds: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], None]:
        middle = (bounds[0] + bounds[1]) / 2
        is_below_root = compute_residual(middle) < 0
        return (
            jnp.where(is_below_root, middle, bounds[0]),
            jnp.where(is_below_root, bounds[1], middle),
        ), None

    def bisect(_: object, high: Array) -> Array:
        return lax.scan(halve_interval, (jnp.zeros_like(high), high), length=100)[0][1]

    root = lax.custom_root(
        compute_residual, 1 / drift, bisect, lambda slope, y: y / slope(jnp.ones_like(y))
    )
    return jnp.where(has_limit_law(p, q, r), jnp.where(drift > 0, root, jnp.inf), jnp.nan)


@jit_float64
def _compute_limit_generator(p: Array, q: Array, r: Array, *, bins: int) -> Array:
    @partial(jnp.vectorize, signature="(),()->(n,n)")
    def compute_matrix(p: Array, kappa: Array) -> Array:
        return as_generator(jax.vmap(make_limit_rates(p, kappa, bins))(jnp.arange(bins)))

    return compute_matrix(p, q / (r + q))


def _compute_tail_series(p: Array, kappa: Array, s: Array, k: Array) -> tuple[Array, Array, Array]:
    """Return the pmf at large degrees `k`, the mass at or above each, and the series' error.

    The generating function is singular at 1, with terms (1 - z)^(s + n) whose coefficients obey a
    recurrence. All three results are scaled so that the leading term is 1 at k[0].
    """
    t = s + jnp.arange(24)[:, None]
    term_ratios = (1 + p * t + p**t) / (p ** (t + 1) + (p - kappa) * (t + 1) - 1)
    terms = jnp.cumprod(
        jnp.vstack([jnp.ones(len(k)), (term_ratios * (t + 1) / (t + 1 - k))[:-1]]), 0
    )
    log_leading = gammaln(k - s) - gammaln(k + 1)
    terms *= jnp.exp(log_leading - log_leading[0])
    rounding_error = jnp.finfo(terms.dtype).eps * abs(terms).max(0)
    return terms.sum(0), (terms * k / t).sum(0), (abs(terms[-1]) + rounding_error) * k / s


@jit_float64
def _solve_limit_pmf(
    p: Array, q: Array, r: Array, *, bins: int, size: int
) -> tuple[Array, Array, Array]:
    """Return the pmf below `bins`, the squared norm of the rest, and the truncation error.

    The balance equations are solved below `size`, with the tail series as the boundary condition.
    """

    @partial(jnp.vectorize, signature="(),(),()->(n),(),()")
    def compute_pmf(p: Array, q: Array, r: Array) -> tuple[Array, ...]:
        kappa, s, k = q / (r + q), _compute_tail_index(p, q, r), jnp.arange(max(bins, size) + 1)
        is_heavy_tailed = s < _MAX_HEAVY_TAIL_INDEX
        # Copies of nodes with degree >= `size` have negligible probability below `series_start`.
        series_start = jnp.where(
            is_heavy_tailed, p * size - 8 * jnp.sqrt(size * p * (1 - p)), size - 1
        ).astype(int)
        series_pmf, tail_mass, series_error = _compute_tail_series(
            p, kappa, s, jnp.maximum(k, series_start).astype(float)
        )
        known_pmf = jnp.where(is_heavy_tailed, series_pmf * (k >= series_start), k == series_start)

        head = compute_skip_free_pmf(make_limit_rates(p, kappa, size), size, known_pmf[:size])
        scale = head[series_start] / known_pmf[series_start]
        total = 1 + jnp.where(is_heavy_tailed, scale * tail_mass[size], 0)
        pmf = jnp.concatenate([head, scale * known_pmf[size:]]) / total
        tail_squared_norm = jnp.where(
            is_heavy_tailed, pmf[-1] ** 2 * (k[-1] / (2 * s + 1) - 0.5), 0
        )
        truncation_error = abs(scale / total) * jnp.where(is_heavy_tailed, series_error[0], size)
        results = (
            pmf[:bins],
            (pmf[bins:] ** 2).sum() + tail_squared_norm,
            jnp.nan_to_num(truncation_error, nan=1),
        )
        return tuple(jnp.where(jnp.isnan(s), jnp.nan, x) for x in results)

    return compute_pmf(p, q, r)
