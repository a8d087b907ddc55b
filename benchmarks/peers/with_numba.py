"""Numba baselines for the headline workload, in parallel over replicas.

`run_plain_sweep` is a straightforward loop. `run_tuned_sweep` approximates the CPU's limit with
geometric waiting times in place of Bernoulli draws, an inlined PRNG and one vector add per step.
"""

import numba as nb
import numpy as np

from benchmarks.peers.workload import (
    BIN_COUNT,
    MEASUREMENT_INTERVAL,
    NODE_COUNT,
    REGIME_COUNT,
    RHOS,
    STATIONARY_PMFS,
    STEP_SIZES,
    P,
    Q,
)

STEP_SIZES_FLOAT32 = STEP_SIZES.astype(np.float32)
TRACKER_COUNT = len(STEP_SIZES_FLOAT32)
WEIGHTS = (STEP_SIZES * (1 - STEP_SIZES) ** np.arange(MEASUREMENT_INTERVAL)[::-1, None]).astype(
    np.float32
)
STEP_DECAY = np.tile(1 - STEP_SIZES_FLOAT32, BIN_COUNT)
BLOCK_DECAY = np.tile((1 - STEP_SIZES) ** MEASUREMENT_INTERVAL, BIN_COUNT).astype(np.float32)
DENORMAL_GUARD = np.float32(1e-20)  # keeps empty bins out of the slow denormal range
inline_jit = nb.njit(fastmath=True, forceinline=True, error_model="numpy")


@inline_jit
def init_state():
    """Return the adjacency table and degrees of a ring, and the initial estimates."""
    adjacency = np.zeros((NODE_COUNT, BIN_COUNT), np.int16)
    for node in range(NODE_COUNT):
        adjacency[node, 0], adjacency[node, 1] = (node - 1) % NODE_COUNT, (node + 1) % NODE_COUNT
    estimate = np.zeros((BIN_COUNT, TRACKER_COUNT), np.float32)
    estimate[1] = 1
    return adjacency, np.full(NODE_COUNT, 2, np.int32), estimate


@inline_jit
def remove_node_edges(adjacency, degree, deleted_node):
    for slot in range(degree[deleted_node]):
        node, k = adjacency[deleted_node, slot], 0
        while adjacency[node, k] != deleted_node:
            k += 1
        degree[node] -= 1
        adjacency[node, k] = adjacency[node, degree[node]]
    degree[deleted_node] = 0


@inline_jit
def add_edge(adjacency, degree, a, b, is_added):
    """Add the edge (a, b) if `is_added` is 1, without branching."""
    adjacency[a, degree[a]], adjacency[b, degree[b]] = b, a
    degree[a] += is_added
    degree[b] += is_added


@inline_jit
def decay_estimates(estimate, factors):
    flat = estimate.reshape(-1)
    for i in range(len(flat)):
        flat[i] = flat[i] * factors[i] + DENORMAL_GUARD


@inline_jit
def accumulate_error(error_sum, estimate, regime):
    for k in range(BIN_COUNT):
        for tracker in range(TRACKER_COUNT):
            error_sum[tracker] += (estimate[k, tracker] - STATIONARY_PMFS[regime, k]) ** 2


@nb.njit(fastmath=True)
def run_plain_replica(rho, steps, error_sum):
    """Simulate step by step, adding each tracker's squared errors to `error_sum`."""
    adjacency, degree, estimate = init_state()
    regime = np.random.randint(REGIME_COUNT)
    for n in range(1, steps + 1):
        observation = degree[int(np.random.random() * NODE_COUNT)]
        decay_estimates(estimate, STEP_DECAY)
        for tracker in range(TRACKER_COUNT):
            estimate[observation, tracker] += STEP_SIZES_FLOAT32[tracker]
        if np.random.random() < Q[regime]:
            deleted_node = int(np.random.random() * NODE_COUNT)
            remove_node_edges(adjacency, degree, deleted_node)
            parent = (deleted_node + 1 + int(np.random.random() * (NODE_COUNT - 1))) % NODE_COUNT
            for slot in range(degree[parent]):
                if np.random.random() < P[regime]:
                    add_edge(adjacency, degree, deleted_node, adjacency[parent, slot], 1)
            add_edge(adjacency, degree, deleted_node, parent, 1)
        if np.random.random() < rho:
            regime = (regime + np.random.randint(1, REGIME_COUNT)) % REGIME_COUNT
        if n % MEASUREMENT_INTERVAL == 0 and 2 * n > steps:
            accumulate_error(error_sum, estimate, regime)


