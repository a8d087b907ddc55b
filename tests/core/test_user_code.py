"""User-defined functions are identified by their jaxprs at the time of the call."""

import functools
import subprocess
import sys
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import PMFS, assert_agrees

import jaxgraph as jg
from jaxgraph.core.fingerprint import compute_digest

pytestmark = pytest.mark.core

OPTIONS = {"burn_in": 100, "steps": 200, "every": 10, "replicas": 32, "exact": False}
PMF_SOURCE = jg.SwitchingPmf(PMFS[0])
config = SimpleNamespace(scale=1.0, table=np.ones(1))


@pytest.fixture(params=["attribute", "array element"])
def set_scale(request):
    """Return a function that sets `get_scale()`, by assignment or by writing to an array."""

    def set_scale(value):
        if request.param == "attribute":
            config.scale = value
        else:
            config.table[0] = value

    yield set_scale
    set_scale(1.0)


@pytest.fixture
def compilations():
    """A list that gets an entry for each program that XLA compiles or loads."""
    events = []
    jax.monitoring.register_event_duration_secs_listener(
        lambda name, _, **__: events.append(name) if "backend_compile" in name else None
    )
    return events


def get_scale():
    return config.scale * jnp.asarray(config.table)[0]


def draw_noise(key, regime):
    return get_scale() * jax.random.normal(key)


def move_to_observation(x, observation):
    return observation - x


def move_to_scaled_observation(x, observation):
    return get_scale() * observation - x


@jg.component
class ScaledEWMA:
    step_size: float

    def init(self, like, key):
        return like

    def update(self, x, observation):
        return x + self.step_size * move_to_scaled_observation(x, observation)

    def estimate(self, x):
        return x


NOISE = jg.SwitchingDraws(lambda key, regime: jax.random.normal(key), 0.0)
MEAN_TRACKER = jg.StochasticApproximation(move_to_observation, 0.2)
TRACKERS = {
    "move": jg.StochasticApproximation(move_to_scaled_observation, 0.2),
    "loss": jg.GradientDescent(lambda x, y: (get_scale() * y - x) ** 2 / 2, 0.2),
    "class": jg.Averaged(ScaledEWMA(0.2), 1),
}
SWEEPS = {name: {"source": NOISE, "tracker": tracker} for name, tracker in TRACKERS.items()}
SWEEPS["draw"] = {"source": jg.SwitchingDraws(draw_noise, 0.0), "tracker": MEAN_TRACKER}
SWEEPS["metric"] = {
    "source": NOISE,
    "tracker": MEAN_TRACKER,
    "metrics": {"scaled": lambda x, target: (get_scale() * x) ** 2},
}


@pytest.mark.parametrize("name", SWEEPS)
def test_sweep_and_checkpoint_detect_a_modified_global(name, set_scale, tmp_path):
    run_sweep = functools.partial(jg.sweep, **SWEEPS[name], **OPTIONS)
    variable, path = "scaled" if name == "metric" else "mse", tmp_path / "study.nc"
    first = run_sweep(checkpoint=path)
    set_scale(10.0)
    np.testing.assert_allclose(run_sweep()[variable], 100 * first[variable], 1e-5)
    with pytest.raises(ValueError, match="is from another study, whose code"):
        run_sweep(checkpoint=path)
    set_scale(1.0)
    assert run_sweep(checkpoint=path).identical(first)


@pytest.mark.parametrize("name", TRACKERS)
def test_track_and_simulate_detect_a_modified_global(name, set_scale):
    def compute_estimates():
        tracked = jg.track(TRACKERS[name], np.ones(5), like=0.0)
        runs = jg.simulate(jax.random.key(0), NOISE, TRACKERS[name], steps=5)
        return np.array([tracked.estimate, runs.estimate])

    first = compute_estimates()
    set_scale(10.0)
    np.testing.assert_allclose(compute_estimates(), 10 * first, 1e-4)


