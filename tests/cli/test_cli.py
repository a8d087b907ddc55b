"""`jaxgraph sweep` and `jaxgraph reproduce`."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import jaxgraph as jg
from jaxgraph.cli.tables import describe_grid_edge

pytestmark = pytest.mark.usefixtures("disable_xla_optimizations")

SMALL_SWEEP = "sweep --p 0.1,0.5 --nodes 8 --replicas 4 --steps 900"


def get_table_rows(output):
    """Return the rows of the live graph's table, then those for independent samples."""
    return [line for line in output.splitlines() if re.match(r"\d", line)]


@pytest.mark.core
def test_sweep_writes_a_table_data_and_a_figure(run_cli, tmp_path, capsys):
    line = f"{SMALL_SWEEP} --rho 0.01,0.1 --step-size 0.01:1:3"
    assert run_cli(line) == 0
    assert "mse_exact" in capsys.readouterr().out
    assert (tmp_path / "jaxgraph-sweep/mse.png").read_bytes().startswith(b"\x89PNG")
    assert run_cli(f"{line} --seed 1") == 0
    for directory, seed in ("jaxgraph-sweep", 0), ("jaxgraph-sweep-2", 1):
        for name in "graph", "independent":
            study = xr.load_dataset(tmp_path / directory / f"{name}.nc")
            assert study.mse.shape == (2, 3) and study.seed == seed


def test_default_sweep_has_an_interior_minimum_for_each_rho(run_cli, monkeypatch):
    calls = []

    def record_call(*arguments, **options):
        calls.append(arguments)
        raise ValueError("not simulated")

    monkeypatch.setattr(jg, "sweep", record_call)
    assert "not simulated" in run_cli("sweep")
    ((model, _, over),) = calls
    for rho in over["rho"]:
        graph = model.p, model.q, model.nodes, model.chain.generator
        errors = jg.analytic.live_mse(*graph, over["step_size"], rho, cap=6)
        assert errors.min() < 0.95 * min(errors[0], errors[-1])


def test_sweep_reports_the_exact_optimum_if_a_long_average_has_the_lowest_mse(run_cli, capsys):
    assert run_cli(f"{SMALL_SWEEP} --rho 1e-4,0.1 --step-size 0.1:1:3") == 0
    output = capsys.readouterr().out
    slow_row, fast_row = get_table_rows(output)[2:]
    chain = jg.MarkovChain([[-1, 1], [1, -1]], 1e-4)
    graph = jg.DuplicationDeletion([0.1, 0.5], [0.05, 0.15], nodes=8, chain=chain)
    source = jg.SwitchingPmf.from_graph(graph)
    assert f"exact optimum is step size {jg.best_step_size(source, jg.EWMA(1)):.3g}" in slow_row
    assert "no gain from tracking" in fast_row and "best step size" not in output
    long_average_mse = source.pmfs.var(0).sum()
    np.testing.assert_allclose(float(fast_row.split()[5]), long_average_mse, rtol=1e-3)


@pytest.mark.parametrize(
    ("step_sizes", "note"),
    [
        ("0.01,0.1,1", "lower edge of the grid: a smaller step size may be better"),
        ("1e-4,3e-4,1e-3", "upper edge of the grid: a larger step size may be better"),
        ("1e-4,3e-3,0.1", ""),
    ],
)
def test_sweep_reports_a_minimum_at_a_grid_edge(run_cli, capsys, step_sizes, note):
    line = f"{SMALL_SWEEP} --rho 1e-4,2e-4 --step-size {step_sizes} --steps 200000 --every 100"
    assert run_cli(line) == 0
    output = capsys.readouterr().out
    row = get_table_rows(output)[2]
    assert " ".join(row.split()[6:]).startswith(note) and ("edge" in row) == bool(note)
    assert "best step size" not in output


def test_sweep_rejects_a_local_minimum_above_the_long_average(run_cli, capsys, monkeypatch):
    sweep = jg.sweep

    def add_local_minimum(*arguments, **options):
        study = sweep(*arguments, **options)
        return study.assign(mse=study.mse + xr.DataArray([1, 0, 1], dims="step_size"))

    monkeypatch.setattr(jg, "sweep", add_local_minimum)
    assert run_cli(f"{SMALL_SWEEP} --rho 0.1,0.2 --step-size 0.01:1:3") == 0
    rows = get_table_rows(capsys.readouterr().out)
    assert len(rows) == 4 and all("1.000e-01" in row and "no gain" in row for row in rows)


def test_sweep_recommends_a_long_average_without_switching(run_cli, capsys):
    assert run_cli(f"{SMALL_SWEEP} --rho 0,0.1 --step-size 0.01:1:3") == 0
    for row in get_table_rows(capsys.readouterr().out)[::2]:
        assert float(row.split()[5]) == 0 and "no gain from tracking" in row


