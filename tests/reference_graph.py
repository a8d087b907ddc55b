"""A reference implementation of the graph process on Python sets, with the engine's draws."""

import numpy as np

from jaxgraph.core.streams import StreamId


def compute_threefry(key, counter):
    """Return Threefry-2x32-20 of the 64-bit integers `key` and `counter`."""
    mask = 2**32 - 1
    subkeys = [key >> 32, key & mask, key >> 32 ^ key & mask ^ 0x1BD11BDA]
    x, y = (counter >> 32) + subkeys[0] & mask, (counter & mask) + subkeys[1] & mask
    for round_index in range(20):
        rotation = (13, 15, 26, 6, 17, 29, 16, 24)[round_index % 8]
        x = x + y & mask
        y = (y << rotation & mask | y >> 32 - rotation) ^ x
        if round_index % 4 == 3:
            i = round_index // 4 + 1
            x, y = x + subkeys[i % 3] & mask, y + subkeys[(i + 1) % 3] + i & mask
    return x << 32 | y


def sample_bernoulli(draw, probability):
    """Convert the 64-bit `draw` to a boolean that is true with the float32 `probability`."""
    return draw < float(np.float32(probability)) * 2**64


class ReferenceGraph:
    """A graph stored as adjacency sets.

    Attributes:
        neighbors: The set of neighbours of each node.
        peak_degree: The maximum degree that any node has had.
    """

    def __init__(self, node_count, edges, isolation="allow"):
        self.neighbors, self.isolation = [set() for _ in range(node_count)], isolation
        self.peak_degree = 0
        for a, b in edges:
            self.add_edge(int(a), int(b))

    @property
    def node_count(self):
        return len(self.neighbors)

    @property
    def degrees(self):
        return [*map(len, self.neighbors)]

    def get_edges(self):
        """Return sorted rows of [smaller node, larger node]."""
        return [[a, b] for a, row in enumerate(self.neighbors) for b in sorted(row) if a < b]

    def add_edge(self, a, b):
        for node, neighbor in (a, b), (b, a):
            self.neighbors[node].add(neighbor)
            self.peak_degree = max(self.peak_degree, len(self.neighbors[node]))

    def duplicate_node(self, child, parent, p, key):
        """Join `child` to `parent`, and to each neighbour of `parent` with probability `p`."""
        copied = [
            x for x in self.neighbors[parent] if sample_bernoulli(compute_threefry(key, x), p)
        ]
        for node in parent, *copied:
            self.add_edge(child, node)

    def add_node(self, p, draw):
        """Append a duplicate of a uniformly sampled node."""
        child = self.node_count
        self.neighbors.append(set())
        self.duplicate_node(child, draw * child >> 64, p, draw)

    def is_protected(self, node):
        """Return whether deleting `node` would isolate a neighbour."""
        return any(len(self.neighbors[neighbor]) == 1 for neighbor in self.neighbors[node])

    def replace_node(self, eligible_count, p, draw):
        """Delete one of the first `eligible_count` nodes, and reuse its index for a duplicate."""
        deleted_node, unused_bits = divmod(draw * eligible_count, 2**64)
        if self.isolation == "redraw":
            if all(map(self.is_protected, range(eligible_count))):
                return
            stream = compute_threefry(draw, 2**32)
            candidates = (compute_threefry(stream, i) * eligible_count >> 64 for i in range(10**6))
            deleted_node = next(node for node in candidates if not self.is_protected(node))
        elif self.isolation == "skip" and self.is_protected(deleted_node):
            return
        for neighbor in self.neighbors[deleted_node]:
            self.neighbors[neighbor].remove(deleted_node)
        self.neighbors[deleted_node] = set()
        parents = [node for node in range(self.node_count) if node != deleted_node]
        self.duplicate_node(deleted_node, parents[unused_bits * len(parents) >> 64], p, draw)


def simulate_graph(model, regimes, seed, replica):
    """Return the final graph and the observed degrees, given the regime of each step."""
    key, (p, q, r) = compute_threefry(seed, replica), model.regime_parameters
    graph = ReferenceGraph(
        model.resolved_initial_graph.nodes, model.resolved_initial_graph.edges, model.isolation
    )
    streams = {stream_id: compute_threefry(key, stream_id) for stream_id in StreamId}
    observations = []
    for step, regime in enumerate(regimes):
        draws = {stream_id: compute_threefry(stream, step) for stream_id, stream in streams.items()}
        old_count = graph.node_count
        node, unused_bits = divmod(draws[StreamId.SAMPLE] * old_count, 2**64)
        observations.append(len(graph.neighbors[node]))
        if sample_bernoulli(draws[StreamId.GROWTH_TRIAL], r[regime]):
            graph.add_node(p[regime], draws[StreamId.GROWTH])
        if sample_bernoulli(unused_bits, q[regime]):
            eligible_count = old_count if model.spare_newborn else graph.node_count
            graph.replace_node(eligible_count, p[regime], draws[StreamId.REPLACEMENT])
    return graph, observations
