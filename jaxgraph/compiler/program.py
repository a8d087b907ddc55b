"""A jaxpr as a `Program`: calls are inlined, dead code is removed, and invariants are hoisted."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from jax.extend.core import Literal

from jaxgraph.compiler.errors import UnsupportedError

_CALLS = {"jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "remat2", "checkpoint"}
_REF_WRITES = {"swap", "addupdate"}
_REF_ACCESSES = {"new_ref", "get", "freeze", *_REF_WRITES}
_DTYPES = {np.dtype(code) for code in "?bBhHiIqQfdFD"}


@dataclass(eq=False)
class Variable:
    """An array or a Ref. It `is_varying` if its value can differ between lanes."""

    shape: tuple[int, ...]
    dtype: np.dtype
    constant: np.ndarray | None = None
    is_varying: bool = False
    is_written: bool = False  # if it is a Ref

    @classmethod
    def from_aval(cls, aval: Any, constant: Any = None) -> "Variable":
        if not isinstance(getattr(aval, "dtype", None), np.dtype) or aval.dtype not in _DTYPES:
            raise UnsupportedError(f"no rule for the type {aval}")
        if math.prod(aval.shape) >= 2**31:
            raise UnsupportedError(f"{aval} is too large for int32 indices")
        value = None if constant is None else np.asarray(constant, aval.dtype)
        return cls(aval.shape, aval.dtype, value)


@dataclass(eq=False)
class Operation:
    """A primitive. In a loop's `bodies`, the first `outputs` hold the current carry."""

    name: str
    params: dict[str, Any]
    inputs: list[Variable]
    outputs: list[Variable]
    bodies: list["Program"] = field(default_factory=list)

    @cached_property
    def captures(self) -> list[Variable]:
        """The variables of enclosing programs that `bodies` read."""
        free = (x for body in self.bodies for x in body.find_free_variables())
        return [x for x in dict.fromkeys(free) if x not in self.outputs]

    @cached_property
    def has_effects(self) -> bool:
        nested = (inner for body in self.bodies for inner in body.operations)
        return self.name in _REF_WRITES or any(inner.has_effects for inner in nested)


@dataclass(eq=False)
class Program:
    """A sequence of `operations` that computes `results` from `inputs` and free variables."""

    inputs: list[Variable]
    operations: list[Operation]
    results: list[Variable]

    def find_free_variables(self) -> list[Variable]:
        bound = {*self.inputs, *(x for operation in self.operations for x in operation.outputs)}
        read = (x for operation in self.operations for x in operation.inputs + operation.captures)
        return [x for x in (*read, *self.results) if x not in bound and x.constant is None]

    def walk_operations(self) -> Iterator[Operation]:
        for operation in self.operations:
            yield operation
            for body in operation.bodies:
                yield from body.walk_operations()


def build_program(jaxpr: Any) -> Program:
    """Convert a jaxpr without constants. Raise `UnsupportedError` for an unsupported type."""
    inputs = [Variable.from_aval(x.aval) for x in jaxpr.invars]
    return _build_body(jaxpr, inputs, inputs)


def mark_varying(program: Program, inputs: Sequence[Variable]) -> bool:
    """Set `is_varying` on all that depends on `inputs`. Return whether lanes can diverge."""
    edges = [edge for operation in program.walk_operations() for edge in _list_edges(operation)]
    pending = list(inputs)
    while pending:
        for variable in pending:
            variable.is_varying = True
        pending = [target for source, target in edges if source.is_varying > target.is_varying]
    return any(
        (operation.name == "cond" and operation.inputs[0].is_varying)
        or (operation.name == "while" and operation.bodies[0].results[0].is_varying)
        for operation in program.walk_operations()
    )


def _list_edges(operation: Operation) -> Iterator[tuple[Variable, Variable]]:
    """Yield (source, target) for each flow of data."""
    inputs, outputs, bodies = operation.inputs, operation.outputs, operation.bodies
    if operation.name == "cond":
        for body in bodies:
            yield from zip(body.results, outputs, strict=True)
    elif bodies:
        carry = outputs[: len(inputs) - len(bodies[-1].inputs)]
        yield from zip(inputs, carry + bodies[-1].inputs, strict=True)
        yield from zip(bodies[-1].results, outputs, strict=True)
    else:
        targets = outputs + inputs[:1] * operation.has_effects
        yield from ((source, target) for source in inputs for target in targets)