@inline_jit
def draw_splitmix(state):
    """Return the next SplitMix64 state and 32 random bits."""
    state += np.uint64(0x9E3779B97F4A7C15)
    z = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state, np.int64((z ^ (z >> np.uint64(31))) >> np.uint64(32))


@nb.njit(fastmath=True)
def run_tuned_replica(rho, steps, error_sum):
    """Simulate event by event, adding each tracker's squared errors to `error_sum`."""
    adjacency, degree, estimate = init_state()
    rng_state = np.uint64(np.random.randint(1 << 62))
    regime = np.random.randint(REGIME_COUNT)
    next_switch = np.random.geometric(rho)
    next_event = np.random.geometric(Q[regime])
    waiting_time_scale = 1 / np.log1p(-Q)
    observations = np.empty(MEASUREMENT_INTERVAL, np.uint32)
    for block_start in range(0, steps, MEASUREMENT_INTERVAL):
        n = block_start
        while n < block_start + MEASUREMENT_INTERVAL:
            stop = min(next_event, next_switch, block_start + MEASUREMENT_INTERVAL)
            for i in range(n - block_start, stop - block_start):
                rng_state, bits = draw_splitmix(rng_state)
                observations[np.uint32(i)] = degree[np.uint32(bits * NODE_COUNT >> 32)]
            n = stop
            if n == next_event:
                rng_state, bits = draw_splitmix(rng_state)
                deleted_node = bits * NODE_COUNT >> 32
                remove_node_edges(adjacency, degree, deleted_node)
                rng_state, bits = draw_splitmix(rng_state)
                parent = bits * (NODE_COUNT - 1) >> 32
                parent += parent >= deleted_node
                for slot in range(degree[parent]):
                    rng_state, bits = draw_splitmix(rng_state)
                    add_edge(
                        adjacency,
                        degree,
                        deleted_node,
                        adjacency[parent, slot],
                        np.int32(bits < P[regime] * 2.0**32),
                    )
                add_edge(adjacency, degree, deleted_node, parent, 1)
            redraw = n == next_event or n == next_switch
            if n == next_switch:
                regime = (regime + np.random.randint(1, REGIME_COUNT)) % REGIME_COUNT
                next_switch += np.random.geometric(rho)
            if redraw:
                rng_state, bits = draw_splitmix(rng_state)
                next_event = (
                    n + 1 + int(np.log((bits + 0.5) * 2.0**-32) * waiting_time_scale[regime])
                )
        decay_estimates(estimate, BLOCK_DECAY)
        for i in range(MEASUREMENT_INTERVAL):
            observation = observations[i]
            for tracker in range(TRACKER_COUNT):
                estimate[observation, tracker] += WEIGHTS[i, tracker]
        if 2 * n > steps:
            accumulate_error(error_sum, estimate, regime)


@nb.njit(parallel=True)
def run_replicas(run_replica, replicas, steps):
    """Return the MSE from `run_replica` as [replica, rho, step size]."""
    totals = np.zeros((replicas, len(RHOS), TRACKER_COUNT))
    for replica in nb.prange(replicas):
        for i in range(len(RHOS)):
            run_replica(RHOS[i], steps, totals[replica, i])
    return totals / (steps // MEASUREMENT_INTERVAL // 2)


def run_plain_sweep(replicas: int, steps: int) -> np.ndarray:
    return run_replicas(run_plain_replica, replicas, steps).mean(axis=0)


def run_tuned_sweep(replicas: int, steps: int) -> np.ndarray:
    return run_replicas(run_tuned_replica, replicas, steps).mean(axis=0)
