"""Each plot displays the values that it was passed."""

from itertools import combinations

import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
import pytest
import xarray as xr
from helpers import PMFS, THREE_STATE_GENERATOR, simulate_replicas
from matplotlib.transforms import Bbox

import jaxgraph as jg

pytestmark = pytest.mark.usefixtures("disable_xla_optimizations")

SOURCE, EWMA = jg.SwitchingPmf(PMFS, jg.MarkovChain(THREE_STATE_GENERATOR, 0.01)), jg.EWMA(0.1)
RARE_LABEL = "too few rare events:\nunreliable error bar"
OVER = {"rho": [1e-4, 0.1], "step_size": [0.3, 0.003, 0.03]}


@pytest.fixture(autouse=True)
def render_and_close_figures():
    yield
    for number in plt.get_fignums():
        plt.figure(number).canvas.draw()
    plt.close("all")


@pytest.fixture(scope="module")
def study():
    return jg.sweep(SOURCE, EWMA, OVER, replicas=8, steps=1000)


def get_solid_lines(ax):
    return [line.get_ydata() for line in ax.lines if line.get_linestyle() == "-"]


def test_mse_draws_only_exact_values_as_solid_lines(study):
    np.testing.assert_array_equal(
        get_solid_lines(jg.plot.mse(study)), study.mse_exact.sortby("step_size")
    )
    assert not get_solid_lines(jg.plot.mse(study.drop_vars("mse_exact")))


def test_mse_plots_a_learning_curve_and_escapes_tracker_names():
    curve = jg.sweep(SOURCE, {"$5 or $^": EWMA}, replicas=8, steps=100, every=10, curve=True)
    ax = jg.plot.mse(curve)
    np.testing.assert_array_equal(get_solid_lines(ax), curve.mse_exact)
    assert ax.get_xlabel() == "step"


def build_study(mse, mse_se=0.1, rare=False):
    """Return a study over rho and four step sizes, from arrays that broadcast to `mse`."""
    arrays = np.broadcast_arrays(np.array(mse, float), mse_se, rare)
    variables = zip(["mse", "mse_se", "rare"], arrays, strict=True)
    return xr.Dataset(
        {name: (["rho", "step_size"], values) for name, values in variables},
        {"rho": np.arange(len(mse)) / 100, "step_size": [0.001, 0.01, 0.1, 1]},
        {"target": "regime", "replicas": 8},
    )


def get_markers(ax):
    return {line.get_label(): line.get_xydata().tolist() for line in ax.lines}


def get_legend_labels(ax):
    return [text.get_text() for text in ax.get_legend().texts]


def get_tick_labels(axis):
    return [text.get_text() for text in axis.get_ticklabels()]


def get_series(ax):
    """Return the line that holds the simulated values of each series."""
    return [container.lines[0] for container in ax.containers]


def build_random_study(**coords):
    """Return a study with random errors, and a dimension for each of `coords`."""
    mse = np.random.default_rng(0).uniform(1, 2, [len(values) for values in coords.values()])
    return xr.Dataset({"mse": (list(coords), mse), "mse_se": (list(coords), mse / 10)}, coords)


def test_mse_distinguishes_interior_minima_from_grid_edges():
    study = build_study([[1, 2, 3, 4], [3, 2, 5, np.nan], [np.inf, 6, 4, 3], [7] * 4, [np.inf] * 4])
    markers = get_markers(jg.plot.mse(study.isel(step_size=[2, 0, 3, 1])))
    assert {label: xy for label, xy in markers.items() if "minimum" in label} == {
        "minimum at the lower edge": [[0.001, 1]],
        "minimum on the grid": [[0.01, 2]],
        "minimum at the upper edge": [[1, 3]],
    }


