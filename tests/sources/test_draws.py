"""A `SwitchingDraws` in kernels, against a plain loop over its steps."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxgraph as jg
from jaxgraph.core.streams import StreamId, validate_key

pytestmark = [pytest.mark.core, pytest.mark.usefixtures("disable_xla_optimizations")]

KEY, STEPS = jax.random.key(3), 40
AVERAGE = jg.StochasticApproximation(lambda x, y: y - x, 0.1)


def draw_integer(key, regime, previous=0):
    value = (previous + jax.random.randint(key, (), 0, 1000)) % 1000
    return value, value


def draw_noise(key, regime, previous=0.0, *, scale):
    value = scale * (previous + jax.random.normal(key))
    return value, value


def make_source(draw, initial_state, **parameters):
    def draw_without_state(key, regime, **parameters):
        return draw(key, regime, **parameters)[0]

    function = draw_without_state if initial_state is None else draw
    return jg.SwitchingDraws(function, 0.0, state=initial_state, parameters=parameters)


def draw_in_xla(draw, initial_state, **parameters):
    def run_step(state, key):
        value, new_state = draw(key, 0, *[state] * (state is not None), **parameters)
        return None if state is None else new_state, value

    keys = validate_key(KEY, "test").fold_in(StreamId.SAMPLE).fold_in(np.arange(STEPS)).to_key()
    return jax.lax.scan(run_step, initial_state, keys)[1]


@pytest.mark.parametrize("initial_state", [None, 7])
def test_integer_draws_are_those_of_xla(initial_state, backend):
    run = jg.simulate(KEY, make_source(draw_integer, initial_state), AVERAGE, steps=STEPS)
    np.testing.assert_array_equal(run.observation, draw_in_xla(draw_integer, initial_state))


@pytest.mark.parametrize("initial_state", [None, 1.0])
def test_the_gradient_of_draws_is_that_of_xla(initial_state):
    def compute_power(scale):
        source = make_source(draw_noise, initial_state, scale=scale)
        return jnp.square(jg.simulate(KEY, source, AVERAGE, steps=STEPS).observation).sum()

    def compute_expected_power(scale):
        return jnp.square(draw_in_xla(draw_noise, initial_state, scale=scale)).sum()

    actual, expected = (jax.grad(f)(0.5) for f in (compute_power, compute_expected_power))
    np.testing.assert_allclose(actual, expected, rtol=1e-5)
