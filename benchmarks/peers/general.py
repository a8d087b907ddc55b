"""Plain Numba baselines for any combination of a source and a tracker.

A source is a pair of functions: `init(model)` and `sample(state, model, regime)`. A tracker is a
triple: `init(settings, size)`, `update(state, settings, observation)` and
`get_estimate(state, entry_index, setting_index)`. `settings` holds the values of the tracker's
swept parameter, such as step sizes. All of these functions are inlined.
"""

from functools import cache

import numba as nb
import numpy as np
from numpy.random import randint, random, standard_normal

inline_jit = nb.njit(fastmath=True, forceinline=True, error_model="numpy")
float32 = np.float32
DENORMAL_GUARD = float32(1e-20)  # keeps empty bins out of the slow denormal range


@inline_jit
def init_ring(model):
    """Return the adjacency table and degrees of a ring, and a random walker's position."""
    _, _, nodes, max_degree, _ = model
    adjacency = np.empty((nodes, max_degree), np.int32)
    for node in range(nodes):
        adjacency[node, 0], adjacency[node, 1] = (node - 1) % nodes, (node + 1) % nodes
    return adjacency, np.full(nodes, 2, np.int32), np.array([randint(nodes)])


@inline_jit
def add_edge(adjacency, degree, a, b):
    adjacency[a, degree[a]], adjacency[b, degree[b]] = b, a
    degree[a] += 1
    degree[b] += 1


@inline_jit
def step_fixed_graph(state, model, regime):
    """Observe a degree, then replace a node with probability q[regime].

    The observed node is uniform if `jump_probability` is 1, and follows a Metropolis walk if
    it is between 0 and 1. At 0 the observation is 0.
    """
    (adjacency, degree, walker), (p, q, nodes, _, jump_probability) = state, model
    current_node = walker[0] if jump_probability < 1 else int(random() * nodes)
    observation = degree[current_node] if jump_probability else 0
    if 0 < jump_probability < 1:
        if random() < jump_probability:
            walker[0] = int(random() * nodes)
        elif observation:
            proposed_node = adjacency[current_node, int(random() * observation)]
            walker[0] = (
                proposed_node if random() * degree[proposed_node] < observation else current_node
            )
    if random() < q[regime]:
        deleted_node = int(random() * nodes)
        for slot in range(degree[deleted_node]):
            node, k = adjacency[deleted_node, slot], 0
            while adjacency[node, k] != deleted_node:
                k += 1
            degree[node] -= 1
            adjacency[node, k] = adjacency[node, degree[node]]
        degree[deleted_node] = 0
        parent = (deleted_node + 1 + int(random() * (nodes - 1))) % nodes
        for slot in range(degree[parent]):
            if random() < p[regime]:
                add_edge(adjacency, degree, deleted_node, adjacency[parent, slot])
        add_edge(adjacency, degree, deleted_node, parent)
    return observation


@inline_jit
def duplicate_node(adjacency, child, parent, p):
    """Append `child` to the adjacency lists of its new neighbours, and return those neighbours."""
    neighbours = [node for node in adjacency[parent] if random() < p]
    neighbours.append(parent)
    for node in neighbours:
        adjacency[node].append(child)
    return neighbours


@inline_jit
def step_growing_graph(adjacency, model, regime):
    """Observe a uniform node's degree, add a node, then replace one with probability q[regime]."""
    p, q, max_degree = model
    observation = min(len(adjacency[int(random() * len(adjacency))]), max_degree)
    adjacency.append(
        duplicate_node(adjacency, len(adjacency), int(random() * len(adjacency)), p[regime])
    )
    if random() < q[regime]:
        deleted_node = int(random() * len(adjacency))
        for node in adjacency[deleted_node]:
            adjacency[node].remove(deleted_node)
        parent = (deleted_node + 1 + int(random() * (len(adjacency) - 1))) % len(adjacency)
        adjacency[deleted_node] = duplicate_node(adjacency, deleted_node, parent, p[regime])
    return observation


