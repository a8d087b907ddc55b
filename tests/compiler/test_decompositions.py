"""Primitives that kernels compute from simpler ones, against XLA."""

from functools import partial

import jax
import jax.extend.random
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax import lax, random

from jaxgraph.compiler import call_kernel, call_ref_kernel
from jaxgraph.compiler.decompositions import DECOMPOSITIONS, LOWERED_PRIMITIVES
from jaxgraph.core.fingerprint import get_primitive_names

pytestmark = [pytest.mark.core, pytest.mark.usefixtures("disable_xla_optimizations")]

SEEDS = st.integers(0, 2**32 - 1)


def compile_pair(functions):
    """Return a function that maps each of `functions` over arrays, in a kernel and in XLA."""

    def apply_all(*inputs):
        return {name: function(*inputs) for name, function in functions.items()}

    def run_kernel(*inputs):
        return call_kernel(lambda _, *xs: (None, apply_all(*xs)), None, *inputs)[1]

    pair = [jax.jit(jax.vmap(function)) for function in (run_kernel, apply_all)]
    return lambda *inputs: [function(*inputs) for function in pair]


def assert_results_close(actual, expected, rtol=0.0, atol=0.0):
    """Integers must be equal, and floats within the tolerances."""
    for name in expected:
        for x, y in zip(*map(jax.tree.leaves, (actual[name], expected[name])), strict=True):
            if jnp.issubdtype(y.dtype, jnp.inexact):
                np.testing.assert_allclose(x, y, rtol, atol, err_msg=name, strict=True)
            else:
                np.testing.assert_array_equal(x, y, name, strict=True)


RANDOM_BITS = {
    "split": lambda key: random.key_data(random.split(key, (2, 3))),
    "fold_in": lambda key: random.key_data(random.fold_in(key, 7)),
    "seed": lambda key: random.key_data(random.key(random.bits(key).astype(int))),
    "bytes": lambda key: random.bits(key, [3, 5], "uint8"),
    "raw hash": lambda key: jax.extend.random.threefry_2x32(*[random.key_data(key)] * 2),
    "uniform": lambda key: random.uniform(key, [3]),
}
WEIGHTS = np.float32([0.2, 0.5, 0.3])
DISTRIBUTIONS = {
    "discrete": {
        "bernoulli": lambda key: random.bernoulli(key, WEIGHTS),
        "randint": lambda key: random.randint(key, [2], -5, 1000),
        "choice": lambda key: random.choice(key, 3, p=WEIGHTS),
        "choice without replacement": lambda key: random.choice(key, 3, [2], False, WEIGHTS),
        "categorical": lambda key: random.categorical(key, WEIGHTS),
        "rademacher": random.rademacher,
        "permutation": lambda key: random.permutation(key, 5),
    },
    "continuous": {
        "normal": lambda key: random.normal(key, [9]),
        "exponential": random.exponential,
        "laplace": random.laplace,
        "cauchy": random.cauchy,
        "truncated normal": lambda key: random.truncated_normal(key, -1, 2),
        "multivariate normal": lambda key: random.multivariate_normal(key, WEIGHTS, np.eye(3) + 1),
    },
    "gamma": {"dirichlet": lambda key: random.dirichlet(key, 4 * WEIGHTS)},
    "ratios of gammas": {
        "beta": lambda key: random.beta(key, 0.5, 2),
        "t": lambda key: random.t(key, 3),
    },
    "counts": {
        "poisson": lambda key: random.poisson(key, np.float32([0, 2, 30])),
        "binomial": lambda key: random.binomial(key, 50, 0.3),
    },
}


@pytest.mark.parametrize(("is_x64", "is_partitionable"), [(False, True), (True, False)])
def test_random_bits_are_those_of_jax(is_x64, is_partitionable, backend):
    run_pair = compile_pair(RANDOM_BITS)

    @settings(max_examples=5)
    @given(SEEDS)
    def assert_matches_xla(seed):
        with jax.enable_x64(is_x64), jax.threefry_partitionable(is_partitionable):
            assert_results_close(*run_pair(random.split(random.key(seed), 19)))

    assert_matches_xla()


