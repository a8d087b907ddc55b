"""Compact `repr` strings for models and results, with large arrays summarised."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxgraph.core.precision import is_traced

_MAX_ELEMENTS = 16
_MAX_LINE_LENGTH = 88


def format_dataclass(instance: Any) -> str:
    """Format `instance` as a constructor call, omitting fields that equal their defaults."""
    formatted_values = {}
    for field in dataclasses.fields(instance):
        if field.repr:
            default = field.default_factory() if callable(field.default_factory) else field.default
            if (text := format_value(getattr(instance, field.name))) != format_value(default):
                formatted_values[field.name] = text
    return format_call(type(instance).__name__, formatted_values)


def format_call(name: str, formatted_values: Mapping[str, str]) -> str:
    """Return `name(key=value, ...)`, with one argument per line if it exceeds the line length."""
    arguments = [f"{key}={text}" for key, text in formatted_values.items()]
    line = f"{name}({', '.join(arguments)})"
    if len(line) <= _MAX_LINE_LENGTH and "\n" not in line:
        return line
    lines = "".join(f"\n{argument}," for argument in arguments).replace("\n", "\n    ")
    return f"{name}({lines}\n)"


def format_value(value: Any) -> str:
    """Format a small array as a list, a large one as `dtype[shape]`, a function as its name."""
    if isinstance(value, float | complex):
        return f"{value:.6g}"
    if isinstance(value, Mapping):
        items = [f"{key!r}: {format_value(item)}" for key, item in value.items()]
        return "{" + ", ".join(items) + "}"
    if isinstance(value, list | tuple):
        items = [*map(format_value, value[:_MAX_ELEMENTS]), *["..."] * (len(value) > _MAX_ELEMENTS)]
        brackets = "[{}]" if isinstance(value, list) else "({},)" if len(value) == 1 else "({})"
        return brackets.format(", ".join(items))
    if callable(value) and not dataclasses.is_dataclass(value):
        return getattr(value, "__name__", type(value).__name__)
    if not hasattr(value, "dtype"):
        return repr(value)
    if is_traced(value) or value.size > _MAX_ELEMENTS or not isinstance(value.dtype, np.dtype):
        return f"{value.dtype}{list(value.shape)}"
    return format_value(np.asarray(value).tolist()) if hasattr(value, "__array__") else repr(value)