@inline_jit
def sample_categorical(cdf):
    return min(np.searchsorted(cdf, random()), len(cdf) - 1)


@inline_jit
def step_markov_chain(state, cdfs, regime):
    state[0] = sample_categorical(cdfs[regime, state[0]])
    return state[0]


@inline_jit
def sample_regression(inputs, weights, regime):
    """Return standard normal inputs and the regime's noisy linear output."""
    output = float32(0.1 * standard_normal())
    for k in range(len(inputs)):
        inputs[k] = standard_normal()
        output += inputs[k] * weights[regime, k]
    return inputs, output


@inline_jit
def sample_noisy_optimum(point, optima, regime):
    for k in range(len(point)):
        point[k] = optima[regime, k] + standard_normal()
    return point


@inline_jit
def sample_friend(state, model, regime):
    """Observe a uniform neighbour of a uniform node, and then step the graph."""
    adjacency, degree, _ = state
    node = int(random() * len(degree))
    observation = degree[node] and degree[adjacency[node, int(random() * degree[node])]]
    step_fixed_graph(state, (*model[:-1], 0.0), regime)
    return observation


@inline_jit
def sample_noisy_degree(state, model, regime):
    noise = round(standard_normal())
    return min(max(step_fixed_graph(state, model, regime) + noise, 0), model[3] - 1)


@inline_jit
def init_rewiring(model):
    """Return a ring's adjacency table and degrees, and the number of nodes with each degree."""
    adjacency, degree, _ = init_ring(model)
    return adjacency, degree, np.bincount(degree, minlength=model[3]).astype(float32)


@inline_jit
def change_degree(degree, counts, node, change):
    counts[degree[node]] -= 1
    degree[node] += change
    counts[degree[node]] += 1


@inline_jit
def step_rewiring(state, model, regime):
    """Observe a degree. With probability q[regime], move a uniform node's edge to another node."""
    (adjacency, degree, counts), (_, q, nodes, _, _) = state, model
    observation = degree[int(random() * nodes)]
    if random() < q[regime]:
        node, new = int(random() * nodes), int(random() * nodes)
        if degree[node] and new != node and new not in adjacency[node, : degree[node]]:
            slot, k = int(random() * degree[node]), 0
            old, adjacency[node, slot], adjacency[new, degree[new]] = (
                adjacency[node, slot],
                new,
                node,
            )
            while adjacency[old, k] != node:
                k += 1
            change_degree(degree, counts, new, 1)
            change_degree(degree, counts, old, -1)
            adjacency[old, k] = adjacency[old, degree[old]]
    return observation


@inline_jit
def init_replay(model):
    """Return the state of a replay with no window: degrees, active nodes, counts and a position."""
    edges, _, size = model
    degree, counts = np.zeros(edges.max() + 1, np.int32), np.zeros(size, float32)
    return degree, degree.copy(), counts, np.zeros(len(edges), np.bool_), np.zeros(2, np.int64)


@inline_jit
def step_replay(state, model, regime):
    """Add the next contact, and observe the degree of a uniform node that has an edge."""
    (degree, active_nodes, counts, is_present, position), (edges, contacts, _) = state, model
    edge = contacts[position[0]]
    position[0] += 1
    if not is_present[edge]:
        is_present[edge] = True
        for node in edges[edge]:
            if not degree[node]:
                active_nodes[position[1]] = node
                position[1] += 1
                counts[0] += 1
            change_degree(degree, counts, node, 1)
    return degree[active_nodes[int(random() * position[1])]]


