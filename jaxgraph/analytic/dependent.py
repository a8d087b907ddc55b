"""The steady-state MSE of an exponentially weighted moving average (EWMA) of dependent samples.

For both Markov samples and samples from an evolving graph, future samples are predicted by a chain
on (regime, value). They differ in the chain's starting value: it is the current sample itself, or
the degree of a second, independently sampled node.
"""

from math import ceil, log

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxgraph.analytic.degrees import (
    compute_degree_bound,
    compute_degree_increment,
    stationary_degrees,
)
from jaxgraph.analytic.markov import (
    as_generator,
    compute_joint_generator,
    compute_joint_pmf,
    compute_reachability,
    compute_scale,
    dot,
    stationary,
    validate_chain,
    validate_unique_stationary_pmf,
)
from jaxgraph.analytic.mixing import compute_sample_relaxation_time
from jaxgraph.analytic.pairs import compute_pair_degree_pmf, count_pair_states
from jaxgraph.core.precision import is_traced, jit_float64
from jaxgraph.core.types import ArrayLike, ResultArray
from jaxgraph.core.validation import (
    NoFormulaError,
    raise_value_error,
    validate_choice,
    validate_integer,
    validate_pmfs,
    validate_probabilities,
    validate_square,
    validate_step_size,
)

MAX_STATES = 8000
"""The maximum size of a dense linear solve, which takes about ten seconds and 2 GiB."""

_MAX_CAP = 40


def markov_mse(
    kernels: ArrayLike, generator: ArrayLike, step_size: ArrayLike, rho: ArrayLike
) -> ResultArray:
    """Return the steady-state MSE of an EWMA whose samples follow a regime-switching Markov chain.

    The MSE is E|x - G[regime]|^2, where G[i] is the stationary pmf of `kernels[i]`.

    Args:
        kernels: The samples' transition matrix in each regime, as [regime, value, value].
        generator: The matrix Q of the regime chain, whose kernel is I + rho Q.
        step_size: The EWMA's step size, as a scalar or an array.
        rho: The switching rate, a scalar.

    Returns:
        The MSE, with the shape of `step_size`.

    Raises `NoFormulaError` if the samples do not mix, or if the chain has too many states.

    >>> markov_mse([[[0.9, 0.1], [0.1, 0.9]]], [[0]], step_size=0.1, rho=0).round(4)
    np.float64(0.1617)
    """
    kernels = validate_unique_stationary_pmf(
        "kernels", validate_square("kernels", validate_pmfs("kernels", kernels, [3]))
    )
    rates, regime_pmf = validate_chain(generator, rho, kernels=kernels)
    return compute_markov_mse(
        kernels, rates, regime_pmf, validate_step_size("step_size", step_size)
    )


def live_mse(
    p: ArrayLike,
    q: ArrayLike,
    nodes: int,
    generator: ArrayLike,
    step_size: ArrayLike,
    rho: ArrayLike,
    *,
    target: str = "regime",
    cap: int | None = None,
) -> ResultArray:
    """Return the steady-state MSE of an EWMA of node degrees sampled from an evolving graph.

    The graph has a fixed size, and each step samples one node uniformly.

    Args:
        p, q: The probabilities of copying an edge and of replacing a node: scalars, or one per
            regime.
        nodes: The number of nodes.
        generator, step_size, rho: As in `markov_mse`.
        target: "regime" for the error against the current regime's stationary degree pmf, or
            "graph" for the error against the current graph's degree pmf.
        cap: The maximum number of neighbours of a pair of nodes that are
            adjacent or share a neighbour. The result is exact at `nodes - 2`. By default it is
            increased until the relative error is below 0.1%, and `NoFormulaError` is raised if that
            is too expensive. It is required if p, q or the regime chain is traced.

    Returns:
        The MSE, with the shape of `step_size`.

    >>> live_mse(p=0.5, q=1, nodes=4, generator=[[0]], step_size=0.1, rho=0).round(4)
    np.float64(0.0557)
    """
    p, q = validate_probabilities("p", p, [0, 1]), validate_probabilities("q", q, [0, 1])
    rates, regime_pmf = validate_chain(generator, rho, p=p, q=q)
    zeros = np.zeros(len(regime_pmf))
    model = p + zeros, q + zeros, validate_integer("nodes", nodes, 2)
    step_size = validate_step_size("step_size", step_size)
    target = validate_choice("target", target, ("regime", "graph"))
    if cap is not None:
        cap = validate_integer("cap", cap, maximum=_MAX_CAP)
        return _compute_truncated_live_mse(*model, rates, regime_pmf, step_size, target, cap)
    return compute_live_mse(*model, rates, regime_pmf, step_size, target)


