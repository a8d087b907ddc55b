"""Typed LLVM values with Python operators. A value is a scalar, or a SIMD vector of lanes."""

import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, NoReturn, override

import numpy as np
from llvmlite import ir
from numpy.typing import DTypeLike

from jaxgraph.compiler.errors import UnsupportedError
from jaxgraph.core.complex_numbers import get_part_dtype

BOOL, INT32, INT64 = np.dtype(bool), np.dtype("int32"), np.dtype("int64")


def to_llvm_type(dtype: np.dtype) -> ir.Type:
    if dtype.kind == "f":
        return ir.FloatType() if dtype.itemsize == 4 else ir.DoubleType()
    return ir.IntType(1 if dtype == BOOL else 8 * dtype.itemsize)


class Builder(ir.IRBuilder):
    """Appends instructions to `function`, whose vectors have `lane_count` lanes."""

    def __init__(self, function: ir.Function, lane_count: int = 1) -> None:
        super().__init__(function.append_basic_block())
        self.lane_count = lane_count
        start = self.append_basic_block()  # the entry block holds the stack allocations alone
        self.branch(start)
        self.position_at_end(start)

    def make_constant(self, number: Any, dtype: np.dtype) -> "Value":
        if dtype.kind == "c":
            parts = np.real(number), np.imag(number)
            return ComplexValue(*(self.make_constant(x, get_part_dtype(dtype)) for x in parts))
        return Value(self, ir.Constant(to_llvm_type(dtype), dtype.type(number).item()), dtype)

    def allocate(self, element_type: ir.Type, count: int = 1) -> ir.Value:
        """Reserve `count` elements on the stack, and return a pointer to the first."""
        with self.goto_entry_block():
            pointer = self.alloca(ir.ArrayType(element_type, count))
            pointer.align = 32 if self.lane_count > 1 else None
            return self.bitcast(pointer, element_type.as_pointer())

    @contextmanager
    def loop_while(self, condition: Callable[[], "Value"]) -> Iterator[None]:
        """Emit the `with` block as the body of a loop that runs while `condition()` is true."""
        header, body, end = (self.append_basic_block() for _ in range(3))
        self.branch(header)
        self.position_at_end(header)
        self.cbranch(condition().llvm, body, end)
        self.position_at_end(body)
        yield
        self.branch(header)
        self.position_at_end(end)

    @contextmanager
    def loop_range(self, count: int) -> Iterator["Value"]:
        """Emit the `with` block as the body of a loop over `range(count)`, and yield the index."""
        counter = self.allocate(to_llvm_type(INT32))
        self.store(self.make_constant(0, INT32).llvm, counter)
        with self.loop_while(lambda: Value(self, self.load(counter), INT32) < count):
            index = Value(self, self.load(counter), INT32)
            yield index
            self.store((index + 1).llvm, counter)


def _define_operator(integer: str, real: str = "", is_reflected: bool = False) -> Any:
    def operate(self: "Value", other: Any) -> "Value":
        operands = _to_common_type(self, other)[:: -1 if is_reflected else 1]
        if self.dtype.kind == "f":  # XLA too contracts a product and a sum into one FMA
            return self.wrap(getattr(self.builder, real)(*operands, flags=["contract"]))
        return self.wrap(getattr(self.builder, integer)(*operands))

    return operate


def _define_comparison(symbol: str) -> Any:
    def compare(self: "Value", other: Any) -> "Value":
        real = "fcmp_unordered" if symbol == "!=" else "fcmp_ordered"
        method = {"f": real, "i": "icmp_signed"}.get(self.dtype.kind, "icmp_unsigned")
        return self.wrap(getattr(self.builder, method)(symbol, *_to_common_type(self, other)), BOOL)

    return compare


