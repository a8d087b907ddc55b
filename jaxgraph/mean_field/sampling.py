"""Compiled functions that sample observations and evaluate a recursion's direction on them."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxgraph.blocks.block import Block, BlockShape
from jaxgraph.core.streams import UInt64Pair
from jaxgraph.mean_field.flattening import count_coordinates, flatten_tree, unflatten_tree
from jaxgraph.sources.process import Process
from jaxgraph.trackers.approximation import Recursion


class SampleBatch(NamedTuple):
    """Independent sample paths of a source. Each array has the leading axes [path, step]."""

    observations: Any
    regimes: Array
    jitter: Array  # a perturbation of the flat vector x


@partial(jax.jit, static_argnames=("shape", "block_count"))
def sample_batch(
    process: Process,
    regime_sampler: Any,
    initial_regimes: Array,
    jitter_radius: float,
    shape: BlockShape,
    block_count: int,
    seed: int,
) -> SampleBatch:
    """Simulate `block_count` blocks from each of `initial_regimes`, and return the last block."""

    def sample_path(key: UInt64Pair, regime: Array) -> tuple[Any, Array]:
        state = process.init(key, regime, shape)
        for index in range(block_count):
            block = Block(
                UInt64Pair.from_int(index * shape.step_count), jnp.int32(shape.step_count), shape
            )
            regimes = regime_sampler.sample_block(block, regime, key)
            state, output = process.advance(state, key, block, regimes)
            regime = regimes[shape.step_count]
        regimes = regimes.repeat(process.sample_count or 1)
        return jax.tree.map(lambda x: x[: shape.step_count], (output.observations, regimes))

    stream = UInt64Pair.from_int(2**64 - 1).fold_in(seed)
    path_keys = stream.fold_in(jnp.arange(len(initial_regimes)))
    observations, regimes = jax.vmap(sample_path)(path_keys, initial_regimes.astype("int32"))
    jitter_key = stream.fold_in(-1).to_key()
    jitter_shape = *regimes.shape, count_coordinates(process.make_zero_target())
    jitter = jax.random.uniform(jitter_key, jitter_shape, float, -jitter_radius, jitter_radius)
    return SampleBatch(observations, regimes, jitter)


@jax.jit
def compute_directions(
    tracker: Recursion, like: Any, x: Array, observations: Any, jitter: Array
) -> Array:
    """Return the flat direction at `x + jitter` for each observation, as [path, step, entry]."""

    def compute_flat_direction(observation: Any, jitter: Array) -> Array:
        point = unflatten_tree(x + jitter, like)
        return flatten_tree(tracker.compute_direction(point, observation))

    return jax.vmap(jax.vmap(compute_flat_direction))(observations, jitter)


@partial(jax.jit, static_argnames="regime_count")
def sum_directions(
    tracker: Recursion, like: Any, x: Array, batch: SampleBatch, regime_count: int
) -> Array:
    """Return sums of directions as [path, regime, entry]. An extra last entry counts the terms."""
    directions = compute_directions(tracker, like, x, batch.observations, batch.jitter)
    terms = jnp.pad(directions, [(0, 0), (0, 0), (0, 1)], constant_values=1)
    indicators = jax.nn.one_hot(batch.regimes, regime_count)
    return jnp.einsum("ltr,ltd->lrd", indicators, terms, precision="highest")


@partial(jax.jit, static_argnames="regime_count")
def sum_jacobians(
    tracker: Recursion, like: Any, x: Array, batch: SampleBatch, regime_count: int
) -> Array:
    """Return the Jacobian of `sum_directions` over all paths, as [regime, entry, entry of x]."""

    def sum_paths(x: Array) -> Array:
        return sum_directions(tracker, like, x, batch, regime_count).sum(0)

    columns = jax.lax.map(lambda tangent: jax.jvp(sum_paths, (x,), (tangent,))[1], jnp.eye(len(x)))
    return jnp.moveaxis(columns, 0, -1)
