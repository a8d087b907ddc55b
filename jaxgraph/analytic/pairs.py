"""The stationary joint degree pmf of two uniformly sampled nodes of a fixed-size graph.

The pair's state (a, b, c, e) has linear dynamics: a and b count the neighbours of only one of the
nodes, c counts their common neighbours, and e is 1 if they are adjacent. The pair is unordered, so
a >= b.

Most pairs are distant (c = e = 0). There are few such states, so they are truncated at the higher
level a + b = `distant_cap`. The others are truncated at a + b + c = `cap`, above which a pair keeps
its degrees and is treated as distant. That loses a small part of the correlation, and none for
cap = nodes - 2.
"""

from functools import cache, lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxgraph.analytic.degrees import make_copy_degree_pmf
from jaxgraph.analytic.markov import as_generator, compute_joint_pmf, dot
from jaxgraph.core.precision import jit_float64
from jaxgraph.core.types import NumericArray, ResultArray


def _compute_distant_cap(cap: int, nodes: int) -> int:
    """Return the maximum degree sum of a pair that is not adjacent and has no common neighbour."""
    return min(2 * cap + 12, nodes - 2)


@cache
def _enumerate_pair_states(cap: int, distant_cap: int) -> np.ndarray:
    """Return the states (a, b, c, e) within the truncation levels, as [4, state]."""
    a, b, c, e = np.indices((distant_cap + 1, distant_cap + 1, cap + 1, 2)).reshape(4, -1)
    return np.stack([a, b, c, e])[:, (a >= b) & (a + b + c <= np.where(c + e, cap, distant_cap))]


def count_pair_states(cap: int, nodes: int) -> int:
    """Return the number of pair states per regime at the truncation level `cap`."""
    return _enumerate_pair_states(cap, _compute_distant_cap(cap, nodes)).shape[1]


def compute_pair_degree_pmf(
    p: NumericArray,
    q: NumericArray,
    nodes: int,
    rates: NumericArray,
    regime_pmf: ResultArray,
    cap: int,
    bins: int,
) -> ResultArray:
    """Return the stationary pmf of [regime, first node's degree, second node's degree]."""
    if nodes == 2:  # the two nodes are always adjacent
        return regime_pmf[:, None, None] * np.diag([0.0, 1.0])
    cap, distant_cap = min(cap, nodes - 2), _compute_distant_cap(cap, nodes)
    index_tables = (
        _enumerate_pair_states(cap, distant_cap),
        *_compute_transition_indices(cap, distant_cap),
    )
    binomial_pmfs = _compute_binomial_pmfs(p, size=bins)
    return _solve_pair_degree_pmf(
        p, q, binomial_pmfs, float(nodes), rates, regime_pmf, *index_tables, bins=bins
    )


@lru_cache(maxsize=4)
def _compute_transition_indices(cap: int, distant_cap: int) -> list[np.ndarray]:
    """Return the destination index of each transition, ordered as in `_compute_pair_increment`."""
    states = _enumerate_pair_states(cap, distant_cap)
    state_indices = np.full((distant_cap + 3, distant_cap + 3, distant_cap + 3, 2), -1, np.int32)
    state_indices[tuple(states)] = range(states.shape[1])
    a, b, c, e = states[:, :, None, None, None, None]
    current_index, partner_count = state_indices[a, b, c, e], np.hstack([b, a])

    def get_destination(first: Any, second: Any, c: Any, e: Any) -> np.ndarray:
        def find_index(*state: Any) -> np.ndarray:
            # Clipping is safe, because an out-of-range transition has probability 0.
            flat_index = np.ravel_multi_index(state, state_indices.shape, mode="clip")
            return state_indices.ravel()[flat_index]

        a, b = np.maximum(first, second), np.minimum(first, second)
        index, distant_index = find_index(a, b, c, e), find_index(a + c + e, b + c + e, 0, 0)
        return np.select([index >= 0, distant_index >= 0], [index, distant_index], current_index)

    da, db, dc = np.eye(3, 4, dtype=int)
    z, y, x = np.ogrid[:2, : cap + 1, : distant_cap + 2]
    return [
        # A deletion decrements a, b, c or none of them.
        get_destination(a - da, b - db, c - dc, e),
        # A new node outside the pair increments a, b, c or none of them.
        get_destination(a + da, b + db, c + dc, e),
        # The new node is in the pair, and copies a node outside it.
        get_destination(x + 1 - e, partner_count + c - y, y + e, z),
        # The new node is in the pair, and copies the other member.
        get_destination(0, partner_count + c + e - x, x, 1),
    ]


def _compute_pair_increment(
    p: Array, binomial_pmfs: Array, nodes: Array, states: Array, *destinations: Array
) -> Array:
    """Return the pair's kernel for one deletion and one duplication, minus the identity.

    `states` is from `_enumerate_pair_states`, which defines its rows a, b, c and e. `destinations`
    is from `_compute_transition_indices`.
    """
    a, b, c, e = states[:, :, None, None, None, None]
    exclusive_count = jnp.hstack([a, b])
    partner_degree = jnp.hstack([b, a]) + c + e
    survivor_count = nodes - 1
    link_both, link_one = 2 * e * p + c * p * p, 1 - e * p + c * p * (1 - p)
    link_neither = survivor_count - link_both - 2 * link_one - (a + b) * p
    z, y, x = jnp.ogrid[*map(slice, destinations[2].shape[2:])]
    weights = [
        jnp.concatenate([a, b, c, nodes - 2 - a - b - c], -1),
        jnp.concatenate([link_one + a * p, link_one + b * p, link_both, link_neither], -1),
        binomial_pmfs[exclusive_count, x] * binomial_pmfs[c, y] * binomial_pmfs[e, z],
        binomial_pmfs[partner_degree, x] / (survivor_count - 1),
    ]
    rows, zeros = jnp.arange(len(a)).reshape(a.shape), jnp.zeros((len(a), len(a)))
    deletion, *duplications = (
        zeros.at[rows, index].add(weight)
        for index, weight in zip(destinations, weights, strict=True)
    )
    scale = (survivor_count - 1) / (survivor_count * nodes * (nodes - 2))
    return as_generator(scale * dot(deletion, sum(duplications)))


@jit_float64
def _compute_binomial_pmfs(p: Array, *, size: int) -> Array:
    """Return the probability that k of j edges are copied, as [regime, j, k]."""
    return jax.vmap(lambda p: jax.vmap(make_copy_degree_pmf(p, size + 1))(jnp.arange(size)))(p)[
        ..., 1:
    ]


@jit_float64
def _solve_pair_degree_pmf(*arrays: Array, bins: int) -> Array:
    """Solve for the stationary pmf of the pair states, and marginalise it to the two degrees."""
    p, q, binomial_pmfs, nodes, rates, regime_pmf, *index_tables = arrays
    index_tables = [array.astype("int32") for array in index_tables]
    increments = q[:, None, None] * lax.map(
        lambda x: _compute_pair_increment(*x, nodes, *index_tables), (p, binomial_pmfs)
    )
    a, b, c, e = index_tables[0]
    pmf = jnp.zeros((len(p), bins, bins))
    pmf = pmf.at[:, a + c + e, b + c + e].add(compute_joint_pmf(increments, rates, regime_pmf))
    return (pmf + pmf.mT) / 2
