"""Reading an edge list or a graph file as a `Network`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from jaxgraph.core.validation import raise_value_error, validate_choice
from jaxgraph.graphs.network import Network
from jaxgraph.io.edge_lists.attributes import parse_networkx_edge_list
from jaxgraph.io.edge_lists.edge_tables import DATAFRAME_NAME, parse_dataframe, parse_edge_table
from jaxgraph.io.edge_lists.errors import raise_input_error
from jaxgraph.io.edge_lists.formats import Document, read_document
from jaxgraph.io.edge_lists.graph_files import parse_graph_file, parse_matrix_market
from jaxgraph.io.edge_lists.pajek import parse_pajek
from jaxgraph.io.edge_lists.rows import EdgeRows
from jaxgraph.io.edge_lists.times import parse_times, validate_time_format

if TYPE_CHECKING:
    import pandas as pd


def read_edges(
    path: str | os.PathLike[str] | pd.DataFrame,
    columns: Sequence[str] | str | None = None,
    *,
    header: bool | None = None,
    encoding: str = "utf-8",
    time_format: str | None = None,
) -> Network:
    """Read an edge list or a graph file as a simple, undirected graph and its contacts.

    Direction and weights are ignored. Loops and rows that lack an endpoint are dropped and
    counted. Ambiguous input raises a ValueError that names the line.

    Args:
        path: A DataFrame, or a file: a text table, an `.xlsx` workbook, MatrixMarket, GML,
            GraphML, GEXF or Pajek. It may be in `.gz`, `.bz2`, `.xz`, `.zip` or `.tar.*`.
        columns: The column names in order. Names other than "source", "target" and "time" are
            ignored. Required for three or more columns that no header identifies.
        header: Whether the table has a header row. By default it is inferred from the first rows.
        encoding: The text encoding.
        time_format: A `strptime` format such as "%y-%m-%d", for dates that are ambiguous or in no
            known format; or "number", to read integers such as 20240131 as plain numbers.

    Returns:
        A `Network`, with its contacts sorted by time.

    >>> import pandas as pd
    >>> frame = pd.DataFrame({"from": ["ann", "bob", "bob"], "to": ["bob", "ann", "cy"]})
    >>> print(read_edges(frame))
    3 nodes and 2 edges, without 1 repeats and 0 loops
    """
    import pandas as pd

    validate_choice("header", header, (None, False, True))
    validate_time_format(time_format)
    if isinstance(path, pd.DataFrame):
        name, rows = DATAFRAME_NAME, parse_dataframe(path, columns)
    elif isinstance(path, str | os.PathLike):
        name = os.fspath(path)
        rows = _parse_document(read_document(Path(path), encoding), columns, header)
    else:
        raise_value_error("path", path, "is not a table: pass a file path or a DataFrame")
    arguments = _make_network_arguments(rows, time_format)
    del rows  # releases the file's text before the edges are sorted
    network = Network(**arguments)
    if not len(network.edges):
        raise_input_error(name, "has no edge between two different nodes: add at least one")
    return network


def _parse_document(document: Document, columns: Any, header: bool | None) -> EdgeRows:
    match document.format:
        case "table":
            return parse_edge_table(document.name, document.data, columns, header)
        case "NetworkX edge list":
            return parse_networkx_edge_list(document.name, document.data, columns)
        case "MatrixMarket":
            return parse_matrix_market(document)
        case "Pajek":
            return parse_pajek(document)
        case _:
            return parse_graph_file(document, columns)


def _make_network_arguments(rows: EdgeRows, time_format: str | None) -> dict[str, Any]:
    """Drop the incomplete and the removed rows, and parse the times of the others."""
    labels, endpoints, raise_row_error, time_columns, is_removed = rows
    incomplete_row_count = removed_row_count = 0
    if is_removed is not None or endpoints.min(initial=0) < 0:
        is_complete = (endpoints >= 0).all(1)
        indices = np.flatnonzero(is_complete if is_removed is None else is_complete & ~is_removed)
        incomplete_row_count = int(np.count_nonzero(~is_complete))
        removed_row_count = len(endpoints) - incomplete_row_count - len(indices)
        endpoints, time_columns = endpoints[indices], [x.iloc[indices] for x in time_columns]

        def raise_row_error(row_index: int, message: str) -> NoReturn:
            rows.raise_row_error(int(indices[row_index]), message)

    return {
        "labels": labels,
        "endpoints": endpoints,
        "times": parse_times(time_columns, raise_row_error, time_format),
        "incomplete_row_count": incomplete_row_count,
        "removed_row_count": removed_row_count,
    }
