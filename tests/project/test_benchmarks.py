"""Run every benchmark at a small size, and check its results and output. Times are not asserted."""

import operator
import random
import re
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import jax
import networkx as nx
import numba
import numpy as np
import psutil
import pytest
from scipy.io import mmwrite

import jaxgraph as jg

# The benchmarks are not installed with the package.
sys.path.append(str(Path(__file__).parents[2]))

from benchmarks import (
    adaptive,
    coverage,
    extremes,
    filters,
    gpu,
    growth,
    headline,
    intervals,
    jobs,
    networks,
    overheads,
    peers,
    precision,
    rules,
    theory,
    timing,
    wide,
)
from benchmarks.peers import general, with_numba, workload

pytestmark = pytest.mark.usefixtures("disable_xla_optimizations")

SMALL_NETWORK_SIZES = networks.Sizes(
    row_count=60_000,
    node_count=20_000,
    baseline_row_count=50_000,
    measurement_interval=500,
    zipf_sample_size=500,
    p_value_precision=0.025,
    batch_graph_count=4,
    batch_node_count=200,
    duplication_bootstrap_count=40,
)


@numba.njit(parallel=True)
def seed_numba_worker(seed):
    for _ in numba.prange(1):
        np.random.seed(seed)  # noqa: NPY002


@pytest.fixture(autouse=True)
def seed_baselines():
    """Numba has one PRNG per thread, so its results are reproducible only on one thread."""
    random.seed(0)
    numba.set_num_threads(1)
    seed_numba_worker(0)
    yield
    numba.set_num_threads(numba.config.NUMBA_NUM_THREADS)


@pytest.fixture
def run_main(capsys):
    """Call a benchmark's `main`, assert its exit status, and return its standard output."""

    def run(module, *arguments, expected_status=0, **options):
        status = 0
        try:
            module.main(*arguments, **options)
        except SystemExit as exit_request:
            status = exit_request.code
        output = capsys.readouterr().out
        assert status == expected_status, output
        return output

    return run


def parse_numbers(pattern, output):
    """Return the groups of the first match of `pattern` as floats."""
    match = re.search(pattern, output, re.MULTILINE)
    assert match, output
    return [float(group.replace(",", "")) for group in match.groups()]


def test_time_interleaved_alternates_calls_and_returns_first_results():
    calls = []

    def record_call(name):
        calls.append(name)
        return len(calls)

    timings = timing.time_interleaved({name: partial(record_call, name) for name in "ab"}, 2)
    assert calls == list("ababab")
    assert [(x.result, len(x.seconds)) for x in timings.values()] == [(1, 2), (2, 2)]


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="the GPU baselines require CuPy")
def test_headline_baselines_agree_with_jaxgraph(run_main):
    output = run_main(headline, ["--replicas=32", "--steps=2000", "--rounds=1"])
    agreeing = re.findall(r"^(\D+?) +\d.* True$", output, re.MULTILINE)
    assert agreeing == ["Numba", "Numba, tuned", "NetworkX", "textbook JAX"]


def test_headline_detects_a_biased_baseline():
    assert not headline.agrees_with_jaxgraph(1.1 * with_numba.run_tuned_sweep(32, 2000), 32, 2000)


def test_precision_baseline_agrees_with_jaxgraph(run_main):
    output = run_main(precision, rtol=0.1, steps=2000)
    assert parse_numbers(r"^Numba, tuned +([\d,]+) replicas", output)[0] > 64
    assert parse_numbers(r"difference is (\S+) standard errors", output)[0] < 4.5


def test_gpu_benchmark_agrees_with_cpu_substitutes_for_cuda(run_main, monkeypatch):
    def run_lms_sweep(replicas, steps, optima, step_sizes):
        run_sweep, optima = general.build_sweep("regression", "LMS"), np.float32(optima)
        sizes = len(step_sizes), replicas, steps, workload.MEASUREMENT_INTERVAL
        errors = [run_sweep(optima, optima, x, np.float32(step_sizes), *sizes) for x in gpu.RHOS]
        return np.mean(errors, axis=1)

    graph_baselines = SimpleNamespace(
        run_plain_sweep=with_numba.run_plain_sweep,
        run_tuned_sweep=with_numba.run_tuned_sweep,
    )
    monkeypatch.setattr(peers, "with_cuda", graph_baselines, raising=False)
    lms_baseline = SimpleNamespace(run_sweep=run_lms_sweep)
    monkeypatch.setattr(peers, "lms_with_cuda", lms_baseline, raising=False)
    output = run_main(gpu, ["--replicas=512", "--steps=4000", "--rounds=1", "--rtol=0.3"])
    assert re.findall(r"CUDA +512 +4000 .* (\w+)", output) == ["True"] * 3


