"""Complex numbers in kernels, against XLA."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax import lax

from jaxgraph.compiler import FallbackWarning, backends, call_kernel
from jaxgraph.compiler.decompositions import COMPLEX_FUNCTIONS

pytestmark = pytest.mark.usefixtures("disable_xla_optimizations")

ELEMENTWISE_FUNCTIONS = {
    "sum": lambda x, y: -x + y - (2 - 1j),
    "product": lambda x, y: x * y.conj(),
    "product with a real": lambda x, y: y.real * x + x * y.imag,
    "quotient": lambda x, y: x / y,
    "quotient by a real": lambda x, y: x / y.real,
    "powers": lambda x, y: (x / abs(x)) ** 3 * jnp.square(y / abs(y)) ** -1,
    "magnitude": lambda x, y: abs(
        jnp.stack([x, 0 * x, x * x * x, lax.complex(y.real / 0, y.imag)])
    ),
    "equality": lambda x, y: jnp.stack([x == y, x == x + 0, x != x.conj(), x.astype(bool)]),
    "selection": lambda x, y: jnp.where(x.real > 0, x, y.imag),
    "precision": lambda x, y: x.astype("complex64").astype("complex128"),
}


def run_as_kernel(function):
    return lambda *inputs: call_kernel(lambda _, *xs: (None, function(*xs)), None, *inputs)[1]


def transform_arrays(state, rows, index):
    """Uses views, indexing, reductions and loops. Small Gaussian integers keep floats exact."""

    def advance(x, row):
        x = x.at[index].add(row[::-1]).at[:, index + 1].set(x[0].conj(), mode="drop")
        return x.T + np.tri(len(x)) * (1 - 2j), x.sum(0) @ row.real + row[:2].prod()

    state, sums = lax.scan(advance, state, rows)
    padded = jnp.pad(jnp.concatenate([sums, state[index]]), 1, constant_values=1j)
    gathered = rows.at[jnp.int32(rows[0].real)].get(mode="fill", fill_value=3j)
    return state, (padded.cumsum(), gathered, state @ rows.T)


@pytest.mark.core
@pytest.mark.parametrize(("dtype", "rtol"), [("complex64", 3e-6), ("complex128", 1e-14)])
def test_elementwise_rules_match_xla(dtype, rtol, backend):
    def apply_all(x, y):
        return {name: function(x, y) for name, function in ELEMENTWISE_FUNCTIONS.items()}

    compiled, reference = (jax.jit(jax.vmap(f)) for f in (run_as_kernel(apply_all), apply_all))

    @settings(max_examples=10)
    @given(st.integers(0, 2**32 - 1))
    def assert_matches_xla(seed):
        rng = np.random.default_rng(seed)
        # The squared magnitude of the cube of these numbers is out of the range of float32.
        x, y = (10 ** rng.uniform(-10, 10, (2, 99)) * 1j ** rng.uniform(0, 4, (2, 99))).astype(
            dtype
        )
        with jax.enable_x64(True):
            actual, expected = jax.device_get((compiled(x, y), reference(x, y)))
        for name in ELEMENTWISE_FUNCTIONS:
            np.testing.assert_allclose(actual[name], expected[name], rtol, err_msg=name)

    assert_matches_xla()


@pytest.mark.core
@pytest.mark.parametrize(("size", "lane_count", "index_axis"), [(2, 1, 0), (3, 5, 0), (9, 8, None)])
def test_array_rules_match_xla(size, lane_count, index_axis, backend):
    rng = np.random.default_rng(0)
    state, rows = rng.integers(-3, 4, (2, size, size, lane_count, 2)) @ [1, 1j]
    index = rng.integers(0, size, None if index_axis is None else lane_count)
    actual, expected = (
        jax.jit(jax.vmap(function, (-1, -1, index_axis)))(state, rows, index)
        for function in (partial(call_kernel, transform_arrays), transform_arrays)
    )
    jax.tree.map(np.testing.assert_array_equal, actual, expected)


@pytest.mark.core
@pytest.mark.parametrize(("dtype", "rtol"), [("complex64", 1e-5), ("complex128", 1e-13)])
def test_elementary_functions_match_xla(dtype, rtol, backend):
    def apply_all(z):
        names = [*COMPLEX_FUNCTIONS, "asin", "atanh"]
        results = {name: getattr(lax, name)(*[z] * (1 + (name == "pow"))) for name in names}
        return results | {"angle": jnp.angle(z)}

    rng = np.random.default_rng(0)
    z = 10 ** rng.uniform(-8, 1, 200) * 1j ** rng.uniform(0, 4, 200)
    z = np.append(z, [0, 1, 1j, -4, complex(-4, -0.0), 1 + 1e-3j, np.nan]).astype(dtype)
    with jax.enable_x64(True):
        actual, expected = (jax.jit(jax.vmap(f))(z) for f in (run_as_kernel(apply_all), apply_all))
    # XLA loses the real part of a small sinh, and ignores the sign of 0 on the cut of sqrt.
    with np.errstate(all="ignore"):
        expected |= {"sinh": np.sinh(z), "sqrt": np.sqrt(z), "rsqrt": 1 / np.sqrt(z)}
    for name, values in jax.device_get(expected).items():
        is_finite = np.isfinite(values)
        np.testing.assert_array_equal(np.isfinite(actual[name]), is_finite, name)
        result = np.asarray(actual[name])[is_finite]
        np.testing.assert_allclose(result, values[is_finite], rtol, err_msg=name)


@pytest.mark.parametrize("function", [jnp.sort, jnp.max])
def test_an_ordering_runs_in_xla(function):
    with pytest.warns(FallbackWarning, match="complex numbers"), jax.enable_x64(True):
        x = jnp.array([1 + 2j, -0.5j, 1 - 1j])
        np.testing.assert_allclose(run_as_kernel(function)(x), function(x), 1e-12)


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_a_host_callback_keeps_both_parts(dtype, monkeypatch):
    compile_kernel = backends.compile_kernel
    monkeypatch.setattr(backends, "compile_kernel", lambda kernel, _: compile_kernel(kernel, None))
    x = np.array([0.1 + 0.3j, -2j], dtype)
    with jax.enable_x64(True):
        state, _ = call_kernel(lambda state, x: (state.conj() + x[::-1], None), x, x)
    np.testing.assert_array_equal(state, x.conj() + x[::-1], strict=True)
