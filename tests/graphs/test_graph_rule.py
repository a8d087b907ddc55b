"""The update rule and its storage against the reference graph, on the CPU and CUDA back ends."""

from functools import cache, partial
from itertools import combinations
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from reference_graph import ReferenceGraph, compute_threefry

from jaxgraph.compiler import call_ref_kernel, for_range, when
from jaxgraph.core.streams import UInt64Pair
from jaxgraph.graphs.mutable import MutableGraph
from jaxgraph.graphs.packing import find_half_edges, pack_edges, unpack_edges
from jaxgraph.graphs.pages import CAPACITY_NAMES, NEXT, OCCUPIED, Capacity, Tables
from jaxgraph.graphs.rule import UpdateRule
from jaxgraph.graphs.storage import PagedGraph

pytestmark = pytest.mark.usefixtures("backend")

EVENT_COUNT, MAX_NODES = 22, 32
UNPAGED = Capacity(MAX_NODES, bins=MAX_NODES, page_width=32, overflow_page_count=0)
PAGED = Capacity(MAX_NODES, bins=MAX_NODES, page_width=2, overflow_page_count=1200)
FEW_BINS = Capacity(MAX_NODES, bins=8, page_width=8, overflow_page_count=0)
FEW_PAGES = Capacity(MAX_NODES, bins=MAX_NODES, page_width=4, overflow_page_count=24)
MANY_PAGES = Capacity(MAX_NODES, bins=MAX_NODES, page_width=4, overflow_page_count=1200)


class Scenario(NamedTuple):
    """An initial graph, and the events to apply to it."""

    node_count: int
    edges: list[tuple[int, int]]
    p: float
    is_growth: list[bool]  # for each event; False means a replacement
    seed: int


class KernelResult(NamedTuple):
    """The final state of one replica, and its page usage after each event."""

    tables: Tables
    degree_counts: np.ndarray
    page_counts: np.ndarray
    page_overflow_flags: np.ndarray


COMPLETE_GRAPH = Scenario(2, [(0, 1)], 1, [True] * EVENT_COUNT, seed=0)
DENSE_REPLACEMENTS = Scenario(2, [(0, 1)], 1, [True] * 13 + [False] * (EVENT_COUNT - 13), seed=1)
TREE = Scenario(2, [(0, 1)], 0, [True] * EVENT_COUNT, seed=2)


@st.composite
def generate_scenario(draw):
    node_count = draw(st.integers(2, 7))
    edges = draw(st.sets(st.sampled_from(list(combinations(range(node_count), 2)))))
    p = draw(st.sampled_from([0, 0.25, 0.5, 0.875, 1]))
    is_growth = draw(st.lists(st.booleans(), min_size=EVENT_COUNT, max_size=EVENT_COUNT))
    return Scenario(node_count, sorted(edges), p, is_growth, draw(st.integers(0, 2**63)))


SCENARIO_BATCHES = st.lists(generate_scenario(), min_size=3, max_size=3)


def has_overflowed(tables, capacity_name):
    return tables.overflow_flags[...] >> CAPACITY_NAMES.index(capacity_name) & 1 == 1


@cache
def compile_kernel(capacity, isolation):
    """Return a batched function that applies `EVENT_COUNT` events to each replica."""

    def apply_events(refs, p, node_counts, key):
        result, protected_count = refs

        def update_degree_count(degree, change):
            result.degree_counts[degree % MAX_NODES] += change

        def apply_event(step):
            node_count, draw = node_counts[step], key.fold_in(step)
            is_growth = node_counts[step + 1] > node_count
            when(is_growth, lambda: rule.add_node(draw, p))
            when(~is_growth, lambda: rule.replace_node(node_count, draw, p))
            result.page_counts[step] = result.tables.allocated_page_count[...]
            result.page_overflow_flags[step] = jnp.int32(has_overflowed(result.tables, "pages"))

        graph = PagedGraph(result.tables, capacity, update_degree_count)
        rule = UpdateRule(MutableGraph(graph), isolation, protected_count)
        for_range(0, EVENT_COUNT, apply_event)

    return jax.jit(jax.vmap(partial(call_ref_kernel, apply_events)))


def run_kernel(capacity, scenarios, isolation="allow"):
    """Run `scenarios` in one batch, and return a `KernelResult` for each."""
    inputs = []
    for node_count, edge_list, p, is_growth, seed in scenarios:
        edges = np.array(edge_list, int).reshape(-1, 2)
        tables = Tables(*(np.zeros(shape, "int32") for shape in capacity.shapes))
        for name, (indices, values) in pack_edges(edges, node_count, capacity).items():
            getattr(tables, name).flat[indices] = values
        counts = np.bincount(np.bincount(edges.ravel(), minlength=node_count), minlength=MAX_NODES)
        state = KernelResult(tables, counts, *np.zeros((2, EVENT_COUNT), "int32")), 0
        node_counts = np.cumsum([node_count, *is_growth], dtype="int32")
        inputs.append((state, np.float32(p), node_counts, UInt64Pair.from_int(seed)))
    batch = jax.tree.map(lambda *rows: np.stack(rows), *inputs)
    (results, _), _ = jax.device_get(compile_kernel(capacity, isolation)(*batch))
    return [jax.tree.map(lambda x, i=i: x[i], results) for i in range(len(scenarios))]


def iterate_reference(scenario, isolation="allow"):
    """Yield the reference graph after each event. It is one object, updated in place."""
    graph = ReferenceGraph(scenario.node_count, scenario.edges, isolation)
    for step, is_growth in enumerate(scenario.is_growth):
        draw = compute_threefry(scenario.seed, step)
        if is_growth:
            graph.add_node(scenario.p, draw)
        else:
            graph.replace_node(graph.node_count, scenario.p, draw)
        yield graph


