"""Kernels as JAX operations: transformations, fallbacks, devices and sizes."""

import subprocess
import sys
import warnings
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cuda_emulator import OUT_OF_RESOURCES, emulate_cuda
from helpers import PMFS
from jax import lax

import jaxgraph as jg
from jaxgraph.compiler import (
    call_kernel,
    call_ref_kernel,
    call_until_set,
    for_range,
    map_sequentially_on_cpu,
    rules,
)
from jaxgraph.engine.schedule import RunSchedule
from jaxgraph.runtime import batches, job, stacking, worker

pytestmark = pytest.mark.core

assert_close = partial(np.testing.assert_allclose, rtol=1e-5, atol=1e-6)


def smooth_rows(state, rows, rate):
    state, sums = lax.scan(lambda x, row: (x + rate * (row - x), x.sum()), state, rows)
    return state, sums


def count_values(counts, values):
    def increment(index):
        counts[values[index]] += 1

    for_range(0, values[0], increment)


def draw_normals(*shapes):
    random = np.random.default_rng(0)
    return [random.normal(size=shape).astype("float32") for shape in shapes]


@pytest.mark.parametrize("lane_count", [1, 3, 16, 37])
@pytest.mark.parametrize("state_size", [3, 600])
def test_nested_vmaps_match_xla(lane_count, state_size):
    def transform(function):
        for axes in (-1, None, 0), (None, 1, None), (1, None, 0):
            function = jax.vmap(function, axes)
        return jax.jit(function)

    inputs = draw_normals((state_size, 2, lane_count), (4, 3, state_size), (2, lane_count))
    inputs[0] = inputs[0].round()  # so that the sums do not cancel to rounding error
    inputs[1], inputs[2] = inputs[1].round(), inputs[2].round() / 2
    actual = transform(partial(call_kernel, smooth_rows))(*inputs)
    jax.tree.map(assert_close, actual, transform(smooth_rows)(*inputs))


def test_a_large_state_with_strided_lanes_matches_xla():
    def add_outer_products(state, rows):
        return lax.fori_loop(0, 3, lambda i, x: 2 * x + jnp.outer(rows[i], rows[i]), state), None

    state, rows = (x.round() for x in draw_normals((5, 40, 40), (5, 30, 40)))
    actual, _ = jax.vmap(partial(call_kernel, add_outer_products))(state, rows)
    np.testing.assert_array_equal(actual, jax.vmap(add_outer_products)(state, rows)[0])


def test_a_table_is_updated_in_place_under_scan_and_vmap():
    def count_all(counts, rows):
        return lax.scan(partial(call_ref_kernel, count_values), counts, rows)[0]

    rows = np.random.default_rng(0).integers(1, 9, (3, 5, 8), dtype="int32")
    counts = jnp.zeros((3, 10**6), "int32")
    compiled = jax.jit(jax.vmap(count_all), donate_argnums=0).lower(counts, rows).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 10**6
    expected = [sum(np.bincount(row[: row[0]], minlength=9) for row in replica) for replica in rows]
    np.testing.assert_array_equal(compiled(counts, rows)[:, :9], expected)


def test_a_live_input_is_not_overwritten():
    values = jnp.array([3, 0, 1, 2])
    counts, _ = jax.jit(lambda x: call_ref_kernel(count_values, x, x))(values)
    assert (counts.tolist(), values.tolist()) == ([4, 1, 1, 3], [3, 0, 1, 2])


def test_an_out_of_range_ref_index_is_clamped_within_its_replica():
    values = np.int32([[3, -1, 99], [1, 0, 0]])
    counts, _ = jax.vmap(partial(call_ref_kernel, count_values))(np.zeros((2, 4), "int32"), values)
    assert counts.tolist() == [[0, 0, 0, 3], [0, 1, 0, 0]]


