"""Gives graphs of different sizes one capacity, so that a sweep compiles them once."""

from collections.abc import Sequence
from math import prod

from jaxgraph.graphs.model import DuplicationDeletion
from jaxgraph.graphs.pages import Capacity
from jaxgraph.sources.process import ProcessSpec
from jaxgraph.sources.source import Source

_MAX_PADDING_WORDS = 2**28  # over a point's replicas; initialising them is faster than compiling


def share_capacities(
    sources: Sequence[Source], spec: ProcessSpec, replica_count: int
) -> list[Capacity | None]:
    """Return a `ProcessSpec.min_capacity` for each of `sources`, or None if it shares with none.

    Only fixed-size graphs with one layout share, so the larger capacity slows no step.
    """
    capacities = {
        index: source.choose_capacity(spec)
        for index, source in enumerate(sources)
        if isinstance(source, DuplicationDeletion) and not source.is_growing
    }
    largest: dict[object, Capacity] = {}
    results: list[Capacity | None] = [None] * len(sources)
    for index, capacity in sorted(capacities.items(), key=lambda x: x[1], reverse=True):
        layout = (capacity.bins, capacity.page_width) if capacity.overflow_page_count else None
        shared = largest.setdefault(layout, capacity)
        padding = sum(map(prod, shared.shapes)) - sum(map(prod, capacity.shapes))
        if padding * replica_count > _MAX_PADDING_WORDS or shared.merge(capacity) != shared:
            shared = largest[layout] = capacity
        results[index] = shared
    is_shared = {x for i, x in enumerate(results) if x and x != capacities[i]}
    return [x if x in is_shared else None for x in results]
