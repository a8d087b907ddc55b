"""Plain Numba loops for seven of the sweeps in `benchmarks/sweeps.py`, parallel over replicas.

Each takes a target for each regime and the swept settings, which share their observations. It
returns the mean squared error over the second half of a run, as [replica, setting].
"""

import numpy as np
from numba import njit, prange

RHO, NOISE_STD, MEASUREMENT_INTERVAL = 1e-3, 0.1, 100
CORRELATION, REGULARIZATION, PROJECTION_ORDER, PERTURBATION = 0.5, 1e-3, 3, 0.1

parallel_njit = njit(parallel=True, fastmath=True)
inline_njit = njit(inline="always", fastmath=True)


@inline_njit
def switch_regime(regime):
    return (regime + np.random.randint(1, 3)) % 3 if np.random.random() < RHO else regime


@inline_njit
def is_measured(step, steps):
    return step % MEASUREMENT_INTERVAL == 0 and 2 * step > steps


@inline_njit
def add_errors(totals, x, target, steps):
    measurement_count = steps // MEASUREMENT_INTERVAL // 2
    for setting in range(len(x)):
        for k in range(len(target)):
            totals[setting] += (x[setting, k] - target[k]) ** 2 / measurement_count


@inline_njit
def draw_example(inputs, weights, regime):
    """Fill `inputs` with white noise, and return the output."""
    output = NOISE_STD * np.random.standard_normal()
    for k in range(len(inputs)):
        inputs[k] = np.random.standard_normal()
        output += inputs[k] * weights[regime, k]
    return output


@parallel_njit
def run_delay_line_lms(weights, step_sizes, replicas, steps):
    size, totals = weights.shape[1], np.zeros((replicas, len(step_sizes)))
    for replica in prange(replicas):
        np.random.seed(replica)
        regime, x, inputs = replica % 3, np.zeros((len(step_sizes), size)), np.zeros(size)
        for n in range(1, steps + 1):
            for k in range(size - 1, 0, -1):
                inputs[k] = inputs[k - 1]
            innovation = np.sqrt(1 - CORRELATION**2) * np.random.standard_normal()
            inputs[0] = CORRELATION * inputs[0] + innovation
            output = NOISE_STD * np.random.standard_normal()
            for k in range(size):
                output += inputs[k] * weights[regime, k]
            for setting in range(len(step_sizes)):
                error = output
                for k in range(size):
                    error -= inputs[k] * x[setting, k]
                for k in range(size):
                    x[setting, k] += step_sizes[setting] * error * inputs[k]
            regime = switch_regime(regime)
            if is_measured(n, steps):
                add_errors(totals[replica], x, weights[regime], steps)
    return totals


@parallel_njit
def run_rls(weights, forgetting, replicas, steps):
    size, totals = weights.shape[1], np.zeros((replicas, len(forgetting)))
    for replica in prange(replicas):
        np.random.seed(replica)
        regime, x = replica % 3, np.zeros((len(forgetting), size))
        inputs, gain = np.empty(size), np.empty(size)
        covariances = np.zeros((len(forgetting), size, size))
        for k in range(size):
            covariances[:, k, k] = 1 / REGULARIZATION
        for n in range(1, steps + 1):
            output = draw_example(inputs, weights, regime)
            for setting in range(len(forgetting)):
                covariance, error, variance = covariances[setting], output, forgetting[setting]
                for i in range(size):
                    total = 0.0
                    for j in range(size):
                        total += covariance[i, j] * inputs[j]
                    gain[i] = total
                    variance += inputs[i] * total
                    error -= inputs[i] * x[setting, i]
                for i in range(size):
                    x[setting, i] += gain[i] * error / variance
                    gain[i] /= np.sqrt(variance)  # so that the covariance stays exactly symmetric
                scale = 1 / forgetting[setting]
                for i in range(size):
                    for j in range(size):
                        covariance[i, j] = (covariance[i, j] - gain[i] * gain[j]) * scale
            regime = switch_regime(regime)
            if is_measured(n, steps):
                add_errors(totals[replica], x, weights[regime], steps)
    return totals


@parallel_njit
def run_correlated_draws(optima, step_sizes, replicas, steps):
    size, totals = optima.shape[1], np.zeros((replicas, len(step_sizes)))
    for replica in prange(replicas):
        np.random.seed(replica)
        regime, x = replica % 3, np.zeros((len(step_sizes), size))
        noise, observation = np.zeros(size), np.empty(size)
        for n in range(1, steps + 1):
            for k in range(size):
                noise[k] = 0.9 * noise[k] + np.random.standard_normal()
                observation[k] = optima[regime, k] + noise[k]
            for setting in range(len(step_sizes)):
                for k in range(size):
                    x[setting, k] += step_sizes[setting] * (observation[k] - x[setting, k])
            regime = switch_regime(regime)
            if is_measured(n, steps):
                add_errors(totals[replica], x, optima[regime], steps)
    return totals


