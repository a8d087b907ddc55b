"""`call_kernel`, a JAX primitive that runs a function as native code.

Each enclosing `vmap` adds an axis to the kernel's grid. The code is generated when JAX lowers the
primitive, which is when the whole grid and the device's platform are known.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_batching import sequential_vmap
from jax.extend.core import Primitive, jaxprs_in_params
from jax.interpreters import ad, batching, mlir

from jaxgraph.compiler.errors import UnsupportedError, warn_of_fallback
from jaxgraph.compiler.keys import unwrap_key, wrap_key
from jaxgraph.compiler.program import REF_ACCESSES
from jaxgraph.compiler.signature import Signature
from jaxgraph.core.derivatives import compute_sparse_jvp
from jaxgraph.core.precision import use_full_matmul_precision

_MAX_TRANSPOSED_SIZE = 1024

_kernel_p = Primitive("kernel")
_kernel_p.multiple_results = True


def call_kernel(function: Callable[..., tuple[Any, Any]], state: Any, *arguments: Any) -> Any:
    """Return `function(state, *arguments)`, which is a new state and any other outputs.

    The new state has the types of the old one, and overwrites it. If the compiler has no rule for
    something in `function`, XLA runs it instead, after a `FallbackWarning`. Derivatives always run
    in XLA.
    """
    if not jax.config.jax_disable_jit:
        name = function.__name__
        signature, inputs, output_tree = _trace_function(function, name, state, arguments)
        if not (effect := _find_side_effect(signature.jaxpr)):
            return jax.tree.unflatten(output_tree, _kernel_p.bind(*inputs, signature=signature))
        warn_of_fallback(f"{effect} has a side effect", "remove it, and return the values instead")
    with use_full_matmul_precision():
        return function(state, *arguments)


def call_ref_kernel(function: Callable[..., Any], state: Any, *arguments: Any) -> tuple[Any, Any]:
    """Like `call_kernel`, but `function` gets Refs, writes to those of `state` and returns outputs.

    The scalars among `arguments` stay values.

    >>> def increment(counts, index):
    ...     counts[index] += 1
    >>> call_ref_kernel(increment, jnp.zeros(3, "int32"), 1)
    (Array([0, 1, 0], dtype=int32), None)
    """

    def call_with_refs(state: Any, *arguments: Any) -> tuple[Any, Any]:
        refs = jax.tree.map(jax.new_ref, state)
        arguments = jax.tree.map(lambda x: jax.new_ref(x) if x.ndim else x, arguments)
        outputs = function(refs, *arguments)
        return jax.tree.map(jax.ref.freeze, refs), outputs

    name = function.__name__
    signature, inputs, output_tree = _trace_function(call_with_refs, name, state, arguments)
    return jax.tree.unflatten(output_tree, _kernel_p.bind(*inputs, signature=signature))


def vectorize(function: Callable[..., Any], *arrays: Any) -> Any:
    """Return `jax.vmap(function)(*arrays)` from one kernel, which computes each element once."""

    def map_elements(_: None, *elements: Any) -> tuple[None, Any]:
        return None, function(*elements)

    return jax.vmap(partial(call_kernel, map_elements, None))(*arrays)[1]


def call_in_xla(signature: Signature, *inputs: Array) -> list[Array]:
    """Compute a kernel's outputs with XLA's own loops and `vmap`."""
    function: Any = partial(jax.core.eval_jaxpr, signature.jaxpr, ())
    if signature.jaxpr.effects:  # `vmap` rejects a write to a Ref in a batched branch
        function = sequential_vmap(function)
    for axis in signature.grid:
        function = jax.vmap(function, axis.input_axes, list(axis.output_axes))
    return function(*inputs)


def _trace_function(
    function: Callable[..., Any], name: str, state: Any, arguments: Any
) -> tuple[Signature, list[Any], Any]:
    """Return the signature, flat inputs and output structure. Captured arrays are inputs too."""
    operands = jax.tree.map(jnp.asarray, (state, *arguments))
    types = jax.tree.map(_get_unvarying_type, operands)
    with jax.disable_jit(False), use_full_matmul_precision():
        closed, outputs = jax.make_jaxpr(function, return_shape=True)(*types)
    old, new = (jax.tree.map(_get_type, x) for x in (types[0], outputs[0]))
    if old != new and any(x.weak_type for x in jax.tree.leaves(types[0])):
        promoted_state = jax.tree.map(_promote_weak_type, operands[0], new)
        return _trace_function(function, name, promoted_state, arguments)
    if old != new:
        raise TypeError(
            f"{name} changes its state from {old} to {new}: return the same shapes and dtypes."
        )
    jaxpr = closed.replace(constvars=[], invars=[*closed.invars, *closed.constvars])
    constants = (x if isinstance(x, jax.Ref) else jnp.asarray(x) for x in closed.consts)
    inputs = [*jax.tree.leaves(operands), *constants]
    return Signature(name, jaxpr, len(jax.tree.leaves(state))), inputs, jax.tree.structure(outputs)


def _find_side_effect(jaxpr: Any) -> str | None:
    """Return what has an effect outside `jaxpr`, if anything does. Its own Refs have none."""

    def list_primitives(jaxpr: Any) -> Iterator[str]:
        for equation in (x for x in jaxpr.eqns if x.effects):
            bodies = [*jaxprs_in_params(equation.params)]
            yield from (x for body in bodies for x in list_primitives(body))
            if not bodies and equation.primitive.name not in REF_ACCESSES:
                yield f"the primitive {equation.primitive.name}"

    if any(isinstance(x, jax.ref.AbstractRef) for x in jaxpr.in_avals):
        return "a captured Ref"
    return next(list_primitives(jaxpr), None)


def _promote_weak_type(array: Array, expected: jax.ShapeDtypeStruct) -> Array:
    """Cast a weakly typed state, such as the Python integer 0, to `expected`, as JAX's loops do."""
    return array.astype(expected.dtype) if array.weak_type else array


