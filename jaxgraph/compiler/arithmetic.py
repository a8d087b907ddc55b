"""Elementwise functions of `Value`s, with XLA's results in edge cases.

NVPTX has no libm, and a CPU's does not vectorise, so the elementary functions are series. They are
accurate to a few units in the last place, times the magnitude of its logarithm for a float64 power.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np
from llvmlite import ir

from jaxgraph.compiler.errors import UnsupportedError
from jaxgraph.compiler.values import BOOL, Value, select

# The first part has few enough bits that its product with any exponent is exact.
_LOG_2_PARTS = 0.693145751953125, 1.4286068203094172e-06


def add(x: Value, y: Value) -> Value:
    """Return x + y, which for booleans is their OR."""
    return x | y if x.dtype == BOOL else x + y


def maximum(x: Value, y: Any) -> Value:
    """Return the larger operand, or NaN if either is. `llvm.maximum` is slower on x86."""
    return select((x > y) | (x != x) if x.dtype.kind == "f" else x > y, x, y)


def minimum(x: Value, y: Any) -> Value:
    return select((x < y) | (x != x) if x.dtype.kind == "f" else x < y, x, y)


def clip(x: Value, low: Any, high: Any) -> Value:
    return minimum(maximum(x, low), high)


def divide(x: Value, y: Value) -> Value:
    """Return x / y. An integer divided by 0 has all bits set, and an overflow returns `x`."""
    if x.dtype.kind in "fc":
        return x / y
    if x.dtype.kind == "u":
        return select(y == 0, ~y, x // maximum(y, 1))
    is_undefined = (y == 0) | (x == np.iinfo(x.dtype).min) & (y == -1)
    return select(y == 0, ~y, x / select(is_undefined, 1, y))


def multiply_high(x: Value, y: Value) -> Value:
    """Return the high half of the product of two integers."""
    if x.dtype.itemsize == 8:
        raise UnsupportedError("no rule for mulhi of 64-bit integers")
    wide = f"{x.dtype.kind}{2 * x.dtype.itemsize}"
    return (x.astype(wide) * y.astype(wide) >> 8 * x.dtype.itemsize).astype(x.dtype)


def remainder(x: Value, y: Value) -> Value:
    """Return the exact remainder with the sign of `x`. NVPTX's `frem` is inexact."""
    if x.dtype.kind != "f":
        return x - divide(x, y) * y
    modulus, radix = abs(y), 2.0**20  # a quotient below the radix is off by at most 1

    def subtract_multiple(rest: Value) -> Value:
        divisor = iterate_lanes(lambda z: z * radix < rest, lambda z: z * radix, modulus)
        rest = (-(rest / divisor).call("floor")).call("fma", divisor, rest)
        return select(rest < 0, rest + divisor, rest)

    start = select((modulus > 0) & (abs(x) < np.inf), abs(x), np.nan)
    return iterate_lanes(lambda z: z >= modulus, subtract_multiple, start).call("copysign", x)


def count_leading_zeros(x: Value) -> Value:
    for exponent in range((8 * x.dtype.itemsize - 1).bit_length()):
        x |= x >> 2**exponent  # sets every bit below the highest
    return (~x).call("ctpop")


def shift_bits(instruction: str, x: Value, count: Value) -> Value:
    """Apply the LLVM shift `instruction`, with XLA's result for a `count` beyond the bit width."""
    last_bit, count = 8 * x.dtype.itemsize - 1, count.view(f"u{count.dtype.itemsize}")
    if isinstance(count.llvm, ir.Constant) and 0 <= count.llvm.constant <= last_bit:
        return x.apply(instruction, count)  # the usual case, in a fifth of the IR
    shifted = x.apply(instruction, minimum(count, last_bit))
    return shifted if instruction == "ashr" else select(count <= last_bit, shifted, 0)


def sign(x: Value) -> Value:
    return select(x > 0, 1, x if x.dtype.kind == "u" else select(x < 0, -1, x))


def select_case(selector: Value, *cases: Value) -> Value:
    """Return `cases[selector]`, like `lax.select_n`."""
    result = cases[0]
    for index, case in enumerate(cases[1:], 1):
        result = select(selector if selector.dtype == BOOL else selector >= index, case, result)
    return result


