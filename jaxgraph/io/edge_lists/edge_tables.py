"""Extracting the rows of an edge list from a text table or a DataFrame."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from jaxgraph.core.validation import raise_value_error
from jaxgraph.io.edge_lists import konect
from jaxgraph.io.edge_lists.columns import find_column_indices, parse_column_roles
from jaxgraph.io.edge_lists.errors import raise_input_error, validate_rows
from jaxgraph.io.edge_lists.labels import MISSING_MARKERS, encode_labels, find_case_variants
from jaxgraph.io.edge_lists.layout import has_optional_weights, is_number
from jaxgraph.io.edge_lists.rows import EdgeRows, validate_row_count
from jaxgraph.io.edge_lists.table import Table
from jaxgraph.io.edge_lists.times import parse_times

if TYPE_CHECKING:
    import pandas as pd

DATAFRAME_NAME = "The DataFrame"


def parse_edge_table(name: str, data: bytes, columns: Any, header: bool | None) -> EdgeRows:
    """Parse delimited text. `columns` and `header` are the arguments of `read_edges`."""
    konect_header, data = konect.parse_konect_header(name, data)
    validate_row_count(name, data.count(b"\n"))
    is_mixed = konect_header and b"\t" in data  # KONECT may mix tabs and spaces
    table = Table(name, data, header, " " if is_mixed else None)
    source, target, *time_indices = _select_columns(table, columns, konect_header)
    dtypes: dict[int, Any] = dict.fromkeys(time_indices, object if time_indices[1:] else None)
    if konect_header and konect_header.is_dynamic:
        dtypes |= {konect.WEIGHT_INDEX: object, konect.TIME_INDEX: None}
    # Labels shorter than 8 bytes are read as one machine word each, with no Python strings.
    for dtype in "S8", object:
        frame = table.read_columns(dtypes | {source: dtype, target: dtype})
        fields = np.stack([np.asarray(frame.pop(i), dtype) for i in (source, target)], 1)
        if dtype is object or not fields.view(np.uint8)[:, 7::8].any():
            break
    if any(_has_empty_field(frame[i]) for i in frame.columns[-1:]):
        table.validate_spacing()
    labels, endpoints = encode_labels(fields, table.raise_row_error)
    _validate_optional_weights(table, frame, labels, endpoints)
    _warn_about_labels(name, labels, endpoints, header is None and not table.has_header)

    is_removed = None
    if konect_header and konect_header.is_dynamic and konect.WEIGHT_INDEX in frame:
        time_columns = [frame[konect.TIME_INDEX]] if konect.TIME_INDEX in frame else []
        times = parse_times(time_columns, table.raise_row_error)
        is_removed = konect.find_removed_rows(
            konect_header, endpoints, frame[konect.WEIGHT_INDEX], times, table.raise_row_error
        )
    time_columns = [frame[i] for i in time_indices]
    return EdgeRows(labels, endpoints, table.raise_row_error, time_columns, is_removed)


def parse_dataframe(frame: pd.DataFrame, columns: Any) -> EdgeRows:
    """Extract the rows of a DataFrame. Labels keep their types."""
    validate_row_count(DATAFRAME_NAME, len(frame))
    if frame.shape[1] < 2:
        raise_input_error(DATAFRAME_NAME, "has fewer than two columns: add one for each endpoint")
    frame = frame.dropna(how="all")

    def raise_row_error(row_index: int, message: str) -> NoReturn:
        raise_input_error(f"{DATAFRAME_NAME}'s row {frame.index[row_index]}", message)

    first_rows = frame.head(20).astype(object).to_numpy(na_value="").tolist()
    indices = find_column_indices(columns, frame.columns.tolist(), first_rows)
    source, target, *time_columns = (frame.iloc[:, i] for i in indices)
    # pandas stores integers as floats in a column that has missing values.
    source, target = (x.convert_dtypes() if x.hasnans else x for x in (source, target))
    is_numeric = source.dtype.kind == target.dtype.kind in "iuf"
    dtype = None if is_numeric and not (source.hasnans or target.hasnans) else object
    fields = np.stack([source.to_numpy(dtype), target.to_numpy(dtype)], 1)
    labels, endpoints = encode_labels(fields, raise_row_error, is_text=False)
    if is_numeric and dtype is object:
        labels = np.array(labels.tolist())
    return EdgeRows(labels, endpoints, raise_row_error, time_columns)


def _has_empty_field(column: pd.Series) -> bool:
    values = column.to_numpy()
    return values.dtype.kind in "OS" and any((values == empty).any() for empty in ("", b""))


def _select_columns(
    table: Table, columns: Any, konect_header: konect.KonectHeader | None
) -> list[int]:
    """Return the indices of the source, the target and the columns that form the time."""
    column_count = len(table.column_names)
    if column_count < 2:
        message = "has one column: delimit the endpoints by a space, tab, comma or semicolon"
        table.raise_row_error(0, message)
    if columns is not None:
        roles = parse_column_roles(columns)
        if not (table.has_header or any(roles[column_count:])):
            # A column that is named and ignored may be absent from the first rows.
            table.column_names += [""] * (len(roles) - column_count)
        has_weights = konect_header and (konect_header.is_dynamic or column_count > 3)
        if has_weights and "time" in roles[konect.WEIGHT_INDEX : konect.TIME_INDEX]:
            hint = f"omit it, or pass {','.join(konect.COLUMNS[:column_count])!r}"
            raise_value_error(
                "columns", columns, f"names the weight of a KONECT file as its time: {hint}"
            )
    elif konect_header and not any(table.column_names):
        columns = konect.COLUMNS[:column_count]
    elif table.column_names == [""] * 3 and has_optional_weights(table.first_rows):
        del table.column_names[2]
    return find_column_indices(columns, table.column_names, table.first_rows)


def _validate_optional_weights(
    table: Table, frame: pd.DataFrame, labels: np.ndarray, endpoints: np.ndarray
) -> None:
    """Require that a third field in a table of two columns is a number and not a neighbour."""
    if table.has_header or len(table.column_names) != 2 or 2 not in frame:
        return
    weights = frame[2].str.strip()
    values = set(weights.unique()) - MISSING_MARKERS - {""}
    if invalid := [value for value in values if not is_number(value)]:
        message = "has 3 fields, and the third is not a numeric weight"
        hint = "quote any label that contains the delimiter, or pass columns='source,target,other'"
        validate_rows(~weights.isin(invalid), table.raise_row_error, f"{message}: {hint}")
    # An adjacency list has one row for each node, and its last row has no neighbour left to list.
    is_one_row_per_node = len(np.unique(endpoints[:, 0])) == len(endpoints) == len(labels)
    if values and endpoints[-1, 1] < 0 and is_one_row_per_node and values <= set(labels.tolist()):
        message = "has a third field that may be a weight or, in an adjacency list, a neighbour"
        hint = "pass columns='source,target,weight', or write one edge on each line"
        validate_rows(weights == "", table.raise_row_error, f"{message}: {hint}")


def _warn_about_labels(
    name: str, labels: np.ndarray, endpoints: np.ndarray, may_have_header: bool
) -> None:
    if may_have_header and _starts_with_unique_words(labels, endpoints):
        warnings.warn(
            f"{name} starts with {labels[0]!r} and {labels[1]!r}, which are in no other row. They "
            "were read as an edge: pass header=True (--header) if they name the columns.",
            stacklevel=5,
        )
    if variants := find_case_variants(labels):
        warnings.warn(
            f"{name} has labels that differ only in letter case, such as {variants[0]!r} and "
            f"{variants[1]!r}. They were read as two nodes: use one spelling if they are one node.",
            stacklevel=5,
        )


def _starts_with_unique_words(labels: np.ndarray, endpoints: np.ndarray) -> bool:
    """Return whether the first row is two words that no other row has, where most labels recur."""
    if len(endpoints) <= 2 or len(labels) > len(endpoints) + 2 or any(map(is_number, labels[:2])):
        return False
    return endpoints[0].tolist() == [0, 1] and not np.isin(endpoints[1:], [0, 1]).any()
