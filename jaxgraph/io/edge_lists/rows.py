"""The rows of an edge list: the representation that the parser of every format returns."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from jaxgraph.io.edge_lists.errors import RowErrorRaiser, raise_input_error

if TYPE_CHECKING:
    import pandas as pd

MAX_ROWS = 10**8
"""Also the maximum number of nodes."""


class EdgeRows(NamedTuple):
    """Parsed rows, including loops, repeats and incomplete rows.

    Attributes:
        labels: The label of each node.
        endpoints: Indices into `labels`, with shape [row, 2]. A missing endpoint is -1.
        raise_row_error: Reports an invalid row.
        time_columns: The unparsed parts of the times, such as a date and a time of day.
        is_removed: For each row, whether it is a removal or is cancelled by one.
    """

    labels: np.ndarray
    endpoints: np.ndarray
    raise_row_error: RowErrorRaiser
    time_columns: Sequence[pd.Series] = ()
    is_removed: np.ndarray | None = None


def validate_row_count(name: str | Path, row_count: int) -> None:
    if row_count > MAX_ROWS:
        raise_input_error(name, f"exceeds the limit of {MAX_ROWS:,} rows or nodes: pass a subset")
