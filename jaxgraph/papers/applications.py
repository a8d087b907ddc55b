"""A switching channel, and optimisation from noisy function values.

The introduction of Yin et al. (2009) names both applications. The examples are jaxgraph's own.
"""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxgraph as jg
from jaxgraph.papers.claims import Claim, Estimate, Question

GENERATOR = np.array([[-1, 1], [3, -3]])
OPTIMA, CURVATURES, PERTURBATION = np.array([[1.0, 0], [-1, 2]]), np.array([1.0, 3]), 0.5


def compare_channel_trackers(ax: Any, replicas: int) -> Question:
    """Identify three switching taps from correlated inputs, with LMS, RLS and the HMM filter."""
    taps, chain = [[1, 0.5, 0.2], [0.6, -0.4, 0.3]], jg.MarkovChain(GENERATOR, rho=1e-3)
    channel = jg.Regression(taps, chain, correlation=0.7, noise_variance=0.1)
    trackers = {"LMS": jg.LMS(0.01), "RLS": jg.RLS(0.99), "HMM filter": jg.HMMFilter()}
    step_sizes = np.geomspace(0.005, 0.1, 6)
    over = {("step_size", "forgetting"): (step_sizes, 1 - step_sizes)}
    study = jg.sweep(channel, trackers, over, steps=10_000, replicas=replicas, per_replica=True)
    jg.plot.mse(study, ax=ax).set_title(r"A switching channel (RLS forgetting $1 - \varepsilon$)")
    minima = study.mse_replicas.isel(step_size=study.mse.argmin("step_size"))
    baseline = minima.sel(tracker=["LMS", "RLS"]).min("tracker")
    return Question(
        "Our question: switching channel",
        "Is the HMM filter at least as accurate as LMS and RLS at each step size tried?",
        "MSE of the HMM filter minus the lowest of LMS and RLS",
        Estimate.from_samples(minima.sel(tracker="HMM filter") - baseline).check_at_most(0),
    )


def sample_observation(key: jax.Array, regime: jax.Array) -> tuple[jax.Array, ...]:
    """Return the regime, the perturbation's signs, and the noise of two function evaluations."""
    sign_key, noise_key = jax.random.split(key)
    signs = jax.random.rademacher(sign_key, [2], float)
    return regime, signs, 0.1 * jax.random.normal(noise_key, [2])


def estimate_descent_direction(x: jax.Array, observation: tuple[jax.Array, ...]) -> jax.Array:
    """Return minus the simultaneous-perturbation (SPSA) gradient estimate of Spall (1992)."""
    regime, signs, noise = observation
    offsets = x + PERTURBATION * jnp.stack([signs, -signs]) - jnp.array(OPTIMA)[regime]
    forward, backward = jnp.array(CURVATURES)[regime] * (offsets**2).sum(1) / 2 + noise
    return signs * (backward - forward) / (2 * PERTURBATION)


def minimize_noisy_function(ax: Any, replicas: int) -> Question:
    """Run SPSA on a quadratic that switches under a fast chain."""
    chain = jg.MarkovChain(GENERATOR, rho=0.2)
    source = jg.SwitchingDraws(sample_observation, OPTIMA, chain)
    spsa = jg.StochasticApproximation(estimate_descent_direction, 0.001)
    keys = jax.random.split(jax.random.key(0), replicas)
    runs = jax.vmap(lambda key: jg.simulate(key, source, spsa, steps=6000, every=20))(keys)
    minimizer = np.average(OPTIMA, 0, chain.limiting_distribution * CURVATURES)
    ax.plot(*np.array(runs.estimate[0]).T, lw=0.8, label="one run")
    ax.plot(*OPTIMA.T, "o", label="minimiser of each regime's function")
    ax.plot(*minimizer, "k*", ms=9, label="minimiser of their average")
    ax.set(xlabel="first entry $x_1$", ylabel="second entry $x_2$", title="SPSA under a fast chain")
    ax.locator_params(nbins=5)
    ax.legend(fontsize="small")
    return Question(
        "Our question: noisy optimisation",
        "Does SPSA converge to the minimiser of the function averaged over the regimes?",
        "second entry of the estimate after 6,000 steps",
        Estimate.from_samples(runs.estimate[:, -1, 1]).check_equal(minimizer[1]),
    )


def run_experiment(left_ax: Any, right_ax: Any, replicas: int = 200) -> Iterator[Claim]:
    """Run both applications. The channel uses at most 128 replicas."""
    yield compare_channel_trackers(left_ax, min(replicas, 128))
    yield minimize_noisy_function(right_ax, replicas)
