"""Every rule of the kernel compiler, and random programs made of them, against XLA."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax import lax

from jaxgraph.compiler import call_kernel, call_ref_kernel
from jaxgraph.compiler.program import build_program
from jaxgraph.compiler.rules import RULES
from jaxgraph.core.streams import UInt64Pair

pytestmark = pytest.mark.core

SEEDS = st.integers(0, 2**32 - 1)
FLOATS, SIGNED, UNSIGNED = ["float32", "float64"], ["int8", "int32", "int64"], ["uint16", "uint32"]
DTYPES = [*FLOATS, *SIGNED, *UNSIGNED, "bool"]


def list_elementwise_functions(dtype):
    """Return the functions of two scalars that must be exact, and those that may round."""
    exact = {
        name: getattr(lax, name) for name in ("eq", "ne", "lt", "le", "gt", "ge", "max", "min")
    }
    exact |= {f"to {new}": lambda x, y, new=new: x.astype(new) for new in DTYPES}
    exact["select"] = lambda x, y: lax.select_n(jnp.int32(x > y) + (x >= y), x, y, x)
    binary, unary, rounded = [], [], {}
    if dtype != "bool":
        binary, unary = ["add", "sub", "mul"], ["neg", "sign", "square"]
        exact["clamp"] = lambda x, y: lax.clamp(y, x, jnp.array(9, dtype))
        exact["bitcast"] = lambda x, y: lax.bitcast_convert_type(x, f"int{8 * x.dtype.itemsize}")
        rounded["cube"] = lambda x, y: x**3
    if dtype in FLOATS:
        unary += ["abs", "floor", "ceil", "round", "is_finite"]
        exact["rint"] = lambda x, y: jnp.rint(x)
        for name in "sqrt", "rsqrt", "exp", "expm1", "log", "log1p", "logistic", "tanh":
            rounded[name] = lambda x, y, name=name: getattr(lax, name)(x)
        for name in "sin", "cos", "tan", "cbrt":
            rounded[name] = lambda x, y, name=name: getattr(lax, name)(x)
        exact["rem"], rounded["atan2"] = lax.rem, lax.atan2
        # Older JAX computes exp(x * log(2)), whose error grows with x.
        rounded["exp2"] = lambda x, y: lax.exp2(jnp.clip(x, -4, 4))
        rounded["log2"] = lambda x, y: jnp.log2(x)
        for name in sorted({"fma", "fmuladd"} & {*dir(lax)}):  # since JAX 0.12
            exact[name] = lambda x, y, name=name: getattr(lax, name)(x, y, y)
        rounded |= {"div": lax.div, "inverse square": lambda x, y: x**-2}
        rounded["tanh derivative"] = lambda x, y: jax.grad(jnp.tanh)(jnp.clip(x, -0.5, 0.5))
        rounded |= {"pow": lax.pow}
    else:
        binary += ["bitwise_and", "bitwise_or", "bitwise_xor"]
        unary += ["bitwise_not", *["abs"] * (dtype in SIGNED)]
    if dtype in ("int32", "uint32"):
        exact["bounded"] = lambda x, y: UInt64Pair(
            x.view("uint32"), y.view("uint32")
        ).to_bounded_int(y)
    if dtype in SIGNED + UNSIGNED:
        binary += ["div", "rem", "shift_left", "shift_right_logical", "shift_right_arithmetic"]
        unary += ["population_count", "clz"]
        binary += ["mulhi"] * (dtype != "int64")
    exact |= {name: getattr(lax, name) for name in binary}
    exact |= {name: lambda x, y, name=name: getattr(lax, name)(x) for name in unary}
    return exact, rounded


def make_edge_values(dtype):
    if dtype == "bool":
        return np.array([False, True])
    if dtype in FLOATS:
        limits = np.finfo(dtype)
        magnitudes = [0, 1e-30, 1e-8, 0.3, 0.5, 1, 1.5, 2, 2.5, 3, 20, 80, 127.5, 700, 2**31, 2**32]
        magnitudes += [2.0**63, 4 * limits.tiny, limits.max / 8, np.inf]
        return np.array([*magnitudes, *(-np.array(magnitudes)), np.nan], dtype)
    limits = np.iinfo(dtype)
    values = [0, 1, 2, 7, limits.bits - 1, limits.bits, limits.bits + 1, limits.max, limits.min]
    return np.array(values + [-1, -2, -7] * (limits.min < 0), dtype)


def draw_values(rng, dtype, shape):
    if dtype in FLOATS:
        return (rng.normal(size=shape) * 10 ** rng.uniform(-3, 1.3, shape)).astype(dtype)
    if dtype == "bool":
        return rng.random(shape) < 0.5
    return rng.integers(-(2**62), 2**62, shape).astype(dtype)


def run_as_kernel(function):
    return lambda *inputs: call_kernel(lambda _, *xs: (None, function(*xs)), None, *inputs)[1]


@pytest.mark.parametrize("dtype", DTYPES)
def test_elementwise_rules_match_xla(dtype, backend):
    exact, rounded = list_elementwise_functions(dtype)

    def apply_all(x, y):
        return [{name: f(x, y) for name, f in group.items()} for group in (exact, rounded)]

    compiled, reference = (jax.jit(jax.vmap(f)) for f in (run_as_kernel(apply_all), apply_all))
    edges = [grid.ravel() for grid in np.meshgrid(*[make_edge_values(dtype)] * 2)]
    rtol, atol = (1e-6, 1e-37) if dtype == "float32" else (3e-14, 1e-307)

    @settings(max_examples=10)
    @given(SEEDS)
    def assert_matches_xla(seed):
        rng = np.random.default_rng(seed)
        x, y = (np.append(values, draw_values(rng, dtype, 500)) for values in edges)
        with jax.enable_x64(True):
            actual, expected = jax.device_get((compiled(x, y), reference(x, y)))
        for name in exact:
            np.testing.assert_array_equal(actual[0][name], expected[0][name], name, strict=True)
        for name in rounded:
            # A float64 power has the rounding of its logarithm, which reaches 709.
            tolerances = 3e-13 if (name, dtype) == ("pow", "float64") else rtol, atol
            np.testing.assert_allclose(
                actual[1][name], expected[1][name], *tolerances, err_msg=name
            )

    assert_matches_xla()


def test_a_power_of_equal_lanes_matches_xla():
    edges = np.meshgrid(*[make_edge_values("float32")] * 2)
    x, y = (np.repeat(grid.ravel(), 16) for grid in edges)  # a whole vector for each pair
    x[-16:], y[-16:] = np.tile([0.0, -0.0], 8), -1  # equal values with unequal results
    actual, expected = (jax.jit(jax.vmap(f))(x, y) for f in (run_as_kernel(lax.pow), lax.pow))
    np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-37)


def test_subnormal_numbers_are_treated_as_in_xla():
    def combine(x):
        return x * 0.25, x * 1e10, x + x, x > 0

    x = np.float32([1e-45, 1e-39, 1.2e-38, -2e-38, 1e-30])
    actual, expected = (jax.jit(jax.vmap(f))(x) for f in (run_as_kernel(combine), combine))
    jax.tree.map(np.testing.assert_array_equal, actual, expected)


@pytest.mark.parametrize("is_x64", [False, True])
def test_integer_powers_of_floats_are_exact(is_x64):
    base, exponent = (grid.ravel() for grid in np.meshgrid(np.arange(-60.0, 60), np.arange(5.0)))
    with jax.enable_x64(is_x64):
        actual = jax.vmap(run_as_kernel(lax.pow))(base, exponent)
    np.testing.assert_array_equal(actual, base**exponent)


def update_refs(x, y, i):
    ref, row = jax.new_ref(x + 0 * i), jnp.abs(i) % len(x)
    before = ref[row]
    ref[row, 1] = ref[0, 0] + y[1, 0]
    jax.ref.addupdate(ref, (slice(1, 3), row // 2), y[:2, 1])
    ref[0] = jax.ref.swap(ref, row, ref[1] - before)
    output = jax.empty_ref(jax.typeof(x))
    output[...] = ref[jnp.arange(len(x))[::-1], row] + y
    return jax.ref.freeze(ref) + jax.ref.freeze(output)


def stack_words(x, y):
    return jnp.uint32(jnp.stack([abs(x), abs(y)], -1))


# Each maps two square arrays and an index to a square array. Small integers keep floats exact.
OPERATIONS = {
    "arithmetic": lambda x, y, i: jnp.where(x > y, x - y, 2 * y + i),
    "transpose": lambda x, y, i: x.T + y,
    "reverse": lambda x, y, i: x[::-1] - x,
    "reshape": lambda x, y, i: x.T.ravel()[None].squeeze(0).reshape(y.shape),
    "strided slice": lambda x, y, i: jnp.tile(x, 2)[:, ::2],
    "stack": lambda x, y, i: jnp.stack([*x[:2], y[0]], 1).sum(1) + y,
    "split": lambda x, y, i: jnp.concatenate(jnp.split(x, [1], 1)[::-1], 1),
    "pad": lambda x, y, i: lax.pad(x, y[0, 0], [(-1, 1, 0), (2, -len(x) - 1, 1)]),
    "constant": lambda x, y, i: jax.jit(lambda x: x + np.tri(len(x), dtype="float32"))(x),
    "iota": lambda x, y, i: x + jnp.eye(len(x)) * jnp.arange(len(x)),
    "dynamic slice": lambda x, y, i: lax.dynamic_slice(x, (i, 1), (2, len(x)))[1] + y,
    "dynamic update": lambda x, y, i: lax.dynamic_update_slice(x, x[:2, 1:] + 1, (i, i - 1)),
    "row before update": lambda x, y, i: x.at[i].set(y[0]) + x[i],
    "gather": lambda x, y, i: x[jnp.int32(y[0])],
    "gather or fill": lambda x, y, i: x.at[jnp.int32(y), i].get(mode="fill", fill_value=5),
    "batched gather": lambda x, y, i: jnp.take_along_axis(x, jnp.int32(y), 1, mode="clip"),
    "scatter": lambda x, y, i: x.at[:, jnp.stack([i, i + 1])].set(y[:, :2], mode="drop"),
    "scatter of a whole array": lambda x, y, i: x.at[:].set(y) * x.at[...].add(y),
    "scatter add": lambda x, y, i: x.at[jnp.int32(y[0])].add(x),
    "clipped scatter": lambda x, y, i: x.at[i, jnp.int32(x[0])].add(y[0], mode="clip"),
    "scatter extremes": lambda x, y, i: x.at[jnp.int32(y[0])].max(y) - x.at[jnp.int32(y[1])].min(y),
    "scatter product": lambda x, y, i: x.at[i].multiply(y[0]).at[jnp.int32(y[0])].subtract(y),
    "sum": lambda x, y, i: x.sum(0) + y.sum() - x,
    "extremes": lambda x, y, i: x.max(1, keepdims=True) - y.min(0),
    "product": lambda x, y, i: jnp.sign(x + 0.5).prod(0) * y,
    "any and all": lambda x, y, i: x + (x > 7).any(0) - 2 * (y > -8).all(1),
    "matrix product": lambda x, y, i: x @ y.T,
    "batched product": lambda x, y, i: jnp.einsum("ij,ij->i", x, y) + x[0] @ y[1] + y,
    "cumulative sum": lambda x, y, i: x.cumsum(1) + lax.cumsum(y, 0, reverse=True),
    "cumulative extremes": lambda x, y, i: lax.cummax(x, 1) - lax.cummin(y, 0, reverse=True),
    "cumulative product": lambda x, y, i: jnp.sign(x + 0.5).cumprod(0) * y,
    "parity": lambda x, y, i: x + lax.reduce_xor(jnp.int32(y), [0]),
    "bitcast": lambda x, y, i: jnp.float32(jnp.int32(x).view("int8")[::-1].view("int32")) + y,
    "keys": lambda x, y, i: jnp.float32(
        jax.random.key_data(jax.random.clone(jax.random.wrap_key_data(stack_words(x, y)).T[::-1]))
    )[..., 1],
    "complex parts": lambda x, y, i: (z := lax.complex(x, y).conj() * 1j).real - 2 * z.imag,
    "sort": lambda x, y, i: jnp.sort(x, 0) + y,
    "sort by key": lambda x, y, i: lax.sort((x // 4, y // 4, x + y), num_keys=2)[2],
    "identities": lambda x, y, i: jnp.copy(lax.stop_gradient(lax.optimization_barrier((x, y))[1])),
    "device_put": lambda x, y, i: jax.device_put(x) + y,
    "gradient": lambda x, y, i: jax.grad(lambda x: (jax.nn.relu(x) * x * y).sum())(x),
    "branch": lambda x, y, i: lax.switch(i, [lambda: x, lambda: y.at[0].add(1), lambda: x - y]),
    "swapping loop": lambda x, y, i: lax.while_loop(
        lambda c: c[0] < 3, lambda c: (c[0] + 1, c[2].T, c[1] - c[2] + x), (0, x, y)
    )[1],
    "variable loop": lambda x, y, i: lax.fori_loop(0, i, lambda j, x: x.at[j].add(x[0] + y[j]), x),
    "batched loop": lambda x, y, i: jax.vmap(
        lambda x, y: lax.fori_loop(0, jnp.int32(y[0]) % 4, lambda j, x: x + y[::-1] - j, x)
    )(x, y),
    "scan": lambda x, y, i: sum(lax.scan(lambda c, row: (c.at[0].add(row), c[0]), x, x)),
    "reverse scan": lambda x, y, i: lax.scan(lambda c, r: (r - c, c), x[0], y, reverse=True)[1],
}


def run_program(steps, x, y, i):
    """Each step applies an operation to two earlier arrays. Returns the last two."""
    arrays = [x, y]
    for name, first, second in steps:
        result = OPERATIONS[name](arrays[first % len(arrays)], arrays[second % len(arrays)], i)
        arrays.append(jnp.where(abs(result) < 20, result, 3) if len(arrays) % 2 else result)
    return arrays[-1], arrays[-2]


def assert_program_matches_xla(steps, size, lane_count, index_axis, seed):
    """Runs `steps` twice in a loop whose carry is the kernel's state."""

    def run(state, i):
        def advance(_, state):
            return tuple(jnp.clip(x, -9, 9) for x in run_program(steps, *state, i))

        return lax.fori_loop(0, 2, advance, state), run_program(steps[:1], *state, i)[0]

    rng = np.random.default_rng(seed)
    state = tuple(rng.integers(-9, 10, (2, lane_count, size, size)).astype("float32"))
    index = rng.integers(-size - 2, size + 2, None if index_axis is None else lane_count)
    actual, expected = (
        jax.jit(jax.vmap(f, (0, index_axis)))(state, np.int32(index))
        for f in (functools.partial(call_kernel, run), run)
    )
    jax.tree.map(np.testing.assert_array_equal, actual, expected)


