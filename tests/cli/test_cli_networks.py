"""`jaxgraph track` and `jaxgraph fit`."""

from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from helpers import simulate_replicas

import jaxgraph as jg
from jaxgraph.io.csv_export import write_csv

pytestmark = pytest.mark.usefixtures("disable_xla_optimizations")


def is_png(path):
    return Path(path).read_bytes().startswith(b"\x89PNG")


def write_contacts():
    """Write 1,001 hourly contacts to edges.csv, and return them."""
    frame = nx.to_pandas_edgelist(nx.barabasi_albert_graph(503, 2, seed=0))
    frame = frame.iloc[:1001].assign(date=pd.date_range("2024-01-01", periods=1001, freq="h"))
    frame.to_csv("edges.csv", sep=";", index=False)
    return frame


def test_track_writes_estimate_and_target_up_to_the_last_contact(run_cli, capsys):
    frame = write_contacts()
    assert run_cli("track edges.csv --window 10d --step-size 0.001,0.03,0.9 --replicas 2") == 0
    assert "The best step size is 0.03," in capsys.readouterr().out
    assert is_png("jaxgraph-track/track.png") and len(pd.read_csv("jaxgraph-track/mse.csv")) == 3

    table = pd.read_csv("jaxgraph-track/track.csv", parse_dates=["time"])
    np.testing.assert_allclose(table.groupby("contacts")[["tracked", "true"]].sum(), 1, 1e-5)
    last = table.query("contacts == 1001 and true > 0")
    counts = np.array(nx.degree_histogram(nx.from_pandas_edgelist(frame.tail(240))))
    np.testing.assert_allclose(last.true, counts[last.degree] / counts.sum(), 1e-6)
    assert (last.time == frame.date.max()).all()


def test_track_averages_the_error_over_every_contact(run_cli):
    write_contacts()
    assert run_cli("track edges.csv --window 10d --step-size 0.001,0.03,0.9 --replicas 2") == 0
    errors = pd.read_csv("jaxgraph-track/mse.csv")
    source = jg.RecordedNetwork(jg.read_edges("edges.csv"), "10d")
    for step_size, mse in zip(errors.step_size, errors.mse, strict=True):
        runs = simulate_replicas(2, source, jg.EWMA(step_size), burn_in=0, steps=1001, every=1)
        np.testing.assert_allclose(mse, runs.squared_error.mean(), rtol=1e-4)


def test_track_reports_the_best_step_size_by_contact_and_by_time(run_cli, capsys):
    frame = write_contacts()
    frame.loc[50:, "date"] += pd.Timedelta("3650D")  # one gap, while small steps still lag
    frame.to_csv("edges.csv", index=False)
    assert run_cli("track edges.csv --step-size 0.001,0.015,0.06,0.9 --replicas 16") == 0
    errors = pd.read_csv("jaxgraph-track/mse.csv", index_col="step_size")
    assert list(errors) == ["mse", "mse_se", "time_mse", "time_mse_se"]
    by_contact, by_time = errors.mse.idxmin(), errors.time_mse.idxmin()
    output = capsys.readouterr().out
    assert by_contact < by_time
    assert f"Weighted by contact: The best step size is {by_contact}," in output
    assert f"Weighted by time: The best step size is {by_time}," in output


@pytest.mark.parametrize(
    ("step_sizes", "note"),
    [
        ("0.9,0.3,0.5", "at step size 0.3 (lower edge of the grid"),
        ("1e-5,1e-4,1e-3", "at step size 0.001 (upper edge of the grid"),
        ("0.03", "at step size 0.03 (only one step size was tried)"),
    ],
)
def test_track_does_not_call_a_grid_edge_the_best_step_size(run_cli, capsys, step_sizes, note):
    write_contacts()
    assert run_cli(f"track edges.csv --window 10d --step-size {step_sizes} --replicas 2") == 0
    output = capsys.readouterr().out
    assert note in output and "best step size" not in output


def test_fit_estimates_a_power_law_from_counts(run_cli, capsys):
    np.savetxt("counts.txt", np.random.default_rng(0).zipf(2.5, 500), header="Counts")
    assert run_cli("fit counts.txt --x-min 1 --bootstrap 100") == 0
    output = capsys.readouterr().out
    assert "the 500 values from x_min = 1" in output and "requires an edge list" in output
    values = pd.read_csv("jaxgraph-fit/fit.csv", index_col="quantity").value
    assert abs(values.exponent - 2.5) < 3.3 * values.exponent_se and is_png("jaxgraph-fit/fit.png")


@pytest.mark.parametrize(
    ("line", "text", "message"),
    [
        ("track", "1 2 3\n", "--columns source,target,time"),
        ("track --sampler snowball", "1 2\n", "choose from 'uniform', 'walk'"),
        ("track --window 7d", "1 2\n", "pass a number of contacts"),
        ("fit", "", "has no rows of data"),
        ("fit", "4\n4\n", "is all equal"),
        ("fit", "count\n4\nmany\n5\n", "line 3 ('many') is not a count"),
    ],
)
def test_invalid_input_reports_an_error_and_creates_no_files(
    run_cli, tmp_path, line, text, message
):
    Path("data.txt").write_text(text)
    assert message in run_cli(f"{line} data.txt")
    assert [path.name for path in tmp_path.iterdir()] == ["data.txt"]


def test_write_csv_escapes_spreadsheet_formulas(tmp_path):
    write_csv(pd.DataFrame({"=name": ["=1+1", "@a", "b"], "x": [-1, 2, 3]}), tmp_path / "a.csv")
    assert (tmp_path / "a.csv").read_text().split() == ["'=name,x", "'=1+1,-1", "'@a,2", "b,3"]


def test_track_accepts_a_time_format_and_rejects_edge_removals(run_cli):
    Path("dates.csv").write_text("from,to,date\na,b,24-01-05\nb,c,24-01-17\nc,a,24-02-03\n")
    assert "time_format" in run_cli("track dates.csv")
    assert run_cli("track dates.csv --time-format %y-%m-%d --step-size 0.5 --replicas 2") == 0
    assert pd.read_csv("jaxgraph-track/track.csv").time.iloc[-1] == "2024-02-03"
    Path("out.net").write_text("% sym dynamic\n1 2 1 5\n2 3 1 6\n1 2 -1 7\n")
    assert "removes edges" in run_cli("track out.net")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--replicas 5", "--replicas=5 is not allowed: pass an integer of at least 40"),
        ("--deletion 2", "--deletion=2.0 is outside [0, 1]"),
        ("", "'missing.txt' does not exist: check the path"),
    ],
)
def test_fit_validates_its_options_and_then_its_path(run_cli, flags, message):
    assert message in run_cli(f"fit missing.txt {flags}")
