"""The axes of a sweep's grid, parsed from the argument `over`."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, is_dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from jaxgraph.core.display import format_value
from jaxgraph.core.validation import (
    raise_value_error,
    validate_condition,
    validate_finite_array,
    validate_mapping,
)
from jaxgraph.studies.parameters import (
    Owner,
    Parameter,
    is_numeric,
    iterate_parameters,
    resolve_name,
)

type Values = np.ndarray | list[Any]
"""The values of one parameter: an array if they are numeric, or else a list of options."""


@dataclass(frozen=True)
class Axis:
    """The parameters that vary together, and their values, by their names in `over`."""

    values: dict[str, Values]
    parameters: dict[str, list[Parameter]]

    @property
    def name(self) -> str:
        """The name of the dimension, which is that of the first parameter."""
        return next(iter(self.values))

    @cached_property
    def owners(self) -> set[Owner]:
        """The sources and trackers that the axis varies."""
        return {x.owner for matches in self.parameters.values() for x in matches}

    def __len__(self) -> int:
        return len(self.values[self.name])

    def build_coordinates(self) -> dict[str, Any]:
        """Return the xarray coordinates that label this axis."""
        coords: dict[str, Any] = {}
        for name, values in self.values.items():
            labels = values if isinstance(values, np.ndarray) else _label_options(values)
            entry_dims = [f"{name}_axis_{i}" for i in range(1, labels.ndim)]
            coords[f"{name}_values" if entry_dims else name] = (self.name, *entry_dims), labels
        coords.setdefault(self.name, np.arange(len(self)))
        return coords


def parse_axes(over: Any, components: dict[Owner, Any]) -> list[Axis]:
    """Validate `over` against the parameters of `components`. Return an axis for each key."""
    validate_mapping("over", over, "{'step_size': [0.01, 0.1]}")
    parameters = [x for item in components.items() for x in iterate_parameters(*item)]
    axes, varied_parameters = [], list[Parameter]()
    for key, entry in over.items():
        columns = _split_by_name(key, entry) if isinstance(key, tuple) else {key: entry}
        matches = {name: resolve_name(name, parameters) for name in columns}
        values = {name: _validate_values(name, x, matches[name][0]) for name, x in columns.items()}
        for name in columns:
            if any(a.overlaps(b) for a in matches[name] for b in varied_parameters):
                raise_value_error("over", name, "varies a parameter twice: name each one once")
            varied_parameters += matches[name]
        axes.append(Axis(values, matches))
    return axes


def _validate_values(name: str, values: Any, parameter: Parameter) -> Values:
    """Return a finite array with a row for each value of `parameter`, or a list of options."""
    label = f"over[{name!r}]"
    values = list(values) if isinstance(values, Iterator) else values
    if not is_numeric(parameter.value):
        is_list = isinstance(values, Iterable) and not isinstance(values, str | Mapping | set)
        validate_condition(is_list, label, values, "is not a list: pass a list of values")
        values = [np.asarray(x).tolist() if hasattr(x, "__array__") else x for x in values]
        if not is_numeric(values):
            problem = "is not a list of options: pass strings, booleans, components or functions"
            validate_condition(all(map(_is_option, values)), label, values, problem)
            return values
    validate_finite_array(label, values)
    array = np.array(values)
    parameter_ndim = np.ndim(parameter.value) - (parameter.entry is not None)
    if array.ndim <= parameter_ndim:
        hint = "pass a list of values"
        if parameter_ndim:
            hint = f"pass a row for each point, or vary one entry as '{name}[0]'"
        raise_value_error(label, values, f"has too few axes: {hint}")
    return array


def _is_option(value: Any) -> bool:
    """Return whether a study's attributes can identify `value`, which is not an array."""
    return isinstance(value, str | Real | None) or is_dataclass(value) or callable(value)


def _label_options(options: list[Any]) -> np.ndarray:
    """Return strings and booleans themselves, or else descriptions, or indices if those repeat."""
    if {*map(type, options)} in ({str}, {bool}):
        return np.array(options)
    labels = [re.sub(r",\n *\)", ")", format_value(x)) for x in options]  # join the lines
    labels = [re.sub(r"\n *", " ", label).replace("( ", "(") for label in labels]
    return np.array(labels) if len(set(labels)) == len(labels) else np.arange(len(labels))


def _split_by_name(names: tuple[str, ...], values: Any) -> dict[str, Any]:
    """Return each name's values, from a tuple with a list for each name or a list of tuples."""
    hint = "pass a tuple with a list of values for each name, or a list of tuples"
    label = f"over[{names!r}]"
    try:
        rows = list(values)
        row_lengths = {len(row) for row in rows}
    except TypeError:
        raise_value_error(label, values, f"has too few axes: {hint}")
    has_row_per_name = len(rows) == len(names) and len(row_lengths) == 1
    has_row_per_point = row_lengths == {len(names)}
    if has_row_per_name and has_row_per_point:  # square, so the container types decide
        has_tuple_rows = all(isinstance(row, tuple) for row in rows)
        has_row_per_name = isinstance(values, tuple) and not has_tuple_rows
        has_row_per_point = not isinstance(values, tuple) and has_tuple_rows
    if has_row_per_name == has_row_per_point or len(set(names)) < len(names):
        raise_value_error(label, rows, f"does not assign each value to one name: {hint}")
    return dict(zip(names, rows if has_row_per_name else zip(*rows, strict=True), strict=True))