def _get_type(array: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(array.shape, array.dtype)


def _get_unvarying_type(array: Array) -> Any:
    """Return the type without `shard_map`'s varying axes, so a loop carry can be a constant."""
    aval = jax.typeof(array)
    return jax.core.ShapedArray(aval.shape, aval.dtype, aval.weak_type, sharding=aval.sharding)


@_kernel_p.def_impl
def _run_eagerly(*inputs: Array, signature: Signature) -> list[Array]:
    with jax.disable_jit(False):
        return jax.jit(partial(_kernel_p.bind, signature=signature))(*inputs)


@_kernel_p.def_abstract_eval
def _infer_outputs(*inputs: Any, signature: Signature) -> list[Any]:
    """Under `shard_map`, each output varies over every mesh axis that any input does."""
    first = max(inputs, key=lambda x: len(x.sharding.mesh.axis_names))  # a constant has no mesh
    axes = frozenset().union(*(x.manual_axis_type.varying for x in inputs))
    options = {
        "manual_axis_type": first.manual_axis_type.update(varying=axes),
        "sharding": first.sharding.update(spec=jax.P()),
    }
    pairs = zip(signature.get_output_shapes(), signature.jaxpr.out_avals, strict=True)
    return [jax.core.ShapedArray(shape, x.dtype, x.weak_type, **options) for shape, x in pairs]


def _batch_kernel(inputs: Sequence[Array], axes: Sequence[Any], *, signature: Signature) -> Any:
    """The `vmap` rule: add an axis to the kernel's grid."""
    size = next(x.shape[axis] for x, axis in zip(inputs, axes, strict=True) if axis is not None)
    inputs, axes = list(inputs), list(axes)
    if any(any(jax.typeof(x).sharding.spec) for x in inputs):  # only XLA partitions explicit axes
        warn_of_fallback("a `vmap` axis is explicitly sharded", "map over devices with `shard_map`")
        outputs = jax.vmap(partial(call_in_xla, signature), tuple(axes))(*inputs)
        return outputs, [0] * len(outputs)
    for index in range(signature.state_count):  # each element of the grid needs its own state
        if axes[index] is None:
            inputs[index], axes[index] = jax.lax.broadcast(inputs[index], [size]), 0
    for index in range(signature.state_count, len(inputs)):
        x, axis = inputs[index], axes[index]
        if axis is not None and not signature.grid and x.size <= size * _MAX_TRANSPOSED_SIZE:
            inputs[index], axes[index] = jnp.moveaxis(x, axis, -1), x.ndim - 1  # adjacent lanes
    signature = signature.add_axis(size, axes)
    return _kernel_p.bind(*inputs, signature=signature), signature.grid[-1].output_axes


def _differentiate_kernel(primals: Sequence[Array], tangents: Any, *, signature: Signature) -> Any:
    """The JVP rule: differentiate in XLA, unless no output is floating-point."""

    def make_zero(output: Array) -> Any:
        return ad.Zero(jax.typeof(output).to_tangent_aval())

    if not any(jnp.issubdtype(x.dtype, jnp.inexact) for x in signature.get_output_types()):
        outputs = _kernel_p.bind(*primals, signature=signature)
        return outputs, [*map(make_zero, outputs)]
    outputs, output_tangents = compute_sparse_jvp(
        partial(call_in_xla, signature), primals, tangents
    )
    pairs = zip(outputs, output_tangents, strict=True)
    return outputs, [make_zero(x) if dx.dtype == jax.dtypes.float0 else dx for x, dx in pairs]


def _lower_kernel(platform: str | None, context: Any, *inputs: Any, signature: Signature) -> Any:
    """The lowering rule: call the compiled kernel, or fall back to XLA if it is unsupported."""
    from jaxgraph.compiler.backends import compile_kernel  # loads LLVM

    function: Any = partial(call_in_xla, signature)
    try:
        if math.prod(signature.grid_shape):  # an empty grid needs no code
            function = partial(_launch_on_words, compile_kernel(signature, platform), signature)
    except UnsupportedError as error:
        warn_of_fallback(str(error), "use only the operations, types and sizes in docs/kernels.md")
    return mlir.lower_fun(function, multiple_results=True)(context, *inputs)


def _launch_on_words(launch: Callable[..., Any], signature: Signature, *inputs: Array) -> Any:
    """Call `launch`, which takes and returns each `jax.random` key as its uint32 words."""
    return [*map(wrap_key, launch(*map(unwrap_key, inputs)), signature.jaxpr.out_avals)]


batching.primitive_batchers[_kernel_p] = _batch_kernel
ad.primitive_jvps[_kernel_p] = _differentiate_kernel
for _platform in "cpu", "cuda", None:
    mlir.register_lowering(_kernel_p, partial(_lower_kernel, _platform), platform=_platform)
