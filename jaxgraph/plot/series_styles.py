"""The colour and marker of each series, and the legend or colour bar that decodes them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import cycle, product
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxgraph.plot.dimensions import Dimension

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes

_MARKERS = "o^vDPX*ph"
_MAX_LEGEND_ROWS = 7


class SeriesStyles:
    """Encodes the longest of a plot's `dimensions` as colours, and the others as markers."""

    def __init__(self, dimensions: Iterable[Dimension], base_style: dict[str, Any]) -> None:
        self.base_style = base_style
        self.marker_dimensions = sorted(dimensions, key=lambda dim: (dim.size, dim.is_numeric))
        self.colour_dimension = self.marker_dimensions.pop() if self.marker_dimensions else None
        self.colours = _choose_colours(self.colour_dimension)

    def __iter__(self) -> Iterator[tuple[dict[str, int], dict[str, Any]]]:
        """Yield each series' indices by dimension name, and its line style."""
        for indices, style in self._generate_marker_styles():
            for index, colour in enumerate(self.colours):
                colour_index = {self.colour_dimension.name: index} if self.colour_dimension else {}
                yield indices | colour_index, style | {"color": colour}

    def add_legend(self, ax: Axes, extra_handles: list[Artist]) -> None:
        """Add a legend that ends with `extra_handles`.

        If it would be too long, the colours of a numeric dimension go in a colour bar instead.
        """
        from matplotlib.lines import Line2D

        marker_handles = [
            Line2D([], [], color="0.3", label=self._format_marker_label(indices), **style)
            for indices, style in self._generate_marker_styles()
            if indices
        ]
        handles, dimension = [*marker_handles, *extra_handles], self.colour_dimension
        if dimension and dimension.is_numeric and dimension.size + len(handles) > _MAX_LEGEND_ROWS:
            _add_colour_bar(ax, dimension, self.colours)
        else:
            style = {"lw": 4} if marker_handles else self.base_style
            labels = (
                map(dimension.format_entry, range(dimension.size)) if dimension else ["simulated"]
            )
            handles[:0] = [
                Line2D([], [], color=colour, label=label, **style)
                for colour, label in zip(self.colours, labels, strict=True)
            ]
        if handles:
            ax.legend(handles=handles, fontsize="small", ncols=-(-len(handles) // _MAX_LEGEND_ROWS))

    def _generate_marker_styles(self) -> Iterator[tuple[dict[str, int], dict[str, Any]]]:
        """Yield each combination of indices of `marker_dimensions`, and its style."""
        names = [dimension.name for dimension in self.marker_dimensions]
        combinations = product(*(range(dimension.size) for dimension in self.marker_dimensions))
        for indices, marker in zip(combinations, cycle(_MARKERS)):
            style = {"marker": marker, "ms": 4.5} if indices else {}
            yield dict(zip(names, indices, strict=True)), self.base_style | style

    def _format_marker_label(self, indices: dict[str, int]) -> str:
        return ", ".join(dim.format_entry(indices[dim.name]) for dim in self.marker_dimensions)


def _choose_colours(dimension: Dimension | None) -> list[Any]:
    """Return the style's colour cycle for categories, if it is long enough, or else a gradient."""
    from matplotlib import colormaps, rcParams

    count = dimension.size if dimension else 1
    if (dimension and dimension.is_numeric) or count > len(rcParams["axes.prop_cycle"]):
        return list(colormaps["viridis"](np.linspace(0, min(0.6 * (count - 1), 0.85), count)))
    return [f"C{index}" for index in range(count)]


def _add_colour_bar(ax: Axes, dimension: Dimension, colours: list[Any]) -> None:
    """Add a colour bar with one band for each coordinate of `dimension`."""
    from matplotlib.cm import ScalarMappable
    from matplotlib.colors import ListedColormap, Normalize

    bands = ScalarMappable(Normalize(-0.5, dimension.size - 0.5), ListedColormap(colours))
    dimension.label_index_axis(ax.figure.colorbar(bands, ax=ax).ax.yaxis)