def count_overflow_pages(slot_counts, page_width):
    """Return the number of overflow pages that store `slot_counts[node]` slots without gaps."""
    return sum(max(count - 1, 0) // page_width for count in slot_counts)


def assert_matches_reference(result, capacity, scenario, isolation="allow"):
    """Assert that no flag is set, and that the tables store the final reference graph."""
    tables, (*_, graph) = result.tables, iterate_reference(scenario, isolation)
    assert not tables.overflow_flags
    addresses, owners = find_half_edges(tables, capacity)
    reverses = tables.reverse_half_edges[addresses]
    sources, targets = (owners[x // capacity.page_width] for x in (addresses, reverses))
    assert set(reverses) == set(addresses), "a half-edge has no reverse"
    assert (tables.reverse_half_edges[reverses] == addresses).all(), "asymmetric half-edges"
    assert (sources != targets).all(), "a self-loop"
    assert len(set(zip(sources, targets, strict=True))) == len(addresses), "a duplicate edge"
    assert unpack_edges(tables, capacity).tolist() == graph.get_edges()
    assert (tables.node_count, tables.edge_count) == (graph.node_count, len(graph.get_edges()))
    assert (result.degree_counts == np.bincount(graph.degrees, minlength=MAX_NODES)).all()


def assert_allocator_is_consistent(tables, capacity):
    """Assert that addresses are in bounds, and that each overflow page is in exactly one list."""
    first_page, top = capacity.max_nodes, tables.allocated_page_count
    end_page = first_page + capacity.overflow_page_count
    assert np.isin(tables.reverse_half_edges, range(end_page * capacity.page_width)).all()
    assert not (tables.headers[:, OCCUPIED] >> capacity.page_width).any()
    linked_pages = []
    for node in range(capacity.max_nodes):
        page = node
        while (page := page + tables.headers[page, NEXT]) != node:
            assert first_page <= page < end_page and page not in linked_pages
            assert tables.page_owners[page - first_page] == node
            linked_pages.append(page)
    free_pages = (np.arange(first_page, end_page) + tables.free_pages)[top:]
    assert len(linked_pages) == top
    assert sorted([*linked_pages, *free_pages]) == list(range(first_page, end_page))


@pytest.mark.parametrize(
    ("capacity", "isolation"),
    [
        pytest.param(UNPAGED, "allow", marks=pytest.mark.core, id="unpaged-allow"),
        pytest.param(PAGED, "allow", marks=pytest.mark.core, id="paged-allow"),
        pytest.param(PAGED, "redraw", id="paged-redraw"),
        pytest.param(UNPAGED, "skip", id="unpaged-skip"),
    ],
)
@given(SCENARIO_BATCHES)
def test_tables_match_reference_graph(capacity, isolation, scenarios):
    for scenario, result in zip(scenarios, run_kernel(capacity, scenarios, isolation), strict=True):
        assert_matches_reference(result, capacity, scenario, isolation)


@given(SCENARIO_BATCHES)
@example([COMPLETE_GRAPH, TREE, DENSE_REPLACEMENTS])
def test_bin_overflow_flag_is_set_exactly_when_a_degree_exceeds_capacity(scenarios):
    for scenario, result in zip(scenarios, run_kernel(FEW_BINS, scenarios), strict=True):
        *_, graph = iterate_reference(scenario)
        assert not has_overflowed(result.tables, "pages")
        assert has_overflowed(result.tables, "bins") == (graph.peak_degree >= FEW_BINS.bins)
        if not result.tables.overflow_flags:
            assert_matches_reference(result, FEW_BINS, scenario)


@given(SCENARIO_BATCHES)
@example([COMPLETE_GRAPH, TREE, DENSE_REPLACEMENTS])
def test_page_overflow_flag_is_set_exactly_when_demand_exceeds_capacity(scenarios):
    """The demand is the page count of the same run with enough pages.

    An overflow must corrupt neither the allocator nor the other replicas in the batch.
    """
    width, limit = FEW_PAGES.page_width, FEW_PAGES.overflow_page_count
    results = run_kernel(FEW_PAGES, scenarios), run_kernel(MANY_PAGES, scenarios)
    for scenario, result, full_result in zip(scenarios, *results, strict=True):
        assert_matches_reference(full_result, MANY_PAGES, scenario)
        demand = full_result.page_counts
        for page_count, graph in zip(demand, iterate_reference(scenario), strict=True):
            assert page_count == count_overflow_pages(graph.degrees, width)

        expected_flags = np.maximum.accumulate(demand) > limit
        np.testing.assert_array_equal(result.page_overflow_flags, expected_flags)
        assert ((result.page_counts >= 0) & (result.page_counts <= limit)).all()
        assert_allocator_is_consistent(result.tables, FEW_PAGES)
        if not expected_flags[-1]:
            assert_matches_reference(result, FEW_PAGES, scenario)


def test_allocating_the_last_page_does_not_set_the_overflow_flag():
    """The complete graph needs 24 overflow pages of width 4 at 12 nodes, and 26 at 13 nodes."""
    result, *_ = run_kernel(FEW_PAGES, [COMPLETE_GRAPH] * 3)
    node_counts = np.arange(3, 3 + EVENT_COUNT)
    assert result.page_counts[node_counts == 12] == FEW_PAGES.overflow_page_count
    np.testing.assert_array_equal(result.page_overflow_flags, node_counts > 12)
    assert result.page_counts.max() == FEW_PAGES.overflow_page_count