def test_gpu_benchmark_detects_a_biased_baseline(run_main, monkeypatch):
    comparison = lambda *_: np.ones((8, 16)), lambda *_: np.full((8, 16), 1.1), 100_000
    monkeypatch.setattr(gpu, "load_comparisons", lambda: {"Biased": comparison})
    output = run_main(gpu, [], expected_status=timing.DISAGREEMENT_MESSAGE)
    assert output.count("False") == 6


def test_extremes_checks_pass(run_main, monkeypatch):
    small_sizes = {
        "replicas": {"replicas": 32, "max_bytes": np.inf},  # other tests share this process
        "checkpoints": {"steps": 2000, "max_overhead": np.inf},
        "coverage": {"seed_count": 10},
        "long_run": {"steps": 10**6, "step_sizes": [1e-4, 1e-3]},
    }
    for name, check in extremes.CHECKS.items():
        monkeypatch.setitem(extremes.CHECKS, name, partial(check, **small_sizes[name]))
    output = run_main(extremes)
    assert parse_numbers(r"^32 replicas of .* peak (\S+) GB", output)[0] > 0.05
    assert "A checkpoint adds" in output and "mse_exact" in output
    assert output.count("coverage including rare") == 2


def test_extremes_runs_the_named_checks_and_reports_failures(run_main, monkeypatch):
    monkeypatch.setattr(extremes, "CHECKS", {"a": lambda: True, "b": lambda: False, "c": None})
    run_main(extremes, ["a", "b"], expected_status="Failed: b")


def test_adaptive_ewma_is_within_ten_percent_of_the_best_step_size(run_main):
    output = run_main(adaptive, cases=[(2, 2, 1)], rhos=[1e-3])
    assert 0.9 < parse_numbers(r"^ +2 +2 +1 +(\S+)$", output)[0] < 1.1


def test_filters_baselines_agree_with_jaxgraph(run_main):
    output = run_main(filters, shapes=[(4, 2)], replicas=128, steps=4000)
    assert re.search(r"4 taps, +2 step sizes: .* x Numba .* x padasip", output)


def test_growth_baselines_agree_with_jaxgraph(run_main):
    output = run_main(growth, cases=[(1, 300, 1), (256, 300, 1)], memory_node_counts=[300])
    assert parse_numbers(r"300 nodes: +(\d+) MiB", output)[0] > 50
    pmf = jg.analytic.expected_degrees(growth.P, 0, 1, nodes=2, steps=298)
    expected_edge_count = pmf @ np.arange(len(pmf)) * 300 / 2
    edge_counts = [float(x.replace(",", "")) for x in re.findall(r"([\d,]+) edges", output)]
    assert len(edge_counts) == 7 and "NetworkX" in output and "raises ValueError" in output
    np.testing.assert_allclose(edge_counts[:4], expected_edge_count, rtol=0.5)  # single graphs
    np.testing.assert_allclose(edge_counts[4:], expected_edge_count, rtol=0.04)


def test_theory_agrees_with_quantecon(run_main):
    output = run_main(theory, live_node_count=5, stationary_node_count=30, batch_shapes=[(10, 3)])
    assert output.count("with compilation") == 3
    assert re.search(r"10 chains of +3 states: .* x quantecon", output)


def test_networks_baselines_agree_with_jaxgraph(run_main, monkeypatch):
    monkeypatch.setattr(networks, "call_in_subprocess", operator.call)  # avoids three start-ups
    output = run_main(networks, sizes=SMALL_NETWORK_SIZES)
    mse, baseline_mse = parse_numbers(r"first edges: (\S+), and NetworkX (\S+)", output)
    assert mse == pytest.approx(baseline_mse, rel=0.3)
    assert "500 samples of Zipf(2): p-value" in output and "4 graphs of 200 nodes" in output


