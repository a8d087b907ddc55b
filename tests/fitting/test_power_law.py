"""The power-law fit, against an exhaustive search with SciPy."""

import networkx as nx
import numpy as np
import pytest
from helpers import assert_mean
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize_scalar
from scipy.special import zeta

import jaxgraph as jg
from jaxgraph.fitting.power_law import _generate_resamples
from jaxgraph.fitting.samples import Sample


def fit_reference(values, x_min):
    """Return the Kolmogorov-Smirnov distance and the maximum-likelihood exponent."""
    tail = np.sort(values[values >= x_min])
    exponent = minimize_scalar(
        lambda a: a * np.log(tail).mean() + np.log(zeta(a, x_min)),
        bounds=(1.001, 150),
        options={"xatol": 1e-9},
    ).x
    support = np.arange(x_min, tail[-1] + 2)
    empirical = 1 - tail.searchsorted(support) / len(tail)
    return abs(empirical - zeta(exponent, support) / zeta(exponent, x_min)).max(), exponent


@pytest.mark.core
@settings(max_examples=20)
@given(st.lists(st.integers(1, 30), max_size=60))
def test_the_fit_matches_an_exhaustive_search(values):
    values = np.array([*values, 2, 9])
    fit = jg.fit_power_law(values)
    min_distance = min(fit_reference(values, x_min)[0] for x_min in np.unique(values)[:-1])
    np.testing.assert_allclose(fit.distance, min_distance, atol=1e-5)
    for result in fit, jg.fit_power_law(values, x_min=1):
        np.testing.assert_allclose(
            [result.distance, result.exponent], fit_reference(values, result.x_min), 1e-4
        )
        assert result.tail == (values >= result.x_min).sum()


def test_the_standard_error_matches_the_standard_deviation_of_the_exponent():
    fit = jg.fit_power_law(np.random.default_rng(0).zipf(2.5, (4000, 1000)), x_min=1)
    assert_mean((fit.exponent - 2.5) / fit.exponent_se + 1, 1, max_relative_margin=0.1)
    assert_mean(((fit.exponent - 2.5) / fit.exponent_se) ** 2, 1, max_relative_margin=0.1)


def test_a_batch_matches_its_individual_samples():
    values = np.random.default_rng(0).zipf(2.5, (2, 3, 200))
    values[0, 0] = 4
    fit, last = jg.fit_power_law(values), jg.fit_power_law(values[1, 2])
    assert np.isnan(fit.exponent).tolist() == [[True, False, False], [False] * 3]
    np.testing.assert_allclose([fit.exponent[1, 2], fit.x_min[1, 2]], [last.exponent, last.x_min])


def test_resamples_follow_the_data_below_x_min_and_the_power_law_above():
    sample = Sample(np.array([1.0, 2, 5]), np.array([3000, 1000, 6000]))
    resamples, values = (
        _generate_resamples(sample, 1.3, 5, np.random.default_rng(0)),
        np.array([2, 5, 6, 2000, 1e6]),
    )
    exact = np.r_[0.7, 0.6 * zeta(1.3, values[1:]) / zeta(1.3, 5)]
    assert_mean([next(resamples).compute_survival(values) / exact for _ in range(400)], 1)


def test_p_values_are_uniform_for_a_power_law_and_small_otherwise():
    rng = np.random.default_rng(0)
    p_values = jg.fit_power_law(rng.zipf(2.5, (100, 300)), bootstrap=20).p_value
    assert_mean(p_values, 0.5, max_relative_margin=0.25)
    fit = jg.fit_power_law(rng.geometric(0.3, 2000), x_min=1, bootstrap=100)
    assert fit.p_value == 0 and "does not fit" in str(fit)


def test_a_graph_is_read_as_simple_and_undirected():
    graph = nx.barabasi_albert_graph(100, 2, seed=0)
    multigraph = nx.MultiDiGraph([*graph.edges, *list(graph.edges)[:9], (0, 0)])
    inputs = graph, multigraph, nx.to_pandas_edgelist(graph), graph.degree
    assert len({jg.fit_power_law(graph).exponent for graph in inputs}) == 1


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        ([], {}, r"values=\[\]"),
        ([3, 3, 0], {}, "is all equal"),
        (nx.empty_graph(3), {}, "is all equal or empty"),
        ([1, 2, 3], {"x_min": 3}, "from 3 up"),
        ([1, 2.5], {}, "not counts"),
        ([1, -2], {}, "is negative"),
        ([1, np.nan], {}, "is not finite"),
        (np.arange(2**17 + 2), {}, "exceeds the limit"),
        (np.broadcast_to(1, 10**10), {}, "exceeds the limit"),
    ],
)
def test_invalid_values_raise(values, options, message):
    with pytest.raises(ValueError, match=message):
        jg.fit_power_law(values, **options)