SHARD_MAP_SCRIPT = """
import jax, numpy as np
from functools import partial
from jaxgraph.compiler import call_kernel
jax.config.update("jax_num_cpu_devices", 4)
mesh = jax.sharding.Mesh(np.array(jax.devices("cpu")).reshape(2, 2), ("a", "b"))

def draw_integers(seed):
    return jax.random.randint(jax.random.key(seed.astype(int)), [3], 0, 9)

def scale_rows(call, x, y, rate):
    def advance(x, _):
        return call(lambda x, rate: (x * rate + y + draw_integers(rate), None), x, rate)
    return jax.lax.psum(jax.lax.scan(advance, x, length=3)[0], "a")

specs = {"in_specs": (jax.P("a", "b"), jax.P("b"), jax.P()), "out_specs": jax.P(None, "b")}
inputs = np.arange(24.0).reshape(4, 6), np.arange(6.0), np.float32(2)
actual, expected = (
    jax.jit(jax.shard_map(jax.vmap(partial(scale_rows, call), (0, None, None)), mesh=mesh, **specs))
    for call in (call_kernel, lambda function, *inputs: function(*inputs))
)
np.testing.assert_array_equal(actual(*inputs), expected(*inputs))
"""

EXPLICIT_SHARDING_SCRIPT = """
import jax, jaxgraph as jg, numpy as np, pytest
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 4)
mesh = jax.make_mesh((4,), ("a",), (jax.sharding.AxisType.Explicit,))
with jax.set_mesh(mesh), pytest.warns(jg.FallbackWarning, match="explicitly sharded"):
    rates = jax.device_put(np.arange(1, 5) / 4, jax.P("a"))
    track = lambda rate: jg.track(jg.EWMA(rate), jax.numpy.zeros(1, int), like=np.zeros(2)).estimate
    assert jax.jit(jax.vmap(track))(rates).tolist() == [[[x, 1 - x]] for x in (0.25, 0.5, 0.75, 1)]
"""


def test_a_kernel_runs_under_shard_map():
    assert subprocess.run([sys.executable, "-c", SHARD_MAP_SCRIPT]).returncode == 0


def test_track_runs_under_explicit_sharding():
    assert subprocess.run([sys.executable, "-c", EXPLICIT_SHARDING_SCRIPT]).returncode == 0


def test_forward_derivatives_match_xla():
    state, rows, rates = draw_normals(3, (4, 3), 5)
    actual, expected = (
        jax.vmap(jax.jacfwd(jax.vmap(f, (None, None, 0)), 2), (None, None, 1))(
            state, rows, np.outer(rates, [1, 0.5])
        )
        for f in (partial(call_kernel, smooth_rows), smooth_rows)
    )
    jax.tree.map(assert_close, actual, expected)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: jnp.fft.fft(x).real, "primitive fft"),
        (lambda x: jnp.float32(jnp.float16(x)), "type float16"),
        (lambda x: x + (jax.random.uniform(jax.random.key(0, impl="rbg")) < 1), "key<rbg>"),
        (lambda x: jnp.linalg.eigvalsh(jnp.diag(x)), "primitive eigh"),
    ],
)
def test_an_unsupported_function_warns_and_runs_in_xla(function, reason):
    (x,) = draw_normals((5, 3))
    with pytest.warns(jg.FallbackWarning, match=f"{reason}.* To avoid that"):
        actual, _ = jax.vmap(partial(call_kernel, lambda x: (function(x), None)))(x)
    assert_close(actual, jax.vmap(function)(x))


def test_each_cause_of_a_fallback_warns_once():
    with warnings.catch_warnings(record=True, action="always") as records:
        for size in 2, 3:
            call_kernel(lambda x: (jnp.fft.fft(x).real, None), jnp.ones(size))
    assert [x.category for x in records] == [jg.FallbackWarning]


def test_an_unsupported_function_of_refs_runs_in_xla(monkeypatch):
    monkeypatch.delitem(rules.RULES, "swap")
    counts, values = np.zeros((2, 4), "int32"), np.int32([[3, 1, 1], [1, 0, 0]])
    with pytest.warns(jg.FallbackWarning, match="primitive swap"):
        counts, _ = jax.vmap(partial(call_ref_kernel, count_values))(counts, values)
    assert counts.tolist() == [[0, 2, 0, 1], [0, 1, 0, 0]]


