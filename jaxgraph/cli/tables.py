"""Formatting of the error tables that `jaxgraph sweep` and `jaxgraph track` print."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

RARE_NOTE = "too few rare events were observed; the error bar is unreliable"


def select_grid_minimum(study: xr.Dataset) -> xr.Dataset:
    """Return the cell with the lowest `mse` of a study whose only dimension is `step_size`."""
    return study.isel(step_size=study.mse.fillna(np.inf).argmin("step_size"))


def describe_grid_edge(step_size: float, grid: np.ndarray) -> str:
    """Return a note if `step_size`, the minimiser on `grid`, is at an edge; otherwise ""."""
    if grid.min() == grid.max():
        return "only one step size was tried"
    if step_size == grid.min():
        return "lower edge of the grid: a smaller step size may be better"
    if step_size == 1:
        return "upper edge of the grid, and the largest valid step size"
    if step_size == grid.max():
        return "upper edge of the grid: a larger step size may be better"
    return ""


def format_table(table: pd.DataFrame, notes: list[str]) -> str:
    """Format `table` without its all-NaN columns, and append `notes[i]` to row i."""
    text = table.dropna(axis=1, how="all").to_string(
        index=False, float_format="{:.3e}".format, na_rep=""
    )
    lines = zip(text.splitlines(), ["note" if any(notes) else "", *notes], strict=True)
    return "\n".join(f"{line}  {note}".rstrip() for line, note in lines)
