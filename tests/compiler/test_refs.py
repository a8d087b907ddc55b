"""Reads and writes of Refs by arrays of indices and by dynamic slices, compared with NumPy."""

from functools import partial

import jax
import numpy as np
import pytest

from jaxgraph.compiler import call_ref_kernel

pytestmark = pytest.mark.core

ALL = slice(None)
INDEXERS = [
    lambda i, start, make_slice: (i,),
    lambda i, start, make_slice: (i, 2),
    lambda i, start, make_slice: (ALL, i, start),
    lambda i, start, make_slice: (i, ALL, i),
    lambda i, start, make_slice: (start, slice(1, 5, 2), i),
    lambda i, start, make_slice: (i[:, None], i[None, :2]),
    lambda i, start, make_slice: (make_slice(start, 2), 1),
    lambda i, start, make_slice: (1, make_slice(start, 3), i),
]


def swap_slices(table, indices, start, make_slice):
    """Return the slice of each indexer, and replace it with a function of itself."""
    slices = []
    for build_index in INDEXERS:
        index = build_index(indices[...], start, make_slice)
        slices.append(table[index] + 0)
        table[index] = 3 * slices[-1] % 101
    return slices


def test_indexing_matches_numpy(backend):
    rng = np.random.default_rng(0)
    tables, starts = rng.integers(0, 101, (6, 4, 5, 6), "int32"), rng.integers(0, 3, 6, "int32")
    indices = np.int32([rng.permutation(4)[:3] for _ in starts])
    run = partial(call_ref_kernel, lambda *refs: swap_slices(*refs, jax.ds))
    actual = jax.tree.map(np.array, jax.vmap(run)(tables, indices, starts))
    for row, (table, *arguments) in enumerate(zip(tables, indices, starts, strict=True)):
        expected = table, swap_slices(table, *arguments, lambda start, n: slice(start, start + n))
        jax.tree.map(
            lambda x, y, row=row: np.testing.assert_array_equal(x[row], y), actual, expected
        )


def test_indices_out_of_range_stay_within_the_replica(backend):
    def mark_elements(row, indices, start):
        row[jax.ds(start, 2)] = np.int32([1, 1])
        row[indices[...]] = np.int32([2])

    arguments = np.zeros((3, 4), "int32"), np.int32([[0], [99], [-9]]), np.int32([1, 99, -9])
    rows, _ = jax.vmap(partial(call_ref_kernel, mark_elements))(*arguments)
    assert rows.tolist() == [[2, 1, 1, 0], [0, 0, 1, 2], [1, 1, 0, 2]]


def test_an_empty_ref_can_be_a_temporary_or_several_outputs(backend):
    def fill_refs(_, value):
        output, temporary = (jax.empty_ref(jax.ShapeDtypeStruct([40], "int32")) for _ in range(2))
        temporary[...] = value + np.arange(40, dtype="int32")
        output[...] = temporary[...][::-1]
        result = jax.freeze(output)
        return result, result[::-1], result

    _, actual = jax.vmap(partial(call_ref_kernel, fill_refs, None))(np.int32([0, 100]))
    ascending = np.arange(40) + np.array([[0], [100]])
    np.testing.assert_array_equal(actual, [ascending[:, ::-1], ascending, ascending[:, ::-1]])
