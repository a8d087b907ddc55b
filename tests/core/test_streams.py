"""Counter-based random draws and categorical sampling."""

from functools import partial

import jax
import numpy as np
import pytest
import reference_graph
from helpers import assert_mean
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import kstest

from jaxgraph.cli.device import THREEFRY_TEST_VECTORS
from jaxgraph.compiler import vectorize
from jaxgraph.core.categorical import Categorical
from jaxgraph.core.streams import UInt64Pair

pytestmark = pytest.mark.core
UINT64_VALUES = st.integers(0, 2**64 - 1)


def to_int(pair):
    return int(pair.high) << 32 | int(pair.low)


@pytest.mark.parametrize(("key", "position", "expected"), THREEFRY_TEST_VECTORS)
def test_threefry_matches_the_published_test_vectors(key, position, expected):
    draw = jax.jit(UInt64Pair.fold_in)(UInt64Pair.from_int(key), UInt64Pair.from_int(position))
    assert to_int(draw) == expected
    assert reference_graph.compute_threefry(key, position) == expected


@given(UINT64_VALUES, st.integers(1, 2**31 - 1))
def test_bounded_int_and_unused_bits_are_the_halves_of_the_product(bits, count):
    bounded = jax.jit(UInt64Pair.to_bounded_int)(UInt64Pair.from_int(bits), count)
    unused_bits = jax.jit(UInt64Pair.get_unused_bits)(UInt64Pair.from_int(bits), count)
    assert (int(bounded), to_int(unused_bits)) == divmod(bits * count, 2**64)


@given(UINT64_VALUES, st.integers(0, 2**31 - 1))
def test_add_carries_into_the_high_half(start, count):
    total = jax.jit(UInt64Pair.add)(UInt64Pair.from_int(start), count)
    assert to_int(total) == (start + count) % 2**64


@pytest.mark.parametrize("probability", [1e-12, 1e-9, 1e-7, 0.3])
def test_uniform_resolves_small_probabilities(probability):
    below, above = (
        UInt64Pair.from_int(int(probability * factor * 2**64)).to_uniform()
        for factor in (0.99999, 1.00001)
    )
    assert below < np.float32(probability) <= above


def test_uniform_is_below_one():
    assert UInt64Pair.from_int(2**64 - 1).to_uniform() < 1


def test_categorical_preserves_small_probabilities():
    pmf = np.array([0.5, 1e-12, 0, 0.5 - 1e-6, 1e-6])
    table = Categorical.from_probabilities(pmf)
    interval_widths = np.diff(np.asarray(table.cdf, float), prepend=0)[np.argsort(table.outcomes)]
    np.testing.assert_allclose(interval_widths, pmf, rtol=2e-6)
    assert table.sample(0, np.float32(0)) == 1


def test_normal_draws_are_normally_distributed():
    draws = np.array(UInt64Pair.from_int(1).fold_in(np.arange(4_000_000)).to_normal(), float)
    assert kstest(draws, "norm").pvalue > 0.001
    assert_mean(draws[:, None] ** [2, 4], [1, 3], max_relative_margin=0.01)


def test_keys_give_the_same_samples_in_a_kernel():
    def draw_samples(key):
        first_key, second_key = jax.random.split(jax.random.fold_in(key, 7))
        bits = [
            jax.random.bits(first_key, (2, 3), dtype) for dtype in ("uint8", "uint16", "uint32")
        ]
        return bits, jax.random.normal(second_key), jax.random.permutation(key, 5)

    for function in draw_samples, lambda key: jax.random.poisson(key, 9.0, (4,)):
        keys = UInt64Pair.from_int(2**40 + 5).fold_in(np.arange(3))
        actual = vectorize(lambda key, function=function: function(key.to_key()), keys)
        expected = jax.vmap(function)(keys.to_key())
        jax.tree.map(partial(np.testing.assert_allclose, rtol=1e-6), actual, expected)