def test_a_side_effect_warns():
    def print_state(x):
        lax.cond(x < 0, lambda: jax.debug.print("{}", x), lambda: None)
        return x + 1, None

    def write_captured_ref(x):
        ref[...] += x
        return x, None

    ref = jax.new_ref(1.0)
    with pytest.warns(jg.FallbackWarning, match="debug_print has a side effect"):
        assert call_kernel(print_state, 1.0)[0] == 2
    with pytest.warns(jg.FallbackWarning, match="captured Ref has a side effect"):
        call_kernel(write_captured_ref, 2.0)
    assert ref[...] == 3


@pytest.mark.filterwarnings("ignore::jaxgraph.FallbackWarning")
@pytest.mark.parametrize("call", [call_kernel, map_sequentially_on_cpu])
def test_a_debugging_callback_still_runs(call):
    def report(x):
        jax.debug.callback(lambda x: reported.append(float(x)), x)
        return x + 1, None

    reported = []
    assert jax.jit(jax.vmap(partial(call, report)))(jnp.arange(2.0))[0].tolist() == [1, 2]
    jax.effects_barrier()
    assert sorted(reported) == [0, 1]


def test_a_state_must_keep_its_type():
    with pytest.raises(TypeError, match="changes its state"):
        call_kernel(lambda x: (x + 0.5, None), jnp.int32(1))


def test_a_weakly_typed_state_is_promoted():
    assert call_kernel(lambda x: (x + 0.5, None), 1)[0] == 1.5


def test_a_tracker_gives_the_same_result_in_xla():
    def move(x, observation):
        return jax.nn.one_hot(observation, 4) - x

    def move_with_fft(x, observation):
        return move(x, observation) + jnp.fft.fft(0 * x).real

    trackers = [jg.StochasticApproximation(f, 0.1) for f in (move, move_with_fft)]
    options = {"replicas": 3, "steps": 500, "burn_in": 7, "exact": False, "per_replica": True}
    with pytest.warns(jg.FallbackWarning) as records:
        study = jg.sweep(jg.SwitchingPmf(PMFS[0]), dict(enumerate(trackers)), **options)
    assert len(records) == 1
    assert_close(*study.mse_replicas.values)


def test_a_guard_ends_the_loops_that_it_encloses(backend):
    def count_until_overflow(state, limit):
        count, flag = state

        def increment(_):
            count[...] += 1
            flag[...] |= count[...] >= limit

        for _ in range(2):
            call_until_set(flag, lambda: for_range(0, 100, increment))

    state, limits = tuple(np.zeros((2, 3), "int32")), np.int32([7, 150, 300])
    (counts, _), _ = jax.vmap(partial(call_ref_kernel, count_until_overflow))(state, limits)
    assert counts.tolist() == [7, 150, 200]


@pytest.mark.parametrize("name", ["run_guarded", "_multiply_uint32_high"])
def test_the_name_of_a_jitted_function_has_no_effect(name):
    def add(x, y):
        return x + y

    add.__name__ = name
    assert call_kernel(lambda x: (jax.jit(add)(x, x), None), np.uint32(2))[0] == 4


def test_a_kernel_inlines_another():
    def add_twice(x):
        return call_kernel(lambda x: (x + 1, None), x + 1)

    assert call_kernel(add_twice, 1)[0] == 3


def test_a_metric_can_map_a_while_loop():
    def count_doublings(x):
        return lax.while_loop(lambda c: c[0] < 1, lambda c: (2 * c[0], c[1] + 1), (x, 0.0))[1]

    metrics = {"doublings": lambda _, target: jax.vmap(count_doublings)(target)}
    source, options = jg.SwitchingPmf([0.1, 0.3, 0.6]), {"steps": 10, "burn_in": 0, "exact": False}
    study = jg.sweep(source, jg.EWMA(0.1), replicas=2, metrics=metrics, **options)
    assert study.doublings.values.tolist() == [4, 2, 1]


