"""A study's dimensions, as the positions and labels that a figure shows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from jaxgraph.plot.labels import escape_text, format_axis_label, format_numbers, format_symbol

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.axis import Axis

_MAX_NUMERIC_TICKS = 5
_NAMED_DIMENSIONS = "tracker", "source"  # whose coordinates are the keys of a user's dict


@dataclass(frozen=True)
class Dimension:
    """One dimension of a study.

    Attributes:
        name: Its name in the study.
        labels: The text of each coordinate.
        ticks: The indices of the coordinates to label on an axis.
        is_numeric: False if the coordinates are strings, booleans or vectors, which have no order.
    """

    name: str
    labels: list[str]
    ticks: list[int]
    is_numeric: bool

    @classmethod
    def from_study(cls, study: xr.Dataset, name: str) -> Self:
        """Return the dimension `name` of `study`."""
        values = study[name].values
        vectors = study.coords.get(f"{name}_values")  # then `values` are only indices
        if vectors is not None and vectors.ndim == 2:
            labels = [f"$({', '.join(format_numbers(row))})$" for row in vectors.values.tolist()]
        elif _is_numeric(study, name):
            labels = [f"${label}$" for label in format_numbers(values.tolist())]
            return cls(name, labels, _choose_ticks(values), is_numeric=True)
        else:
            labels = [*map(escape_text, values)]
        return cls(name, labels, [*range(len(labels))], is_numeric=False)

    @property
    def size(self) -> int:
        return len(self.labels)

    def format_entry(self, index: int) -> str:
        """Return the legend text of coordinate `index`."""
        if self.name in _NAMED_DIMENSIONS:
            return self.labels[index]
        return f"{format_symbol(self.name)} = {self.labels[index]}"

    def label_index_axis(self, axis: Axis) -> None:
        """Label an `axis` whose positions are the indices of the coordinates."""
        axis.set_ticks(self.ticks, [self.labels[index] for index in self.ticks])
        axis.set_label_text(format_axis_label(self.name))


def sort_dimensions(study: xr.Dataset, metric: str) -> tuple[xr.Dataset, dict[str, Dimension]]:
    """Return `study` sorted along the numeric dimensions of `metric`, and all of its dimensions."""
    names = [str(name) for name in study[metric].dims]
    study = study.sortby([name for name in names if _is_numeric(study, name)])
    return study, {name: Dimension.from_study(study, name) for name in names}


def _is_numeric(study: xr.Dataset, name: str) -> bool:
    return name not in _NAMED_DIMENSIONS and study[name].dtype.kind in "iuf"


def _choose_ticks(values: np.ndarray) -> list[int]:
    """Return evenly spaced indices of `values`: in a long logarithmic grid, its powers of ten."""
    indices = np.arange(len(values))
    if len(values) > _MAX_NUMERIC_TICKS and values.min() > 0:
        powers = np.flatnonzero(np.isclose(np.log10(values), np.log10(values).round()))
        if len(powers) > 2 and not np.diff(powers, 2).any():
            indices = powers
    return indices[:: -(-len(indices) // _MAX_NUMERIC_TICKS)].tolist()
