"""Validation of user-defined functions. Each error names the argument that holds the function."""

from collections.abc import Callable
from inspect import signature
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, errors
from jax.typing import ArrayLike

from jaxgraph.core.precision import use_full_matmul_precision

_TRACING_ERRORS = (
    errors.TracerArrayConversionError,
    errors.TracerIntegerConversionError,
    errors.ConcretizationTypeError,
)


def validate_function(name: str, function: Any, *arguments: str, **keywords: Any) -> None:
    """Raise `ValueError` unless `function` accepts the positional `arguments` and `keywords`."""
    try:
        signature(function).bind(*arguments, **keywords)
    except ValueError:  # some built-ins have no signature
        pass
    except TypeError:
        hint = f"pass a function {name}({', '.join([*arguments, *keywords])})"
        message = f"{format_function(name, function)} does not have the required signature: {hint}."
        raise ValueError(message) from None


def call_user_function(
    name: str, function: Callable[..., Any], *arguments: Any, **keywords: Any
) -> Any:
    """Call `function`, and convert a JAX tracing error to a `ValueError` that names `name`."""
    try:
        with use_full_matmul_precision():
            return function(*arguments, **keywords)
    except _TRACING_ERRORS as error:
        hint = "write it with jax.numpy, with `jnp.where` for `if` and JAX arrays for tables"
        raise ValueError(f"{format_function(name, function)} cannot be traced: {hint}.") from error


def validate_output_shape[T](
    name: str, function: Any, result: T, template: Any, description: str
) -> T:
    """Return `result`, or raise `ValueError` if its shapes differ from those of `template`.

    Args:
        name: The argument that holds `function`.
        function: The function that returned `result`.
        result: A pytree of arrays.
        template: A pytree with the expected structure and shapes.
        description: What `function` must return, for the error message.
    """
    actual_shape, expected_shape = (jax.tree.map(jnp.shape, tree) for tree in (result, template))
    if actual_shape != expected_shape:
        hint = f"it must return {description}, of shape {expected_shape}"
        raise ValueError(f"{format_function(name, function)} returns shape {actual_shape}: {hint}.")
    return result


def call_scalar_function(name: str, function: Callable[..., Any], *arguments: Any) -> Any:
    """Like `call_user_function`, but also raise `ValueError` unless the result is a scalar."""
    result = call_user_function(name, function, *arguments)
    return validate_output_shape(name, function, result, 0, "a scalar")


def validate_scalar(name: str, value: Any, kinds: str, description: str) -> Array:
    """Return `value` as an array. It must be a scalar whose dtype has one of the NumPy `kinds`."""
    is_array = isinstance(value, ArrayLike)
    if is_array and jnp.shape(value) == () and jnp.result_type(value).kind in kinds:
        return jnp.asarray(value, jnp.result_type(value))  # a weak type would depend on x64 mode
    actual = f"{jnp.result_type(value)}{list(jnp.shape(value))}" if is_array else repr(value)
    raise TypeError(f"{name} is {actual}: it must be {description} scalar.")


def format_function(name: str, function: Any) -> str:
    """Return "`name`=<qualified name of `function`>", for an error message."""
    function = getattr(function, "func", function)  # of a `partial`
    return f"{name}={getattr(function, '__qualname__', function)}"
