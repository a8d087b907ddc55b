"""Hamdi et al. (2014), Theorems 4.2 and 4.3: the ODE and diffusion limits for rho = step size."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxgraph as jg
from jaxgraph import analytic
from jaxgraph.papers.claims import Claim, Estimate, Variant

PMFS = np.array([[0.7, 0.2, 0.1], [0.1, 0.5, 0.4]])
GENERATOR, START, STEPS = np.array([[-1, 1], [1, -1]]), np.eye(3)[1], 6000


def simulate_with_ode(key: jax.Array, step_size: jax.Array) -> tuple[jg.Runs, np.ndarray]:
    """Return one run, and the final value of the ODE driven by the same regime path."""
    source = jg.SwitchingPmf(PMFS, jg.MarkovChain(GENERATOR, step_size, initial=0))
    runs = jg.simulate(key, source, jg.EWMA(step_size), steps=STEPS)
    targets, jumps = jnp.vstack([PMFS[0], runs.target]), step_size * runs.step
    return runs, analytic.ode_path(targets, START, step_size * STEPS, jumps)


@jax.jit
def compute_squared_distances(keys: jax.Array, step_size: float) -> tuple[jax.Array, jax.Array]:
    """Return each final estimate's squared distances to the ODE and to the regime's pmf."""
    runs, ode = jax.vmap(simulate_with_ode, (0, None))(keys, jnp.asarray(step_size))
    return ((runs.estimate[:, -1] - ode) ** 2).sum(1), runs.squared_error[:, -1]


def run_experiment(left_ax: Any, right_ax: Any, replicas: int = 1000) -> Iterator[Claim]:
    """Measure the final estimate's distance to the switched ODE and to the regime's pmf."""
    keys = jax.random.split(jax.random.key(0), replicas)
    coarse_to_ode, _ = compute_squared_distances(keys, 0.01)
    to_ode, to_pmf = compute_squared_distances(keys, 0.001)
    yield Claim(
        "Theorem 4.2",
        "The estimate converges to the switched ODE of eq. 16",
        "squared distance at step size 0.001 divided by that at 0.01",
        Estimate.from_ratio(to_ode, coarse_to_ode).check_at_most(0.2),
    )
    sigma = sum(map(analytic.sample_covariance, PMFS)) / 2
    variance = analytic.diffusion_covariance(sigma).trace()
    yield Claim(
        "Theorem 4.3",
        "The scaled error about the regime's distribution converges to the diffusion of eq. 17",
        "mean squared scaled error at step size 0.001, with rho = step",
        Estimate.from_samples(to_pmf / 0.001).check_equal(variance),
        Variant(
            "about the path of the ODE", Estimate.from_samples(to_ode / 0.001).check_equal(variance)
        ),
    )

    runs, _ = simulate_with_ode(keys[0], jnp.asarray(0.001))
    times, targets = 0.001 * np.array(runs.step), np.vstack([PMFS[0], runs.target])
    ode_path = analytic.ode_path(targets, START, times[::20], times)
    left_ax.plot(runs.step[::20], ode_path[:, 0], "C1", label="ODE")
    jg.plot.path(runs, 0, ax=left_ax).set_title(r"One run at $\rho = \varepsilon = 10^{-3}$")
    left_ax.set(ylabel="probability of the value 0", ylim=(-0.02, 0.85))
    left_ax.legend(fontsize="small", loc="upper center", ncols=3)
    for label, errors in ("about the ODE", to_ode), ("about the regime's distribution", to_pmf):
        right_ax.hist(np.array(errors) / 0.001, np.logspace(-3, 3, 25), alpha=0.6, label=label)
    right_ax.set(xscale="log", xlabel=r"squared error / $\varepsilon$", ylabel="number of runs")
    right_ax.set(title=f"Scaled errors at step {STEPS:,}", ymargin=0.25)
    right_ax.legend(fontsize="small")