def test_a_tracker_with_a_ref_can_be_mapped_and_differentiated():
    def move_with_ref(x, observation):
        direction = jax.new_ref(-x)
        direction[observation] += 1
        return direction[...]

    def move(x, observation):
        return (-x).at[observation].add(1)

    def compute_loss(function, step_size, observations):
        tracker = jg.StochasticApproximation(function, step_size)
        return (jg.track(tracker, observations, like=np.zeros(3)).estimate ** 2).sum()

    inputs = np.float32([0.1, 0.5]), np.int32([[0, 2, 1], [1, 1, 0]])
    for transform in (lambda f: f), jax.grad:
        actual, expected = (
            jax.vmap(transform(partial(compute_loss, f)))(*inputs) for f in (move_with_ref, move)
        )
        assert_close(actual, expected)


GRAPH = jg.DuplicationDeletion(0.4, 0.5, nodes=20)


def test_an_empty_vmap_gives_empty_outputs(backend):
    counts, _ = jax.vmap(partial(call_ref_kernel, count_values))(*np.ones((2, 0, 4), "int32"))
    assert counts.shape == (0, 4)


def test_a_tracker_can_be_debugged_with_jit_disabled():
    def move(x, observation):
        return 1 - x if observation > 0 else -x

    source, key = jg.SwitchingPmf(PMFS[0]), jax.random.key(0)
    expected = jg.simulate(key, source, jg.EWMA(0.5), steps=2).estimate
    with jax.disable_jit():
        tracked = jg.track(jg.StochasticApproximation(move, 0.5), [1, 0], like=0.0)
        assert_close(jg.simulate(key, source, jg.EWMA(0.5), steps=2).estimate, expected)
    assert tracked.estimate.tolist() == [0.5, 0.25]


def test_a_failed_launch_raises_the_drivers_error(monkeypatch):
    with emulate_cuda() as driver, pytest.raises(Exception, match="too many resources"):
        monkeypatch.setattr(driver, "status", OUT_OF_RESOURCES)
        jax.block_until_ready(call_ref_kernel(count_values, *np.ones((2, 4), "int32")))


def test_the_default_device_decides_the_batch_size(monkeypatch):
    def record_size(group, *arguments):
        sizes.append(choose_batch_size(group, *arguments))
        return sizes[-1]

    sizes, choose_batch_size = [], batches.CompilationGroup.choose_batch_size
    monkeypatch.setattr(batches.CompilationGroup, "choose_batch_size", record_size)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    with jax.default_device(jax.devices("cpu")[0]):
        jg.evolve(GRAPH, steps=10, replicas=500)
    assert sizes[0] <= 32


def test_a_batch_may_exceed_32_bit_addresses(monkeypatch):
    """8,000 replicas of 10,000 nodes on a mock GPU of 80 GB, lowered but not run."""

    def lower_advance(experiments, replicas, seed, layout):
        state = jax.eval_shape(
            partial(stacking.init_batch, layout=layout), experiments, replicas, seed
        )
        chunk = RunSchedule(0, 100, 100).get_chunk(0, 1, experiments.shape)
        stacking.advance_batch.lower(experiments, state, chunk, layout)
        word_counts.append(sum(table.size for table in state.source.tables))
        raise InterruptedError

    word_counts = []
    for module in batches, job:
        monkeypatch.setattr(module, "get_device_memory_limit", lambda: 80 * 10**9)
        monkeypatch.setattr(module, "is_cpu", lambda: False)
    monkeypatch.setattr(worker, "init_batch", lower_advance)
    model = jg.DuplicationDeletion(0.82, 0.1, nodes=10_000)
    with emulate_cuda(), pytest.raises(InterruptedError):
        jg.sweep(model, jg.EWMA(0.1), replicas=8000, steps=100, burn_in=0, exact=False)
    assert word_counts[0] > 2**31


def test_a_kernel_addresses_more_than_two_billion_elements():
    def mark_last(row, value):
        row[len(row) - 1] = value

    @jax.jit
    def run(values):
        rows = jnp.zeros((len(values), 2**28), "uint8")
        return jax.vmap(partial(call_ref_kernel, mark_last))(rows, values)[0][:, -1]

    assert run(np.arange(1, 10, dtype="uint8")).tolist() == [*range(1, 10)]
