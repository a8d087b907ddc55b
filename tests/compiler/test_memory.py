"""Temporary arrays in scratch memory and in shared memory."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cuda_emulator import emulate_cuda
from jax import lax

from jaxgraph.compiler import call_kernel, known_answers, ptx

pytestmark = pytest.mark.core


def update_through_large_arrays(x, size):
    """Use two temporary arrays of `size` elements, of different widths."""
    ramp = (x[0] * jnp.arange(size, dtype="float32")).cumsum()
    counts = (jnp.arange(size) % 3 < x[1].real).astype("int8").cumsum(dtype="int8")
    return ramp[jnp.array([1, size // 2, -1])] / size + counts[-2], None


def count_values(counts, values):
    def increment(index, counts):
        return counts.at[values[index]].add(1)

    return lax.fori_loop(0, len(values), increment, counts), None


def build_device_kernel(function, *arrays):
    (equation,) = jax.make_jaxpr(jax.vmap(partial(call_kernel, function)))(*arrays).eqns[-1:]
    return ptx.build_kernel(equation.params["signature"], processor_count=2)


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_large_temporaries_use_scratch_memory(backend, dtype):
    x = np.random.default_rng(0).integers(0, 4, (70, 3)).astype(dtype)
    function = partial(update_through_large_arrays, size=20_001)
    actual, _ = jax.vmap(partial(call_kernel, lambda x: function(x)))(x)
    np.testing.assert_allclose(actual, jax.vmap(function)(x)[0], rtol=1e-3)


def test_threads_share_the_grid_if_scratch_memory_is_limited(monkeypatch):
    def update(x):
        return update_through_large_arrays(x, 5000)

    x = np.random.default_rng(0).integers(0, 4, (300, 3)).astype("float32")
    monkeypatch.setattr(ptx, "_MAX_SCRATCH_BYTES", 4 * 10**6)
    kernel = build_device_kernel(update, x)
    assert kernel.block_count * kernel.block_size < len(x)
    assert 0 < kernel.scratch_bytes <= 4 * 10**6
    with emulate_cuda():
        actual, _ = jax.vmap(partial(call_kernel, update))(x)
    np.testing.assert_allclose(actual, jax.vmap(update)(x)[0], rtol=1e-3)


def test_the_known_answer_test_uses_both_memories():
    kernels = []
    known_answers.build_test_program(
        lambda signature: kernels.append(ptx.build_kernel(signature, processor_count=2))
    )
    assert kernels[0].scratch_bytes > 0
    assert "addrspace(3)" in kernels[0].source


@pytest.mark.parametrize(("size", "is_shared"), [(20, True), (500, False)])
def test_a_small_scatter_target_uses_shared_memory(backend, size, is_shared):
    values = np.random.default_rng(0).integers(0, size, (70, 50), "int32")
    zeros = np.zeros((70, size), "float32")
    assert ("addrspace(3)" in build_device_kernel(count_values, zeros, values).source) == is_shared
    counts, _ = jax.vmap(partial(call_kernel, count_values))(zeros, values)
    np.testing.assert_array_equal(counts, [np.bincount(x, minlength=size) for x in values])
