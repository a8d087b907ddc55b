"""Compare `evolve` with Numba and NetworkX on growth without deletion, and measure its memory."""

import sys
from collections.abc import Sequence
from functools import partial

import networkx as nx
import numpy as np

import jaxgraph as jg
from benchmarks.peers.growth_with_numba import count_edges, grow_plain, grow_tuned
from benchmarks.timing import (
    DISAGREEMENT_MESSAGE,
    call_in_subprocess,
    get_peak_memory_bytes,
    print_machine_info,
    time_call,
    time_interleaved,
)

P = 0.4
CASES = [(1, 10**5, 5), (1, 10**6, 3), (1024, 10**4, 5)]  # replicas, nodes, timing rounds


def run_jaxgraph(replicas: int, nodes: int) -> np.ndarray:
    """Grow `replicas` graphs to `nodes` nodes, and return their edge counts."""
    model = jg.DuplicationDeletion(P, q=0, r=1, nodes=2)
    return jg.evolve(model, steps=nodes - 2, replicas=replicas, progress=False).edge_counts


def run_networkx(nodes: int) -> np.ndarray:
    """Grow one graph to `nodes` nodes, and return its edge count as an array of length 1."""
    return np.array([nx.partial_duplication_graph(nodes, 2, P, 1).number_of_edges()])


def measure_peak_mebibytes(nodes: int) -> float:
    """Grow one graph to `nodes` nodes, and return the peak memory of the process."""
    run_jaxgraph(1, nodes)
    return get_peak_memory_bytes() / 2**20


def compare_with_baselines(replicas: int, nodes: int, round_count: int) -> bool:
    """Print the timings, and return whether the mean edge counts agree (true for one replica)."""
    functions = {
        "jaxgraph": partial(run_jaxgraph, replicas, nodes),
        "Numba": partial(count_edges, grow_plain, replicas, nodes, P),
        "Numba, tuned": partial(count_edges, grow_tuned, replicas, nodes, P),
    }
    if replicas == 1:
        functions["NetworkX"] = partial(run_networkx, nodes)
    timings = time_interleaved(functions, round_count)
    print(f"\n{replicas:,} x {nodes:,} nodes")
    reference = timings["jaxgraph"]
    for name, timing in timings.items():
        speedup, edge_count = np.median(timing.seconds / reference.seconds), timing.result.mean()
        label = f"{name:14}{timing.median_seconds:7.2f} s"
        print(f"{label}   jaxgraph's speedup {speedup:5.2f}   {edge_count:12,.0f} edges")
    max_difference = np.ptp([timing.result.mean() for timing in timings.values()])
    return replicas == 1 or max_difference < 6 * reference.result.std() / replicas**0.5


def assert_oversized_graph_raises() -> None:
    """Request a complete graph of a million nodes, which must fail the memory check."""
    try:
        jg.evolve(jg.DuplicationDeletion(1, 0, 1, nodes=2), steps=10**6)
    except ValueError:
        return
    raise AssertionError("evolve did not raise ValueError for p=1 and steps=10**6.")


def main(
    cases: Sequence[tuple[int, int, int]] = CASES,
    memory_node_counts: Sequence[int] = (10**3, 10**5, 10**6),
) -> None:
    print_machine_info()
    for nodes in memory_node_counts:  # first, because a subprocess inherits the parent's peak
        print(f"{nodes:9,} nodes: {call_in_subprocess(measure_peak_mebibytes, nodes):4.0f} MiB")
    agreements = [compare_with_baselines(*case) for case in cases]
    _, seconds = time_call(assert_oversized_graph_raises)
    print(f"\np = 1 with a million nodes raises ValueError in {seconds:.3f} s")
    sys.exit(0 if all(agreements) else DISAGREEMENT_MESSAGE)


if __name__ == "__main__":
    main()
