"""Relaxation times and limiting distributions of Markov chains, for concrete arrays only."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxgraph.analytic.markov import (
    as_generator,
    compute_joint_generator,
    compute_power_increment,
    compute_reachability,
)
from jaxgraph.core.precision import jit_float64

STATIONARITY_RELAXATION_TIMES = 9
"""The relaxation times until a chain counts as stationary: a squared error decays by e^-18."""

_compute_joint_generator = jit_float64(compute_joint_generator)


def compute_decay_time(increment: np.ndarray, include_oscillation: bool = False) -> float:
    """Return the steps in which the slowest mode of I + `increment` decays by a factor of e.

    The result is 0 if `increment` is 0, and inf if a mode does not decay. By default, the decay
    rate is minus the real part of an eigenvalue, so oscillating modes, which average out, count as
    fast. With `include_oscillation`, the rate is 1 - |1 + eigenvalue|.
    """
    eigenvalues = np.linalg.eigvals(increment)
    eigenvalues = eigenvalues[abs(eigenvalues) > 1e-14 * abs(eigenvalues).max()]
    decay_rates = -eigenvalues.real
    if include_oscillation:
        # 1 - |1 + eigenvalue|, without cancellation.
        decay_rates = (2 * decay_rates - abs(eigenvalues) ** 2) / (1 + abs(1 + eigenvalues))
    if (decay_rates <= 1e-14 * abs(eigenvalues)).any():
        return np.inf
    return float((1 / decay_rates).max(initial=0))


def compute_sample_relaxation_time(kernels: np.ndarray, rates: np.ndarray) -> float:
    """Return the relaxation time of samples that follow `kernels[regime]`; inf if they do not mix.

    It uses matrix powers, because eigenvalues omit the time that a drift takes to cross the states.
    """
    increments = as_generator(kernels)
    # The dynamics of the difference between two initial pmfs.
    differences = (increments - increments[:, -1:])[:, :-1, :-1]
    increment = _compute_joint_generator(differences, rates) / 2 if differences.size else -np.eye(1)
    for doublings in range(50):  # square the kernel of the lazy chain, which is aperiodic
        if abs(increment + np.eye(len(increment))).sum(1).max() < np.exp(
            -STATIONARITY_RELAXATION_TIMES
        ):
            return 2**doublings / STATIONARITY_RELAXATION_TIMES
        increment = 2 * increment + increment @ increment
    return np.inf


def compute_limiting_distribution(rates: np.ndarray, initial: np.ndarray) -> np.ndarray:
    """Return the long-run fraction of time in each state, for I + `rates` and the pmf `initial`."""
    is_reachable = compute_reachability(rates)
    in_support = (is_reachable <= is_reachable.T).all(1) & is_reachable[initial > 0].any(0)
    increment = _compute_limit_increment(rates / (2 * abs(rates).max() or 1))
    return (initial + initial @ increment) * in_support


@jit_float64
def _compute_limit_increment(increment: Array) -> Array:
    """Return the limit of (I + increment)^n - I, approximated at n = 2^52."""
    return compute_power_increment(increment, jnp.array(2.0**52), as_generator)