def test_mse_uses_a_colour_bar_from_eight_legend_rows():
    study = build_study([[3, 1, 2, 4]] * 7).assign_coords(rho=np.logspace(-6, -3, 7))
    ax = jg.plot.mse(study.isel(rho=slice(6)))
    assert len(ax.figure.axes) == 1 and len(get_legend_labels(ax)) == 7
    assert get_legend_labels(ax)[:2] == [r"$\rho$ = $10^{-6}$", r"$\rho$ = $3.2{\times}10^{-6}$"]

    ax, colour_bar = jg.plot.mse(study.isel(rho=slice(None, None, -1))).figure.axes
    assert get_legend_labels(ax) == ["minimum on the grid"]
    assert colour_bar.get_ylabel() == r"switching rate $\rho$"
    assert get_tick_labels(colour_bar.yaxis) == [f"$10^{{{n}}}$" for n in range(-6, -2)]
    band_colours = colour_bar.collections[-1].to_rgba(np.arange(7))
    np.testing.assert_allclose([line.get_color() for line in get_series(ax)], band_colours)


@pytest.mark.core
def test_mse_shows_names_verbatim_and_gives_each_series_its_own_style():
    names = ["_private", "$5 or $^", "rho"]
    study = build_random_study(step_size=[0.1, 0.2], project=[True, False], source=names)
    ax = jg.plot.mse(study)
    expected = ["_private", r"\$5 or \$^", "rho", "project = True", "project = False"]
    assert get_legend_labels(ax)[:5] == expected
    handles = ax.get_legend().legend_handles
    plotted = {(x.get_color(), x.get_marker()): x.get_ydata().tolist() for x in get_series(ax)}
    for source, project in np.ndindex(3, 2):
        style = handles[source].get_color(), handles[3 + project].get_marker()
        assert plotted[style] == study.mse[:, project, source].values.tolist()


@pytest.mark.parametrize("values", [["skip", "allow", "redraw"], [True, False]])
def test_mse_keeps_the_order_of_categories_and_neither_joins_nor_overlaps_them(values):
    study = build_random_study(isolation=values, tracker=["a", "b"])
    ax = jg.plot.mse(study)
    assert get_tick_labels(ax.xaxis) == [*map(str, values)] and get_legend_labels(ax) == ["a", "b"]
    first, second = get_series(ax)
    np.testing.assert_array_equal([first.get_ydata(), second.get_ydata()], study.mse.T)
    assert first.get_linestyle() == "None" and (first.get_xdata() < second.get_xdata()).all()


def test_mse_labels_a_swept_vector_with_its_entries():
    study = build_random_study(p=[0, 1]).assign_coords(p_values=(["p", "i"], [[0.1, 0.4], [0, 1]]))
    assert get_tick_labels(jg.plot.mse(study).xaxis) == ["$(0.1, 0.4)$", "$(0, 1)$"]


def test_mse_plots_a_vector_metric_against_a_parameter_or_its_entries():
    study = build_study([[3, 1, 2, 4]], rare=[False, True, False, False]).isel(rho=0)
    bias = xr.DataArray([-1.0, 0.5, 2], dims="entry") * study.mse
    study = study.assign(bias=bias, bias_se=abs(bias.T) / 10)
    np.testing.assert_array_equal(
        [line.get_ydata() for line in get_series(jg.plot.mse(study, metric="bias"))], bias
    )
    ax = jg.plot.mse(study, "entry", metric="bias")
    np.testing.assert_array_equal([line.get_ydata() for line in get_series(ax)], bias.T)
    assert ax.get_yscale() == "linear" and get_legend_labels(ax)[4:] == [RARE_LABEL]


def get_intervals(ax):
    """Return the error bars that are drawn, as [series][bar] = [lower, upper]."""
    segments = [container.lines[2][0].get_segments() for container in ax.containers]
    return [[bar[:, 1] for bar in series if len(bar) == 2] for series in segments]


def test_mse_draws_students_interval_for_each_cells_replica_count():
    study = build_study([[4, 3, 2, 1]] * 2).assign(replica_count=("rho", [2, 1000]))
    half_widths = np.diff(get_intervals(jg.plot.mse(study)))[..., 0] / 2
    np.testing.assert_allclose(half_widths, [[1.2706] * 4, [0.1962] * 4], rtol=1e-3)