def integer_power(x: Value, exponent: int) -> Value:
    if exponent < 0:
        return x.promote(1) / integer_power(x, -exponent)
    if exponent < 2:
        return x if exponent else x.promote(1)
    even_part = integer_power(x * x, exponent // 2)
    return x * even_part if exponent % 2 else even_part


def exp(x: Value) -> Value:
    return _compute_exponential(x, x.dtype)[0]


def expm1(x: Value) -> Value:
    power, series = _compute_exponential(x, x.dtype)
    return select(abs(x) < math.log(2) / 2.001, series, power - 1)


def exp2(x: Value) -> Value:
    limits, _ = _get_float_layout(x.dtype)
    x = clip(x, limits.minexp - limits.nmant - 2, limits.maxexp + 1)
    count, exponent = round_with_bits(x)
    return _scale_by_power_of_two(_sum_expm1((x - count) * math.log(2), x.dtype) + 1, exponent)


def log(x: Value, precision: np.dtype | None = None) -> Value:
    def combine(exponent: Value, log_mantissa: Value) -> Value:
        return exponent * _LOG_2_PARTS[0] + (log_mantissa + exponent * _LOG_2_PARTS[1])

    return _compute_logarithm(x, precision, combine)


def log2(x: Value) -> Value:
    return _compute_logarithm(x, None, lambda exponent, rest: exponent + rest * (1 / math.log(2)))


def log1p(x: Value) -> Value:
    rounded = x + 1  # the quotient below corrects its rounding error (Goldberg 1991)
    return select((rounded == 1) | (x == np.inf), x, log(rounded) * (x / (rounded - 1)))


def log_add_exp(x: Value, y: Value) -> Value:
    return maximum(x, y) + log1p(exp(select(x == y, 0, -abs(x - y))))


def cbrt(x: Value) -> Value:
    root = exp2(log2(abs(x)) * (1 / 3)).call("copysign", x)
    return select((x == 0) | (abs(x) == np.inf), x, root + (x / (root * root) - root) * (1 / 3))


def tanh(x: Value) -> Value:
    expm1_2x = expm1(2 * clip(x, -20, 20))
    return expm1_2x / (expm1_2x + 2)


def power(x: Value, y: Value) -> Value:
    """A float32 is computed in float64, so that a representable result is exact."""
    base, y = abs(x).astype("float64"), y.astype("float64")
    magnitude = _compute_exponential(y * log(base, x.dtype), x.dtype)[0].astype(x.dtype)
    if x.dtype == np.float64:
        is_small_multiple = (abs(y) < 32) & ((2 * y).call("floor") == 2 * y)
        magnitude = select(is_small_multiple, _power_by_squaring(base, y), magnitude)
    magnitude = select((y == 0) | (base == 1) & (y == y) | (x == 1), 1, magnitude)
    is_integer = y.call("floor") == y
    is_odd = is_integer & ((y * 0.5).call("floor") != y * 0.5)
    result = select(is_odd, magnitude.call("copysign", x), magnitude)
    return select((x < 0) & (x > -np.inf) & ~is_integer, np.nan, result)


def round_with_bits(x: Value) -> tuple[Value, Value]:
    """Return the integer nearest to `x`, as a float and as an integer of the same width."""
    limits, integer = _get_float_layout(x.dtype)
    shift = 1.5 * 2.0**limits.nmant  # adding it rounds to an integer, which is in the low bits
    shifted = x + shift
    return shifted - shift, shifted.view(integer) - x.dtype.type(shift).view(integer)


def evaluate_polynomial(x: Value, coefficients: Sequence[float]) -> Any:
    """Return the sum of `coefficients[k] * x**k`."""
    return reduce(lambda total, coefficient: x * total + coefficient, coefficients[::-1])


def is_any_lane_set(condition: Value) -> Value:
    """Return a scalar that is true if `condition` is true in any lane."""
    if not condition.is_vector:
        return condition
    builder = condition.builder
    mask = builder.bitcast(condition.llvm, ir.IntType(builder.lane_count))
    return condition.wrap(builder.icmp_unsigned("!=", mask, mask.type(0)))


def iterate_lanes(
    should_continue: Callable[[Value], Value], step: Callable[[Value], Value], x: Value
) -> Value:
    """Emit `while should_continue(x): x = step(x)` for each lane, and return the final `x`."""
    builder, x = x.builder, select(should_continue(x), x, x)  # a vector, if the lanes can differ
    slot = builder.allocate(x.llvm.type)
    builder.store(x.llvm, slot)
    with builder.loop_while(lambda: is_any_lane_set(should_continue(x.wrap(builder.load(slot))))):
        current = x.wrap(builder.load(slot))
        builder.store(select(should_continue(current), step(current), current).llvm, slot)
    return x.wrap(builder.load(slot))


def _power_by_squaring(base: Value, exponent: Value) -> Value:
    """Return `base**exponent` with no logarithm, for a multiple of 1/2 of magnitude below 32."""
    halves = (2 * abs(exponent)).astype("int32")
    result = select(halves & 1 != 0, base.call("sqrt"), 1)
    for bit in range(1, 6):
        result, base = select(halves & 1 << bit != 0, result * base, result), base * base
    return select(exponent < 0, 1 / result, result)


def _compute_exponential(x: Value, precision: np.dtype) -> tuple[Value, Value]:
    """Write x = n log 2 + r, and return exp(x) and expm1(r)."""
    limits, _ = _get_float_layout(x.dtype)
    x = clip(x, (limits.minexp - limits.nmant - 2) * math.log(2), limits.maxexp * 0.7)
    count, exponent = round_with_bits(x * (1 / math.log(2)))
    series = _sum_expm1(x - count * _LOG_2_PARTS[0] - count * _LOG_2_PARTS[1], precision)
    return _scale_by_power_of_two(series + 1, exponent), series


def _sum_expm1(x: Value, precision: np.dtype) -> Value:
    """Return expm1(x) for |x| <= log(2) / 2."""
    term_count = _count_terms(x.dtype, precision, 7, 10, 13)
    return x * evaluate_polynomial(x, [1 / math.factorial(k + 1) for k in range(term_count)])


def _scale_by_power_of_two(x: Value, exponent: Value) -> Value:
    limits, half = np.finfo(x.dtype), exponent.apply("ashr", 1)
    for part in half, exponent - half:  # the power itself can be out of range
        x *= (part + (limits.maxexp - 1) << limits.nmant).view(x.dtype)
    return x


def _compute_logarithm(
    x: Value, precision: np.dtype | None, combine: Callable[[Value, Value], Value]
) -> Value:
    """Write x = m 2^e with m near 1, and return `combine(e, log(m))` if x is finite and positive.

    log(m) is the series of 2 artanh((m - 1) / (m + 1)).
    """
    limits, integer = _get_float_layout(x.dtype)
    is_subnormal = x < limits.tiny
    bits = select(is_subnormal, x * 2.0**limits.nmant, x).view(integer)
    exponent = (bits - x.dtype.type(0.5**0.5).view(integer)).apply("ashr", limits.nmant)
    mantissa = (bits - (exponent << limits.nmant)).view(x.dtype)
    scale = exponent.astype("int32").astype(x.dtype)
    scale = select(is_subnormal, scale - limits.nmant, scale)
    ratio = (mantissa - 1) / (mantissa + 1)
    term_count = _count_terms(x.dtype, precision, 5, 7, 11)
    series = evaluate_polynomial(ratio * ratio, [2 / (2 * k + 1) for k in range(term_count)])
    result = combine(scale, ratio * series)
    return select(x == 0, -np.inf, select(x < 0, np.nan, select(x < np.inf, result, x)))


def _get_float_layout(dtype: np.dtype) -> tuple[np.finfo, np.dtype]:
    """Return the limits of `dtype`, and the integer dtype with as many bits."""
    return np.finfo(dtype), np.dtype(f"int{np.finfo(dtype).bits}")


def _count_terms(
    dtype: np.dtype, precision: np.dtype | None, single: int, extended: int, double: int
) -> int:
    """Return the series length: `extended` for a float64 whose result is rounded to float32."""
    return single if dtype == np.float32 else extended if precision == np.float32 else double