@pytest.mark.parametrize("name", OPERATIONS)
def test_array_rules_match_xla(name, backend):
    for seed, shape in enumerate([(2, 1, None), (3, 5, 0), (9, 4, None)]):
        assert_program_matches_xla([(name, 0, 1)], *shape, seed)


@settings(max_examples=25)
@given(
    st.lists(
        st.tuples(st.sampled_from(list(OPERATIONS)), st.integers(0, 5), st.integers(0, 5)),
        min_size=2,
        max_size=4,
    ),
    st.sampled_from([2, 3, 6]),
    st.sampled_from([1, 3, 8]),
    st.sampled_from([None, 0]),
    SEEDS,
)
def test_random_programs_match_xla(backend, steps, size, lane_count, index_axis, seed):
    assert_program_matches_xla(steps, size, lane_count, index_axis, seed)


def test_ref_rules_match_xla(backend):
    def run(state, y, i):
        state[...] = update_refs(state[...], y[...], i)

    x, y = np.random.default_rng(0).normal(size=(2, 6, 5, 5)).astype("float32")
    indices = np.arange(6, dtype="int32")
    actual, _ = jax.vmap(functools.partial(call_ref_kernel, run))(x, y, indices)
    np.testing.assert_array_equal(actual, [*map(jax.jit(update_refs), x, y, indices)])


