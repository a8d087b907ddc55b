"""Sixteen sweeps that users write, for the benchmarks and the GPU compilation tests."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

import jaxgraph as jg

CHAIN = jg.MarkovChain(np.full((3, 3), 0.5) - 1.5 * np.eye(3), rho=1e-3)
OPTIMA = np.random.default_rng(0).normal(size=(3, 8)).astype("float32")
PMFS = np.random.default_rng(0).dirichlet(np.ones(12), 3).astype("float32")
STEP_SIZES = np.logspace(-3.5, -1.5, 16)


class SweepArguments(NamedTuple):
    """The arguments of `jg.sweep(source, tracker, over, **options)`."""

    source: Any
    tracker: Any
    over: dict[str, Any]
    options: dict[str, Any]


@jg.component
class AffineProjection:
    """The affine projection filter of order 3, which solves a linear system at each step."""

    step_size: Array

    def init(self, like: Array, key: Array) -> Any:
        return like, jnp.zeros((3, len(like))), jnp.zeros(3)

    def update(self, state: Any, example: Any) -> Any:
        x, inputs, outputs = state
        inputs = jnp.roll(inputs, 1, 0).at[0].set(example[0])
        outputs = jnp.roll(outputs, 1).at[0].set(example[1])
        gain = jnp.linalg.solve(inputs @ inputs.T + 1e-3 * jnp.eye(3), outputs - inputs @ x)
        return x + self.step_size * inputs.T @ gain, inputs, outputs

    def estimate(self, state: Any) -> Array:
        return state[0]


@jg.component
class Classifier:
    """Selects the distribution with the highest moving average of the log-likelihood."""

    step_size: Array

    def init(self, like: Array, key: Array) -> Array:
        return jnp.zeros(len(PMFS))

    def update(self, scores: Array, observation: Array) -> Array:
        return scores + self.step_size * (jnp.log(PMFS.T)[observation] - scores)

    def estimate(self, scores: Array) -> Array:
        return jnp.asarray(PMFS)[jnp.argmax(scores)]


@jg.component
class Spsa:
    """Simultaneous perturbation stochastic approximation, with a `jax.random` key in its state."""

    step_size: Array

    def init(self, like: Array, key: Array) -> Any:
        return like, key

    def update(self, state: Any, example: Any) -> Any:
        def compute_loss(x: Array) -> Array:
            return (example[1] - example[0] @ x) ** 2

        x, key = state
        key, subkey = jax.random.split(key)
        delta = jax.random.rademacher(subkey, x.shape, x.dtype)
        slope = (compute_loss(x + 0.1 * delta) - compute_loss(x - 0.1 * delta)) / 0.2
        return x - self.step_size / len(x) * slope * delta, key

    def estimate(self, state: Any) -> Array:
        return state[0]


def draw_independent(key: Array, regime: Array) -> Array:
    return jnp.asarray(OPTIMA)[regime] + jax.random.normal(key, OPTIMA.shape[1:])


def draw_correlated(key: Array, regime: Array, noise: Array) -> tuple[Array, Array]:
    noise = 0.9 * noise + jax.random.normal(key, noise.shape)
    return jnp.asarray(OPTIMA)[regime] + noise, noise


def _define_sweep(source: Any, tracker: Any, over: Any = None, **options: Any) -> SweepArguments:
    return SweepArguments(source, tracker, over or {"step_size": STEP_SIZES}, options)


_GRAPH = jg.DuplicationDeletion([0.05, 0.2, 0.4], [0.05, 0.1, 0.15], nodes=500, chain=CHAIN)
_PMF, _REGRESSION = jg.SwitchingPmf(PMFS, CHAIN), jg.Regression(OPTIMA, CHAIN)
_DRAWS = jg.SwitchingDraws(draw_independent, OPTIMA, CHAIN)
_EWMA, _LINEAR = jg.EWMA(0.01), jg.StochasticApproximation(lambda x, y: y - x, 0.01)
_ADAM = jg.Optimizer(lambda x, y: ((x - y) ** 2).sum(), optax.adam, {"learning_rate": 0.01})

SWEEPS = {
    "headline": _define_sweep(_GRAPH, _EWMA),
    "live graph": _define_sweep(_GRAPH, _EWMA, target="graph"),
    "quantiles": _define_sweep(_PMF, _EWMA, quantiles=[0.5, 0.95]),
    "every step": _define_sweep(_PMF, _EWMA, every=1),
    "Zipf": _define_sweep(jg.SwitchingZipf([2.0, 2.5, 3.0], CHAIN), _EWMA),
    "window": _define_sweep(_PMF, jg.SlidingWindow(100), {"length": [30, 100, 300, 1000]}),
    "LMS": _define_sweep(_REGRESSION, jg.LMS(0.01)),
    "LMS, delay line": _define_sweep(jg.Regression(OPTIMA, CHAIN, correlation=0.5), jg.LMS(0.01)),
    "RLS, 48 taps": _define_sweep(
        jg.Regression(np.tile(OPTIMA, 6), CHAIN), jg.RLS(0.99), {"forgetting": [0.99, 0.999]}
    ),
    "Adam": _define_sweep(_DRAWS, _ADAM, {"learning_rate": STEP_SIZES}),
    "linear move": _define_sweep(_DRAWS, _LINEAR),
    "correlated draws": _define_sweep(
        jg.SwitchingDraws(draw_correlated, OPTIMA, CHAIN, state=np.zeros(8, "float32")), _LINEAR
    ),
    "phase-locked loop": _define_sweep(
        _DRAWS, jg.StochasticApproximation(lambda x, y: jnp.sin(y - x), 0.01)
    ),
    "argmax": _define_sweep(_PMF, Classifier(0.01)),
    "affine projection": _define_sweep(_REGRESSION, AffineProjection(0.01)),
    "SPSA": _define_sweep(_REGRESSION, Spsa(0.01)),
}
