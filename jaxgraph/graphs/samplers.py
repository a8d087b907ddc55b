"""Samplers, which select the node whose degree is observed at each step."""

from typing import Any, NamedTuple, override

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxgraph.blocks.block import Block
from jaxgraph.core.component import component, set_frozen_fields
from jaxgraph.core.precision import cast_to_float32
from jaxgraph.core.streams import StreamId, UInt64Pair
from jaxgraph.core.types import ArrayField, as_field_default
from jaxgraph.core.validation import validate_condition, validate_probabilities
from jaxgraph.graphs.sampling import Sampler
from jaxgraph.graphs.view import Adjacency


@component
class UniformNode(Sampler):
    """Samples a node uniformly and independently at each step."""

    is_unbiased = True

    @override
    def generate_draws(self, key: UInt64Pair, block: Block) -> UInt64Pair:
        return block.map_draws(lambda draw: draw, key.fold_in(StreamId.SAMPLE))

    @override
    def observe(self, graph: Adjacency, draws: UInt64Pair, state: None) -> tuple[Array, None]:
        return graph.get_degree(draws.to_bounded_int(graph.node_count)), None


@component
class RandomNeighbor(Sampler):
    """Samples a uniform neighbour of a uniform node, or that node if it is isolated.

    The sampled degrees are biased upwards, which is the friendship paradox.
    """

    @override
    def generate_draws(self, key: UInt64Pair, block: Block) -> list[UInt64Pair]:
        streams = map(key.fold_in, (StreamId.SAMPLE, StreamId.NEIGHBOUR))
        return [block.map_draws(lambda draw: draw, stream) for stream in streams]

    @override
    def observe(self, graph: Adjacency, draws: list[UInt64Pair], state: None) -> tuple[Array, None]:
        node = draws[0].to_bounded_int(graph.node_count)
        return graph.get_degree(_select_neighbor(graph, node, draws[1])), None


class _Walker(NamedTuple):
    """The state of a `RandomWalk`. Its jump is pending until the graph's next size is known."""

    node: Array
    node_count: Array
    jump_draw: UInt64Pair


@component
class RandomWalk(Sampler):
    """Samples nodes by a Metropolis-Hastings random walk, as in respondent-driven sampling.

    From node u, it proposes a uniformly sampled neighbour v and accepts it with probability
    min(1, degree(u) / degree(v)). When the graph grows to n nodes, it moves to the new node with
    probability 1 / n. The sampled node is therefore exactly uniform at every step.

    Args:
        jump: The probability of moving to a uniformly sampled node instead. It must be above 0,
            because these graphs have many connected components.

    >>> RandomWalk(jump=0.25).relaxation_time
    4.0
    """

    jump: ArrayField = as_field_default(0.1)

    is_unbiased = True

    def __post_init__(self) -> None:
        jump = validate_probabilities("jump", self.jump, [0])
        problem = "confines the walk to one connected component: pass a probability above 0"
        set_frozen_fields(self, jump=validate_condition(jump > 0, "jump", jump, problem))

    @property
    @override
    def relaxation_time(self) -> float:
        """The mean number of steps between jumps, 1 / `jump`."""
        return 1 / float(self.jump)

    @override
    def init(self, key: UInt64Pair) -> _Walker:
        draw = key.fold_in(StreamId.START).fold_in(StreamId.SAMPLE)
        return _Walker(jnp.int32(0), jnp.int32(0), draw)  # every node is new, so it jumps

    @override
    def generate_draws(self, key: UInt64Pair, block: Block) -> tuple[Any, ...]:
        streams = map(key.fold_in, (StreamId.JUMP, StreamId.NEIGHBOUR))
        uniforms = block.map_draws(UInt64Pair.to_uniform, key.fold_in(StreamId.ACCEPT))
        return uniforms, *(block.map_draws(lambda draw: draw, stream) for stream in streams)

    @override
    def observe(self, graph: Adjacency, draws: Any, state: _Walker) -> tuple[Array, _Walker]:
        (uniform, next_jump_draw, neighbor_key), count = draws, graph.node_count
        target = state.jump_draw.to_bounded_int(count)
        should_jump = state.jump_draw.get_unused_bits(count).to_uniform() < cast_to_float32(
            self.jump
        )
        should_jump |= (target >= state.node_count) | (state.node >= count)
        node = jnp.where(should_jump, target, state.node)
        degree, proposal = graph.get_degree(node), _select_neighbor(graph, node, neighbor_key)
        threshold = uniform * graph.get_degree(proposal).astype("float32")
        next_node = jnp.where(threshold < degree.astype("float32"), proposal, node)
        return degree, _Walker(next_node, count, next_jump_draw)


def _select_neighbor(graph: Adjacency, node: Array, key: UInt64Pair) -> Array:
    """Return a uniformly sampled neighbour of `node`, or `node` if it is isolated.

    It selects the lowest random score, with ties broken by the lower index, so the result is
    independent of the storage order.
    """
    min_score, selected = jax.new_ref(jnp.int32(np.iinfo(np.int32).max)), jax.new_ref(node)

    def compare_neighbor(neighbor: Array) -> None:
        score = (key.fold_in(neighbor).high >> 2).astype("int32")
        is_lower = (score < min_score[...]) | (score == min_score[...]) & (neighbor < selected[...])
        selected[...] = jnp.where(is_lower, neighbor, selected[...])
        min_score[...] = jnp.minimum(score, min_score[...])

    graph.for_each_neighbor(node, compare_neighbor)
    return selected[...]