init_stateless = inline_jit(lambda _: 0)
init_vector = inline_jit(lambda rows: np.empty(rows.shape[1], float32))
SOURCES = {
    "graph": (init_ring, step_fixed_graph),
    "friend": (init_ring, sample_friend),
    "noisy": (init_ring, sample_noisy_degree),
    "rule": (init_rewiring, step_rewiring),
    "recorded": (init_replay, step_replay),
    "growing": (inline_jit(lambda _: [[1], [0]]), step_growing_graph),
    "pmf": (init_stateless, inline_jit(lambda _, cdfs, regime: sample_categorical(cdfs[regime]))),
    "kernel": (inline_jit(lambda _: np.zeros(1, np.int64)), step_markov_chain),
    "zipf": (
        init_stateless,
        inline_jit(lambda _, model, i: min(np.random.zipf(model[0][i]), model[1])),
    ),
    "regression": (init_vector, sample_regression),
    "draws": (init_vector, sample_noisy_optimum),
}


@inline_jit
def init_ewma(step_sizes, size):
    """Return estimates [value, setting] with all mass on 1, and their flattened decay factors."""
    x = np.zeros((size, len(step_sizes)), float32)
    x[1] = 1
    return x, (1 - np.ones_like(x) * step_sizes).ravel()


@inline_jit
def update_ewma(state, step_sizes, observation):
    x, decay = state
    flat = x.reshape(-1)
    for i in range(len(flat)):
        flat[i] = flat[i] * decay[i] + DENORMAL_GUARD
    for setting in range(len(step_sizes)):
        x[observation, setting] += step_sizes[setting]


@inline_jit
def init_window(lengths, size):
    return init_ewma(lengths, size)[0], np.ones(1 << 16, np.int32), np.zeros(1, np.int64)


@inline_jit
def update_window(state, lengths, observation):
    x, history, step_count = state
    step_count[0] += 1
    history[step_count[0] & 0xFFFF] = observation
    for setting in range(len(lengths)):
        x[observation, setting] += 1 / lengths[setting]
        x[history[step_count[0] - int(lengths[setting]) & 0xFFFF], setting] -= 1 / lengths[setting]


@inline_jit
def init_adaptive_ewma(rates, size):
    x = init_ewma(rates, size)[0].T.copy()
    return x, np.zeros_like(x), np.full(len(rates), 0.03, float32)


@inline_jit
def update_adaptive_ewma(state, rates, observation):
    x, sensitivity, step_sizes = state
    for setting in range(len(rates)):
        variance, gradient = float32(1), sensitivity[setting, observation]
        for k in range(x.shape[1]):
            variance -= x[setting, k] ** 2
            gradient -= x[setting, k] * sensitivity[setting, k]
        log_increment = rates[setting] * gradient / max(variance, step_sizes[setting])
        step_size = step_sizes[setting] = min(
            step_sizes[setting] * np.exp(min(max(log_increment, float32(-0.3)), float32(0.3))),
            float32(1),
        )
        for k in range(x.shape[1]):
            sensitivity[setting, k] -= (
                step_size * (x[setting, k] + sensitivity[setting, k]) + DENORMAL_GUARD
            )
            x[setting, k] += DENORMAL_GUARD - step_size * x[setting, k]
        sensitivity[setting, observation] += step_size
        x[setting, observation] += step_size


@inline_jit
def init_hmm_filter(model, size):
    regime_count = len(model[0])
    return np.full(regime_count, 1 / regime_count), np.empty(regime_count), model[1]


@inline_jit
def update_hmm_filter(state, model, observation):
    (belief, joint, _), (kernel, pmfs), total = state, model, 0.0
    for i in range(len(belief)):
        joint[i] = belief[i] * pmfs[i, observation]
        total += joint[i]
    for j in range(len(belief)):
        belief[j] = 0
        for i in range(len(belief)):
            belief[j] += joint[i] * kernel[i, j] / total


@inline_jit
def compute_posterior_mean(state, k, _):
    mean = 0.0
    for i in range(len(state[0])):
        mean += state[0][i] * state[2][i, k]
    return mean


@inline_jit
def init_zeros(step_sizes, size):
    """Return zeros for the estimates [setting, entry], two auxiliary arrays and a step count."""
    x = np.zeros((len(step_sizes), size), float32)
    return x, x.copy(), x.copy(), np.zeros(1)