@pytest.mark.parametrize("group", DISTRIBUTIONS)
def test_distributions_match_xla(group, backend):
    keys = random.split(random.key(0), 100)
    assert_results_close(*compile_pair(DISTRIBUTIONS[group])(keys), 1e-4, 1e-6)


def test_distributions_match_xla_in_64_bits():
    functions = {"normal": random.normal, "gamma": partial(random.gamma, a=0.7)}
    functions["randint"] = DISTRIBUTIONS["discrete"]["randint"]
    with jax.enable_x64(True):
        assert_results_close(*compile_pair(functions)(random.split(random.key(0), 100)), 1e-12)


def test_keys_can_be_states_arguments_closures_carries_and_refs(backend):
    captured = random.split(random.key(1), 3)

    def advance(key, keys, index):
        key, subkeys = lax.scan(lambda key, _: tuple(random.split(key)), key, length=2)
        ref = jax.new_ref(keys)
        ref[index] = jnp.where(key == keys[0], key, captured[index])
        gathered = jax.jit(lambda: captured)()[jnp.stack([index, 0])]
        return key, jnp.concatenate([subkeys, ref[...].at[0].set(key), gathered])

    keys, indices = random.split(random.key(0), (5, 4)), np.int32([0, 1, 2, 1, 0])
    actual = jax.vmap(partial(call_kernel, advance))(keys[:, 0], keys[:, 1:], indices)
    expected = lax.map(lambda x: advance(*x), (keys[:, 0], keys[:, 1:], indices))
    assert all((x == y).all() for x, y in zip(actual, expected, strict=True))


def test_a_ref_kernel_updates_keys():
    def replace_key(keys, index):
        keys[index] = random.fold_in(keys[0], index)

    keys = random.split(random.key(0), 3)
    actual, _ = call_ref_kernel(replace_key, keys, 2)
    assert (actual == keys.at[2].set(random.fold_in(keys[0], 2))).all()


def list_special_functions():
    """Return the functions of two scalars. Some exist only in newer JAX."""
    unary = "acos acosh asin asinh atan atanh cosh sinh acospi asinpi atanpi cospi sinpi tanpi"
    unary += " exp2m1 log2p1 erf erf_inv erfc bessel_i0e bessel_i1e digamma lgamma"
    functions = {name: lambda x, y, name=name: getattr(lax, name)(x) for name in unary.split()}
    for name in "atan2pi", "nextafter", "igamma", "igammac", "zeta":
        functions[name] = getattr(lax, name, None)
    functions["polygamma"] = lambda x, y: lax.polygamma(jnp.ones_like(x), abs(x))
    functions["betainc"] = lambda x, y: lax.betainc(x, y, jnp.full_like(x, 0.3))
    functions = {name: function for name, function in functions.items() if hasattr(lax, name)}
    return functions | {"ndtri": lambda x, y: jax.scipy.special.ndtri(x)}


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 3e-5), ("float64", 1e-12)])
def test_special_functions_match_xla(dtype, tolerance, backend):
    values = np.array([1e-8, 0.3, 0.5, 0.999, 1, 2, 2.25, 7.5, 20, np.inf])
    x, y = np.meshgrid(*[np.array([0, np.nan, *values, *-values], dtype)] * 2)
    with jax.enable_x64(True):
        results = compile_pair(list_special_functions())(x.ravel(), y.ravel())
    assert_results_close(*results, tolerance, tolerance / 100)


SEARCHES = {
    "argmax": lambda x: (x.argmax(0), x.argmax(), (x > 0).argmax(1)),
    "argmin": lambda x: (x.argmin(1), jnp.int32(x).argmin(0)),
    "top_k": lambda x: (lax.top_k(x, 3), lax.top_k(jnp.int32(x), 2, axis=0)),
    "searchsorted": lambda x: [
        jnp.searchsorted(jnp.sort(x[0]), x[1], side, method=method)
        for side in ("left", "right")
        for method in ("scan", "compare_all")
    ],
    "median": lambda x: jnp.median(x, 1),
    "empty": lambda x: jnp.empty_like(x).at[0].set(x[1])[0],
}


def test_searches_match_xla_with_ties_and_nan(backend):
    run_pair, values = compile_pair(SEARCHES), np.float32([np.nan, -np.inf, -1, 0, 1, 2, np.inf])

    @settings(max_examples=10)
    @given(SEEDS)
    def assert_matches_xla(seed):
        assert_results_close(*run_pair(np.random.default_rng(seed).choice(values, (11, 3, 6))))

    assert_matches_xla()


