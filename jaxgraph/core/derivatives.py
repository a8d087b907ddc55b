"""Control over how a function is differentiated."""

from collections.abc import Callable
from functools import partial
from math import isqrt
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero
from jax.interpreters import ad

from jaxgraph.core.precision import is_traced, use_full_matmul_precision


def call_with_derivative(
    function: Callable[..., Any], differentiable: Callable[..., Any], *arguments: Any
) -> Any:
    """Return `function(*arguments)`, but run the equivalent `differentiable` for a derivative.

    Either may close over tracers, which `jax.custom_jvp` alone does not allow.
    """
    primal, outputs = jax.make_jaxpr(function, return_shape=True)(*arguments)
    alternative = jax.make_jaxpr(differentiable)(*arguments)
    inputs, tree = jax.tree.flatten([primal.consts, alternative.consts, jax.tree.leaves(arguments)])

    def evaluate_jaxpr(index: int, *inputs: Any) -> list[Array]:
        *constants, leaves = jax.tree.unflatten(tree, inputs)
        results = jax.core.eval_jaxpr((primal, alternative)[index].jaxpr, constants[index], *leaves)
        # `vmap` must batch the same results of both, so each depends on every input.
        empty_slices = [x.ravel()[:0] for x in inputs if is_traced(x)]
        never = jnp.array([(x != x).any() for x in empty_slices], bool).any()
        return [jnp.where(never, jnp.zeros_like(x), x) for x in results]

    call: Any = jax.custom_jvp(partial(evaluate_jaxpr, 0))
    call.defjvp(partial(compute_sparse_jvp, partial(evaluate_jaxpr, 1)), symbolic_zeros=True)
    return jax.tree.unflatten(jax.tree.structure(outputs), call(*inputs))


def compute_sparse_jvp(
    function: Callable[..., Any], primals: Any, tangents: Any
) -> tuple[Any, Any]:
    """Like `jax.jvp`, but treat each input whose tangent is a symbolic zero as a constant."""
    perturbed = {i: x for i, x in enumerate(tangents) if not isinstance(x, SymbolicZero | ad.Zero)}

    def call_perturbed(variables: dict[int, Array]) -> Any:
        return function(*(variables.get(i, x) for i, x in enumerate(primals)))

    with use_full_matmul_precision():  # a user's `custom_jvp` rule is traced only now
        return jax.jvp(call_perturbed, [{i: primals[i] for i in perturbed}], [perturbed])


def forbid_derivative(array: Any, message: str) -> Any:
    """Return `array`, and raise `ValueError(message)` if it is differentiated."""

    def raise_error(*_: Any) -> Any:
        raise ValueError(message)

    identity = jax.custom_jvp(lambda x: x)
    identity.defjvp(raise_error)
    return identity(array) if is_traced(array) else array


def scan_with_checkpoints[T](
    step: Callable[[T, Any], tuple[T, Any]], carry: T, rows: Any, length: int | None = None
) -> tuple[T, Any]:
    """Like `lax.scan`, but reverse mode stores O(sqrt(`length`)) carries and intermediate values.

    It runs each step twice.
    """
    length = length or len(jax.tree.leaves(rows)[0])
    root = isqrt(length)
    size = next((n for n in range(root, root // 4, -1) if length % n == 0), root)
    group_count = -(-length // size)

    def split_into_groups(array: Array) -> Array:
        padding = [(0, -length % size)] + [(0, 0)] * (array.ndim - 1)
        return jnp.pad(array, padding).reshape(group_count, size, *array.shape[1:])

    def step_unless_padding(carry: T, inputs: Any) -> tuple[T, Any]:
        index, row = inputs
        if length % size == 0:
            return step(carry, row)
        types = jax.eval_shape(step, carry, row)[1]
        zeros = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), types)
        return lax.cond(index < length, step, lambda carry, _: (carry, zeros), carry, row)

    @partial(jax.checkpoint, prevent_cse=False)
    def run_group(carry: T, group: Any) -> tuple[T, Any]:
        return lax.scan(step_unless_padding, carry, (size * group[0] + jnp.arange(size), group[1]))

    groups = jnp.arange(group_count), jax.tree.map(split_into_groups, rows)
    carry, outputs = lax.scan(run_group, carry, groups)
    return carry, jax.tree.map(
        lambda x: x.reshape(group_count * size, *x.shape[2:])[:length], outputs
    )