def build_lms_update(transform_error, averaged=False):
    """Return an LMS update that uses `transform_error(error, input_power)` as its error."""

    @inline_jit
    def update(state, step_sizes, observation):
        (mean, iterate, _, step_count), (inputs, output) = state, observation
        x, power = iterate if averaged else mean, float32(1e-3)
        step_count[0] += 1
        for value in inputs:
            power += value**2
        for setting in range(len(step_sizes)):
            error = output
            for k in range(len(inputs)):
                error -= inputs[k] * x[setting, k]
            gain = step_sizes[setting] * transform_error(error, power)
            for k in range(len(inputs)):
                x[setting, k] += gain * inputs[k]
                if averaged:
                    mean[setting, k] += (x[setting, k] - mean[setting, k]) * float32(
                        1 / step_count[0]
                    )

    return update


@inline_jit
def init_rls(forgetting, size):
    inverse = np.ones((len(forgetting), 1, 1)) * np.eye(size) * 1e3
    return np.zeros((len(forgetting), size)), inverse, np.empty(size)


@inline_jit
def update_rls(state, forgetting, observation):
    (x, inverse, gain), (inputs, output) = state, observation
    for setting in range(len(forgetting)):
        error, power = output, forgetting[setting]
        for i in range(len(inputs)):
            total = 0.0
            for j in range(len(inputs)):
                total += inverse[setting, i, j] * inputs[j]
            gain[i] = total
            power += total * inputs[i]
            error -= inputs[i] * x[setting, i]
        for i in range(len(inputs)):
            x[setting, i] += gain[i] * error / power
            for j in range(i + 1):  # enforce symmetry, or rounding errors make RLS diverge
                entry = (inverse[setting, i, j] - gain[i] * gain[j] / power) / forgetting[setting]
                inverse[setting, i, j] = inverse[setting, j, i] = entry


@inline_jit
def update_gradient_descent(state, step_sizes, observation):
    for setting in range(len(step_sizes)):
        for k in range(len(observation)):
            state[0][setting, k] += step_sizes[setting] * (observation[k] - state[0][setting, k])


@inline_jit
def update_adam(state, step_sizes, observation):
    x, m, v, step_count = state
    step_count[0] += 1
    m_correction = float32(1 - 0.9 ** step_count[0])
    v_correction = float32(1 - 0.999 ** step_count[0])
    for setting in range(len(step_sizes)):
        for k in range(len(observation)):
            gradient = x[setting, k] - observation[k]
            m[setting, k] += float32(0.1) * (gradient - m[setting, k])
            v[setting, k] += float32(0.001) * (gradient**2 - v[setting, k])
            x[setting, k] -= (
                step_sizes[setting]
                * m[setting, k]
                / m_correction
                / (np.sqrt(v[setting, k] / v_correction) + float32(1e-8))
            )


skip_update = inline_jit(lambda state, settings, observation: None)
get_entry_major = inline_jit(lambda s, k, setting: s[0][k, setting])
get_setting_major = inline_jit(lambda s, k, setting: s[0][setting, k])
TRACKERS = {
    "EWMA": (init_ewma, update_ewma, get_entry_major),
    "window": (init_window, update_window, get_entry_major),
    "adaptive": (init_adaptive_ewma, update_adaptive_ewma, get_setting_major),
    "HMM": (init_hmm_filter, update_hmm_filter, compute_posterior_mean),
    "LMS": (init_zeros, build_lms_update(inline_jit(lambda error, _: error)), get_setting_major),
    "NLMS": (
        init_zeros,
        build_lms_update(inline_jit(lambda error, power: error / power)),
        get_setting_major,
    ),
    "sign": (
        init_zeros,
        build_lms_update(inline_jit(lambda error, _: np.sign(error))),
        get_setting_major,
    ),
    "averaged": (
        init_zeros,
        build_lms_update(inline_jit(lambda error, _: error), True),
        get_setting_major,
    ),
    "RLS": (init_rls, update_rls, get_setting_major),
    "descent": (init_zeros, update_gradient_descent, get_setting_major),
    "Adam": (init_zeros, update_adam, get_setting_major),
    "approximation": (init_zeros, update_gradient_descent, get_setting_major),
    "none": (init_zeros, skip_update, get_setting_major),
}


