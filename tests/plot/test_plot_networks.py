"""Plots of recorded networks and of fits."""

import numpy as np
import pytest
from matplotlib.figure import Figure

import jaxgraph as jg

DATES = np.array(["2004-04-15", "2004-10-26"], "datetime64[s]")
SECONDS = DATES.astype(np.int64)


@pytest.mark.parametrize(
    ("times", "unix_time", "expected"),
    [
        (DATES, False, DATES),
        (SECONDS, True, DATES),
        (SECONDS * 1e3, True, DATES),
        (SECONDS * 10**9, True, DATES),
        (SECONDS, False, SECONDS),
        (SECONDS - SECONDS[0], True, SECONDS - SECONDS[0]),
    ],
)
def test_tracked_shows_unix_times_as_dates(times, unix_time, expected):
    network = jg.Network(np.arange(3), np.array([[0, 1], [1, 2]]), times)
    step, pmfs = np.array([1, 2]), np.eye(2)
    runs = jg.Runs(step, step, step, pmfs, pmfs, step, step, False, "graph")
    ax = jg.plot.tracked(runs, network, unix_time=unix_time, ax=Figure().subplots())
    np.testing.assert_array_equal(ax.lines[0].get_xdata(), expected)
    assert ax.get_xlabel() == ("date (UTC)" if expected is DATES else "time")


@pytest.mark.usefixtures("disable_xla_optimizations")
@pytest.mark.parametrize(
    ("distribution", "parameter", "verdict", "line_style"),
    [("zipf", 2.5, "not rejected", "-"), ("poisson", 5, "rejected", "--")],
)
def test_fit_shows_whether_a_power_law_is_rejected(distribution, parameter, verdict, line_style):
    values = getattr(np.random.default_rng(1), distribution)(parameter, 500)
    fit = jg.fit_power_law(values, x_min=1, bootstrap=100)
    ax = jg.plot.fit(fit, quantity="degree", ax=Figure().subplots())
    assert ax.lines[1].get_label().splitlines()[1].startswith(verdict)
    assert ax.lines[1].get_linestyle() == line_style and ax.get_xlabel() == "degree $k$"


def test_tracked_accepts_a_single_degree():
    network = jg.Network(np.arange(3), np.array([[0, 1], [1, 2]]))
    step, pmfs = np.array([1, 2]), np.eye(2)
    runs = jg.Runs(step, step, step, pmfs, pmfs, step, step, False, "graph")
    ax = jg.plot.tracked(runs, network, 1, ax=Figure().subplots())
    assert ax.get_legend_handles_labels()[1] == ["degree 1"]
