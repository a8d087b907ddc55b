"""Finds the parameters of sources and trackers by name, and replaces their values."""

import dataclasses
import re
from collections.abc import Iterator, Mapping
from numbers import Real
from typing import Any, Literal, NamedTuple

import numpy as np

from jaxgraph.core.validation import raise_value_error

type Overrides = dict[tuple[str, ...], Any]
"""New values of one component's parameters, by path."""


class Owner(NamedTuple):
    """The source or tracker that has a parameter."""

    kind: Literal["source", "tracker"]
    name: str  # its key in the user's dict, or else `kind`


class Parameter(NamedTuple):
    """A field of a source or of a tracker, or one entry of such a field."""

    owner: Owner
    path: tuple[str, ...]  # the field names and dict keys that lead from the owner to it
    value: Any  # of the whole field
    entry: int | None = None  # the index, in a name such as "p[2]"

    @property
    def qualified_name(self) -> str:
        return ".".join((self.owner.name, *self.path))

    def has_suffix(self, suffix: str) -> bool:
        """Return whether `suffix` ends the qualified name. Any source is also named "source"."""
        roots = [self.owner.name, *["source"] * (self.owner.kind == "source")]
        return any(".".join(("", root, *self.path)).endswith(f".{suffix}") for root in roots)

    def overlaps(self, other: "Parameter") -> bool:
        """Return whether both parameters include the same entry of the same field."""
        is_nested = all(a == b for a, b in zip(self.path, other.path, strict=False))
        shares_entry = self.entry == other.entry or None in (self.entry, other.entry)
        return self.owner == other.owner and is_nested and shares_entry


def is_numeric(value: Any) -> bool:
    """Return whether `value` is a number, an array, or a nested list of those."""
    if isinstance(value, tuple | list):
        return all(map(is_numeric, value))
    return not isinstance(value, bool) and (isinstance(value, Real) or hasattr(value, "__array__"))


def iterate_parameters(owner: Owner, node: Any, path: tuple[str, ...] = ()) -> Iterator[Parameter]:
    """Yield the fields of `node`, and those of nested dataclasses and dicts."""
    if dataclasses.is_dataclass(node):
        names = [field.name for field in dataclasses.fields(node) if field.init and field.repr]
        node = {name: getattr(node, name) for name in names}
    for name, value in node.items() if isinstance(node, Mapping) else ():
        if name == "initial_graph" or not isinstance(name, str):
            continue
        if not isinstance(value, Mapping):
            yield Parameter(owner, (*path, name), value)
        if not is_numeric(value):
            yield from iterate_parameters(owner, value, (*path, name))


def resolve_name(name: Any, parameters: list[Parameter]) -> list[Parameter]:
    """Return what a key of `over` names: one parameter of each matching source, or tracker.

    `name` is a suffix of a qualified name, optionally with an index: "chain.rho" or "p[2]". Numeric
    parameters take precedence over others.
    """
    parsed = re.fullmatch(r"(.+?)(?:\[(-?\d+)\])?", str(name))
    suffix, index = parsed.groups() if parsed else (name, None)
    matches = [x for x in parameters if x.has_suffix(suffix)]
    matches = [x for x in matches if is_numeric(x.value)] or matches
    if not matches:
        hint = f"choose from {', '.join(dict.fromkeys(x.path[-1] for x in parameters))}"
        raise_value_error("over", name, f"is not a parameter of the source or tracker: {hint}")
    owners = {x.owner for x in matches}
    if len(owners) < len(matches) or len({owner.kind for owner in owners}) > 1:
        alternatives = " or ".join(x.qualified_name for x in matches)
        raise_value_error("over", name, f"is ambiguous: write {alternatives}")
    if index is None:
        return matches
    for parameter in matches:
        entry_count = len(parameter.value) if np.ndim(parameter.value) else 0
        if not -entry_count <= int(index) < entry_count:
            problem = f"is out of range, because {suffix} has {entry_count} entries"
            raise_value_error("over", name, f"{problem}: set {suffix} to a list with that entry")
    return [x._replace(entry=int(index) % len(x.value)) for x in matches]


def add_override(overrides: Overrides, parameter: Parameter, value: Any) -> None:
    """Record in `overrides` that `parameter` takes `value`, keeping the field's other entries."""
    if parameter.entry is None:
        overrides[parameter.path] = value.item() if isinstance(value, np.generic) else value
    else:
        entries = np.asarray(overrides.get(parameter.path, parameter.value))
        overrides[parameter.path] = entries.astype(np.result_type(entries, value))
        overrides[parameter.path][parameter.entry] = value


def apply_overrides(node: Any, overrides: Overrides) -> Any:
    """Return a copy of a dataclass or dict with `overrides`, which its constructors validate."""
    new_fields, old_fields = {}, node if isinstance(node, Mapping) else vars(node)
    for name in {path[0] for path in overrides}:
        nested = {path[1:]: value for path, value in overrides.items() if path[0] == name}
        new_fields[name] = nested[()] if () in nested else apply_overrides(old_fields[name], nested)
    if isinstance(node, Mapping):
        return {**node, **new_fields}
    return dataclasses.replace(node, **new_fields) if new_fields else node
