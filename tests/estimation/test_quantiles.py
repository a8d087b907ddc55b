"""Quantiles of the squared error, and the coverage of their intervals."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import PMFS, THREE_STATE_GENERATOR, assert_agrees, record_replica_bytes
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter
from scipy.stats import chi2

import jaxgraph as jg
from jaxgraph.estimation.histogram import CdfAccumulator, find_bins, get_upper_edges
from jaxgraph.estimation.quantiles import estimate_quantile
from jaxgraph.runtime import batches

pytestmark = pytest.mark.usefixtures("disable_xla_optimizations")

SOURCE, EWMA = jg.SwitchingPmf(PMFS, jg.MarkovChain(THREE_STATE_GENERATOR, 0.01)), jg.EWMA(0.1)
LEVELS, LENGTHS = [0.5, 0.95], {"burn_in": 100, "steps": 200, "every": 5}
OPTIONS = {"quantiles": LEVELS, "replicas": 32, "exact": False, **LENGTHS}
RESOLUTION = 1 / 64  # the largest relative width of a bin


@pytest.fixture(autouse=True)
def use_one_batch_size(monkeypatch):
    """Compile each experiment once, for any replica count."""
    monkeypatch.setattr(batches.CompilationGroup, "choose_batch_size", lambda *_: 8)


def run_curve(source=SOURCE, tracker=EWMA, **options):
    """Return a study whose `mse_replicas` has every squared error."""
    return jg.sweep(source, tracker, curve=True, per_replica=True, **OPTIONS | options)


def compute_sample_quantiles(errors, axis=None):
    return np.moveaxis(np.quantile(errors, LEVELS, axis, method="inverted_cdf"), 0, -1)


def estimate_from_errors(errors, level):
    """Return `estimate_quantile` for float32 `errors[replica, cell, measurement]`."""
    replica_count, cell_count, measurement_count = errors.shape
    accumulator = CdfAccumulator((cell_count,), measurement_count, {})
    for replica_errors in errors:
        bins = find_bins(replica_errors)
        counts = np.zeros((1, cell_count, bins.max() + 1), np.uint8)
        np.add.at(counts, (0, np.c_[:cell_count], bins), 1)
        accumulator.add_histograms(counts, np.float32)
    edges = accumulator.edges
    return estimate_quantile(edges, *accumulator.compute_cdf(edges), replica_count, level)


@given(st.floats(2.0**-120, 2.0**120, width=32), st.sampled_from([np.float32, np.float64]))
def test_bin_contains_its_value(value, dtype):
    index = find_bins(np.array(value, dtype))
    lower, upper = get_upper_edges(np.array([index - 1, index]), dtype)
    assert lower < value <= upper <= lower * (1 + RESOLUTION)


@pytest.mark.parametrize("array", [np.array, jnp.array])
def test_zero_and_nonfinite_errors_get_the_outer_bins(array):
    errors = array([0, np.inf, np.nan, -np.nan])
    edges = get_upper_edges(np.array(find_bins(errors)), errors.dtype)
    assert edges.tolist() == [0, np.inf, np.inf, np.inf]


@given(
    st.lists(st.sampled_from([0, 1e-30, 0.3, 0.5, 7, np.inf]), min_size=2, max_size=50),
    st.floats(0.01, 0.99),
)
def test_interval_contains_the_quantile_of_a_discrete_distribution(values, level):
    """All replicas are equal, so the interval has only the error of the interpolation."""
    errors = np.tile(np.float32(values), (3, 1, 1))
    (estimate,), (lower,), (upper,) = estimate_from_errors(errors, level)
    expected = np.quantile(errors, level, method="inverted_cdf")
    assert lower <= expected <= upper and estimate == pytest.approx(expected, RESOLUTION, 0)


def test_intervals_cover_with_dependent_measurements():
    """Each cell is a study of an AR(1) process. Assuming independence would cover about 50%."""
    study_count, correlation = 1000, 0.9
    noise = np.random.default_rng(0).normal(size=(32, study_count, 260))
    errors = lfilter([(1 - correlation**2) ** 0.5], [1, -correlation], noise)[..., 60:] ** 2
    _, lower, upper = estimate_from_errors(errors.astype(np.float32), 0.9)
    coverage = np.mean((lower <= chi2.ppf(0.9, 1)) & (chi2.ppf(0.9, 1) <= upper))
    assert_agrees(coverage, (0.95 * 0.05 / study_count) ** 0.5, 0.95, max_relative_margin=0.03)


@pytest.mark.core
def test_quantiles_match_the_sample_quantiles():
    trackers = {"fast": jg.EWMA(0.5), "window": jg.SlidingWindow(4), "slow": EWMA}
    study, curve = jg.sweep(SOURCE, trackers, **OPTIONS), run_curve(tracker=trackers)
    assert curve.squared_error_quantile.dims == ("tracker", "step", "quantile")
    for result, axis in (study, (1, 2)), (curve, 2):
        expected = compute_sample_quantiles(curve.mse_replicas.values, axis)
        np.testing.assert_allclose(result.squared_error_quantile, expected, RESOLUTION)
    assert np.isinf(curve.squared_error_upper.sel(quantile=0.95)).all(), "32 replicas are too few"


def test_quantiles_of_errors_beyond_float32():
    source, tracker = jg.Regression([[1e-24]], noise_variance=1e-50), jg.LMS(0.1)
    study = jg.sweep(source, tracker, **OPTIONS)
    curve = run_curve(source, tracker)
    assert study.precision == "float64"
    expected = compute_sample_quantiles(curve.mse_replicas)
    np.testing.assert_allclose(study.squared_error_quantile, expected, RESOLUTION)


def test_quantiles_resume_save_and_merge(tmp_path):
    path = tmp_path / "study.nc"
    jg.sweep(SOURCE, EWMA, checkpoint=path, **OPTIONS)
    study = jg.sweep(SOURCE, EWMA, checkpoint=path, **OPTIONS | {"replicas": 64})
    xr.testing.assert_allclose(study, jg.sweep(SOURCE, EWMA, **OPTIONS | {"replicas": 64}))
    assert jg.load(path).identical(study)
    xr.testing.assert_allclose(jg.sweep(**jg.recipe(study, exact=False)), study)
    with pytest.raises(ValueError, match=r"options.quantiles\[1\] is 0.95, not 0.9"):
        jg.sweep(SOURCE, EWMA, checkpoint=path, **OPTIONS | {"quantiles": [0.5, 0.9]})
    jg.save(study, tmp_path / "study.csv")
    table = pd.read_csv(tmp_path / "study.csv")
    assert table["squared_error_upper[0.95]"][0] == pytest.approx(
        study.squared_error_upper[1].item()
    )
    assert not table.filter(like="cdf").size

    other = jg.sweep(SOURCE, EWMA, **OPTIONS | {"seed": 1, "replicas": 1})
    assert other.squared_error_lower.isnull().all()
    assert len(other.squared_error) < len(study.squared_error)
    merged = jg.merge([other, path])
    curves = run_curve(replicas=64), run_curve(seed=1, replicas=1)
    errors = np.concatenate([x.mse_replicas.T for x in curves], dtype=np.float32)[:, None]
    expected = np.hstack([estimate_from_errors(errors, level) for level in LEVELS])
    actual = [merged[f"squared_error_{name}"] for name in ("quantile", "lower", "upper")]
    np.testing.assert_allclose(actual, expected, 1e-6)


def test_histogram_memory_is_independent_of_steps(monkeypatch):
    sizes = record_replica_bytes(monkeypatch)
    for steps in 10**4, 10**6:
        jg.sweep(SOURCE, EWMA, **OPTIONS | {"steps": steps, "replicas": 1})
    assert sizes[0] == sizes[1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"quantiles": [0.5, 95]}, r"quantiles=\[0.5, 95.0\] is outside \(0, 1\)"),
        ({"quantiles": []}, r"quantiles=\[\] has shape"),
        ({"metrics": {"quantile": min}}, "metrics='quantile' is a name in use"),
        ({"steps": 2**33, "every": 1}, "every=1 gives too many measurements .* pass 3 or more"),
    ],
)
def test_invalid_quantiles_raise(options, message):
    with pytest.raises(ValueError, match=message):
        jg.sweep(SOURCE, EWMA, **OPTIONS | options)