def test_networks_fits_data_files(run_main, tmp_path):
    graph = nx.partial_duplication_graph(200, 2, 0.3, 1, seed=0)
    rows = [(*edge, 86_400 * i // 10) for i, edge in enumerate([*graph.edges] * 40)]
    np.savetxt(tmp_path / "CollegeMsg.txt", rows, "%d")
    mmwrite(tmp_path / "bio-yeast.mtx", nx.to_scipy_sparse_array(graph), field="pattern")
    np.savetxt(tmp_path / "words.txt", np.random.default_rng(0).zipf(2.0, 500), "%d")
    output = run_main(networks, str(tmp_path), sizes=SMALL_NETWORK_SIZES)
    assert output.count(f"maximum degree {len(nx.degree_histogram(graph)) - 1};") == 2
    assert f"{len(rows):,} distinct timestamps" in output and "week 5:" in output
    p_value, baseline_p_value = parse_numbers(r"Moby Dick: p-value (\S+), and igraph (\S+)", output)
    assert p_value == pytest.approx(baseline_p_value, abs=0.25)


def test_coverage_recovers_the_model_parameters(run_main):
    output = run_main(coverage, 3, models=coverage.MODELS[:1], bootstrap_count=40)
    row = [float(value) for value in output.splitlines()[-1].split()]
    true_values, fits, widths, coverages, rejection_rate = np.split(row, [2, 4, 6, 8])
    assert true_values.tolist() == [0.2, 0]
    assert fits[0] == pytest.approx(0.2, abs=0.1)
    assert 0 < widths[0] < 0.5 and coverages.min() > 0.5 > rejection_rate.item()


@pytest.mark.skipif(sys.platform != "linux", reason="per-thread CPU affinity requires Linux")
def test_overheads_prints_its_rows_and_restores_cpu_affinity(run_main, monkeypatch):
    for label in "First small sweep", "With exact=False":  # the last statement's setup is similar
        monkeypatch.delitem(overheads.STATEMENTS, label)
    original_cores = psutil.Process().cpu_affinity()
    cli_options = ["--replicas=256", "--burn-in=500", "--steps=500", "--every=100"]
    output = run_main(overheads, 1, cli_options, vmap_replicas=8, vmap_steps=2000)
    assert re.findall(r"^(.*): \S+ s$", output, re.MULTILINE) == list(overheads.STATEMENTS)
    mse, baseline_mse = parse_numbers(r"Mean graph MSE: (\S+), Numba (\S+)", output)
    assert mse == pytest.approx(baseline_mse, rel=0.1)
    assert "With a warm cache" in output and "simulate under vmap takes" in output
    assert psutil.Process().cpu_affinity() == original_cores


@pytest.mark.parametrize(
    "row",
    [
        ("sweep", "regression", "LMS"),
        ("simulate", "pmf", "EWMA"),
        ("evolve", "graph", "none"),
        ("track", "pmf", "EWMA"),
        ("command", "graph", "EWMA"),
        ("step", "graph", "none"),
    ],
    ids="-".join,
)
def test_wide_runs_a_job_through_each_interface(row, run_main):
    index = wide.ROWS.index(row)
    expected_agreement = "-" if row[0] in ("evolve", "track") else "yes"  # "-" if there is no MSE
    output = run_main(wide, ["--seed=8", "--steps=2000", "--rounds=1", str(index)])
    assert output.splitlines()[-1].split()[1:6] == [expected_agreement, str(index), *row]


def test_track_baseline_matches_jaxgraph():
    observations, step_sizes = np.random.default_rng(0).integers(4, size=200), np.float32([0.05])
    expected = general.build_track("EWMA")(step_sizes, 4, observations, 200, 20)
    actual = jg.track(jg.EWMA(0.05), observations, every=20).estimate
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_wide_detects_a_biased_baseline():
    errors = np.random.default_rng(0).normal(1, 0.1, (100, 3))
    assert wide.format_agreement(errors, errors[::-1]) == "yes"
    assert wide.format_agreement(errors, errors * [1, 1, 1.2]) == "NO"


def test_wide_calibrates_steps_to_the_target_duration(monkeypatch):
    monkeypatch.setattr(wide, "time_call", lambda function: (None, function()))
    job = jobs.Job("", 7, None, lambda steps: steps * 1e-4, target_seconds=0.7)
    assert wide.calibrate_steps(job) == 7000


def test_intervals_are_finite_only_well_below_the_stability_bound(capsys):
    intervals.main(["--seeds", "2"])
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert [row[3::3] for row in rows if row[0] == "0.1"] == [["2", "2"]] * 3
    assert [row[3::3] for row in rows if row[0] == "0.98"] == [["0", "0"]] * 3


def test_rules_baselines_agree_with_jaxgraph(run_main):
    output = run_main(rules, scale=0.01, round_count=1)
    assert len(re.findall(r"graphs .* speedup +\d", output)) == 11
