"""Time `live_mse` and `stationary_degrees`, and compare batched `stationary` with quantecon."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from quantecon import gth_solve

from benchmarks.headline import CHAIN, MODEL
from benchmarks.peers.workload import NODE_COUNT, RHOS, STEP_SIZES
from benchmarks.timing import print_machine_info, time_interleaved
from jaxgraph import analytic

BATCH_SHAPES = [(10_000, 3), (4096, 8), (1024, 32), (128, 128), (8, 500)]  # chains, states


def compute_live_mse_grid(nodes: int) -> np.ndarray:
    """Return the exact MSE on the headline grid for a graph of `nodes`, as [rho, step size]."""
    model = MODEL.p, MODEL.q, nodes, CHAIN.generator
    return np.array([analytic.live_mse(*model, STEP_SIZES, rho) for rho in RHOS])


def compare_stationary_solvers(chain_count: int, state_count: int) -> None:
    """Assert that `stationary` matches quantecon on random kernels, and print the speedup."""
    kernels = np.random.default_rng(0).dirichlet(np.ones(state_count), (chain_count, state_count))
    timing, baseline = time_interleaved(
        {
            "jaxgraph": lambda: analytic.stationary(kernels),
            "quantecon": lambda: np.array([gth_solve(kernel) for kernel in kernels]),
        }
    ).values()
    np.testing.assert_allclose(timing.result, baseline.result, rtol=1e-12)
    speedup = np.median(baseline.seconds / timing.seconds)
    label = f"{chain_count:6,} chains of {state_count:3} states"
    print(f"{label}: {timing.median_seconds:6.3f} s, {speedup:4.1f} x quantecon")


def main(
    live_node_count: int = NODE_COUNT,
    stationary_node_count: int = 10**6,
    batch_shapes: Sequence[tuple[int, int]] = BATCH_SHAPES,
) -> None:
    print_machine_info()
    functions = {"live_mse on the 8 x 16 grid": partial(compute_live_mse_grid, live_node_count)}
    for p in 0.4, 0.9:
        label = f"stationary_degrees, {stationary_node_count:,} nodes, p = {p}"
        functions[label] = partial(analytic.stationary_degrees, p, stationary_node_count)
    for label, timing in time_interleaved(functions, round_count=3).items():
        seconds, first_seconds = timing.median_seconds, timing.first_seconds
        print(f"{label}: {seconds:.3f} s, or {first_seconds:.1f} s with compilation")
    for shape in batch_shapes:
        compare_stationary_solvers(*shape)


if __name__ == "__main__":
    main()