def test_mse_draws_the_asymmetric_intervals_of_quantiles():
    study = build_study([[3, 1, 2, 4]]).isel(rho=0)
    value = study.mse * xr.DataArray([1, 5], {"quantile": [0.5, 0.95]})
    lower, upper = 0.9 * value, (1.5 * value).where(value < 20, np.inf)
    ax = jg.plot.mse(
        study.assign(
            squared_error_quantile=value, squared_error_lower=lower, squared_error_upper=upper
        ),
        metric="squared_error_quantile",
    )
    median_intervals, tail_intervals = get_intervals(ax)
    np.testing.assert_allclose(median_intervals, np.c_[lower[:, 0], upper[:, 0]])
    np.testing.assert_allclose(tail_intervals, np.c_[lower[:3, 1], upper[:3, 1]])
    assert get_legend_labels(ax)[:3] == ["quantile = $0.5$", "quantile = $0.95$", RARE_LABEL]


def test_surface_distinguishes_interior_minima_from_grid_edges():
    study = build_study([[1, 2, 3, 4], [3, 1, 2, 4], [4, 3, 2, 1]])
    assert get_markers(jg.plot.surface(study.isel(step_size=[2, 0, 3, 1]))) == {
        "minimum at the lower edge": [[0, 0]],
        "minimum on the grid": [[1, 1]],
        "minimum at the upper edge": [[3, 2]],
    }
    assert not get_markers(jg.plot.surface(study.isel(step_size=[1])))


@pytest.mark.filterwarnings("error", "ignore::DeprecationWarning")
def test_surface_marks_no_minimum_in_a_diverged_row():
    study = build_study([[2, 1, 3, np.inf], [np.inf] * 4], [0.1, 0.1, np.inf, np.nan])
    assert get_markers(jg.plot.surface(study)) == {
        "minimum on the grid": [[1, 0]],
        RARE_LABEL: [[2, 0]],
        "diverged": [[3, 0], [0, 1], [1, 1], [2, 1], [3, 1]],
    }
    assert list(get_markers(jg.plot.surface(study.isel(rho=[1])))) == ["diverged"]


@pytest.mark.core
@pytest.mark.filterwarnings("error", "ignore::DeprecationWarning")
@pytest.mark.parametrize("x", ["step_size", "step", "tracker"])
@pytest.mark.parametrize(
    ("mse_se", "rare", "marked_values"),
    [
        ([0.1, np.inf, 0.1, np.nan], [False, True, True, False], [20, 3]),
        ([0.1, np.inf, 0.1, np.inf], False, [20]),
        (np.inf, True, [1, 20, 3]),
    ],
)
def test_mse_marks_unreliable_cells_and_omits_infinite_intervals(x, mse_se, rare, marked_values):
    study = build_study([[1, 20, 3, np.inf]], mse_se, rare).isel(rho=0)
    ax = jg.plot.mse(study if x == "step_size" else study.rename(step_size=x))
    ax.figure.canvas.draw()
    (squares,) = (line for line in ax.lines if line.get_marker() == "s")
    assert squares.get_ydata().tolist() == marked_values
    minimum_labels = ["minimum at the lower edge"] if x == "step_size" else []
    assert get_legend_labels(ax)[1:] == ["diverged", RARE_LABEL, *minimum_labels]
    assert 20 < ax.get_ylim()[1] < 30


def test_surface_requires_two_dimensions(study):
    with pytest.raises(ValueError, match="keep step_size and one more parameter"):
        jg.plot.surface(study.isel(rho=0))


def test_path_plots_first_run_mean_and_target():
    runs = simulate_replicas(3, jg.SwitchingPmf(PMFS, jg.Schedule([0, 1], [50])), EWMA, steps=100)
    plotted = [line.get_ydata() for line in jg.plot.path(runs, 1).lines]
    expected = runs.estimate[0, :, 1], runs.estimate[..., 1].mean(0), runs.target[0, :, 1]
    np.testing.assert_allclose(plotted, expected, rtol=1e-6)


def test_path_indexes_the_flattened_pytree():
    tree, step = {"a": np.array([1.0, 2]), "b": np.array([[3.0, 4], [5, 6]])}, np.array([1, 2])
    runs = jg.Runs(step, step, step, tree, tree, step, step, False, "regime")
    plotted = [jg.plot.path(runs, entry).lines[0].get_ydata().tolist() for entry in (0, 2)]
    assert plotted == [[1, 2], [4, 6]]


