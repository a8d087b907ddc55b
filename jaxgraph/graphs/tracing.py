"""Validation and tracing of users' rules and samplers."""

import zlib
from collections.abc import Callable, Collection
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jaxgraph.core.generator import RandomGenerator
from jaxgraph.core.precision import is_traced
from jaxgraph.core.streams import UInt64Pair
from jaxgraph.core.user_code import UserCode
from jaxgraph.core.user_functions import call_user_function, format_function
from jaxgraph.core.validation import validate_condition, validate_finite_array, validate_mapping


def validate_parameters(parameters: Any, ndim: Collection[int]) -> dict[str, Any]:
    """Return finite arrays by name. Integers stay integers, so that they can bound a loop."""
    validate_mapping("parameters", parameters, "{'p': 0.5}")

    def validate_value(name: str, value: Any) -> Any:
        array = validate_finite_array(name, value, ndim)
        if (jnp if is_traced(value) else np).asarray(value).dtype.kind == "f":
            return array
        problem = "does not fit in 32 bits: pass a float"
        return validate_condition(abs(array) < 2**31, name, array, problem).astype("int32")

    return {name: validate_value(name, value) for name, value in parameters.items()}


def call_graph_function(name: str, function: Partial, *arguments: Any, **parameters: Any) -> Any:
    """Call a user's `function` in 32-bit mode, so that x64 mode changes no graph."""
    for key, value in parameters.items():
        parameters[key] = jnp.asarray(value, "float32" if value.dtype.kind == "f" else "int32")
    try:
        with jax.enable_x64(False):
            return call_user_function(name, function, *arguments, **parameters)
    except Exception as error:
        if format_function(name, function) in str(error):
            raise
        raise ValueError(f"In {format_function(name, function)}: {error}") from error


def trace_graph_function(
    name: str,
    function: Callable[..., Any],
    call: Callable[..., Any],
    make_graph: Callable[[Any], Any],
    *arguments: Any,
) -> tuple[UserCode, frozenset[str]]:
    """Identify `function` by the trace of `call(function, graph, rng, *arguments)`.

    Also return the names of the storage's members that it uses.
    """
    members = list[str]()

    def call_for_trace(function: Partial, key: UInt64Pair, *arguments: Any) -> Any:
        storage = _SymbolicStorage(members)
        return call(function, make_graph(storage), RandomGenerator(key), *arguments)

    code = UserCode.from_trace(
        name, Partial(function), call_for_trace, UInt64Pair.from_int(0), *arguments
    )
    if any(x.startswith(("debug_", "io_callback")) for x in code.identity.primitives):
        hint = "to inspect the graph, call the source's `step` and read `state.graph`"
        problem = "has a side effect such as printing, which a kernel cannot run"
        raise ValueError(f"{format_function(name, function)} {problem}: {hint}.")
    return code, frozenset(members)


class _SymbolicStorage:
    """Replaces a `PagedGraph`. Its trace is far shorter, and still identifies every call."""

    def __init__(self, members: list[str]) -> None:
        self._members, self._log = members, jax.new_ref(jnp.int32(0))

    def __getattr__(self, name: str) -> Any:
        def log_call(*arguments: Any) -> Any:
            self._log[...] += zlib.crc32(name.encode()) >> 1
            for argument in arguments:
                if callable(argument):
                    argument = argument() if name == "sample_edge" else argument(self._log[...])
                for leaf in jax.tree.leaves(argument):
                    self._log[...] += 0 if isinstance(leaf, str) else jnp.int32(leaf)
            result: Array = self._log[...]
            if name == "sample_edge":
                return result, self._log[...]
            return result > 0 if name in ("add_edge", "remove_edge", "remove_node") else result

        self._members.append(name)
        return log_call() if name.endswith("_count") else log_call
