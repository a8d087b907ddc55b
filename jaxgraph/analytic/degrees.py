"""The transition matrix and stationary value of a fixed-size graph's expected degree pmf."""

from bisect import bisect_left
from collections.abc import Callable
from functools import lru_cache, partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import gammaln

from jaxgraph.analytic.markov import as_generator, compute_skip_free_pmf, pad_to_length
from jaxgraph.core.memory import validate_memory
from jaxgraph.core.precision import is_traced, jit_float64
from jaxgraph.core.types import ArrayLike, ResultArray
from jaxgraph.core.validation import (
    raise_value_error,
    validate_broadcast,
    validate_condition,
    validate_integer,
    validate_probabilities,
)

_MAX_BINS = 2**16 - 1
_MAX_TRACED_BINS = 4096


def degree_generator(
    p: ArrayLike, q: ArrayLike, nodes: int, *, bins: int | None = None
) -> ResultArray:
    """Return the generator L of the expected degree pmf of a large fixed-size graph.

    This is eq. 6 of Hamdi et al. (2014), with q included and degree 0 added. Degree k moves to k +
    1 at rate q (1 + p k), to k - 1 at rate q k, and to 1 + Binomial(k, p) at rate q.

    Args:
        p: The probability of copying an edge.
        q: The probability per step of replacing a node. It broadcasts with `p`.
        nodes: The number of nodes, N.
        bins: The number of degrees, by default `nodes`. Transitions to higher degrees are dropped.

    Returns:
        L, with shape [..., bins, bins].
    """
    return compute_degree_increment(p, q, nodes, bins, large_n=True) * nodes


def degree_transition(
    p: ArrayLike, q: ArrayLike, nodes: int, *, large_n: bool = False, bins: int | None = None
) -> ResultArray:
    """Return the exact one-step kernel M of a fixed-size graph's expected degree pmf: `g <- g @ M`.

    M = (1 - q) I + q Del Dup, where Del deletes a uniformly sampled node and Dup duplicates one.

    Args:
        p, q, nodes, bins: As in `degree_generator`.
        large_n: Return the approximation I + L / N of Hamdi et al. (2014) instead.

    Returns:
        M, with shape [..., bins, bins].

    >>> degree_transition(p=0.5, q=1, nodes=3)[1].round(3)
    array([0.167, 0.5  , 0.333])
    """
    increment = compute_degree_increment(p, q, nodes, bins, large_n)
    return increment + np.eye(increment.shape[-1], dtype=bool)


def stationary_degrees(
    p: ArrayLike, nodes: int, *, large_n: bool = False, bins: int | None = None
) -> ResultArray:
    """Return the stationary pmf of `degree_transition`, which is the same for every q > 0.

    Args:
        p: The probability of copying an edge, as a scalar or an array.
        nodes: The number of nodes.
        large_n: Use the large-graph kernel I + L / N.
        bins: The number of entries to return, by default `nodes`. With a traced `p`, it is required
            above 4,096 nodes, and the chain is truncated there, so it must cover nearly all the
            mass.

    Returns:
        The pmf, with shape [..., bins].

    >>> stationary_degrees(0.4, nodes=500)[:3].round(4)
    array([0.1761, 0.3529, 0.2536])
    """
    p, nodes = validate_probabilities("p", p), validate_integer("nodes", nodes, 2)
    size = nodes if bins is None else validate_integer("bins", bins)
    if not is_traced(p):
        return _compute_concrete_stationary_pmf(p, nodes, large_n, size)
    if bins is None and nodes > _MAX_TRACED_BINS:
        problem = f"is not allowed with a traced p and nodes > {_MAX_TRACED_BINS:,}"
        raise_value_error("bins", bins, f"{problem}: pass the number of degrees")
    pmf = _compute_truncated_stationary_pmf(p, float(nodes), bins=min(size, nodes), large_n=large_n)
    return pad_to_length(pmf, size)


