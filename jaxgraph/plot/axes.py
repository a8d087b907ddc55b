"""Creation and scaling of axes. Matplotlib is imported only when a figure is created."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxgraph.core.validation import raise_value_error

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def get_or_create_axes(ax: Axes | None) -> Axes:
    """Return `ax`, or the axes of a new figure if it is None."""
    from matplotlib.axes import Axes

    if ax is None:
        import matplotlib.pyplot as plt

        return plt.subplots(layout="constrained")[1]
    if not isinstance(ax, Axes):
        raise_value_error("ax", ax, "is not one Axes: pass one such as `figure.axes[0]`")
    return ax


def choose_scale(values: Any) -> str:
    """Return "log" if the finite `values` are positive and span over a decade, else "linear"."""
    values = np.asarray(values)
    values = values[np.isfinite(values)] if values.dtype.kind in "iuf" else np.array([])
    return "log" if values.size and 0 < 10 * values.min() < values.max() else "linear"


def set_log_xscale(ax: Axes) -> None:
    """Make the horizontal axis logarithmic, with at most two tick labels per decade.

    With only one power of ten in view, Matplotlib's five labels per decade would overlap.
    """
    from matplotlib.ticker import FuncFormatter

    ax.set_xscale("log")
    ax.xaxis.set_minor_formatter(FuncFormatter(partial(_format_minor_tick, ax)))


def _format_minor_tick(ax: Axes, value: float, _index: int | None) -> str:
    """Label 3 times a power of ten if only one power is in view, or any tick if none is."""
    low, high = np.sort(np.log10(ax.get_xlim()))
    power_count = np.floor(high) - np.ceil(low) + 1
    mantissa, exponent = f"{value:.6e}".split("e")
    if power_count > 1 or (power_count == 1 and float(mantissa) != 3):
        return ""
    return rf"${float(mantissa):g}{{\times}}10^{{{int(exponent)}}}$"
