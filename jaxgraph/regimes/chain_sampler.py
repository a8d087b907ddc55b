"""Sampling the path of a Markov chain, one block of steps at a time."""

from typing import Any

import jax
from jax import Array

from jaxgraph.blocks.block import Block
from jaxgraph.blocks.events import run_steps
from jaxgraph.compiler import call_ref_kernel
from jaxgraph.core.categorical import Categorical
from jaxgraph.core.component import component
from jaxgraph.core.streams import StreamId, UInt64Pair


@component
class ChainSampler:
    """Samples the regimes of a `MarkovChain` from its initial distribution and its kernel."""

    initial: Categorical
    kernel: Categorical

    def sample_initial_regime(self, key: UInt64Pair) -> Array:
        """Return the regime at step 0 of the replica with `key`."""
        draw = key.fold_in(StreamId.START).fold_in(StreamId.REGIME)
        return self.initial.sample(0, draw.to_uniform())

    def sample_block(self, block: Block, regime: Array, key: UInt64Pair) -> Array:
        """Return the regime at each step of `block` and the step after, starting from `regime`."""
        if self.kernel.size == 1:
            return regime.repeat(block.shape.padded_length)
        return sample_markov_path(self.kernel, regime, block, key.fold_in(StreamId.REGIME))


def sample_markov_path(
    kernel: Categorical,
    state: Array,
    block: Block,
    stream: UInt64Pair,
    regimes: Array | None = None,
) -> Array:
    """Sample a Markov chain's states over a block.

    Args:
        kernel: The transition matrix, or one for each regime if `regimes` is given.
        state: The state at the block's first step.
        block: The steps to sample.
        stream: The key of the transitions' draws.
        regimes: The regime at each step, which selects the transition matrix.

    Returns:
        The state at each step, padded. Element `block.length` is the next block's `state`.
    """
    threshold = kernel.get_self_transition_threshold()
    candidate_mask, rate = block.sample_candidate_mask(stream.fold_in(0), threshold)
    stream = stream.fold_in(1)
    # A chain of observations changes state at most steps, so its draws are vectorised. A chain of
    # regimes rarely does, so its draws are made on demand.
    uniforms = None if regimes is None else block.map_draws(UInt64Pair.to_uniform, stream)

    def write_path(_: None, kernel: Categorical, candidate_mask: Any, *per_step: Any) -> Array:
        path, current, (regimes, uniforms) = block.allocate_output(), jax.new_ref(state), per_step

        def apply_transition(step: Array) -> None:
            if regimes is None:
                row, uniform = current[...], stream.fold_in(block.first_step.add(step)).to_uniform()
            else:
                row, uniform = current[...] + regimes[step] * kernel.size, uniforms[step]
            # At a candidate step, the draw is conditionally uniform on [0, rate).
            current[...] = kernel.sample(row, rate * uniform)

        lookahead = block.shape.lookahead if regimes is None else 1
        run_steps(
            block.length,
            candidate_mask,
            apply_transition,
            lambda _: current[...],
            path,
            lookahead,
        )
        path[block.length] = current[...]
        return jax.freeze(path)

    return call_ref_kernel(write_path, None, kernel, candidate_mask, regimes, uniforms)[1]
