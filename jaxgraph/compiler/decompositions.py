"""Primitives that have no rule of their own, as JAX functions of simpler primitives."""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxgraph.compiler import linalg
from jaxgraph.compiler.errors import UnsupportedError
from jaxgraph.compiler.stablehlo import call_lowered

LOWERED_PRIMITIVES = {
    *("random_bits", "random_fold_in", "random_seed", "random_split", "threefry2x32"),
    *("random_gamma", "random_poisson"),
    *("acos", "acosh", "asin", "asinh", "atan", "atanh", "cosh", "sinh"),
    *("acospi", "asinpi", "atan2pi", "atanpi", "cospi", "sinpi", "tanpi"),
    *("exp2m1", "log2p1", "nextafter", "polynomial"),
    *("erf", "erf_inv", "erfc", "bessel_i0e", "bessel_i1e", "regularized_incomplete_beta"),
    *("digamma", "igamma", "igammac", "lgamma", "polygamma", "zeta"),
}
"""The primitives whose decomposition is JAX's own, from its lowering."""

_WIDE_DTYPES = np.int64, np.uint64, np.float64, np.complex128


def decompose(equation: Any) -> Any:
    """Return a jaxpr of simpler primitives that computes `equation`, or None if there is none."""
    primitive, variables = equation.primitive, [*equation.invars, *equation.outvars]
    is_complex = any(jnp.issubdtype(x.aval.dtype, jnp.complexfloating) for x in equation.invars)
    if primitive.name in COMPLEX_FUNCTIONS and is_complex:
        function = COMPLEX_FUNCTIONS[primitive.name]
    elif primitive.name in LOWERED_PRIMITIVES:
        function = partial(_call_definition, primitive, tuple(equation.params.items()))
    elif primitive.name in DECOMPOSITIONS:
        function = partial(DECOMPOSITIONS[primitive.name], **equation.params)
    else:
        return None
    types = [jax.ShapeDtypeStruct(x.aval.shape, x.aval.dtype) for x in equation.invars]
    # The result depends on the equation alone, whichever settings apply when its kernel compiles.
    with (
        jax.enable_x64(any(x.aval.dtype in _WIDE_DTYPES for x in variables)),
        equation.ctx.manager,  # sets `jax_threefry_partitionable`
        jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), ())),
        jax.numpy_rank_promotion("allow"),
        suppress(UnsupportedError),  # the emitter reports the primitive, unless it is dead code
    ):
        return jax.make_jaxpr(function)(*types)
    return None


@partial(jax.jit, static_argnums=(0, 1))  # for its cache of traces
def _call_definition(primitive: Any, params: Any, *operands: Array) -> Any:
    return call_lowered(partial(primitive.bind, **dict(params)), *operands)


def _expand_high_level_primitive(*operands: Array, _prim: Any) -> Any:
    """Call the definition of a primitive of `jax.experimental.hijax`, such as `searchsorted`."""
    return _prim.expand(*jax.tree.unflatten(_prim.in_tree, operands))


