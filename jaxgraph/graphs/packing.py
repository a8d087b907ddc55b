"""Conversion between edge arrays on the host and the `Tables` of a graph."""

from collections.abc import Mapping

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxgraph.core.types import NumericArray
from jaxgraph.graphs.pages import DEGREE, NEXT, OCCUPIED, Capacity, Tables

type SparseTables = Mapping[str, tuple[NumericArray, ...]]
"""For each field of `Tables`, the flat indices and the values of the entries that are set."""


def pack_edges(edges: np.ndarray, node_count: int, capacity: Capacity) -> SparseTables:
    """Return the sparse form of the tables that store `edges`, which has shape [edge, 2]."""
    width, endpoints = capacity.page_width, edges.ravel()
    degrees = np.bincount(endpoints, minlength=node_count)
    slots = np.empty_like(endpoints)  # each half-edge's index in its node's adjacency list
    slots[np.argsort(endpoints, kind="stable")] = _concatenate_ranges(degrees)

    # The overflow page of rank k = 1, 2, ... of a node is `base_pages[node] + k`.
    overflow_counts = np.maximum(degrees - 1, 0) // width
    base_pages = capacity.max_nodes + np.cumsum(overflow_counts) - overflow_counts - 1
    slot_pages = np.where(slots < width, endpoints, base_pages[endpoints] + slots // width)
    addresses = slot_pages * width + slots % width

    nodes = np.arange(node_count)
    owners, ranks = np.repeat(nodes, overflow_counts), _concatenate_ranges(overflow_counts) + 1
    pages = np.concatenate([nodes, base_pages[owners] + ranks])
    occupied_counts = np.minimum(np.concatenate([degrees, degrees[owners] - ranks * width]), width)
    fields = {OCCUPIED: (1 << occupied_counts) - 1}
    if capacity.overflow_page_count:
        newest_pages = np.where(overflow_counts > 0, base_pages + overflow_counts, nodes)
        older_pages = np.where(ranks > 1, base_pages[owners] + ranks - 1, owners)
        fields[NEXT] = np.concatenate([newest_pages, older_pages]) - pages
        fields[DEGREE] = np.pad(degrees, (0, len(owners)))
    header_indices = pages * len(fields) + np.array(list(fields))[:, None]
    entries = {
        "reverse_half_edges": (addresses, addresses.reshape(-1, 2)[:, ::-1].ravel()),
        "headers": (header_indices.ravel(), np.concatenate(list(fields.values()))),
        "page_owners": (np.arange(len(owners)), owners),
    }
    counts = {"node_count": node_count, "edge_count": len(edges)}
    counts |= dict.fromkeys(["allocated_page_count", "peak_page_count"], len(owners))
    entries |= {name: (np.array([0]), np.array([count])) for name, count in counts.items()}
    return {name: tuple(x.astype(np.int32) for x in pair) for name, pair in entries.items()}


def pad_tables(sparse_tables: SparseTables, capacity: Capacity) -> SparseTables:
    """Repeat entries, so that all rings of up to `capacity.max_nodes` have equal shapes."""
    per_node = {"reverse_half_edges": 2, "headers": capacity.shapes.headers[1]}

    def pad_array(name: str, array: NumericArray) -> NumericArray:
        size = max(len(array), per_node.get(name, 0) * capacity.max_nodes)
        return np.resize(array, size) if len(array) else array

    return {name: tuple(pad_array(name, x) for x in pair) for name, pair in sparse_tables.items()}


def build_tables(sparse_tables: SparseTables, capacity: Capacity) -> Tables:
    """Scatter the result of `pack_edges` into zero-filled device arrays."""
    tables = Tables(*(jnp.zeros(shape, "int32") for shape in capacity.shapes))._asdict()
    # The barrier prevents XLA from constant-folding the tables at compile time.
    for name, (indices, values) in lax.optimization_barrier(sparse_tables).items():
        flat_table = tables[name].ravel().at[indices].set(values)
        tables[name] = flat_table.reshape(tables[name].shape)
    return Tables(**tables)


def unpack_edges(tables: Tables, capacity: Capacity) -> np.ndarray:
    """Return the edges of one replica as sorted rows of (smaller node, larger node)."""
    addresses, owners = find_half_edges(tables, capacity)
    sources = owners[addresses // capacity.page_width]
    targets = owners[tables.reverse_half_edges[addresses] // capacity.page_width]
    edge_keys = np.sort((sources * capacity.max_nodes + targets)[sources < targets])
    return np.stack(np.divmod(edge_keys, capacity.max_nodes), axis=1)


def find_half_edges(tables: Tables, capacity: Capacity) -> tuple[np.ndarray, np.ndarray]:
    """Return the address of each half-edge, and the node that owns each page."""
    mask_bytes = np.asarray(tables.headers)[:, OCCUPIED, None].astype("<i4").view(np.uint8)
    addresses = np.flatnonzero(np.unpackbits(mask_bytes, 1, capacity.page_width, bitorder="little"))
    return addresses, np.concatenate([np.arange(capacity.max_nodes), tables.page_owners])


def _concatenate_ranges(sizes: np.ndarray) -> np.ndarray:
    """Concatenate `arange(size)` for each of `sizes`."""
    return np.arange(sizes.sum()) - np.repeat(np.cumsum(sizes) - sizes, sizes)
