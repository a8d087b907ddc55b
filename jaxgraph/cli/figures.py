"""Creating and saving the commands' figures."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_PANEL_WIDTH, _PANEL_HEIGHT = 4.8, 3.8  # in inches


@contextmanager
def write_figure(
    path: Path, panel_widths: Sequence[float] = (1,), *, sharey: bool = False
) -> Iterator[list[Axes]]:
    """Yield a row of axes with the relative `panel_widths`, then save the figure to `path`."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure((_PANEL_WIDTH * sum(panel_widths), _PANEL_HEIGHT), layout="constrained")
    figure.subplots(1, len(panel_widths), width_ratios=panel_widths, sharey=sharey)
    yield figure.axes
    with rc_context({"pdf.fonttype": 42}):  # TrueType, because publishers reject Type 3 fonts
        figure.savefig(path, dpi=200)