@parallel_njit
def run_phase_locked_loop(phases, step_sizes, replicas, steps):
    size, totals = phases.shape[1], np.zeros((replicas, len(step_sizes)))
    for replica in prange(replicas):
        np.random.seed(replica)
        regime, x, observation = replica % 3, np.zeros((len(step_sizes), size)), np.empty(size)
        for n in range(1, steps + 1):
            for k in range(size):
                observation[k] = phases[regime, k] + np.random.standard_normal()
            for setting in range(len(step_sizes)):
                for k in range(size):
                    x[setting, k] += step_sizes[setting] * np.sin(observation[k] - x[setting, k])
            regime = switch_regime(regime)
            if is_measured(n, steps):
                add_errors(totals[replica], x, phases[regime], steps)
    return totals


@parallel_njit
def run_classifier(pmfs, step_sizes, replicas, steps):
    log_pmfs, totals = np.log(pmfs), np.zeros((replicas, len(step_sizes)))
    for replica in prange(replicas):
        np.random.seed(replica)
        regime, scores = replica % 3, np.zeros((len(step_sizes), len(pmfs)))
        x = np.empty((len(step_sizes), pmfs.shape[1]))
        for n in range(1, steps + 1):
            observation, rest = 0, np.random.random() - pmfs[regime, 0]
            while rest > 0 and observation < pmfs.shape[1] - 1:
                observation += 1
                rest -= pmfs[regime, observation]
            for setting in range(len(step_sizes)):
                for k in range(len(pmfs)):
                    difference = log_pmfs[k, observation] - scores[setting, k]
                    scores[setting, k] += step_sizes[setting] * difference
            regime = switch_regime(regime)
            if is_measured(n, steps):
                for setting in range(len(step_sizes)):
                    x[setting] = pmfs[np.argmax(scores[setting])]
                add_errors(totals[replica], x, pmfs[regime], steps)
    return totals


@parallel_njit
def run_affine_projection(weights, step_sizes, replicas, steps):
    """The settings share one inverse of the inputs' Gram matrix."""
    size, order, totals = weights.shape[1], PROJECTION_ORDER, np.zeros((replicas, len(step_sizes)))
    for replica in prange(replicas):
        np.random.seed(replica)
        regime, x = replica % 3, np.zeros((len(step_sizes), size))
        inputs, outputs = np.zeros((order, size)), np.zeros(order)
        gram, errors = np.empty((order, order)), np.empty(order)
        for n in range(1, steps + 1):
            outputs[n % order] = draw_example(inputs[n % order], weights, regime)
            for i in range(order):
                for j in range(order):
                    gram[i, j] = REGULARIZATION * (i == j)
                    for k in range(size):
                        gram[i, j] += inputs[i, k] * inputs[j, k]
            inverse = np.linalg.inv(gram)
            for setting in range(len(step_sizes)):
                for i in range(order):
                    error = outputs[i]
                    for k in range(size):
                        error -= inputs[i, k] * x[setting, k]
                    errors[i] = error
                for i in range(order):
                    gain = 0.0
                    for j in range(order):
                        gain += step_sizes[setting] * inverse[i, j] * errors[j]
                    for k in range(size):
                        x[setting, k] += gain * inputs[i, k]
            regime = switch_regime(regime)
            if is_measured(n, steps):
                add_errors(totals[replica], x, weights[regime], steps)
    return totals


@parallel_njit
def run_spsa(weights, step_sizes, replicas, steps):
    """The settings share their perturbations."""
    size, totals = weights.shape[1], np.zeros((replicas, len(step_sizes)))
    for replica in prange(replicas):
        np.random.seed(replica)
        regime, x = replica % 3, np.zeros((len(step_sizes), size))
        inputs, delta = np.empty(size), np.empty(size)
        for n in range(1, steps + 1):
            output = draw_example(inputs, weights, regime)
            for k in range(size):
                delta[k] = 1.0 if np.random.random() < 0.5 else -1.0
            for setting in range(len(step_sizes)):
                upper_error, lower_error = output, output
                for k in range(size):
                    upper_error -= inputs[k] * (x[setting, k] + PERTURBATION * delta[k])
                    lower_error -= inputs[k] * (x[setting, k] - PERTURBATION * delta[k])
                slope = (upper_error**2 - lower_error**2) / (2 * PERTURBATION)
                for k in range(size):
                    x[setting, k] -= step_sizes[setting] / size * slope * delta[k]
            regime = switch_regime(regime)
            if is_measured(n, steps):
                add_errors(totals[replica], x, weights[regime], steps)
    return totals
