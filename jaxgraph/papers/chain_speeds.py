"""Yin et al. (2009): the ODE limit of LMS for a fast, a matched and a slow Markov chain.

Their Theorem 1 covers the fast chain. Their Section 1.2 cites earlier work for the other two.
"""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxgraph as jg
from jaxgraph.papers.claims import Claim, Estimate, Question, Variant

WEIGHTS, GENERATOR = np.array([[1.0], [-1.0]]), np.array([[-1, 1], [1, -1]])
IRREDUCIBLE_BASE, STEPS = np.array([[0.8, 0.2], [0.6, 0.4]]), 3000
CHAINS = {"fast": (IRREDUCIBLE_BASE, 0.5), "matched": (np.eye(2), 1), "slow": (np.eye(2), 2)}
"""For each chain speed, the base matrix P and the exponent g in rho = step^g."""

RHO_LABELS = {"fast": r"\varepsilon^{1/2}", "matched": r"\varepsilon", "slow": r"\varepsilon^2"}


@jax.jit
def simulate_lms(keys: jax.Array, base: jax.Array, rho: jax.Array, step_size: jax.Array) -> jg.Runs:
    """Return one LMS run per key, for the transition matrix base + rho * GENERATOR."""
    chain = jg.MarkovChain(GENERATOR, rho, base, initial=0)
    source, tracker = jg.Regression(WEIGHTS, chain), jg.LMS(step_size)
    return jax.vmap(lambda key: jg.simulate(key, source, tracker, steps=STEPS))(keys)


def run_experiment(left_ax: Any, right_ax: Any, replicas: int = 1000) -> Iterator[Claim]:
    """Measure convergence to each chain speed's ODE, and check when eq. 2.2 is stochastic."""
    keys = jax.random.split(jax.random.key(0), replicas)
    base_source = jg.Regression(WEIGHTS, jg.MarkovChain(GENERATOR, 0, IRREDUCIBLE_BASE))
    averaged_ode = jg.AveragedODE(base_source, jg.LMS(1))

    def compute_squared_distances(speed: str, step_size: float) -> Any:
        """Return the squared distance from each final estimate to the ODE for this `speed`."""
        base, exponent = CHAINS[speed]
        runs, time = simulate_lms(keys, base, step_size**exponent, step_size), step_size * STEPS
        if speed == "matched":
            targets = jnp.insert(runs.target, 0, WEIGHTS[0], axis=1)
            solve_switched_ode = jax.vmap(jg.analytic.ode_path, (0, None, None, None))
            limit = solve_switched_ode(targets, np.zeros(1), time, step_size * runs.step[0])
        else:
            limit = averaged_ode.path(time) if speed == "fast" else -np.expm1(-time) * WEIGHTS[0]
        if step_size < 0.01:
            left_ax.plot(step_size * runs.step[0], runs.estimate[0], lw=0.8, label=f"{speed} chain")
        return ((runs.estimate[:, -1] - limit) ** 2).sum(1)

    for speed, label, statement in [
        (
            "fast",
            "Yin et al., Theorem 1",
            "With P irreducible and rho = step^(1/2), paths converge to the averaged ODE",
        ),
        (
            "matched",
            "Yin et al., Section 1.2, matched chain",
            "With P = I and rho = step, paths converge to a switched ODE (cited result)",
        ),
        (
            "slow",
            "Yin et al., Section 1.2, slow chain",
            "With P = I and rho = step^2, paths converge to an unswitched ODE (cited result)",
        ),
    ]:
        coarse, fine = (compute_squared_distances(speed, x) for x in (0.01, 0.001))
        series_label = rf"{speed} chain, $\rho = {RHO_LABELS[speed]}$"
        right_ax.loglog([0.01, 0.001], [coarse.mean(), fine.mean()], "o:", label=series_label)
        quantity = "squared distance at step size 0.001 divided by that at 0.01"
        ratio = Estimate.from_ratio(fine, coarse)
        yield Claim(label, statement, quantity, ratio.check_at_most(0.2))

    zero_diagonal_base = np.array([[0, 1], [0.6, 0.4]])
    yield Question(
        "Our question: range of rho",
        "Is P + rho Q (eq. 2.2 of Yin et al.) a transition matrix for any P, if rho is small?",
        "smallest entry at rho = 0.001, for an irreducible aperiodic P with P_00 = 0",
        Estimate((zero_diagonal_base + 0.001 * GENERATOR).min()).check_at_least(0),
        Variant(
            "for a positive P at the largest valid rho, the minimum of P_ii / -Q_ii",
            Estimate((IRREDUCIBLE_BASE + 0.4 * GENERATOR).min()).check_at_least(0),
        ),
    )
    times = np.linspace(0, 3, 100)
    left_ax.plot(times, averaged_ode.path(times), "k--", lw=1, label="averaged ODE")
    left_ax.set(xlabel=r"time $t = n \varepsilon$", ylabel="estimate", ylim=(-1.05, 1.05))
    left_ax.set_title(r"One run for each chain, at $\varepsilon = 10^{-3}$")
    right_ax.set(xlabel=r"step size $\varepsilon$", ylabel="mean squared distance")
    right_ax.set_title(f"Distance to each chain's ODE, at step {STEPS:,}")
    left_ax.legend(fontsize="small", loc="lower left")
    right_ax.legend(fontsize="small")
