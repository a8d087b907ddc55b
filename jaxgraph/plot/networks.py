"""Plots of recorded networks and of models fitted to them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxgraph.core.validation import raise_value_error, validate_flag, validate_integer
from jaxgraph.fitting.duplication import DuplicationFit
from jaxgraph.fitting.power_law import PowerLawFit
from jaxgraph.graphs.network import Network
from jaxgraph.plot.axes import get_or_create_axes
from jaxgraph.plot.labels import escape_text
from jaxgraph.studies.simulate import Runs

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_UNIX_SECONDS_RANGE = 315_532_800, 4_102_444_800  # the years 1980 to 2099


def tracked(
    runs: Runs,
    network: Network,
    degrees: int | Iterable[int] = (1, 2, 3),
    *,
    unix_time: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Plot the estimated and the true fraction of nodes with each of `degrees` against time.

    Args:
        runs: One run of `simulate` on a `RecordedNetwork`.
        network: The network that the run replayed, which provides the time axis.
        degrees: The degree or degrees to plot. Those above the network's maximum are omitted.
        unix_time: Whether to show numeric times as dates if they are Unix times from 1980 to 2099,
            in seconds, milliseconds, microseconds or nanoseconds.
        ax: The axes to draw on. The default is a new figure.

    Returns:
        The axes.
    """
    from matplotlib.dates import ConciseDateFormatter

    if not (isinstance(runs, Runs) and runs.step.ndim == 1):
        raise_value_error(
            "runs", runs, "is not a single run: pass the result of one `simulate` call"
        )
    if not (isinstance(network, Network) and runs.step[-1] <= len(network.contacts)):
        raise_value_error(
            "network", network, "does not match `runs`: pass the Network that was replayed"
        )
    unix_time = validate_flag("unix_time", unix_time)
    degrees = degrees if np.iterable(degrees) else [degrees]
    degrees = [validate_integer("degrees", degree) for degree in degrees]
    ax, times = get_or_create_axes(ax), _get_times(network, unix_time)[np.asarray(runs.step) - 1]
    for i, degree in enumerate(degrees):
        if degree < runs.target.shape[1]:
            ax.plot(times, runs.estimate[:, degree], color=f"C{i}", lw=0.7, alpha=0.6)
            ax.plot(times, runs.target[:, degree], color=f"C{i}", lw=1.5, label=f"degree {degree}")
    ax.set(xlabel="contact" if network.times is None else "time", ylabel="fraction of nodes")
    if times.dtype.kind == "M":
        ax.set_xlabel("date (UTC)")
        ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))
    ax.legend(title="true (thick), tracked (thin)", fontsize="small", title_fontsize="small")
    return ax


def fit(
    *fits: PowerLawFit | DuplicationFit, quantity: str | None = None, ax: Axes | None = None
) -> Axes:
    """Plot the empirical survival function P(X >= x) of a sample, and fits to it, on log axes.

    A power law is drawn as a line, and a duplication fit as the band that contains 95% of its
    simulated graphs at each degree. The legend gives the result of each goodness-of-fit test, which
    runs a power law's bootstrap. A rejected fit is dashed or hatched.

    Args:
        fits: Results of `fit_power_law` or `fit_duplication` for the same single sample.
        quantity: What the sample measures, for the axis labels. The default is "degree" if there
            is a duplication fit, and otherwise "value".
        ax: The axes to draw on. The default is a new figure.

    Returns:
        The axes.
    """
    are_fits = all(isinstance(model, PowerLawFit | DuplicationFit) for model in fits)
    if not (fits and are_fits and all(len(model.samples) == 1 for model in fits)):
        raise_value_error("fits", fits, "are not fits of one sample: pass `fit_power_law(network)`")
    ax, (data,) = get_or_create_axes(ax), fits[0].samples
    ax.loglog(data.values, data.compute_survival(data.values), "k.", ms=4, label="data")
    for model in fits:
        if isinstance(model, PowerLawFit):
            _plot_power_law(ax, model)
        else:
            _plot_duplication(ax, model)
    if quantity is None:
        quantity = "degree" if any(isinstance(model, DuplicationFit) for model in fits) else "value"
    quantity = escape_text(quantity)
    ax.set(xlabel=f"{quantity} $k$", ylabel=rf"fraction with {quantity} $\geq k$")
    ax.set_ylim(0.3 / data.size, 1.3)
    ax.legend(fontsize="small", loc="lower left")
    return ax


def _get_times(network: Network, unix_time: bool) -> np.ndarray:
    """Return `network.clock`, as dates if `unix_time` is true and it looks like Unix time."""
    times, (start, stop) = network.clock, _UNIX_SECONDS_RANGE
    if unix_time and times.dtype.kind != "M":
        for ticks_per_second in 1, 1e3, 1e6, 1e9:
            if start <= times[0] / ticks_per_second and times[-1] / ticks_per_second < stop:
                return (times * (1e6 / ticks_per_second)).astype("datetime64[us]")
    return times


def _plot_power_law(ax: Axes, model: PowerLawFit) -> None:
    """Draw `model` from its `x_min` up, with a dashed line if it is rejected."""
    (data,), is_rejected = model.samples, not model.fits
    values = data.values[data.values >= model.x_min]
    name = rf"power law, $\beta = {model.exponent:.2f}$ for $k \geq {model.x_min}$"
    label = _format_fit_label(name, is_rejected, float(model.p_value))
    survival = model.survival(values) * model.tail / data.size
    ax.plot(values, survival, "C3", ls="--" if is_rejected else "-", label=label)


def _plot_duplication(ax: Axes, model: DuplicationFit) -> None:
    """Draw the band of `model`'s simulated graphs, hatched if it is rejected."""
    values = model.samples[0].values
    band = np.quantile(model.survival(values), [0.025, 0.975], 0)
    name = f"duplication, $p = {model.p:.2f}$, deletion {model.deletion:.2f}"
    label = _format_fit_label(name, not model.fits, model.p_value)
    style: dict[str, Any] = {"fc": ("C0", 0.3), "ec": "w", "hatch": None if model.fits else "////"}
    ax.fill_between(values, *band, lw=0, label=label, **style)


def _format_fit_label(name: str, is_rejected: bool, p_value: float) -> str:
    return f"{name}\n{'rejected' if is_rejected else 'not rejected'} (p-value {p_value:.2g})"
