"""When the duplication-deletion graph grows and replaces a node."""

from typing import Any, NamedTuple, override

import jax.numpy as jnp
from jax import Array

from jaxgraph.blocks.block import Block
from jaxgraph.blocks.events import pipeline_draws
from jaxgraph.compiler import when
from jaxgraph.core.bits import count_preceding_bits, is_bit_set, pack_bits
from jaxgraph.core.component import component
from jaxgraph.core.streams import StreamId, UInt64Pair
from jaxgraph.core.types import NumericArray
from jaxgraph.graphs.dynamics import ApplyEvent, Dynamics, EventPlan
from jaxgraph.graphs.mutable import MutableGraph
from jaxgraph.graphs.pages import Capacity
from jaxgraph.graphs.rule import Isolation, UpdateRule
from jaxgraph.graphs.storage import PagedGraph


class _Draws(NamedTuple):
    p: Any  # for each regime
    regimes: Any
    growth_mask: Any  # a bit for each step, or None if no step has this event; like the next
    replacement_mask: Any
    growth_stream: UInt64Pair
    replacement_stream: UInt64Pair


@component
class DuplicationDynamics(Dynamics):
    """The events of a `DuplicationDeletion`. Its state is `UpdateRule.protected_count`."""

    p: NumericArray
    q: NumericArray | None  # None if it is 0 in every regime, and likewise for r
    r: NumericArray | None
    isolation: Isolation
    spare_newborn: bool

    @override
    def init(self, capacity: Capacity) -> Array:
        return jnp.int32(0)

    @override
    def plan_block(
        self, key: UInt64Pair, block: Block, regimes: Array, node_count: Array
    ) -> EventPlan:
        q, r, step_inputs, growth_mask, replacement_mask = self.q, self.r, [regimes], None, None
        event_mask = jnp.zeros(-(-len(regimes) // 32), "int32")
        if r is not None:
            stream = key.fold_in(StreamId.GROWTH_TRIAL)
            has_growth = block.map_draws(lambda draw, i: draw.to_uniform() < r[i], stream, regimes)
            event_mask = growth_mask = pack_bits(has_growth)
            step_inputs.append(node_count + count_preceding_bits(growth_mask)[: len(regimes)])

        def sample_node(draw: UInt64Pair, regime: Array, count: Any = node_count) -> Any:
            """Return `node << 1 | has_replacement`, with `node` uniform in [0, `count`)."""
            return draw.to_bounded_int(count) << 1 | (
                q is not None and draw.get_unused_bits(count).to_uniform() < q[jnp.uint32(regime)]
            )

        node_draws = block.map_draws(sample_node, key.fold_in(StreamId.SAMPLE), *step_inputs)
        if q is not None:
            replacement_mask = pack_bits(node_draws & 1)
            event_mask |= replacement_mask
        streams = key.fold_in(StreamId.GROWTH), key.fold_in(StreamId.REPLACEMENT)
        draws = _Draws(self.p, regimes, growth_mask, replacement_mask, *streams)
        return EventPlan(event_mask, draws, node_draws)

    @override
    def begin_block(self, graph: PagedGraph, state: Any, draws: _Draws, block: Block) -> ApplyEvent:
        rule = UpdateRule(MutableGraph(graph), self.isolation, state)
        get_growth_draw = pipeline_draws(block, draws.growth_stream, draws.growth_mask)
        get_replacement_draw = pipeline_draws(
            block, draws.replacement_stream, draws.replacement_mask
        )

        def apply_event(step: Array) -> None:
            def add_node() -> None:
                rule.add_node(get_growth_draw(step), draws.p[regime])

            def replace_node() -> None:
                eligible_count = old_count if self.spare_newborn else graph.node_count
                rule.replace_node(eligible_count, get_replacement_draw(step), draws.p[regime])

            regime, old_count = draws.regimes[step], graph.node_count
            if self.q is not None and self.r is not None:
                when(is_bit_set(draws.growth_mask, step), add_node)
                has_replacement = is_bit_set(draws.replacement_mask, step)
                when(has_replacement & (graph.node_count > 1), replace_node)
            elif self.r is not None:
                add_node()
            elif self.q is not None:
                replace_node()

        return apply_event