def test_sort_puts_nan_last():
    x = np.float32([np.nan, 2, -np.inf, np.nan, 0, np.inf, -1])
    np.testing.assert_array_equal(run_as_kernel(jnp.sort)(x), np.sort(x))


@pytest.mark.parametrize("size", [0, 1, 5, 16, 33, 200])
def test_sort_is_stable(size, backend):
    values = np.float32([np.nan, -np.inf, -1, -0.0, 0, 1, np.inf])
    x = np.random.default_rng(size).choice(values, (20, size))
    actual = jax.vmap(run_as_kernel(jnp.argsort))(x)
    np.testing.assert_array_equal(actual, np.argsort(x, kind="stable"))


def sum_exponentials(x):
    return lax.cumlogsumexp(x, 0, reverse=True)


def test_a_cumulative_log_sum_matches_xla(backend):
    x = np.random.default_rng(0).choice(make_edge_values("float32"), (200, 3))
    actual = jax.vmap(run_as_kernel(sum_exponentials))(x)
    np.testing.assert_allclose(actual, jax.vmap(sum_exponentials)(x), 1e-6, 1e-7)


@pytest.mark.parametrize(("dtype", "rtol"), [("float32", 4e-7), ("float64", 1e-15)])
def test_functions_with_range_reduction_are_accurate_for_any_exponent(dtype, rtol, backend):
    def reduce_range(x, y):
        return jnp.sin(x), jnp.cos(x), jnp.tan(x), lax.rem(x, y), jnp.exp2(jnp.fmod(x, 100))

    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    x, y = np.ldexp(rng.uniform(-1, 1, (2, 4000)), rng.integers(-9, limits.maxexp + 1, (2, 4000)))
    x[:2000] = np.rint(2 ** rng.uniform(0, 50, 2000)) * (np.pi / 2)  # results near 0
    x, y = x.astype(dtype), y.astype(dtype)
    with jax.enable_x64(True):
        actual = jax.vmap(run_as_kernel(reduce_range))(x, y)
    x, y = np.float64([x, y])
    expected = np.sin(x), np.cos(x), np.tan(x), np.fmod(x, y), np.exp2(np.fmod(x, 100))
    np.testing.assert_allclose(actual, expected, rtol)


@pytest.mark.filterwarnings("ignore:Explicitly requested dtype")
def test_every_rule_is_tested():
    def trace_all():
        for dtype in "float32", "int32":
            for group in list_elementwise_functions(dtype):
                for function in group.values():
                    yield jax.make_jaxpr(function)(*np.ones(2, dtype))
        yield jax.make_jaxpr(sum_exponentials)(np.ones(3))
        for function in (*OPERATIONS.values(), update_refs):
            yield jax.make_jaxpr(function)(np.ones((3, 3)), np.ones((3, 3)), 1)

    open_jaxprs = [x.replace(constvars=[], invars=[*x.constvars, *x.invars]) for x in trace_all()]
    programs = map(build_program, open_jaxprs)
    used = {operation.name for program in programs for operation in program.walk_operations()}
    # Older JAX has no such primitives. test_kernels.py tests `pvary` and `guard`.
    recent_primitives = "fma", "fmuladd", "log2", "one_minus_square"
    missing = {name for name in recent_primitives if not hasattr(lax, f"{name}_p")}
    assert set(RULES) - used <= missing | {"pvary", "guard"}