def _build_body(jaxpr: Any, arguments: list[Variable], inputs: list[Variable]) -> Program:
    """Inline `jaxpr` with its inputs bound to `arguments`, and remove dead code."""
    operations: list[Operation] = []
    results = _inline_jaxpr(jaxpr, arguments, operations)
    live, retained = set(results), []
    for operation in reversed(operations):
        if operation.has_effects or live.intersection(operation.outputs):
            live.update(operation.inputs, operation.captures)
            retained.append(operation)
    return Program(inputs, retained[::-1], results)


def _inline_jaxpr(jaxpr: Any, arguments: list[Variable], operations: list[Operation]) -> Any:
    """Append the equations of `jaxpr` to `operations`, and return its results."""
    constants, jaxpr = getattr(jaxpr, "consts", ()), getattr(jaxpr, "jaxpr", jaxpr)
    variables = dict(zip(jaxpr.invars, arguments, strict=True))
    for variable, value in zip(jaxpr.constvars, constants, strict=True):
        variables[variable] = Variable.from_aval(variable.aval, value)

    def read(x: Any) -> Variable:
        return Variable.from_aval(x.aval, x.val) if isinstance(x, Literal) else variables[x]

    for equation in jaxpr.eqns:
        name, params = equation.primitive.name, equation.params
        inputs = [*map(read, equation.invars)]
        if name == "jit" and params["name"] == "_multiply_uint32_high" and not inputs[1].shape:
            name = "multiply_high"
        if name in _CALLS:
            callee = params["call_jaxpr" if "call_jaxpr" in params else "jaxpr"]
            start, outputs = len(operations), _inline_jaxpr(callee, inputs, operations)
            if params.get("name") == "run_guarded":
                _guard_loops(*operations[start:])
        else:
            outputs = [Variable.from_aval(x.aval) for x in equation.outvars]
            operation = _build_operation(name, params, inputs, outputs)
            operations += [*_hoist_invariants(operation), operation]
        variables.update(zip(equation.outvars, outputs, strict=True))
    return [*map(read, jaxpr.outvars)]


def _guard_loops(*operations: Operation) -> None:
    """Make each loop in the final `cond` of `operations` also test that `cond`'s predicate."""
    *predicate, branch = operations
    is_clear = next(x.outputs[0] for x in predicate if x.name == "eq")
    for loop in [x for x in branch.bodies[1].walk_operations() if x.name == "while"]:
        condition, result = loop.bodies[0], Variable((), np.dtype(bool))
        conjunction = Operation("and", {}, [*condition.results, is_clear], [result])
        condition.operations += [*predicate, conjunction]
        condition.results = [result]
    for operation in [branch, *branch.bodies[1].walk_operations()]:
        vars(operation).pop("captures", None)  # the cached value lacks the predicate's Ref


def _hoist_invariants(loop: Operation) -> list[Operation]:
    """Remove and return the loop-invariant operations of `loop`. LLVM hoists only scalars."""
    if loop.name not in ("while", "scan"):
        return []
    body, hoisted, retained = loop.bodies[-1], [], []
    variant = {*loop.outputs, *body.inputs}
    for operation in body.operations:
        if operation.bodies or operation.name in _REF_ACCESSES or variant & {*operation.inputs}:
            variant.update(operation.outputs)
            retained.append(operation)
        else:
            hoisted.append(operation)
    body.operations = retained
    return hoisted


def _build_operation(
    name: str, params: dict[str, Any], inputs: list[Variable], outputs: list[Variable]
) -> Operation:
    """Build an operation and its bodies. The operands that a body only reads become captures."""
    bodies = []
    if name in _REF_WRITES:
        inputs[0].is_written = True
    elif name == "cond":
        bodies = [_build_body(branch, inputs[1:], []) for branch in params["branches"]]
        inputs = inputs[:1]
    elif name == "while":
        middle, end = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
        bodies = [
            _build_body(params["cond_jaxpr"], inputs[:middle] + outputs, []),
            _build_body(params["body_jaxpr"], inputs[middle:end] + outputs, []),
        ]
        inputs = inputs[end:]
    elif name == "scan":
        if "ft_in" in params:  # since JAX 0.11
            constant_count, carry_count, _ = map(len, params["ft_in"].unpack())
        else:
            constant_count, carry_count = params["num_consts"], params["num_carry"]
        constants, inputs = inputs[:constant_count], inputs[constant_count:]
        rows = [Variable(x.shape[1:], x.dtype) for x in inputs[carry_count:]]
        bodies = [_build_body(params["jaxpr"], constants + outputs[:carry_count] + rows, rows)]
    return Operation(name, params, inputs, outputs, bodies)