def compute_markov_mse(
    kernels: ResultArray,
    rates: ResultArray,
    regime_pmf: ResultArray,
    step_size: ResultArray,
    max_states: int = MAX_STATES,
) -> ResultArray:
    """Return `markov_mse` without validation, for regimes with the stationary `regime_pmf`."""
    state_count = kernels.shape[0] * kernels.shape[1]
    if 4 * np.size(step_size) * state_count**3 > max_states**3:
        raise NoFormulaError(f"Solving a chain of {state_count:,} states exceeds the work limit.")
    if not is_traced(kernels, rates) and compute_sample_relaxation_time(kernels, rates) == np.inf:
        raise NoFormulaError("The sample chain does not mix, so it has no steady state.")
    return _solve_markov_mse(
        as_generator(kernels), stationary(kernels), rates, regime_pmf, step_size
    )


def compute_live_mse(
    p: ResultArray,
    q: ResultArray,
    nodes: int,
    rates: ResultArray,
    regime_pmf: ResultArray,
    step_size: ResultArray,
    target: str,
    max_states: int = MAX_STATES,
) -> ResultArray:
    """Return `live_mse` without validation, increasing `cap` until the result converges."""
    if is_traced(p, q, rates, regime_pmf):
        raise_value_error(
            "cap", None, "is not allowed with traced rates: pass `cap` to analytic.live_mse"
        )
    if not (compute_reachability(rates) @ q)[regime_pmf > 0].all():
        raise NoFormulaError(
            "The regimes are absorbed where q = 0, so the graph has no steady state."
        )

    # A regime with probability 0 may have q = 0, which would make the linear system singular.
    model = p, np.where(regime_pmf > 0, q, 1), nodes, rates, regime_pmf
    probe_step_sizes = np.geomspace(1e-6, 1, 7) if is_traced(step_size) else step_size
    max_p, exact_cap = p[regime_pmf > 0].max(), nodes - 2
    cap, errors = 8 if exact_cap > 12 else exact_cap, list[np.ndarray]()
    required_cap = max(cap, compute_degree_bound(max_p, nodes, 1e-2) // 2 - 2)
    while True:
        required_cap = min(required_cap, exact_cap)
        if required_cap > _MAX_CAP or len(p) * count_pair_states(required_cap, nodes) > max_states:
            raise NoFormulaError(
                f"Computing the graph's MSE to 0.1% exceeds the work limit for p={max_p:g}, "
                f"nodes={nodes} and {len(p)} regime(s)."
            )
        if required_cap == exact_cap:
            cap = exact_cap
        else:
            cap = cap + 2 if errors else max(cap, required_cap - 2)
        errors.append(_compute_truncated_live_mse(*model, probe_step_sizes, target, cap))
        if cap == exact_cap:
            break
        required_cap = cap + 2 * _estimate_remaining_refinements(errors, max_p)
        if required_cap == cap:
            break
    if probe_step_sizes is step_size:
        return errors[-1]
    return _compute_truncated_live_mse(*model, step_size, target, cap)


def _estimate_remaining_refinements(errors: list[np.ndarray], p: float) -> int:
    """Estimate how many more increases of `cap` by 2 bring the truncation error below 0.07%.

    `errors` has the MSEs at successive caps, which converge geometrically. Until the ratio can be
    estimated from three of them, it is bounded by max(p, 2 p^2), as for the tail of the degree pmf.
    """
    if len(errors) < 2:
        return 1
    differences = np.nan_to_num(abs(np.diff(errors, axis=0) / errors[-1]), nan=1, posinf=1)
    *previous, last = differences.reshape(len(differences), -1).max(1) + 1e-9
    ratio = np.clip(last / previous[-1] if previous else max(p, 2 * p * p), 1 / 3, 0.9)
    refinement_count = max(0, ceil(log(7e-4 * (1 - ratio) / (last * ratio), ratio)))
    return refinement_count if previous else min(refinement_count, 1)


def _compute_truncated_live_mse(
    p: ResultArray,
    q: ResultArray,
    nodes: int,
    rates: ResultArray,
    regime_pmf: ResultArray,
    step_size: ResultArray,
    target: str,
    cap: int,
) -> ResultArray:
    """Return `live_mse` for a given `cap`."""
    bins = min(nodes, 64 if cap <= 12 else 128)
    pair_pmf = compute_pair_degree_pmf(p, q, nodes, rates, regime_pmf, cap, bins)
    increments = compute_degree_increment(p, q, nodes, bins)
    targets = stationary_degrees(p, nodes, bins=bins)
    arrays = increments, targets, rates, regime_pmf, step_size, pair_pmf, float(nodes)
    regime_mse, graph_mse = _solve_live_mse(*arrays)
    return graph_mse if target == "graph" else regime_mse


@jit_float64
def _solve_markov_mse(
    increments: Array, targets: Array, rates: Array, regime_pmf: Array, step_size: Array
) -> Array:
    joint_pmf = compute_joint_pmf(increments, rates, regime_pmf)
    second_moments = joint_pmf[..., None] * jnp.eye(joint_pmf.shape[1])
    generator = compute_joint_generator(increments, rates)
    return _solve_dependent_mse(generator, joint_pmf, second_moments, targets, step_size)[0]


@jit_float64
def _solve_live_mse(*arrays: Array) -> tuple[Array, Array]:
    """Return the MSEs against the regime and graph targets, given the degree pmf of node pairs."""
    increments, targets, rates, regime_pmf, step_size, pair_pmf, nodes = arrays
    joint_pmf = compute_joint_pmf(increments, rates, regime_pmf)
    second_moments = (
        pair_pmf + (joint_pmf[..., None] * jnp.eye(joint_pmf.shape[1]) - pair_pmf) / nodes
    )
    generator = compute_joint_generator(increments, rates)
    return _solve_dependent_mse(generator, joint_pmf, second_moments, targets, step_size)


def _solve_dependent_mse(
    generator: Array, joint_pmf: Array, second_moments: Array, targets: Array, step_size: Array
) -> tuple[Array, Array]:
    """Return the MSEs against `targets[regime]` and against the pmf g that is being sampled.

    `second_moments[i]` is E[outer(g, g) 1{regime = i}].
    """
    regime_count, bins = joint_pmf.shape
    mean, weights = joint_pmf.sum(0), joint_pmf.reshape(-1, 1)
    samples = jnp.tile(jnp.eye(bins) - mean, (regime_count, 1))
    targets = jnp.repeat(targets - mean, bins, axis=0)
    second_moments -= second_moments.sum(2, keepdims=True) * mean
    second_moments = second_moments.reshape(-1, bins)
    next_means = jnp.hstack([samples, targets])
    next_means += dot(generator, next_means)
    # The rank-one shift makes the generator nonsingular. It preserves the solution only for a
    # zero-mean right-hand side, so centre that first.
    next_means = next_means - (weights * next_means).sum(0)
    shift = compute_scale(generator) * weights.T

    def compute_mse(eps: Array) -> tuple[Array, Array]:
        resolvent = eps * jnp.eye(len(generator)) + shift - (1 - eps) * generator
        solution = jnp.linalg.solve(resolvent, next_means)
        discounted_samples, discounted_targets = jnp.hsplit(solution, 2)
        lag_term = (second_moments * discounted_samples).sum()
        estimate_variance = (
            eps * ((weights * samples**2).sum() + 2 * (1 - eps) * lag_term) / (2 - eps)
        )
        regime_terms = (weights * (targets**2 - 2 * eps * samples * discounted_targets)).sum()
        graph_mse = estimate_variance - 2 * eps * lag_term + (second_moments * samples).sum()
        return estimate_variance + regime_terms, graph_mse

    regime_mse, graph_mse = lax.map(compute_mse, step_size.ravel())
    return regime_mse.reshape(step_size.shape), graph_mse.reshape(step_size.shape)
