"""Compare the replay of an edge list with NetworkX, and the power-law bootstrap with igraph.

Given a directory that contains CollegeMsg.txt, bio-yeast.mtx and words.txt, fit those instead.
"""

import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import igraph
import jax
import numpy as np
import pandas as pd

import jaxgraph as jg
from benchmarks.peers.replay_with_networkx import replay_edges
from benchmarks.timing import (
    DISAGREEMENT_MESSAGE,
    call_in_subprocess,
    get_peak_memory_bytes,
    print_machine_info,
    time_call,
    time_interleaved,
)

STEP_SIZE, WEEK_SECONDS = 1e-3, 7 * 86_400


class Sizes(NamedTuple):
    """The problem sizes of this benchmark."""

    row_count: int = 10**7  # of the generated edge list
    node_count: int = 10**6
    baseline_row_count: int = 10**6  # NetworkX replays only this prefix
    measurement_interval: int = 10_000
    zipf_sample_size: int = 20_000
    p_value_precision: float = 0.01  # both libraries draw 0.25 / precision^2 bootstrap samples
    batch_graph_count: int = 1000
    batch_node_count: int = 10_000
    duplication_bootstrap_count: int = 400


DEFAULT_SIZES = Sizes()


class ReplayResult(NamedTuple):
    """The measurements of one replay by jaxgraph."""

    read_seconds: float
    track_seconds: float  # includes compilation
    peak_gigabytes: float
    prefix_mse: float  # over the rows that the baseline replays