def test_root_and_default_lengths_detect_a_modified_global(set_scale):
    tracker = jg.StochasticApproximation(lambda x, y: 1 + y / 100 - get_scale() * x, 0.01)
    roots, burn_ins = [], []
    for scale in 1.0, 10.0:
        set_scale(scale)
        roots.append(jg.AveragedODE(NOISE, tracker, samples=1).root)
        burn_ins.append(jg.sweep(NOISE, tracker, replicas=2).burn_in)
    np.testing.assert_allclose(roots, [1, 0.1], 1e-3)
    assert burn_ins[0] > 8 * burn_ins[1]


def test_equivalent_new_lambdas_are_not_recompiled(compilations):
    def run_all():
        source = jg.SwitchingDraws(lambda key, regime: jax.random.normal(key), 0.0)
        tracker = jg.GradientDescent(lambda x, y: jax.nn.softplus(x - y) + x * x, 0.1)
        jg.track(tracker, np.ones(5), like=0.0)
        return jg.sweep(source, tracker, metrics={"size": lambda x, _: abs(x)}, replicas=4)

    first, count = run_all(), len(compilations)
    assert run_all().identical(first) and len(compilations) == count > 0


def test_subclass_of_a_built_in_tracker_runs_the_overriding_update():
    @jg.component
    class FrozenEWMA(jg.EWMA):
        def update(self, state, observation):
            return state

    study = jg.sweep(jg.SwitchingPmf([0.5, 0.5]), FrozenEWMA(0.1), **OPTIONS)
    assert study.mse == 0.5


def test_functions_that_close_over_tracers_are_not_cached():
    def compute_estimate(scale):
        source = jg.SwitchingDraws(lambda key, regime: scale, 0.0)
        return jg.simulate(jax.random.key(0), source, MEAN_TRACKER, steps=1).estimate[0]

    for scales in np.float32([1, 2]), np.float32([3, 4]):
        np.testing.assert_allclose(jax.vmap(compute_estimate)(scales), 0.2 * scales, 1e-6)


DEFINITIONS = [
    "def f(x): return x + 1",
    "def f(x): return x + 2",
    "def f(x): return x + np.arange(3)",
    "def f(x): return x + np.arange(3)[::-1]",
    "f = jax.jit(lambda x: x * np.arange(3))",
    "f = jax.jit(lambda x: x * np.arange(1, 4))",
    "f = lambda x: x - 2 * x",
    "f = lambda x: 2 * x - x",
    "f = lambda x: jax.lax.fori_loop(0, 3, lambda i, y: y * x, x)",
    "f = lambda x: jax.lax.fori_loop(0, 4, lambda i, y: y * x, x)",
    "f = lambda x: jax.nn.relu(x) * jax.random.normal(jax.random.key(0))",
    "f = lambda x: jax.nn.relu(x) * jax.random.normal(jax.random.key(1))",
    "f = lambda x: jax.pure_callback(lambda y: np.float32(2) * y, x, x)",
    "f = lambda x: jax.pure_callback(lambda y: np.float32(3) * y, x, x)",
]
DIGEST_SCRIPT = """
import jax, numpy as np
from jaxgraph.core.fingerprint import compute_digest
for definition in {}:
    exec(definition.replace("lambda x", "lambda z").replace("def f(x)", "def f(z)")
         .replace(" x", " z").replace("(x)", "(z)"))
    print(compute_digest(jax.make_jaxpr(f)(np.ones(3, "float32"))))
"""


def test_digests_differ_by_computation_and_not_by_process_or_variable_name():
    def compute_definition_digest(definition):
        exec(definition, namespace := {"jax": jax, "np": np})
        return compute_digest(jax.make_jaxpr(namespace["f"])(np.ones(3, "float32")))

    digests = [*map(compute_definition_digest, DEFINITIONS)]
    script = DIGEST_SCRIPT.format(DEFINITIONS)
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == digests
    assert len(set(digests)) == len(DEFINITIONS)


