"""A small kernel with a NumPy reference implementation, to test a backend on a device."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxgraph.compiler.kernel import call_ref_kernel
from jaxgraph.compiler.native import Launcher
from jaxgraph.compiler.signature import Signature

_THREAD_COUNT, _BIN_COUNT = 200, 40
_SHARED_SIZE, _SCRATCH_SIZE = 7, 1500  # of arrays that a GPU keeps in those memories


def verify_backend(compile_kernel: Callable[[Signature], Launcher], device: Any) -> None:
    """Raise an exception unless the kernels of `compile_kernel` are correct on `device`."""
    run, (states, starts) = build_test_program(compile_kernel)
    actual_counts, actual_sums = jax.jit(run)(*jax.device_put((states, starts), device))
    counts = np.stack([states[1], *states])
    sums, visits = np.zeros(_THREAD_COUNT), np.zeros((_THREAD_COUNT, _SHARED_SIZE))
    for thread, value in enumerate(starts.tolist()):
        while value > 1:
            counts[:, thread, value % _BIN_COUNT] += value.bit_count()
            sums[thread] += np.log(value) * np.exp(-1 / np.sqrt(value))
            visits[thread, value % _SHARED_SIZE] += 1
            value = 3 * value + 1 if value % 2 else value >> 1
    if not np.array_equal(actual_counts, counts):
        raise ArithmeticError("wrong integer results")
    if not np.allclose(actual_sums, sums + visits.max(1), rtol=1e-5):
        raise ArithmeticError("wrong floating-point results")


def build_test_program(
    compile_kernel: Callable[[Signature], Launcher],
) -> tuple[Callable[..., list[Array]], tuple[np.ndarray, np.ndarray]]:
    """Return a function that launches the kernel on slices of its state, and its arguments."""
    starts = np.arange(1, _THREAD_COUNT + 1, dtype="uint32")
    # Each row has a multiple of 256 bytes, or XLA would not fuse its slice into the call.
    states = np.arange(2 * _THREAD_COUNT * _BIN_COUNT, dtype="int32").reshape(2, _THREAD_COUNT, -1)
    mapped = jax.vmap(partial(call_ref_kernel, count_collatz_residues))
    (equation,) = jax.make_jaxpr(mapped)(states[0], starts).eqns
    launch = compile_kernel(equation.params["signature"])

    def launch_on_slices(states: Array, starts: Array) -> list[Array]:
        """Launch on `states[1]`, and then on each row in a loop."""
        first_outputs = launch(states[1], starts)
        row_outputs = lax.map(lambda state: launch(state, starts), states)
        pairs = zip(first_outputs, row_outputs, strict=True)
        return [jnp.concatenate([first[None], rows]) for first, rows in pairs]

    return launch_on_slices, (states, starts)


def count_collatz_residues(counts: Any, start: Array) -> Array:
    """Histogram a Collatz sequence, to exercise divergence, each kind of memory and arithmetic."""

    def advance(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        value, sums, visits = carry
        index, real = value.astype("int32"), value.astype("float32")
        counts[index % _BIN_COUNT] += lax.population_count(index)
        sums = sums.at[index % _SCRATCH_SIZE].add(jnp.log(real) * jnp.exp(-1 / jnp.sqrt(real)))
        visits = visits.at[index % _SHARED_SIZE].add(1)
        return lax.cond(value & 1, lambda: 3 * value + 1, lambda: value >> 1), sums, visits

    initial = start, jnp.zeros(_SCRATCH_SIZE, "float32"), jnp.zeros(_SHARED_SIZE, "float32")
    _, sums, visits = lax.while_loop(lambda carry: carry[0] > 1, advance, initial)
    return sums.sum() + visits.max()