def write_edge_list(path: Path, sizes: Sizes) -> None:
    """Write three timestamped edges per second, among nodes with heavy-tailed activity."""
    rng, node_count = np.random.default_rng(0), sizes.node_count
    labels = rng.permutation(node_count)
    endpoints = labels[(node_count * rng.random((sizes.row_count, 2)) ** 1.6).astype(int)]
    table = pd.DataFrame(endpoints).assign(time=1_700_000_000 + np.arange(sizes.row_count) // 3)
    table.to_csv(path, sep=" ", header=False, index=False)


def read_and_track(path: Path, window: int | None, sizes: Sizes) -> ReplayResult:
    """Read the edge list at `path`, and track its degree distribution with an EWMA."""
    network, read_seconds = time_call(partial(jg.read_edges, path, "source,target,time"))
    every = sizes.measurement_interval

    def track_degrees() -> jg.Runs:
        source, tracker = jg.RecordedNetwork(network, window), jg.EWMA(STEP_SIZE)
        return jg.simulate(jax.random.key(0), source, tracker, steps=source.length, every=every)

    runs, track_seconds = time_call(track_degrees)
    peak_gigabytes = get_peak_memory_bytes() / 1e9
    prefix_mse = float(runs.squared_error[: sizes.baseline_row_count // every].mean())
    return ReplayResult(read_seconds, track_seconds, peak_gigabytes, prefix_mse)


def compare_replays(sizes: Sizes) -> bool:
    """Print the timings of a replay, and return whether its MSE agrees with the baseline's."""
    row_count, prefix_length = sizes.row_count, sizes.baseline_row_count
    with TemporaryDirectory() as directory:
        path = Path(directory, "contacts.txt")
        call_in_subprocess(write_edge_list, path, sizes)
        results = {
            window: call_in_subprocess(read_and_track, path, window, sizes)
            for window in (None, WEEK_SECONDS)
        }
        baseline_mse, seconds = time_call(
            partial(replay_edges, path, prefix_length, STEP_SIZE, sizes.measurement_interval)
        )
    print(f"\n{row_count:,} edges; NetworkX takes {seconds:.1f} s for the first {prefix_length:,}")
    for window, result in results.items():
        print(
            f"window {window!s:8}read {result.read_seconds:.1f} s, "
            f"tracked {result.track_seconds:.1f} s, {result.peak_gigabytes:.2f} GB"
        )
    result = results[None]
    speedup = seconds * row_count / prefix_length / (result.read_seconds + result.track_seconds)
    print(f"{speedup:.1f} times as fast as NetworkX")
    print(f"MSE over those first edges: {result.prefix_mse:.2e}, and NetworkX {baseline_mse:.2e}")
    return abs(result.prefix_mse / baseline_mse - 1) < 0.5  # about five standard errors


def compare_bootstraps(label: str, values: np.ndarray, precision: float) -> bool:
    """Print the timings of a power-law p-value, and return whether it agrees with igraph's."""
    sample_count, value_list = round(0.25 / precision**2), values.tolist()
    fit_with_igraph = partial(igraph.power_law_fit, method="discrete", p_precision=precision)
    functions = {
        "jaxgraph": lambda: jg.fit_power_law(values, bootstrap=sample_count).p_value,
        "igraph": lambda: fit_with_igraph(value_list).p,
    }
    timing, baseline = time_interleaved(functions, 1).values()
    print(f"\n{label}: p-value {timing.result:.2f}, and igraph {baseline.result:.2f}")
    print(
        f"{timing.median_seconds:.1f} s ({timing.first_seconds:.1f} s with compilation), "
        f"igraph {baseline.median_seconds:.1f} s\n"
        f"{baseline.median_seconds / timing.median_seconds:.1f} times as fast "
        f"({baseline.first_seconds / timing.first_seconds:.1f} with compilation)"
    )
    return abs(timing.result - baseline.result) < 10 * precision


def time_batched_fit(graph_count: int, node_count: int) -> None:
    """Print the time that `fit_power_law` takes for a batch of simulated graphs."""
    model = jg.DuplicationDeletion(0.4, 0, 1, nodes=2)
    graphs = jg.evolve(model, steps=node_count, replicas=graph_count)
    (timing,) = time_interleaved({"fit": lambda: jg.fit_power_law(graphs).exponent}, 1).values()
    print(
        f"\n{graph_count:,} graphs of {node_count:,} nodes: {timing.median_seconds:.2f} s "
        f"({timing.first_seconds:.1f} s with compilation)"
    )


def fit_public_datasets(directory: Path, sizes: Sizes) -> None:
    """Print summaries and fits of CollegeMsg.txt, bio-yeast.mtx and words.txt in `directory`."""
    fit_power_law = partial(jg.fit_power_law, bootstrap=round(0.25 / sizes.p_value_precision**2))
    college = jg.read_edges(directory / "CollegeMsg.txt", "source,target,time")
    for network in college, jg.read_edges(directory / "bio-yeast.mtx"):
        counts = np.bincount(network.degrees)
        print(f"\n{network}\nmaximum degree {len(counts) - 1}; degrees 1 to 5: {counts[1:6]}")
        print(fit_power_law(network))
        print(jg.fit_duplication(network, replicas=sizes.duplication_bootstrap_count))
    print(f"\nCollegeMsg has {len(np.unique(college.clock)):,} distinct timestamps")
    print(f"its first 10,000 rows: {college.first(10_000)}")
    for week, start in enumerate(college.clock[0] + WEEK_SECONDS * np.arange(5), 1):
        print(f"week {week}: {college.between(start, start + WEEK_SECONDS)}")
    word_counts = np.loadtxt(directory / "words.txt", int)
    print(f"\n{fit_power_law(word_counts)}")
    compare_bootstraps("Moby Dick", word_counts, sizes.p_value_precision)


def main(data_directory: str | None = None, *, sizes: Sizes = DEFAULT_SIZES) -> None:
    print_machine_info()
    if data_directory:
        return fit_public_datasets(Path(data_directory), sizes)
    values = np.random.default_rng(0).zipf(2.0, sizes.zipf_sample_size)
    label = f"{len(values):,} samples of Zipf(2)"
    agreements = compare_replays(sizes), compare_bootstraps(label, values, sizes.p_value_precision)
    time_batched_fit(sizes.batch_graph_count, sizes.batch_node_count)
    sys.exit(0 if all(agreements) else DISAGREEMENT_MESSAGE)


if __name__ == "__main__":
    main(*sys.argv[1:])