def _compute_concrete_stationary_pmf(
    p: np.ndarray, nodes: int, large_n: bool, size: int
) -> np.ndarray:
    """Truncate where float64 underflows or, if that is too slow, at a tail mass below 1e-30."""
    is_complete_graph = (p == 1) & (not large_n)
    max_p = float(np.where(is_complete_graph, 0, p).max())
    min_bins = compute_degree_bound(max_p, nodes, 1e-30)
    if min_bins > _MAX_BINS:
        problem = f"requires more than the maximum of {_MAX_BINS:,} degree bins"
        raise_value_error("p", max_p, f"{problem}: decrease p or nodes")
    truncation_degree = min(
        compute_degree_bound(max_p, nodes, 1e-305), max(min_bins, 2**13 - 1), min_bins + 2 * size
    )
    bins = min(nodes, 1 << truncation_degree.bit_length())
    pmf = _compute_truncated_stationary_pmf(p, float(nodes), bins=bins, large_n=large_n)
    pmf = pad_to_length(pmf[..., :size], size)
    return np.where(is_complete_graph[..., None], np.arange(size) == nodes - 1, pmf)


@lru_cache  # the points of a sweep usually share it
def compute_degree_bound(p: float, nodes: int, tail_probability: float) -> int:
    """Return a degree that is exceeded with less than `tail_probability` in the stationary graph.

    It applies Markov's inequality to the binomial moments of the large-graph distribution, which
    have a product form.
    """

    def is_upper_bound(degree: int) -> bool:
        s = np.arange(1, degree + 2)
        moments = (1 + p * (s - 1) + p ** (s - 1)) / (1 - p**s + (1 - p) * s)
        log_bounds = np.cumsum(np.log(moments * s / (degree + 2 - s)))
        return bool(log_bounds.min() < np.log(tail_probability))

    if p == 1:
        return nodes - 1
    search_limit = int((50 - 2 * np.log(tail_probability)) / (1 - p))
    return bisect_left(range(min(nodes - 1, search_limit)), True, key=is_upper_bound)


def mean_degree(
    p: ArrayLike, q: ArrayLike = 1.0, r: ArrayLike = 0.0, *, nodes: int | None = None
) -> ResultArray:
    """Return the mean degree of a stationary fixed-size graph, or of the limit distribution.

    With N nodes it is (N - 1) / (N - 1 - p (N - 2)). In the limit it is 2 / (1 + kappa - 2 p), with
    kappa = q / (r + q), or `inf` if that denominator is not positive.

    Args:
        p, q, r: The probabilities of copying an edge, replacing a node and adding a node. They
            broadcast.
        nodes: The fixed size N, which requires r = 0. The default selects the limit.

    >>> mean_degree(p=0.5, q=0.1, r=1).round(6)
    np.float64(22.0)
    """
    p, q, r = validate_graph_rates(p, q, r)
    if nodes is None:
        return _compute_limit_mean_degree(p, q, r)
    nodes = validate_integer("nodes", nodes, 2)
    r = validate_condition(r == 0, "r", r, "must be 0 at a fixed size: omit `nodes` for the limit")
    return (nodes - 1) / (nodes - 1 - p * (nodes - 2)) + 0 * (q + r)


def relaxation_time(p: ArrayLike, q: ArrayLike, nodes: int) -> ResultArray:
    """Return the steps in which a fixed-size graph's expected degree pmf converges by a factor e.

    It is N (N - 1) / (2 q (N - 1 - p (N - 2))), the inverse spectral gap of `degree_transition`, or
    `inf` for q = 0.

    Args:
        p, q, nodes: As in `degree_generator`.

    >>> relaxation_time(p=0, q=0.5, nodes=100)
    np.float64(100.0)
    """
    p, q, _ = validate_graph_rates(p, q, 0)
    with np.errstate(divide="ignore"):
        return 1 / compute_spectral_gap(p, q, validate_integer("nodes", nodes, 2))


def validate_graph_rates(
    p: ArrayLike, q: ArrayLike, r: ArrayLike
) -> tuple[ResultArray, ResultArray, ResultArray]:
    """Return p, q and r as arrays, after checking that they are probabilities and broadcast."""
    p, q, r = (
        validate_probabilities("p", p),
        validate_probabilities("q", q),
        validate_probabilities("r", r),
    )
    validate_broadcast(p=p, q=q, r=r)
    return p, q, r


@jit_float64
def _compute_limit_mean_degree(p: Array, q: Array, r: Array) -> Array:
    return 2 / jnp.maximum(1 + q / (r + q) - 2 * p, 0)