@dataclass(frozen=True, eq=False)
class Value:
    """Operators have LLVM's semantics: `//` and `%` are unsigned, and `>>` is logical."""

    builder: Builder
    llvm: Any
    dtype: np.dtype

    __array_ufunc__ = None  # a NumPy scalar on the left defers to the reflected operator
    __add__ = __radd__ = _define_operator("add", "fadd")
    __mul__ = __rmul__ = _define_operator("mul", "fmul")
    __sub__ = _define_operator("sub", "fsub")
    __rsub__ = _define_operator("sub", "fsub", is_reflected=True)
    __truediv__ = _define_operator("sdiv", "fdiv")
    __rtruediv__ = _define_operator("sdiv", "fdiv", is_reflected=True)
    __floordiv__ = _define_operator("udiv")
    __mod__ = _define_operator("urem")
    __and__ = __rand__ = _define_operator("and_")
    __or__ = _define_operator("or_")
    __xor__ = _define_operator("xor")
    __lshift__ = _define_operator("shl")
    __rshift__ = _define_operator("lshr")
    __eq__ = _define_comparison("==")
    __ne__ = _define_comparison("!=")
    __lt__ = _define_comparison("<")
    __le__ = _define_comparison("<=")
    __gt__ = _define_comparison(">")
    __ge__ = _define_comparison(">=")

    def __bool__(self) -> bool:
        raise TypeError("A Value has no truth value at compile time: use `select`.")

    def __invert__(self) -> "Value":
        return self.wrap(self.builder.not_(self.llvm))

    def __neg__(self) -> "Value":
        return self.wrap(self.builder.fneg(self.llvm)) if self.dtype.kind == "f" else 0 - self

    def __abs__(self) -> "Value":
        return self.call("fabs") if self.dtype.kind == "f" else select(self < 0, -self, self)

    @property
    def is_vector(self) -> bool:
        return isinstance(self.llvm.type, ir.VectorType)

    def wrap(self, llvm: Any, dtype: np.dtype | None = None) -> "Value":
        """Return the LLVM value `llvm` as a `Value`, by default of this dtype."""
        return Value(self.builder, llvm, self.dtype if dtype is None else dtype)

    def promote(self, other: Any) -> "Value":
        """Return `other`, as a constant of this dtype if it is a number."""
        return other if isinstance(other, Value) else self.builder.make_constant(other, self.dtype)

    def broadcast(self) -> "Value":
        """Return a vector with this value in every lane."""
        if self.is_vector:
            return self
        builder, index_type = self.builder, to_llvm_type(INT32)
        vector = ir.VectorType(self.llvm.type, builder.lane_count)(ir.Undefined)
        first = builder.insert_element(vector, self.llvm, index_type(0))
        zeros = ir.VectorType(index_type, builder.lane_count)(None)
        return self.wrap(builder.shuffle_vector(first, vector, zeros))

    def get_lane(self, lane: int) -> "Value":
        if not self.is_vector:
            return self
        return self.wrap(self.builder.extract_element(self.llvm, to_llvm_type(INT32)(lane)))

    def apply(self, instruction: str, other: Any, **options: Any) -> "Value":
        """Emit the binary LLVM `instruction` on `self` and `other`."""
        method = getattr(self.builder, instruction)
        return self.wrap(method(*_to_common_type(self, other), **options))

    def call(self, intrinsic: str, *others: Any, dtype: np.dtype | None = None) -> "Value":
        """Call `llvm.<intrinsic>`, whose result has `dtype` if that is not the operands'."""
        operands = _to_common_type(self, *others)
        types = [x.type for x in operands]
        result = types[0] if dtype is None else self._get_type(dtype)
        suffixes = map(_mangle_type, [result] if dtype is None else [result, types[0]])
        name, signature = ".".join(["llvm", intrinsic, *suffixes]), ir.FunctionType(result, types)
        function = self.builder.module.declare_intrinsic(name, fnty=signature)
        return self.wrap(self.builder.call(function, operands), dtype)

    def view(self, dtype: DTypeLike) -> "Value":
        """Reinterpret the bits as `dtype`, which has the same width."""
        dtype = np.dtype(dtype)
        return self.wrap(self.builder.bitcast(self.llvm, self._get_type(dtype)), dtype)

    def astype(self, dtype: DTypeLike) -> "Value":
        """Convert as XLA does: a float saturates at an integer's limits, and NaN gives 0."""
        source, target = self.dtype, np.dtype(dtype)
        if source == target:
            return self
        if target == BOOL:
            return self != 0
        if target.kind == "c":
            real = self.astype(get_part_dtype(target))
            return ComplexValue(real, real.promote(0))
        if source.kind == "f" and target.kind != "f":
            return self.call("fptosi.sat" if target.kind == "i" else "fptoui.sat", dtype=target)
        is_wider = source == BOOL or target.itemsize > source.itemsize
        if source.kind == "f":
            method = "fpext" if is_wider else "fptrunc"
        elif target.kind == "f":
            method = "sitofp" if source.kind == "i" else "uitofp"
        else:
            method = ("sext" if source.kind == "i" else "zext") if is_wider else "trunc"
        return self.wrap(getattr(self.builder, method)(self.llvm, self._get_type(target)), target)

    def _get_type(self, dtype: np.dtype) -> ir.Type:
        scalar = to_llvm_type(dtype)
        return ir.VectorType(scalar, self.builder.lane_count) if self.is_vector else scalar


