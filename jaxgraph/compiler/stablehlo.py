"""JAX's own definition of a composite primitive, in terms of simpler primitives.

JAX defines `erf_inv` or `random_gamma` only by its lowering to StableHLO. So this module lowers the
primitive, and evaluates the resulting module with `lax` functions, which can be traced.
"""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.mlir import ir, passmanager
from jax.extend.mlir.dialects import stablehlo

from jaxgraph.compiler.errors import UnsupportedError
from jaxgraph.compiler.keys import unwrap_key, wrap_key

_PLATFORM = "generic"  # no lowering rule is specific to it, so none calls a library
_PIPELINE = "builtin.module(func.func(chlo-legalize-to-stablehlo))"
_MIN_FUSED_COUNT = 8  # operations

# Elementwise operations, which have the same name in `lax` unless `_LAX_NAMES` gives another.
_LAX_NAMES = {
    "and": "bitwise_and",
    "bitcast_convert": "bitcast_convert_type",
    "convert": "convert_element_type",
    "cosine": "cos",
    "divide": "div",
    "exponential": "exp",
    "exponential_minus_one": "expm1",
    "log_plus_one": "log1p",
    "maximum": "max",
    "minimum": "min",
    "multiply": "mul",
    "negate": "neg",
    "not": "bitwise_not",
    "or": "bitwise_or",
    "power": "pow",
    "remainder": "rem",
    "round_nearest_even": "round",
    "sine": "sin",
    "subtract": "sub",
    "xor": "bitwise_xor",
}
_ELEMENTWISE = {
    *_LAX_NAMES,
    *("abs", "add", "atan2", "ceil", "clamp", "compare", "complex", "exp2", "floor", "fma"),
    *("imag", "is_finite", "log", "log2", "real", "rsqrt", "select", "shift_left"),
    *("shift_right_arithmetic", "shift_right_logical", "sign", "sqrt", "tan", "tanh"),
}

type _Values = dict[Any, Array]
"""The array of each MLIR value. An array whose elements are all equal may be held as a scalar."""


def call_lowered(function: Callable[..., Any], *arguments: Array) -> Any:
    """Return `function(*arguments)`, computed by the operations that JAX lowers it to."""
    types = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in arguments]
    traced = jax.jit(function, keep_unused=True).trace(*types)
    module = traced.lower(lowering_platforms=(_PLATFORM,)).compiler_ir()
    stablehlo.register_stablehlo_passes()
    with module.context:
        passmanager.PassManager.parse(_PIPELINE).run(module.operation)
    functions: Any = ir.SymbolTable(module.operation)
    with jax.enable_x64(True):  # a definition may use 64-bit types in either mode
        results = _run_region(functions, {}, functions["main"].body, [*map(unwrap_key, arguments)])
    output_types, tree = jax.tree.flatten(traced.out_info)
    return jax.tree.unflatten(tree, map(wrap_key, results, output_types))


def _run_region(
    functions: Any, captures: _Values, region: Any, arguments: Sequence[Array]
) -> list[Array]:
    """Return the results of `region`. Elementwise operations are deferred, so that they fuse."""
    (block,), deferred = region.blocks, list[Any]()
    *operations, terminator = block.operations
    values = captures | _bind(block.arguments, arguments)

    def flush() -> None:
        values.update(_run_fused(deferred, values))
        deferred.clear()

    for operation in operations:
        name, is_ready = _get_name(operation), all(x in values for x in operation.operands)
        is_scalar = is_ready and not any(values[x].shape for x in operation.operands)
        if name in _ELEMENTWISE and is_scalar:
            values[operation.result] = _apply_elementwise(operation, values)
        elif name in _ELEMENTWISE:
            if deferred and operation.result.type.shape != deferred[0].result.type.shape:
                flush()
            deferred.append(operation)
        elif name == "broadcast_in_dim" and is_scalar:
            values[operation.result] = values[operation.operand]
        else:
            if not is_ready or len(operation.regions):
                flush()
            results = _apply_operation(functions, operation, values)
            values |= _bind(operation.results, jax.tree.leaves(results))
    flush()
    return _load(terminator.operands, values)