def test_degrees_are_normalized_and_graph_draws_every_edge():
    graphs = jg.evolve(jg.DuplicationDeletion(0.4, 0.5, nodes=50), steps=400, replicas=3, every=100)
    ax = jg.plot.degrees(jg.analytic.stationary_degrees(0.4, 50), ax=jg.plot.degrees(graphs))
    np.testing.assert_allclose([line.get_ydata().sum() for line in ax.lines], 1)
    assert len(jg.plot.graph(graphs[0]).collections[0].get_segments()) == len(graphs[0].edges)


def test_exponent_labels_the_regions_without_a_power_law():
    positions = {text.get_text(): text.get_position() for text in jg.plot.exponent().texts}
    assert np.isnan([jg.analytic.power_law_exponent(*xy) for xy in positions.values()]).all()
    assert [jg.analytic.has_limit_law(*xy) for xy in positions.values()] == [True, False]


def test_graph_draws_components_in_disjoint_boxes():
    (graph,) = jg.evolve(jg.DuplicationDeletion(0.4, 0.5, nodes=50), steps=400)
    positions = jg.plot.graph(graph).collections[1].get_offsets()
    components = [positions[list(nodes)] for nodes in nx.connected_components(graph.to_networkx())]
    boxes = [Bbox([points.min(0), points.max(0)]) for points in components]
    assert len(boxes) > 5 and not any(a.overlaps(b) for a, b in combinations(boxes, 2))


@pytest.mark.parametrize("plot", [jg.plot.mse, jg.plot.surface])
@pytest.mark.parametrize(
    ("select", "message"),
    [
        (lambda study: study.mse, "study='DataArray' is not an xarray Dataset: pass the whole"),
        (lambda _: "study.nc", "study='str' is not an xarray Dataset: .* `load`"),
        (lambda study: study[["mse"]], "has no standard errors: keep the variables mse and mse_se"),
        (lambda study: study.sel(rho=[]), "'rho': 0.* has no cells: select at least one"),
    ],
)
def test_an_invalid_study_raises_before_a_figure_is_created(study, plot, select, message):
    with pytest.raises(ValueError, match=message):
        plot(select(study))
    assert not plt.get_fignums()


def test_mse_plots_a_study_whose_rare_flag_was_averaged(study):
    averaged = study.assign(rare=study.rare | (study.rho < 0.01)).mean("rho")
    assert RARE_LABEL in [text.get_text() for text in jg.plot.mse(averaged).get_legend().texts]


def test_ax_must_be_one_axes(study):
    for ax in plt.subplots(1, 2):
        with pytest.raises(ValueError, match=r"(?s)ax=.* is not one Axes: pass"):
            jg.plot.mse(study, ax=ax)


@pytest.mark.parametrize("step_sizes", [(0.013, 0.1, 0.5), (0.002, 0.01, 0.05), (1e-4, 0.01, 0.5)])
def test_log_tick_labels_do_not_overlap_in_a_narrow_panel(study, step_sizes):
    figure, ax = plt.subplots(figsize=(3.5, 2.8), layout="constrained")
    jg.plot.mse(study.assign_coords(step_size=list(step_sizes)), ax=ax)
    figure.canvas.draw()
    low, high = ax.get_xlim()
    boxes = [
        label.get_window_extent()
        for label in ax.get_xticklabels(which="both")
        if label.get_text() and low <= label.get_position()[0] <= high
    ]
    assert len(boxes) >= 2 and not any(a.overlaps(b) for a, b in combinations(boxes, 2))


def test_degrees_and_graph_accept_one_graph_or_network():
    edges = np.array([[0, 1], [0, 2], [0, 3]])
    for graph in jg.Graph(5, edges), jg.Network(np.array([*"abcde"]), edges):
        (line,) = jg.plot.degrees(graph).lines
        np.testing.assert_allclose(line.get_xydata(), [[0, 0.2], [1, 0.6], [3, 0.2]])
        assert len(jg.plot.graph(graph).collections[0].get_segments()) == 3
        with pytest.raises(ValueError, match=r"laws=\[3, 1, 1, 1, 0\] .* `np.bincount"):
            jg.plot.degrees(graph.degrees)