class ComplexValue(Value):
    """A pair of real values. A method that it does not override raises `UnsupportedError`."""

    def __init__(self, real: Value, imag: Value) -> None:
        dtype = np.result_type(real.dtype, np.complex64)
        vars(self).update(builder=real.builder, dtype=dtype)
        self.real, self.imag = real, imag

    @property
    @override
    def llvm(self) -> NoReturn:
        raise UnsupportedError("no rule for ordering complex numbers, or for their functions")

    @property
    def is_real(self) -> bool:
        """Whether the imaginary part is the constant 0, as after a conversion from a real dtype."""
        return getattr(self.imag.llvm, "constant", None) == 0

    def map_parts(self, function: Callable[..., Value], *others: Any) -> "ComplexValue":
        """Apply `function` to the operands' real parts, and to their imaginary parts."""
        operands: Any = self, *map(self.promote, others)
        real, imag = zip(*((x.real, x.imag) for x in operands), strict=True)
        return ComplexValue(function(*real), function(*imag))

    def conjugate(self) -> "ComplexValue":
        return self if self.is_real else ComplexValue(self.real, -self.imag)

    def __add__(self, other: Any) -> "ComplexValue":
        return self.map_parts(operator.add, other)

    def __sub__(self, other: Any) -> "ComplexValue":
        return self.map_parts(operator.sub, other)

    def __neg__(self) -> "ComplexValue":
        return self.map_parts(operator.neg)

    def __mul__(self, other: Any) -> "ComplexValue":
        x, y = (other, self) if self.is_real else (self, other)
        if y.is_real:
            return x.map_parts(lambda part: part * y.real)
        return ComplexValue(x.real * y.real - x.imag * y.imag, x.real * y.imag + x.imag * y.real)

    def __truediv__(self, other: Any) -> "ComplexValue":
        if other.is_real:
            return self.map_parts(lambda part: part / other.real)
        scaled, _ = other._normalize()
        denominator = scaled.real * other.real + scaled.imag * other.imag
        return (self * scaled.conjugate()).map_parts(lambda part: part / denominator)

    def __abs__(self) -> Value:
        scaled, scale = self._normalize()
        norm = (scaled.real * scaled.real + scaled.imag * scaled.imag).call("sqrt")
        return select((scale == 0) | (scale == np.inf), scale, scale * norm)

    def __eq__(self, other: Any) -> Any:
        other = self.promote(other)
        return (self.real == other.real) & (self.imag == other.imag)

    def __ne__(self, other: Any) -> Any:
        return ~(self == other)

    @override
    def astype(self, dtype: DTypeLike) -> Value:
        if np.dtype(dtype).kind != "c":
            return self.real.astype(dtype)
        return self.map_parts(lambda part: part.astype(get_part_dtype(dtype)))

    def _normalize(self) -> tuple["ComplexValue", Value]:
        """Return `self / scale`, whose parts can be squared without overflow, and `scale`."""
        real, imag = abs(self.real), abs(self.imag)
        scale = select((real > imag) | (real != real), real, imag)
        return self.map_parts(lambda part: part / scale), scale


def select(condition: Value, on_true: Any, on_false: Any) -> Value:
    """Emit a branch-free `where`. At least one of `on_true` and `on_false` must be a `Value`."""
    template = on_true if isinstance(on_true, Value) else on_false
    on_true, on_false = template.promote(on_true), template.promote(on_false)
    if isinstance(on_true, ComplexValue):
        return on_true.map_parts(partial(select, condition), on_false)
    return template.wrap(condition.builder.select(*_to_common_type(condition, on_true, on_false)))


def call_once_if_uniform(function: Callable[..., Value], *operands: Value) -> Value:
    """Emit `function(*operands)`, as scalar code whenever all lanes are equal at run time.

    For example, each tracker of a bank has its own copy of the step number.
    """
    builder, vectors = operands[0].builder, [x for x in operands if x.is_vector]
    if not vectors:
        return function(*operands)
    bits = [x.view(f"u{x.dtype.itemsize}") for x in vectors]  # so that -0 differs from 0
    differences = reduce(operator.or_, (x != x.get_lane(0) for x in bits))
    mask = builder.bitcast(differences.llvm, ir.IntType(builder.lane_count))
    branch_operands, results = ([x.get_lane(0) for x in operands], operands), []
    with builder.if_else(builder.icmp_unsigned("==", mask, mask.type(0))) as branches:
        for branch, values in zip(branches, branch_operands, strict=True):
            with branch:
                results.append((function(*values).broadcast(), builder.block))
    return join_branches(*results)


def join_branches(*results: tuple[Value, ir.Block]) -> Value:
    """Return the value that is paired with the block from which control arrives."""
    first = results[0][0]
    phi = first.builder.phi(first.llvm.type)
    for value, block in results:
        phi.add_incoming(value.llvm, block)
    return first.wrap(phi)


def _to_common_type(first: Value, *others: Any) -> list[Any]:
    """Return LLVM operands, with numbers as constants, and broadcast if any is a vector."""
    values = [first, *map(first.promote, others)]
    if any(value.is_vector for value in values):
        values = [value.broadcast() for value in values]
    return [value.llvm for value in values]


def _mangle_type(llvm_type: Any) -> str:
    """Return the type's suffix in the name of an LLVM intrinsic."""
    if isinstance(llvm_type, ir.VectorType):
        return f"v{llvm_type.count}{llvm_type.element.intrinsic_name}"
    return llvm_type.intrinsic_name