CONVOLUTIONS = {
    "convolve": lambda x: jnp.convolve(x[0], x[1, :3], "same"),
    "dilated": lambda x: lax.conv_general_dilated(
        jnp.stack([x, x.T], -1)[None],
        x.reshape(3, 2, 2, 3),
        window_strides=(2, 1),
        padding=[(1, 0), (-1, 2)],
        lhs_dilation=(1, 2),
        rhs_dilation=(2, 3),
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
    ),
}


def test_convolutions_match_xla(backend):
    x = np.random.default_rng(0).integers(-9, 10, (3, 6, 6)).astype("float32")
    assert_results_close(*compile_pair(CONVOLUTIONS)(x))


def solve_triangular(a, b):
    names = "left_side", "lower", "transpose_a", "conjugate_a", "unit_diagonal"
    options = [(1, 1, 0, 1, 0), (1, 0, 1, 0, 1), (0, 1, 0, 0, 0), (0, 1, 1, 1, 0)]
    a = a / 8 + jnp.eye(len(a))
    return [
        lax.linalg.triangular_solve(a, b, **dict(zip(names, map(bool, row), strict=True)))
        for row in options
    ]


LINEAR_ALGEBRA = {
    "lu": lambda a, b: (lax.linalg.lu(a[1:]), lax.linalg.lu(jnp.stack([a, b])[..., 1:])),
    "solve": lambda a, b: jnp.linalg.solve(a, b[0]),
    "inv": lambda a, b: jnp.linalg.inv(a),
    "det": lambda a, b: (jnp.linalg.det(a), jnp.linalg.slogdet(a)),
    "cholesky": lambda a, b: jnp.linalg.cholesky(a @ a.conj().T + jnp.eye(len(a))),
    "triangular_solve": solve_triangular,
}


@pytest.mark.parametrize(("size", "dtype"), [(3, "float64"), (6, "float64"), (2, "complex128")])
def test_linear_algebra_matches_xla(size, dtype, backend):
    run_pair = compile_pair(LINEAR_ALGEBRA)

    @settings(max_examples=5)
    @given(SEEDS)
    def assert_matches_xla(seed):
        a, b = np.random.default_rng(seed).normal(size=(2, 5, size, size, 2)).view(dtype)[..., 0]
        with jax.enable_x64(True):
            assert_results_close(*run_pair(a, b), 1e-9, 1e-12)

    assert_matches_xla()


def test_singular_matrices_give_the_results_of_xla(backend):
    functions = {
        "lu": lax.linalg.lu,
        "slogdet": jnp.linalg.slogdet,
        "is_invertible": lambda a: jnp.isfinite(jnp.linalg.inv(a)).all(),
        "cholesky": jnp.linalg.cholesky,
    }
    diagonals = [0, 0, 0], [1, 0, 1], [1, 1, 0], [1, -1, 1], [1, 4, 1]
    matrices = np.float32([*map(np.diag, diagonals), np.ones((3, 3)), np.eye(3)[::-1]])
    assert_results_close(*compile_pair(functions)(matrices), 1e-6)


def test_every_decomposition_is_tested():
    key, scalar, matrix = random.key(0), jnp.float32(1), jnp.eye(6)
    groups = [(functions, [key]) for functions in (RANDOM_BITS, *DISTRIBUTIONS.values())]
    groups += [(list_special_functions(), [scalar] * 2), (LINEAR_ALGEBRA, [matrix] * 2)]
    groups += [(SEARCHES | CONVOLUTIONS, [matrix])]
    jaxprs = [jax.make_jaxpr(f)(*inputs) for group, inputs in groups for f in group.values()]
    untested = {*DECOMPOSITIONS, *LOWERED_PRIMITIVES}.difference(*map(get_primitive_names, jaxprs))
    if "call_hi_primitive" in untested:  # older JAX, which lacks some primitives
        untested -= {"call_hi_primitive", "random_poisson"}
        assert not any(hasattr(lax, f"{name}_p") for name in untested)
    else:  # `searchsorted` is one primitive, which expands to these
        assert untested == {"le_to", "lt_to"}
