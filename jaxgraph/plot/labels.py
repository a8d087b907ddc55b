"""The text of figures: numbers and known names as mathtext, and all other names verbatim."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

_PARAMETERS = {
    "rho": ("switching rate", r"\rho"),
    "step_size": ("step size", r"\varepsilon"),
    "p": ("edge-copy probability", "p"),
    "q": ("replacement probability", "q"),
    "r": ("growth probability", "r"),
}
"""Each parameter's description and symbol."""

_METRICS = {
    "mse": "MSE",
    "excess_mse": "excess MSE",
    "time_mse": "time-weighted MSE",
    "squared_error_quantile": "squared error",
}
_MAX_EXACT_DIGITS = 5
_MIN_DECIMAL, _MAX_DECIMAL = 0.01, 1e5


def escape_text(value: Any) -> str:
    """Return `value` as a string in which Matplotlib does not parse `$` as mathtext."""
    return str(value).replace("$", r"\$")


def format_number(value: float, digits: int = 2, min_decimal: float = _MIN_DECIMAL) -> str:
    r"""Return `value` as mathtext, without the enclosing `$`.

    A float is rounded to `digits` significant digits, unless five represent it exactly. Below
    `min_decimal` it is in scientific notation.

    >>> print(*map(format_number, [1.930698e-4, 1e-3, 0.9995, 20_000]))
    1.9{\times}10^{-4} 10^{-3} 0.9995 20{,}000
    """
    if isinstance(value, float):
        is_exact = math.isclose(value, float(f"{value:.{_MAX_EXACT_DIGITS}g}"), rel_tol=1e-14)
        value = float(f"{value:.{_MAX_EXACT_DIGITS if is_exact else digits}g}")
    if isinstance(value, int) or not (
        0 < abs(value) < min_decimal or _MAX_DECIMAL <= abs(value) < math.inf
    ):
        return f"{value:,}".removesuffix(".0").replace(",", "{,}")
    mantissa, exponent = np.format_float_scientific(value, trim="-").split("e")
    factor = "" if mantissa == "1" else rf"{mantissa}{{\times}}"
    return f"{factor}10^{{{int(exponent)}}}"


def format_numbers(values: Sequence[float]) -> list[str]:
    """Format `values` in one notation, with the fewest digits that keep them distinct."""
    min_decimal = 1 if any(0 < abs(value) < _MIN_DECIMAL for value in values) else _MIN_DECIMAL
    for digits in range(2, 18):
        labels = [format_number(value, digits, min_decimal) for value in values]
        if len(set(labels)) == len(set(values)):
            break
    return labels


def format_symbol(name: str) -> str:
    """Return the symbol of parameter `name`, such as "p[2]", or else the name as text."""
    match = re.fullmatch(r"(\w+)(?:\[(\d+)\])?", name)
    if not (match and match[1] in _PARAMETERS):
        return escape_text(re.sub("_entry$", " entry", name))  # the dimension of a vector metric
    subscript = f"_{{{match[2]}}}" if match[2] else ""
    return f"${_PARAMETERS[match[1]][1]}{subscript}$"


def format_axis_label(name: str) -> str:
    """Return the description and the symbol of parameter `name`, or else the name as text."""
    description, _ = _PARAMETERS.get(name.partition("[")[0], ("", ""))
    return f"{description} {format_symbol(name)}".strip()


def format_metric_label(metric: str, target: str | None) -> str:
    """Return the axis label for `metric`, measured against `target`."""
    label = _METRICS.get(metric) or escape_text(metric)
    return f"{label} ({target} target)" if target else label
