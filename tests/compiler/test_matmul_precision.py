"""Wherever XLA runs a user's `@`, a GPU must not round its operands to TF32."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxgraph as jg
from jaxgraph.compiler import call_kernel

pytestmark = [pytest.mark.core, pytest.mark.filterwarnings("ignore::jaxgraph.FallbackWarning")]

MATRIX = np.float32([[1, 0.5], [0.5, 1]])


def list_precisions(function, *arguments):
    """Return the distinct operand precisions of the matrix products that `function` lowers to."""
    products = re.findall(r"stablehlo.dot_general.*", jax.jit(function).lower(*arguments).as_text())
    return {(re.findall(r"precision = \[(\w+)", x) or ["DEFAULT"])[0] for x in products}


@jax.custom_jvp
def multiply_by_matrix(x):
    return MATRIX @ x


multiply_by_matrix.defjvps(lambda tangent, *_: MATRIX @ tangent)


def compute_simulated_loss(scale):
    def draw(key, regime, state):
        return MATRIX @ state + jax.random.normal(key, [2]), scale * MATRIX @ state

    source = jg.SwitchingDraws(draw, np.zeros(2), state=np.ones(2))
    tracker = jg.StochasticApproximation(lambda x, y: MATRIX @ (y - x), scale)
    return jg.simulate(jax.random.key(0), source, tracker, steps=4).estimate.sum()


def compute_tracked_loss(step_size):
    tracker = jg.StochasticApproximation(lambda x, y: multiply_by_matrix(y - x), step_size)
    run = jg.track(
        tracker, jnp.ones((4, 2)), like=np.zeros(2), record=lambda state: state.x.total @ MATRIX
    )
    return run.recorded.sum()


@pytest.mark.parametrize("compute_loss", [compute_simulated_loss, compute_tracked_loss])
def test_derivatives_use_full_precision(compute_loss):
    assert list_precisions(jax.grad(compute_loss), 0.1) == {"HIGHEST"}


@pytest.mark.parametrize("cause", [jnp.fft.fft, lambda x: jax.debug.print("{}", x) or x])
def test_a_fallback_uses_full_precision_unless_the_user_sets_another(cause):
    def list_kernel_precisions(**options):
        def multiply(x):
            return jnp.dot(MATRIX, cause(x).real, **options), None

        return list_precisions(lambda x: call_kernel(multiply, x), MATRIX)

    assert list_kernel_precisions() == {"HIGHEST"}
    assert list_kernel_precisions(precision="default") == {"DEFAULT"}
    with jax.default_matmul_precision("tensorfloat32"):
        assert list_kernel_precisions() == {"HIGH"}