def test_sweep_reports_a_grid_edge_without_a_formula(run_cli, capsys):
    line = "sweep --p 0.3 --r 0.1 --nodes 8 --steps 200 --step-size 0.5,1 --figure-format pdf"
    assert run_cli(line) == 0
    pdf = Path("jaxgraph-sweep/mse.pdf").read_bytes()
    assert pdf.startswith(b"%PDF") and b"/Type3" not in pdf
    output = capsys.readouterr().out
    (row,) = get_table_rows(output)
    assert "lower edge of the grid" in row and "long_average" not in output


def test_no_larger_step_size_is_suggested_at_one():
    assert "largest valid step size" in describe_grid_edge(1.0, np.array([0.5, 1]))


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_sweep_prints_an_infinite_standard_error(run_cli, capsys, monkeypatch):
    sweep = jg.sweep

    def mark_rare(*arguments, **options):
        study = sweep(*arguments, **options)
        return study.assign(mse_se=study.mse + np.inf, rare=study.rare | True)

    monkeypatch.setattr(jg, "sweep", mark_rare)
    assert run_cli(f"{SMALL_SWEEP} --rho 0.01,0.1 --step-size 0.01:1:3") == 0
    rows = get_table_rows(capsys.readouterr().out)
    assert [row.split()[3] for row in rows] == ["inf"] * 4
    assert all("too few rare events were observed; the error bar is unreliable" in x for x in rows)


def test_reproduce_writes_figures_measurements_and_verdicts(run_cli, tmp_path):
    assert run_cli("reproduce --out papers --only recursions") == 0
    assert (tmp_path / "papers/recursions.png").read_bytes().startswith(b"\x89PNG")
    table = pd.read_csv(tmp_path / "papers/claims.csv")
    assert table.source.tolist() == ["Eq. 6", "Theorem 5.1", "Eqs. 30 and 31"]
    assert table.verdict.tolist() == ["fails"] * 3
    for column, measured, expected in [
        ("as printed", [3, -4.75, 1.375], [0, 2.25, 1.125]),
        ("under a condition, or instead", [0, -4.75, 1.375], [0, -4.75, 1.375]),
    ]:
        values = table[column].str.extract(r"^(\S+) .*against ([^ ,]+)").astype(float)
        np.testing.assert_allclose(values[0], measured, atol=0.1)
        np.testing.assert_allclose(values[1], expected)
    assert (tmp_path / "papers/claims.md").read_text("utf-8").count("\n") == 5
    assert "choose from 'example_1'" in run_cli("reproduce --only example_4")


def test_reproduce_verdicts_change_if_the_printed_formulas_are_corrected(run_cli, monkeypatch):
    def growth_generator(p, q, nodes):
        return (1 + q) * jg.analytic.limit_generator(p, q, bins=nodes)

    def fixed_generator(p, q, nodes):
        return jg.analytic.degree_generator(p, q, nodes + 1)

    monkeypatch.setattr(jg.analytic.printed, "growth_generator", growth_generator)
    monkeypatch.setattr(jg.analytic.printed, "fixed_generator", fixed_generator)
    assert run_cli("reproduce --only recursions --figure-format svg") == 0
    assert set(pd.read_csv("jaxgraph-papers/claims.csv").figure) == {"recursions.svg"}
    assert "<svg" in Path("jaxgraph-papers/recursions.svg").read_text("utf-8")
    assert pd.read_csv("jaxgraph-papers/claims.csv").verdict.tolist() == ["holds", "holds", "fails"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--p 0.1,x", "--p='0.1,x' is not a list of numbers"),
        ("--rho 0:1:3", "--rho='0:1:3' is not a range"),
        ("--rho 0.1,2", "pass at most 1"),
        ("--generator -1,1;1", "rows of unequal length"),
        ("--replicas 0", "replicas=0 is not allowed"),
    ],
)
def test_invalid_flag_reports_an_error_and_creates_no_files(run_cli, tmp_path, flags, message):
    assert message in run_cli(f"sweep {flags}")
    assert not list(tmp_path.iterdir())


def test_help_summarizes_each_command_in_a_complete_sentence(run_cli, capsys):
    assert run_cli("--help") == 0
    summaries = capsys.readouterr().out.partition("Commands:")[2]
    assert "..." not in summaries and "test their claims." in " ".join(summaries.split())


def test_sweep_reports_that_one_regime_ignores_rho_and_lists_its_files(run_cli, capsys):
    assert run_cli("sweep --p 0.3 --r 0.1 --nodes 8 --steps 200 --step-size 0.5,1 --rho 0.1") == 0
    output = capsys.readouterr().out
    assert "one regime, so --rho has no effect" in output
    assert "Wrote graph.nc, graph.csv and mse.png in jaxgraph-sweep" in output
