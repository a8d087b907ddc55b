"""Trigonometric functions of `Value`s, to a few units in the last place for any argument."""

import math
from fractions import Fraction

import numpy as np
from llvmlite import ir

from jaxgraph.compiler.arithmetic import (
    evaluate_polynomial,
    is_any_lane_set,
    maximum,
    minimum,
    round_with_bits,
)
from jaxgraph.compiler.tensors import Buffer
from jaxgraph.compiler.values import INT32, Builder, Value, join_branches, select

_FLOAT64 = np.dtype("float64")
_DIGIT_BITS = 26  # a digit times half of a float64's mantissa is exact
_DIGIT_COUNT = 46  # for the largest float64, with 172 bits to spare
_DIGIT_SCALE = 2**200  # without it, the last digits would underflow


def sin(x: Value) -> Value:
    return _evaluate_sine(*_reduce_angle(x))


def cos(x: Value) -> Value:
    angle, quadrant = _reduce_angle(x)
    return _evaluate_sine(angle, quadrant + 1)


def tan(x: Value) -> Value:
    angle, quadrant = _reduce_angle(x)
    return _evaluate_sine(angle, quadrant) / _evaluate_sine(angle, quadrant + 1)


def atan2(y: Value, x: Value) -> Value:
    """Reduce the angle to within pi / 8 of 0 by symmetries, and sum the series of arctan."""
    low, high = minimum(abs(x), abs(y)), maximum(abs(x), abs(y))
    ratio = select(high == 0, 0, select(low == high, 1, low / high))
    is_steep = ratio > math.tan(math.pi / 8)
    ratio = select(is_steep, (ratio - 1) / (ratio + 1), ratio)
    terms = [(-1) ** k / (2 * k + 1) for k in range(9 if x.dtype == np.float32 else 20)]
    angle = ratio * evaluate_polynomial(ratio * ratio, terms)
    angle = select(is_steep, angle + math.pi / 4, angle)
    angle = select(abs(y) > abs(x), math.pi / 2 - angle, angle)
    return select(x.view(f"i{x.dtype.itemsize}") < 0, math.pi - angle, angle).call("copysign", y)


def _evaluate_sine(angle: Value, quadrant: Value) -> Value:
    """Return sin(angle + quadrant pi / 2), for |angle| <= pi / 4."""
    degree = 10 if angle.dtype == np.float32 else 17
    terms = [(-1) ** (k // 2) / math.factorial(k) for k in range(degree + 1)]
    sine = angle * evaluate_polynomial(angle * angle, terms[1::2])
    cosine = evaluate_polynomial(angle * angle, terms[::2])
    result = select(quadrant & 1 == 0, sine, cosine)
    return select(quadrant & 2 == 0, result, -result)


def _reduce_angle(x: Value) -> tuple[Value, Value]:
    """Write x = angle + quadrant pi / 2, with |angle| <= pi / 4 and an int32 `quadrant` mod 4.

    It subtracts a multiple of pi / 2 in three parts (Cody and Waite 1980), unless `x` is large.
    """
    count, quadrant = round_with_bits(x * (2 / math.pi))
    angle, quadrant, rest = x, quadrant.astype(INT32), _PI / 2
    for _ in range(3):
        part = float(x.dtype.type(rest))
        angle, rest = count.call("fma", -part, angle), rest - Fraction(part)
    builder, is_large = x.builder, abs(x) > (2.0**16 if x.dtype == np.float32 else 2.0**30)
    usual = select(x == 0, x, angle), quadrant  # keeps the sign of -0
    usual_block = builder.block
    with builder.if_then(is_any_lane_set(is_large).llvm, likely=False):
        pairs = zip(_reduce_large_angle(x), usual, strict=True)
        exact = [select(is_large, *pair) for pair in pairs]
        exact_block = builder.block
    angle, quadrant = (
        join_branches((first, usual_block), (second, exact_block))
        for first, second in zip(usual, exact, strict=True)
    )
    return angle, quadrant


def _reduce_large_angle(x: Value) -> tuple[Value, Value]:
    """Like `_reduce_angle`, from the digits of 1 / (2 pi) (Payne and Hanek 1983).

    Each product of a digit and a half of `x` is exact, and so is its fractional part. Their sum is
    the fraction of a turn, as an unevaluated sum of two float64 values.
    """
    builder, scaled = x.builder, x.astype(_FLOAT64) * (1 / _DIGIT_SCALE)
    upper = (scaled.view("int64") & -(2**27)).view(_FLOAT64)
    halves, digits = (upper, scaled - upper), _embed_digits(builder)
    slots = [builder.allocate(scaled.llvm.type) for _ in range(2)]
    for slot in slots:
        builder.store(scaled.llvm.type(None), slot)
    with builder.loop_range(9 if x.dtype == np.float32 else _DIGIT_COUNT) as index:
        high, low = (scaled.wrap(builder.load(slot)) for slot in slots)
        for half in halves:
            term = _get_fraction(half * digits.read([index]))
            total = high + term
            rounded_term = total - high  # the sum's exact error (Knuth 1969)
            low += (high - (total - rounded_term)) + (term - rounded_term)
            high = _get_fraction(total)
        for slot, value in zip(slots, (high, low), strict=True):
            builder.store(value.llvm, slot)
    high, low = (scaled.wrap(builder.load(slot)) for slot in slots)
    count, quadrant = round_with_bits(4 * high)
    angle = (high - count * 0.25 + low) * (2 * math.pi)
    return angle.astype(x.dtype), quadrant.astype(INT32)


def _get_fraction(x: Value) -> Value:
    return x - x.call("rint")


def _embed_digits(builder: Builder) -> Buffer:
    """Return a table of exact terms that sum to `_DIGIT_SCALE` / (2 pi), largest first."""
    name, module = "turn_digits", builder.module
    if name not in module.globals:
        weights = [2 ** (_DIGIT_BITS * (k + 1)) for k in range(_DIGIT_COUNT)]
        digits = [x // (2 * _PI) % 2**_DIGIT_BITS * _DIGIT_SCALE / x for x in weights]
        contents = ir.ArrayType(ir.DoubleType(), _DIGIT_COUNT)(digits)
        table = ir.GlobalVariable(module, contents.type, name)
        table.initializer, table.global_constant, table.linkage = contents, True, "private"
    pointer = builder.bitcast(module.globals[name], ir.DoubleType().as_pointer())
    return Buffer(builder, pointer, (_DIGIT_COUNT,), _FLOAT64, [1], None, is_writable=False)


def _compute_pi(bit_count: int) -> Fraction:
    """Return pi to about `bit_count` bits, as 16 arctan(1/5) - 4 arctan(1/239) (Machin 1706)."""
    one, orders = 2**bit_count, range(1, bit_count // 2, 2)
    first, second = (sum((-1) ** (k // 2) * (one // (k * n**k)) for k in orders) for n in (5, 239))
    return Fraction(16 * first - 4 * second, one)


_PI = _compute_pi(_DIGIT_BITS * _DIGIT_COUNT + 64)
