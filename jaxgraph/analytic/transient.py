"""The expected degree pmf at any step, with regime switching and growth."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxgraph.analytic.degrees import compute_degree_increment, make_copy_degree_pmf
from jaxgraph.analytic.markov import (
    as_generator,
    compute_joint_generator,
    compute_power_increment,
    dot,
    pad_to_length,
    validate_chain,
)
from jaxgraph.core.precision import is_traced, jit_float64
from jaxgraph.core.types import ArrayLike, ResultArray
from jaxgraph.core.validation import (
    NoFormulaError,
    raise_value_error,
    validate_broadcast,
    validate_condition,
    validate_finite_array,
    validate_integer,
    validate_pmfs,
    validate_probabilities,
)

_MAX_MULTIPLICATIONS = 1e12  # about a minute


def expected_degrees(
    p: ArrayLike,
    q: ArrayLike,
    r: ArrayLike = 0.0,
    *,
    nodes: int,
    steps: Any,
    start: ArrayLike | None = None,
    generator: ArrayLike = ((0,),),
    rho: ArrayLike = 1.0,
    initial: ArrayLike | None = None,
    regimes: Sequence[int] | None = None,
    spare_newborn: bool = False,
    by_regime: bool = False,
    bins: int | None = None,
) -> ResultArray:
    """Return a graph's expected degree pmf after `steps` steps.

    Each step applies the linear kernels of node deletion and duplication to the joint pmf of
    regime, graph size and degree. `NoFormulaError` is raised if that would take more than about a
    minute.

    Args:
        p, q, r: The probabilities of copying an edge, replacing a node and adding a node: scalars,
            or one per regime.
        nodes: The initial number of nodes.
        steps: An integer or an array of them, not traced. The cost is O(log steps) if r = 0 and
            `regimes` is None.
        start: The initial degree pmf. The default is that of a ring.
        generator, rho: The regimes follow the kernel I + rho Q, where Q is `generator`.
        initial: The pmf of the initial regime. The default is the stationary pmf.
        regimes: The regime at each step from 0 to the largest of `steps`, in place of a chain.
        spare_newborn: Whether a node is protected from deletion in the step that adds it.
        by_regime: Return the joint pmf of regime and degree, with a regime axis before the last.
        bins: The number of degrees to return. The default omits less than 1e-13 of the mass. With
            traced rates it is required, and the chain is truncated there, so it must cover nearly
            all the mass.

    Returns:
        The pmf, with shape [..., degree] for `steps` of shape [...].

    >>> expected_degrees(p=0.5, q=0, r=1, nodes=2, steps=1).round(3)
    array([0.   , 0.333, 0.667])
    """
    graph_rates = {
        x: validate_probabilities(x, v, [0, 1]) for x, v in zip("pqr", (p, q, r), strict=True)
    }
    nodes = validate_integer(
        "nodes", nodes, 1 if np.all(is_traced(r) or graph_rates["r"] == 1) else 2
    )
    steps = validate_finite_array("steps", steps)
    output_steps = np.reshape([validate_integer("steps", n, 0, 2**53) for n in steps.ravel()], -1)
    last_step, regime_path = int(output_steps.max()), None
    if regimes is None:
        rates, initial = validate_chain(generator, rho, initial, **graph_rates)
    else:
        validate_broadcast(**graph_rates)
        regime_count = max(x.size for x in graph_rates.values())
        regime_path = validate_finite_array("regimes", regimes, [1])[: last_step + 1]
        is_valid = len(regime_path) > last_step and np.isin(regime_path, range(regime_count)).all()
        problem = f"must contain at least {last_step + 1} integers from 0 to {regime_count - 1}"
        validate_condition(is_valid, "regimes", regime_path, problem)
        rates = np.zeros((regime_count, regime_count))
        initial = np.eye(regime_count)[int(regime_path[0])]
    p, q, r = (x + np.zeros(len(initial)) for x in graph_rates.values())
    start = np.eye(3)[min(2, nodes - 1), :nodes] if start is None else start
    start = validate_pmfs("start", start, [1])
    validate_condition(len(start) <= nodes, "start", start, f"must have at most {nodes} entries")
    is_fixed_size = not is_traced(graph_rates["r"]) and not graph_rates["r"].any()
    max_bins = nodes if is_fixed_size else nodes + last_step

    def solve_truncated(size: int) -> ResultArray:
        joint_pmf = initial[:, None] * pad_to_length(start[:size], size)
        if is_fixed_size and regime_path is None:
            _validate_work_limit(joint_pmf.size**3 * 2 * last_step.bit_length() * len(output_steps))
            increments = compute_degree_increment(p, q, nodes, size)
            return _propagate_by_matrix_power(increments, rates, joint_pmf, output_steps)
        always_grows = not is_traced(graph_rates["r"]) and bool(np.all(graph_rates["r"] == 1))
        size_count = 1 if is_fixed_size or always_grows else last_step + 1
        _validate_work_limit(last_step * (1e4 + 3 * size_count * joint_pmf.size * size))
        unique_steps, inverse_indices = np.unique(output_steps, return_inverse=True)
        output_rows = np.full(last_step + 1, len(unique_steps))
        output_rows[unique_steps] = range(len(unique_steps))
        static_options = {
            "output_count": len(unique_steps),
            "size_count": size_count,
            "always_grows": always_grows,
            "spare_newborn": spare_newborn,
        }
        schedule = -np.ones(last_step + 1) if regime_path is None else regime_path
        arrays = p, q, r, nodes, rates, schedule, joint_pmf, output_rows
        return _propagate_stepwise(*arrays, **static_options)[inverse_indices]

    if is_traced(p, q, r, rates, initial, start):
        if bins is None:
            raise_value_error("bins", bins, "is not allowed with traced rates: pass an integer")
        pmfs = solve_truncated(min(validate_integer("bins", bins), max_bins))
    else:
        size = min(max(64, 2 * len(np.trim_zeros(start, "b"))), max_bins)
        pmfs = solve_truncated(size)
        while size < max_bins and pmfs[..., -size // 8 :].sum((1, 2)).max() > 1e-13:
            size = min(2 * size, max_bins)
            pmfs = solve_truncated(size)
    if bins is not None:
        pmfs = pad_to_length(pmfs[..., : validate_integer("bins", bins)], bins)
    pmfs = pmfs if by_regime else pmfs.sum(1)
    return pmfs.reshape(np.shape(steps) + pmfs.shape[1:])


def _validate_work_limit(multiplication_count: float) -> None:
    if multiplication_count > _MAX_MULTIPLICATIONS:
        raise NoFormulaError(
            f"The expected degree distribution requires {multiplication_count:.1e} "
            f"multiplications, above the limit of {_MAX_MULTIPLICATIONS:.0e}: decrease `steps`. "
            "With growth, the cost increases with p, and is quadratic in `steps` unless r = 1."
        )


@jit_float64
def _propagate_by_matrix_power(
    increments: Array, rates: Array, joint_pmf: Array, output_steps: Array
) -> Array:
    """Return the pmf [output step, regime, degree] of a fixed-size graph."""
    generator, flat_pmf = compute_joint_generator(increments, rates), joint_pmf.ravel()
    pmfs = lax.map(
        lambda n: flat_pmf + dot(flat_pmf, compute_power_increment(generator, n, as_generator)),
        output_steps,
    )
    return jnp.maximum(pmfs, 0).reshape(-1, *joint_pmf.shape)


@jit_float64
def _propagate_stepwise(
    *arrays: Array, output_count: int, size_count: int, always_grows: bool, spare_newborn: bool
) -> Array:
    """Return the pmf [output, regime, degree] by iterating on the pmf [regime, size, degree].

    If `always_grows`, the size is determined by the step, and its axis has length 1. `schedule[n]`
    is the regime at step n, or -1 to follow `rates`. Step n is stored in row `output_rows[n]`, if
    that is below `output_count`.
    """
    p, q, r, nodes, rates, schedule, joint_pmf, output_rows = arrays
    regime_count, bins = joint_pmf.shape
    copy_pmfs = jax.vmap(lambda p: jax.vmap(make_copy_degree_pmf(p, bins + 1))(jnp.arange(bins)))(p)
    apply_step = jax.vmap(partial(_apply_graph_step, spare_newborn), (0, 0, 0, 0, None))

    def step(carry: Any, n: Array) -> tuple[Any, None]:
        pmfs, outputs = carry
        sizes = nodes + always_grows * n + jnp.arange(size_count)[:, None]
        without_growth, pmfs = apply_step(pmfs, p, q, copy_pmfs, sizes)
        if not always_grows:
            growth_rate = r[:, None, None]
            pmfs = (1 - growth_rate) * without_growth + growth_rate * jnp.roll(pmfs, 1, 1)
        scheduled_regime = jnp.arange(regime_count) == schedule[n + 1]
        kernel = jnp.where(scheduled_regime.any(), scheduled_regime, jnp.eye(regime_count) + rates)
        pmfs = jnp.tensordot(kernel.T, pmfs, 1, precision="highest")
        return (pmfs, outputs.at[output_rows[n + 1].astype(int)].set(pmfs.sum(1))), None

    initial_pmfs = jnp.zeros((regime_count, size_count, bins)).at[:, 0].set(joint_pmf)
    outputs = jnp.broadcast_to(joint_pmf, (output_count, regime_count, bins))
    return lax.scan(step, (initial_pmfs, outputs), jnp.arange(len(output_rows) - 1))[0][1]


def _apply_graph_step(
    spare_newborn: bool, pmf: Array, p: Array, q: Array, copy_pmf: Array, size: Array
) -> tuple[Array, Array]:
    """Return the degree pmf after a step without growth, and after a step with growth."""
    k = jnp.arange(pmf.shape[-1])

    def shift_mass(flow: Array, offset: int) -> Array:
        """Return the change when `flow` moves by `offset` degrees, staying within the bins."""
        flow = jnp.where((k + offset >= 0) & (k + offset < len(k)), flow, 0)
        return jnp.roll(flow, offset, -1) - flow

    def compute_child_pmf(pmf: Array) -> Array:
        child_pmf = dot(pmf, copy_pmf)
        return child_pmf[..., :-1].at[..., -1].add(child_pmf[..., -1])

    def duplicate(pmf: Array, size: Array) -> Array:
        total = size * pmf + shift_mass(pmf * (1 + p * k), 1) + compute_child_pmf(pmf)
        # Rounding errors at degrees above `size` would be amplified, so set them to 0.
        return jnp.where(k <= size, total, 0) / (size + 1)

    def replace(pmf: Array, size: Array) -> Array:
        return duplicate(pmf + shift_mass(pmf * k, -1) / jnp.maximum(size - 1, 1), size - 1)

    without_growth, with_growth = (1 - q) * pmf + q * replace(pmf, size), duplicate(pmf, size)
    if not spare_newborn:
        return without_growth, (1 - q) * with_growth + q * replace(with_growth, size + 1)
    # A surviving old node may gain an edge to the new node, and may lose one to the deleted node,
    # which is another old node.
    survivor_mass, child_pmf = pmf * (size - 1), compute_child_pmf(pmf)
    gaining_mass = survivor_mass * (1 + p * k) / size
    old_node_mass = (
        survivor_mass
        + shift_mass(gaining_mass, 1)
        + shift_mass(pmf * k * (1 - (1 + p * k) / size), -1)
    )
    old_node_mass -= shift_mass(pmf * k * (1 + p * k) / size, 1)
    survivor_pmf = (old_node_mass + child_pmf + shift_mass(child_pmf * k, -1) / size) / size
    return without_growth, (1 - q) * with_growth + q * duplicate(survivor_pmf, size)