# Each function, and its value in exact arithmetic.
ROUNDING_FUNCTIONS = [
    (lambda k: jnp.ceil(k**2.0), lambda k: k**2),
    (lambda k: jnp.floor(jnp.sqrt(k * k)), lambda k: k),
    (lambda k: jnp.floor(jnp.log2(2.0 ** (k % 30))), lambda k: k % 30),
    (lambda k: jnp.ceil(jnp.log10(10.0 ** (k % 10))), lambda k: k % 10),
]


@pytest.mark.parametrize(("function", "compute_exact"), ROUNDING_FUNCTIONS)
def test_arithmetic_is_exact_or_equals_that_of_jax(function, compute_exact):
    """At these discontinuities JAX's own result can depend on `jit`, so either one is accepted."""

    def draw_counter(key, regime, k):
        return (k, function(k)), k + 1

    source = jg.SwitchingDraws(draw_counter, 0.0, state=1.0)
    tracker = jg.StochasticApproximation(lambda x, y: function(y[0]) - x, 1.0)
    runs = jg.simulate(jax.random.key(0), source, tracker, steps=300)
    counters = jnp.arange(1.0, 301)
    expected = np.stack([f(counters) for f in (compute_exact, function, jax.jit(function))])
    np.testing.assert_array_equal(runs.observation[1], runs.estimate)
    assert (np.asarray(runs.estimate) == expected).any(0).all()


def test_worker_threads_inherit_the_jax_config():
    def read_settings(estimate, target):
        is_highest = jax.config.jax_default_matmul_precision == "highest"
        return 1.0 * is_highest + 2 * (not jax.config.jax_threefry_partitionable)

    with jax.default_matmul_precision("highest"), jax.threefry_partitionable(False):
        study = jg.sweep(PMF_SOURCE, jg.EWMA(0.1), metrics={"flags": read_settings}, **OPTIONS)
    assert study.flags == 3


@pytest.mark.parametrize("make_key", [jax.random.key, np.array])
def test_optimizers_may_differ_in_their_keys(make_key):
    def compute_loss(x, observation):
        return (x - observation) ** 2 / 2

    settings = [
        {"learning_rate": 0.2, "eta": 1.0, "gamma": 0.0, "key": make_key(i)} for i in (0, 1)
    ]
    trackers = [jg.Optimizer(compute_loss, optax.noisy_sgd, x) for x in settings]
    first, second = (jg.sweep(NOISE, tracker, **OPTIONS) for tracker in trackers)
    combined = jg.sweep(NOISE, dict(enumerate(trackers)), **OPTIONS)
    np.testing.assert_allclose(combined.mse, [first.mse, second.mse], 1e-5)
    assert first.mse != second.mse
    assert_agrees(
        combined.mse.values, combined.mse_se.values, 2 * 0.2 / 1.8, max_relative_margin=0.3
    )


def test_code_that_reads_a_python_scalar_in_the_state_is_identified():
    @jg.component
    class CappedCounter:
        cap: int

        def init(self, like, key):
            return like, 0

        def update(self, state, observation):
            return state[0] + jnp.where(state[1] < self.cap, 1, 0), state[1] + 1

        def estimate(self, state):
            return state[0]

    estimates = [jg.track(CappedCounter(cap), np.ones(9), like=0.0).estimate[-1] for cap in (2, 5)]
    assert estimates == [2, 5]


def test_power_of_an_integer_is_exact_in_a_stateless_draw():
    def draw_rounding_error(key, regime):
        k = 1.0 * jax.random.randint(key, (), 1, 1000)
        return jnp.ceil(k**2.0) - k * k

    study = jg.sweep(jg.SwitchingDraws(draw_rounding_error, 0.0), MEAN_TRACKER, **OPTIONS)
    assert study.mse == 0