@cache
def build_sweep(source, tracker, sample_count=1, is_scheduled=False):
    """Return a function that computes the MSE over a run's second half, as [replica, setting].

    A graph is observed `sample_count` times in each step. If `is_scheduled`, the regimes are
    visited in order, for 1 / rho steps each.
    """
    if source in ("rule", "recorded"):  # the target is the current degree distribution
        get_target = inline_jit(lambda state, targets, regime: state[2] / state[2].sum())
    else:
        get_target = inline_jit(lambda state, targets, regime: targets[regime])
    (init_source, sample_source), (init_tracker, update, get_estimate) = (
        SOURCES[source],
        TRACKERS[tracker],
    )

    @inline_jit
    def update_with_samples(state, settings, graph):
        for _ in range(sample_count - 1):
            update(state, settings, graph[1][int(random() * len(graph[1]))])

    update_with_extra_samples = update_with_samples if sample_count > 1 else skip_update

    @nb.njit(fastmath=True, error_model="numpy")
    def run_replica(model, targets, rho, settings, steps, every, error_sum):
        regime_count, size = targets.shape
        source_state = init_source(model)
        state = init_tracker(settings, size)
        regime, period = 0 if is_scheduled else randint(regime_count), round(1 / rho)
        next_jump = period
        for row in range(steps // every):
            for step in range(row * every + 1, (row + 1) * every + 1):
                update_with_extra_samples(state, settings, source_state)
                update(state, settings, sample_source(source_state, model, regime))
                if is_scheduled:
                    if step == next_jump:
                        regime, next_jump = (regime + 1) % regime_count, step + period
                elif regime_count > 1 and random() < rho:
                    regime = (regime + randint(1, regime_count)) % regime_count
            if 2 * row * every >= steps:
                target = get_target(source_state, targets, regime)
                for setting in range(len(error_sum)):
                    error = float32(0)
                    for k in range(size):
                        error += (get_estimate(state, k, setting) - target[k]) ** 2
                    error_sum[setting] += error

    @nb.njit(parallel=True)
    def run_sweep(model, targets, rho, settings, setting_count, replicas, steps, every):
        totals = np.zeros((replicas, setting_count))
        for replica in nb.prange(replicas):
            run_replica(model, targets, rho, settings, steps, every, totals[replica])
        return totals / (steps // every // 2)

    return run_sweep


@cache
def build_track(tracker):
    """Return a function that computes the estimate after each block of `every` observations."""
    init_tracker, update, get_estimate = TRACKERS[tracker]
    get_observation = inline_jit(
        (lambda x, n: x[n]) if tracker == "EWMA" else lambda x, n: (x[0][n], x[1][n])
    )

    @nb.njit(fastmath=True, error_model="numpy")
    def run_track(settings, size, observations, steps, every):
        state, estimates = init_tracker(settings, size), np.empty((steps // every, size))
        for row in range(len(estimates)):
            for n in range(row * every, (row + 1) * every):
                update(state, settings, get_observation(observations, n))
            for k in range(size):
                estimates[row, k] = get_estimate(state, k, 0)
        return estimates

    return run_track


@cache
def build_count(source):
    """Return a function that computes each replica's fraction of observations of 1, on one core."""
    init_source, sample_source = SOURCES[source]

    @nb.njit(fastmath=True, error_model="numpy")
    def count_ones(model, regime_count, rho, replicas, steps):
        counts = np.zeros(replicas)
        for replica in range(replicas):
            state, regime = init_source(model), randint(regime_count)
            for _ in range(steps):
                counts[replica] += sample_source(state, model, regime) == 1
                if regime_count > 1 and random() < rho:
                    regime = (regime + randint(1, regime_count)) % regime_count
        return counts / steps

    return count_ones
