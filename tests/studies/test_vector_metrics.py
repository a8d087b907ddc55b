"""Metrics that return vectors, whose lengths can depend on the source and on its capacity."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import PMFS, simulate_replicas

import jaxgraph as jg
from jaxgraph.runtime import batches
from jaxgraph.sources.zipf_process import HEAD_SIZE

pytestmark = pytest.mark.usefixtures("disable_xla_optimizations")

SOURCE, EWMA = jg.SwitchingPmf(PMFS[1]), jg.EWMA(0.1)
LENGTHS = {"burn_in": 0, "steps": 200, "every": 50}
OPTIONS = {"replicas": 4, "exact": False, **LENGTHS}
BIAS = {"bias": lambda x, g: x - g}
# Neither is 0 in a bin that no node reaches, so padding with zeros would be wrong.
GRAPH_METRICS = {**BIAS, "cdf": lambda x, g: jnp.cumsum(x)}


@pytest.fixture(autouse=True)
def use_one_batch_size(monkeypatch):
    """Compile each experiment once, for any replica count."""
    monkeypatch.setattr(batches.CompilationGroup, "choose_batch_size", lambda *_: 8)


def test_vector_metric_matches_simulated_runs(tmp_path):
    metrics = {**BIAS, "first": lambda x, g: x[0], "=is_above": lambda x, g: (x > g)[:2]}
    study = jg.sweep(SOURCE, EWMA, metrics=metrics, curve=True, per_replica=True, **OPTIONS)
    runs = simulate_replicas(4, SOURCE, EWMA, **LENGTHS)
    errors = np.moveaxis(runs.estimate - runs.target, 0, -1)
    assert study.bias_replicas.dims == ("step", "bias_entry", "replica")
    np.testing.assert_allclose(study.bias_replicas, errors, atol=1e-6)
    np.testing.assert_allclose(study.bias, errors.mean(-1), atol=1e-6)
    np.testing.assert_allclose(study.bias_se, errors.std(-1, ddof=1) / 2, atol=1e-6)
    np.testing.assert_allclose(study["first"], runs.estimate[..., 0].mean(0), atol=1e-6)
    np.testing.assert_allclose(study["=is_above"], (errors[:, :2] > 0).mean(-1))

    jg.save(study, tmp_path / "study.csv")
    table = pd.read_csv(tmp_path / "study.csv")
    np.testing.assert_allclose(table["bias_se[3]"], study.bias_se.sel(bias_entry=3))
    assert len(table) == 4 and "'=is_above[1]" in table


def test_entry_that_a_source_lacks_is_nan():
    sources = {"short": jg.SwitchingPmf([0.5, 0.5]), "long": SOURCE}
    study = jg.sweep(sources, EWMA, metrics={"square": lambda x, g: (x - g) ** 2}, **OPTIONS)
    assert study.square_se.isnull().values.tolist() == [[False, False, True, True], [False] * 4]
    np.testing.assert_allclose(study.square.sum("square_entry"), study.mse, 1e-6)


@pytest.mark.parametrize("curve", [False, True])
def test_entry_of_a_rarely_observed_value_has_an_infinite_standard_error(curve):
    pmfs = [[0.7, 0.3 - 1e-7, 1e-7, 0], [0.2, 0.8, 0, 0]]
    source = jg.SwitchingPmf(pmfs, jg.MarkovChain([[-1, 1], [1, -1]], 0.1))
    study = jg.sweep(source, EWMA, {"step_size": [0.1, 0.2]}, metrics=BIAS, curve=curve, **OPTIONS)
    assert (np.isinf(study.bias_se) == (study.bias_entry == 2)).all()
    assert np.isfinite(study.mse_se).all()


def test_entry_of_an_improbable_value_is_reliable_after_enough_observations():
    source = jg.SwitchingPmf([0.5, 0.495, 0.005])
    options = OPTIONS | {"steps": 4000, "every": 10}
    assert np.isfinite(jg.sweep(source, EWMA, metrics=BIAS, **options).bias_se).all()


def test_constant_entry_has_an_infinite_standard_error_if_the_pmf_is_unknown():
    star = pd.DataFrame({"source": 0, "target": range(1, 201)})
    study = jg.sweep(jg.RecordedNetwork(jg.read_edges(star)), EWMA, metrics=BIAS, **OPTIONS)
    assert study.bias[200] < 0 and np.isinf(study.bias_se[200]) and np.isfinite(study.bias_se[1])


def test_graphs_share_the_largest_bin_count():
    model = jg.DuplicationDeletion(0.5, 0.5, nodes=6)
    study = jg.sweep(model, EWMA, {"nodes": [6, 9]}, metrics=GRAPH_METRICS, **OPTIONS)
    alone = jg.sweep(model, EWMA, metrics=GRAPH_METRICS, **OPTIONS)
    np.testing.assert_allclose(study.bias.sel(nodes=6), np.pad(alone.bias, (0, 3)), atol=1e-6)
    np.testing.assert_allclose(study.cdf.sel(nodes=6, cdf_entry=[5, 6, 7, 8]), 1, 1e-6)


def test_overflow_after_finished_replicas_gives_the_full_capacity_result(tmp_path):
    undersized = jg.DuplicationDeletion(0.3, 0.5, nodes=12, max_degree=5)
    options = OPTIONS | {"metrics": GRAPH_METRICS, "steps": 10, "every": 5, "replicas": 1}
    path = tmp_path / "study.nc"
    first = jg.sweep(undersized, EWMA, checkpoint=path, **options)
    assert first.sizes["bias_entry"] == 6

    for replica_count in 200, 232:  # the second call resumes with the grown capacity
        options["replicas"] = replica_count
        study = jg.sweep(undersized, EWMA, checkpoint=path, **options)
        expected = jg.sweep(replace(undersized, max_degree=11), EWMA, **options)
        xr.testing.assert_allclose(study, expected, atol=1e-7)
    assert study.sizes["bias_entry"] == 12 and jg.load(path).identical(study)

    other_seed = jg.sweep(undersized, EWMA, **options | {"replicas": 1, "seed": 1})
    merged = jg.merge([other_seed, study])
    np.testing.assert_allclose(merged.bias[:6], (other_seed.bias + 232 * study.bias) / 233)
    assert merged.bias.isnull().values.tolist() == [False] * 6 + [True] * 6


def test_zipf_entries_are_those_that_all_replicas_share():
    study = jg.sweep(jg.SwitchingZipf(2), EWMA, metrics={"target": lambda x, g: g}, **OPTIONS)
    expected = 6 / np.pi**2 / np.arange(1, HEAD_SIZE) ** 2
    np.testing.assert_allclose(study["target"][1:], expected, 1e-5)


@pytest.mark.parametrize(
    ("metric", "message"),
    [
        (jnp.outer, r"returns shape \(4, 4\): it must return a scalar or a vector"),
        (lambda x, g: x[:0], r"returns shape \(0,\)"),
        (lambda x, g: None, "returns shape None"),
        (lambda x, g: "text", "returns 'text': it must return a scalar or a vector"),
        (lambda x, g: 1j * x, "returns complex numbers"),
    ],
)
def test_invalid_metric_raises(metric, message):
    with pytest.raises(ValueError, match=message):
        jg.sweep(SOURCE, EWMA, metrics={"a": metric})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metrics": {"has_infinite_variance": jnp.dot}}, "is a name in use"),
        ({"replicas": [2, 3]}, r"has shape \(2,\): pass an integer\.$"),
        ({"progress": "no"}, "progress='no'"),
    ],
)
def test_invalid_option_raises(options, message):
    with pytest.raises(ValueError, match=message):
        jg.sweep(SOURCE, EWMA, **OPTIONS | options)