def _map_matrices(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return `function` with a `vmap` for each axis of its operands before the last two."""

    def call(*matrices: Array, **params: Any) -> Any:
        mapped = partial(function, **params)
        for _ in matrices[0].shape[2:]:
            mapped = jax.vmap(mapped)
        return mapped(*matrices)

    return call


def _find_extremum(reduce: Callable[..., Array], x: Array, *, axes: Any, index_dtype: Any) -> Array:
    """Return the index of the first NaN, or else of the first element that equals the reduction."""
    is_extremum = (x == reduce(x, axes, keepdims=True)) | (x != x)
    indices = lax.broadcasted_iota(index_dtype, x.shape, *axes)
    return jnp.where(is_extremum, indices, x.shape[axes[0]] - 1).min(axes)


def _select_top_k(x: Array, *, k: int, axis: int, **_: Any) -> list[Array]:
    operands = ~_to_total_order(x), x, lax.broadcasted_iota("int32", x.shape, axis)
    return [lax.slice_in_dim(y, 0, k, axis=axis) for y in lax.sort(operands, axis)[1:]]


def _to_total_order(x: Array) -> Array:
    """Return integers in the order of `x`, where -NaN < -inf and -0 < 0 and inf < NaN."""
    if x.dtype.kind != "f":
        return x
    bits = x.view(f"i{x.dtype.itemsize}")
    return jnp.where(bits < 0, bits ^ jnp.iinfo(bits.dtype).max, bits)


def _convolve(x: Array, kernel: Array, *, dimension_numbers: Any, **params: Any) -> Array:
    """Return `lax.conv_general_dilated`, as the product of `kernel` with the windows of `x`."""
    if params["feature_group_count"] * params["batch_group_count"] > 1:
        raise UnsupportedError("no rule for a grouped convolution")
    x_axes, kernel_axes, output_axes = dimension_numbers
    x, kernel = x.transpose(x_axes), kernel.transpose(kernel_axes)
    pairs = zip(params["padding"], params["lhs_dilation"], strict=True)
    padding = [(0, 0, 0)] * 2 + [(*edges, dilation - 1) for edges, dilation in pairs]
    x = lax.pad(x, x.dtype.type(0), padding)
    windows = zip(kernel.shape[2:], params["window_strides"], params["rhs_dilation"], strict=True)
    for size, stride, dilation in windows:  # moves each spatial axis to the end, with its window
        starts = jnp.arange(0, x.shape[2] - (size - 1) * dilation, stride)
        x = jnp.moveaxis(x, 2, -1)[..., starts[:, None] + dilation * jnp.arange(size)]
    axes = (range(1, x.ndim, 2), range(1, kernel.ndim)), ((), ())
    result = lax.dot_general(x, kernel, axes, None, params["preferred_element_type"])
    return jnp.moveaxis(result, -1, 1).transpose(np.argsort(output_axes))


DECOMPOSITIONS: dict[str, Callable[..., Any]] = {
    "argmax": partial(_find_extremum, jnp.max),
    "argmin": partial(_find_extremum, jnp.min),
    "call_hi_primitive": _expand_high_level_primitive,
    "cholesky": _map_matrices(linalg.factor_cholesky),
    "conv_general_dilated": _convolve,
    "empty": lambda shape, dtype, **_: jnp.zeros(shape, dtype),
    "le_to": lambda x, y: _to_total_order(x) <= _to_total_order(y),
    "lt_to": lambda x, y: _to_total_order(x) < _to_total_order(y),
    "lu": _map_matrices(linalg.factor_lu),
    "top_k": _select_top_k,
    "triangular_solve": _map_matrices(linalg.solve_triangular),
}


def _exp(z: Array) -> Array:
    magnitude = jnp.exp(z.real)
    imag = jnp.where(z.imag == 0, z.imag, magnitude * jnp.sin(z.imag))
    return lax.complex(magnitude * jnp.cos(z.imag), imag)


def _expm1(z: Array) -> Array:
    real = jnp.expm1(z.real) * jnp.cos(z.imag) - 2 * jnp.sin(z.imag / 2) ** 2
    return lax.complex(real, _exp(z).imag)


def _log(z: Array, excess: Array) -> Array:
    """Return log(z). `excess` is z - 1, from which a result near 0 is accurate."""
    near_one = jnp.log1p(excess.real * (2 + excess.real) + excess.imag**2) / 2
    return lax.complex(jnp.where(abs(excess) < 0.5, near_one, jnp.log(abs(z))), jnp.angle(z))


def _sqrt(z: Array) -> Array:
    """Return the principal root, with no cancellation in either part (Kahan 1987)."""
    larger = jnp.sqrt(abs(z.real) / 2 + abs(z) / 2)
    smaller = jnp.where(z.imag == 0, 0, abs(z.imag) / (2 * larger))
    real, imag = jnp.where(z.real < 0, smaller, larger), jnp.where(z.real < 0, larger, smaller)
    return lax.complex(real, jnp.copysign(imag, z.imag))


def _power(x: Array, y: Array) -> Array:
    y = y.astype(x.dtype)
    return jnp.where(y == 0, 1, jnp.where((x == 0) & (y.real > 0), 0, jnp.exp(y * jnp.log(x))))


def _tanh(z: Array) -> Array:
    sinh, cos, sin = jnp.sinh(z.real.clip(-20, 20)), jnp.cos(z.imag), jnp.sin(z.imag)
    return lax.complex(sinh * jnp.sqrt(1 + sinh**2), sin * cos) / (sinh**2 + cos**2)


def _rotate(z: Array) -> Array:
    """Return 1j * z."""
    return lax.complex(-z.imag, z.real)


def _sin(z: Array) -> Array:
    return lax.complex(jnp.sin(z.real) * jnp.cosh(z.imag), jnp.cos(z.real) * jnp.sinh(z.imag))


def _cos(z: Array) -> Array:
    return lax.complex(jnp.cos(z.real) * jnp.cosh(z.imag), -jnp.sin(z.real) * jnp.sinh(z.imag))


COMPLEX_FUNCTIONS: dict[str, Callable[..., Array]] = {
    "cos": _cos,
    "cosh": lambda z: _cos(_rotate(z)),
    "exp": _exp,
    "exp2": lambda z: _exp(z * math.log(2)),
    "expm1": _expm1,
    "log": lambda z: _log(z, z - 1),
    "log1p": lambda z: _log(lax.complex(z.real + 1, z.imag), z),
    "logistic": lambda z: 1 / (1 + _exp(-z)),
    "pow": _power,
    "rsqrt": lambda z: 1 / _sqrt(z),
    "sign": lambda z: jnp.where(z == 0, z, z / abs(z)),
    "sin": _sin,
    "sinh": lambda z: -_rotate(_sin(_rotate(z))),
    "sqrt": _sqrt,
    "tan": lambda z: -_rotate(_tanh(_rotate(z))),
    "tanh": _tanh,
}
"""The primitives whose other definitions take only real operands."""