def _run_fused(operations: list[Any], values: _Values) -> _Values:
    """Return the results of elementwise `operations` of one shape that other operations use.

    A long sequence, such as Threefry's rounds, becomes one loop. Otherwise the emitter would give
    each intermediate array with two uses a loop and a buffer of its own.
    """
    inputs = [*dict.fromkeys(x for y in operations for x in y.operands if x in values)]
    results = [x.result for x in operations]
    outputs = [x for x in results if any(use.owner not in operations for use in x.uses)]

    def compute_outputs(variables: list[Any], arrays: list[Array]) -> list[Array]:
        scope = values | dict(zip(variables, arrays, strict=True))
        for operation in operations:
            scope[operation.result] = _apply_elementwise(operation, scope)
        return [scope[x] for x in outputs]

    if len(operations) < _MIN_FUSED_COUNT:
        return _bind(outputs, compute_outputs(inputs, _load(inputs, values)))
    mapped = [x for x in inputs if values[x].shape]
    columns = lax.map(partial(compute_outputs, mapped), [values[x].ravel() for x in mapped])
    return _bind(outputs, [x.reshape(results[0].type.shape) for x in columns])


def _apply_elementwise(operation: Any, values: _Values) -> Array:
    name, operands = _get_name(operation), [values[x] for x in operation.operands]
    options: list[Any] = []
    if name == "compare":
        name = stablehlo.ComparisonDirectionAttr(operation.comparison_direction).value.lower()
    elif name in ("convert", "bitcast_convert"):
        options = [_get_dtype(operation.result)]
    elif name == "round_nearest_even":
        options = [lax.RoundingMethod.TO_NEAREST_EVEN]
    return getattr(lax, _LAX_NAMES.get(name, name))(*operands, *options)


def _apply_operation(functions: Any, operation: Any, values: _Values) -> Any:
    """Return the result or results of an `operation` that is not elementwise."""
    operands, result = _load(operation.operands, values), operation.results[0]
    match _get_name(operation), operands:
        case "constant", _ if _get_dtype(result).kind != "c":  # MLIR's bindings cannot read those
            array = np.array(operation.value, _get_dtype(result))
            return array.ravel()[0] if operation.value.is_splat else jnp.asarray(array)
        case "iota", _:
            axis = operation.iota_dimension.value
            return lax.broadcasted_iota(_get_dtype(result), result.type.shape, axis)
        case "sharding_constraint", [x]:
            return x
        case "reshape", [x]:
            return x.reshape(result.type.shape)
        case "broadcast_in_dim", [x]:
            return lax.broadcast_in_dim(x, result.type.shape, [*operation.broadcast_dimensions])
        case "transpose", [x]:
            return x.transpose([*operation.permutation])
        case "concatenate", _:
            return lax.concatenate(operands, operation.dimension.value)
        case "slice", [x]:
            limits = operation.start_indices, operation.limit_indices, operation.strides
            return lax.slice(x, *map(list, limits))
        case "dynamic_slice", [x, *starts]:
            return lax.dynamic_slice(x, starts, result.type.shape, allow_negative_indices=False)
        case "dynamic_update_slice", [x, update, *starts]:
            return lax.dynamic_update_slice(x, update, starts, allow_negative_indices=False)
        case "gather", [x, indices]:
            axes = stablehlo.GatherDimensionNumbers(operation.dimension_numbers)
            numbers = lax.GatherDimensionNumbers._make(
                tuple(getattr(axes, name)) for name in lax.GatherDimensionNumbers._fields
            )
            return lax.gather(x, indices, numbers, [*operation.slice_sizes], mode="clip")
        case "reduce", [x, initial] if _get_name(operation.body.blocks[0].operations[0]) == "or":
            return x.any([*operation.dimensions]) | initial
        case "call", _:
            return _run_region(functions, {}, functions[operation.callee.value].body, operands)
        case "while", _:
            condition, body = (
                partial(_run_region, functions, values, x) for x in operation.regions
            )
            return lax.while_loop(lambda carry: condition(carry)[0], body, operands)
    raise UnsupportedError(f"no rule for {operation.operation.name}")


def _bind(variables: Sequence[Any], arrays: Sequence[Array]) -> _Values:
    pairs = zip(variables, arrays, strict=True)
    return {variable: x.reshape(()) if x.size == 1 else x for variable, x in pairs}


def _load(variables: Sequence[Any], values: _Values) -> list[Array]:
    return [jnp.broadcast_to(values[x], x.type.shape) for x in variables]


def _get_name(operation: Any) -> str:
    """Return the name of `operation` without its dialect."""
    return operation.operation.name.partition(".")[2]


def _get_dtype(variable: Any) -> np.dtype:
    """Convert the element type of `variable`, such as `ui32` or `complex<f32>`."""
    name = str(variable.type.element_type)
    kind, bits = name[0], int(re.sub(r"\D", "", name))
    return np.dtype("bool" if bits == 1 else f"{kind}{bits // (4 if kind == 'c' else 8)}")