def compute_spectral_gap(p: ResultArray, q: ResultArray, nodes: int) -> ResultArray:
    """Return the spectral gap of `degree_transition`, the inverse of `relaxation_time`."""
    return 2 * q * (nodes - 1 - p * (nodes - 2)) / (nodes * (nodes - 1))


def make_limit_rates(p: Array, kappa: Array | float, bins: int) -> Callable[[Array], Array]:
    """Return a function from a degree j to its outgoing rates in a large graph.

    `kappa` = q / (r + q) is the fraction of new nodes that replace a deleted node.
    """
    k, copy_pmf = jnp.arange(bins), make_copy_degree_pmf(p, bins)
    return lambda j: (1 + p * j) * (k == j + 1) + kappa * j * (k == j - 1) + copy_pmf(j)


def make_copy_degree_pmf(p: Array, bins: int) -> Callable[[Array], Array]:
    """Return a function from a parent's degree j to its copy's degree pmf: 1 + Binomial(j, p)."""
    k = jnp.arange(bins) - 1  # the number of copied edges
    log_factorial = gammaln(jnp.arange(bins) + 1.0)
    # Clamp log 0 to a finite value, so that 0 * log 0 evaluates to 0.
    log_p, log_complement = jnp.maximum(jnp.log(p), -1e30), jnp.maximum(jnp.log1p(-p), -1e30)

    def compute_pmf(j: Array) -> Array:
        log_binomial = log_factorial[j] - log_factorial[k] - log_factorial[j - k]
        log_mass = log_binomial + k * log_p + (j - k) * log_complement
        return jnp.exp(jnp.where((k >= 0) & (k <= j), log_mass, -jnp.inf))

    return compute_pmf


def _make_replacement_kernel(
    p: Array, nodes: Array, bins: int, large_n: bool
) -> Callable[[Array], Array]:
    """Return a function from j to row j of one replacement's kernel, valid off the diagonal."""
    if large_n:
        return lambda j: make_limit_rates(p, 1.0, bins)(j) / nodes
    k, copy_pmf = jnp.arange(bins), make_copy_degree_pmf(p, bins)

    def get_duplication_row(j: Array) -> Array:
        return ((nodes - 2 - p * j) * (k == j) + (1 + p * j) * (k == j + 1) + copy_pmf(j)) / nodes

    return lambda j: (
        ((nodes - 1 - j) * get_duplication_row(j) + j * get_duplication_row(j - 1)) / (nodes - 1)
    )


def compute_degree_increment(
    p: ArrayLike, q: ArrayLike, nodes: int, bins: int | None, large_n: bool = False
) -> ResultArray:
    """Validate the arguments, and return `degree_transition` minus the identity."""
    p, q = validate_probabilities("p", p), validate_probabilities("q", q)
    validate_broadcast(p=p, q=q)
    nodes = validate_integer("nodes", nodes, 2)
    size = nodes if bins is None else validate_integer("bins", bins, maximum=nodes)
    required_bytes = 32 * max(p.size, q.size) * size**2
    validate_memory(required_bytes, f"A matrix over {size:,} degrees", "pass a smaller `bins`")
    return _compute_increment_matrix(p, q, float(nodes), bins=size, large_n=large_n)


@jit_float64
def _compute_increment_matrix(
    p: Array, q: Array, nodes: Array, *, bins: int, large_n: bool
) -> Array:
    """Return `degree_transition` minus the identity, broadcast over `p` and `q`."""

    @partial(jnp.vectorize, signature="(),()->(n,n)")
    def compute_matrix(p: Array, q: Array) -> Array:
        get_row = _make_replacement_kernel(p, nodes, bins, large_n)
        return q * as_generator(jax.vmap(get_row)(jnp.arange(bins)))

    return compute_matrix(p, q)


@jit_float64
def _compute_truncated_stationary_pmf(p: Array, nodes: Array, *, bins: int, large_n: bool) -> Array:
    """Return the stationary degree pmf of the chain truncated to `bins` degrees, for each `p`."""

    @partial(jnp.vectorize, signature="()->(n)")
    def compute_pmf(p: Array) -> Array:
        return compute_skip_free_pmf(_make_replacement_kernel(p, nodes, bins, large_n), bins)

    return compute_pmf(p)
