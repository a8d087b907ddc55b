"""Assigning the roles source, target and time to the columns of a table."""

import re
from collections.abc import Sequence
from typing import Any, NoReturn

from jaxgraph.core.validation import raise_value_error
from jaxgraph.io.edge_lists.time_columns import find_time_parts

ROLES = "source", "target", "time"

_ENDPOINT_NAMES = {
    "source": "(source|src|from|sender|origin|(node|vertex|user|id)[1a])",
    "target": "(target|dst|dest|destination|to|receiver|recipient|(node|vertex|user|id)[2b])",
}
_TIME_NAME = r"\b(t|ts|when|year|day|date|datetime|unixts|unixtime|time|timestamp|epoch|created)\b"


def infer_role(name: Any) -> str | None:
    """Return the role that a column's name implies, or None.

    >>> [infer_role(name) for name in ("# FromNodeId", "TARGET", "sent_date", "Weight")]
    ['source', 'target', 'time', None]
    """
    words = " ".join(re.findall("[a-z0-9]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", str(name)).lower()))
    for role, pattern in _ENDPOINT_NAMES.items():
        if re.fullmatch(pattern + "(node)?(id|name|label)?", words.replace(" ", "")):
            return role
    return "time" if re.search(_TIME_NAME, words) and "zone" not in words else None


def has_endpoint_names(names: Sequence[Any]) -> bool:
    """Return whether `names` implies both a source and a target column."""
    return set(_ENDPOINT_NAMES) <= set(map(infer_role, names))


def parse_column_roles(columns: Any) -> list[str | None]:
    """Validate the `columns` argument, and return the role of each name in it."""
    roles = [*map(_get_exact_role, _split_names(columns))]
    if roles.count("source") != 1 or roles.count("target") != 1 or roles.count("time") > 1:
        hint = "name 'source' and 'target' once each, and 'time' at most once"
        raise_value_error("columns", columns, f"does not identify the endpoints: {hint}")
    return roles


def find_column_indices(
    columns: Any, header: Sequence[Any], rows: Sequence[Sequence[Any]]
) -> list[int]:
    """Return the indices of the source, the target and the columns that form the time, if any.

    Args:
        columns: The argument of `read_edges`.
        header: The name of each column, or "" where it has none.
        rows: The first rows of data.
    """
    roles = _infer_roles(header) if columns is None else parse_column_roles(columns)
    if len(roles) > len(header):
        message = f"has {len(roles)} names, but the table has {len(header)} columns: remove some"
        raise_value_error("columns", columns, message)
    sources, targets, times = ([i for i, x in enumerate(roles) if x == role] for role in ROLES)
    if not len(sources) == len(targets) == 1:
        _raise_ambiguous_columns(header, rows)
    if times and rows:
        names = [*map(str, header)]
        names[: 0 if columns is None else len(roles)] = _split_names(columns)
        fields = [[*map(str, row), *[""] * (len(header) - len(row))] for row in rows]
        times = find_time_parts(times, sources + targets, names, fields)
        if not times:
            _raise_ambiguous_columns(header, rows)
    return sources + targets + times


def _infer_roles(header: Sequence[Any]) -> list[str | None]:
    """Return each column's role. The exact names "source" and "target" take precedence."""
    if len(header) == 2:
        return ["source", "target"]
    has_exact_names = set(_ENDPOINT_NAMES) <= set(map(_get_exact_role, header))
    return [
        _get_exact_role(name) if has_exact_names and role != "time" else role
        for name, role in zip(header, map(infer_role, header), strict=True)
    ]


def _raise_ambiguous_columns(header: Sequence[Any], rows: Sequence[Sequence[Any]]) -> NoReturn:
    lines = ("  ".join(map(str, row))[:100] for row in [header, *rows[:3]])
    preview = "".join(f"    {line}\n" for line in lines if line.strip())
    example = ",".join(["source", "target", *["other"] * (len(header) - 3), "time"])
    raise ValueError(
        f"columns=None, and the roles of the {len(header)} columns are ambiguous. The table starts:"
        f"\n{preview}Name them in order, as in columns={example!r} or --columns {example}. "
        "Names other than source, target and time are ignored."
    )


def _split_names(columns: Any) -> list[str]:
    names = columns.split(",") if isinstance(columns, str) else columns
    return [str(name).strip() for name in names] if hasattr(names, "__iter__") else []


def _get_exact_role(name: Any) -> str | None:
    name = str(name).strip().lower()
    return name if name in ROLES else None
