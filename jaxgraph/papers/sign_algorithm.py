"""Sign algorithms under a fast Markov chain: the limit is the optima's median, not their mean.

The abstract of Yin et al. (2009) announces remarks on differential inclusions, the limits of such
discontinuous updates. The examples are jaxgraph's own.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxgraph as jg
from jaxgraph.papers.claims import Claim, Estimate, Question

LEVELS, PROBABILITIES = np.array([[0.0], [1.0], [5.0]]), np.array([0.3, 0.4, 0.3])
CHAIN = jg.MarkovChain.from_transition(np.tile(PROBABILITIES, (3, 1)))


def run_experiment(left_ax: Any, right_ax: Any, replicas: int = 200) -> Iterator[Claim]:
    """Compare the final estimate of two sign algorithms with the root of their averaged ODE."""
    levels = jg.SwitchingDraws(lambda key, regime: jnp.array(LEVELS)[regime], LEVELS, CHAIN)
    sign_update = jg.StochasticApproximation(lambda x, level: jnp.sign(level - x), 0.001)
    cases = [
        ("sign update", left_ax, levels, sign_update),
        ("sign LMS", right_ax, jg.Regression(LEVELS, CHAIN), jg.SignLMS(0.001)),
    ]
    median = np.quantile(LEVELS[:, 0], 0.5, weights=PROBABILITIES, method="inverted_cdf")
    keys = jax.random.split(jax.random.key(0), replicas)
    for name, ax, source, tracker in cases:
        simulate = partial(jg.simulate, source=source, tracker=tracker, steps=8000, every=100)
        runs = jax.vmap(simulate)(keys)
        ode, times = jg.AveragedODE(source, tracker), 0.001 * np.array(runs.step[0])
        final_estimate = Estimate.from_samples(runs.estimate[:, -1, 0])
        yield Question(
            f"Our question: {name}",
            f"Does the {name} converge to the root of its averaged drift, the median level?",
            "mean estimate after 8,000 steps",
            final_estimate.check_equal(ode.root.item(), tolerance=0.005),
        )
        ax.plot(times, runs.estimate[0], lw=0.8, label="one run")
        ax.plot(times, ode.path(times), "k--", lw=1, label="averaged ODE")
        ax.axhline((PROBABILITIES @ LEVELS).item(), color="0.5", ls=":", label="mean level")
        ax.axhline(median, color="C1", lw=3, alpha=0.4, zorder=1, label="median level")
        ax.set(xlabel=r"time $t = n \varepsilon$", ylabel="estimate")
        ax.set_title(rf"The {name} at $\varepsilon = 10^{{-3}}$")
        ax.legend(fontsize="small")
