"""The arguments and results of `sweep`, on a source that compiles quickly."""

import json
import signal
import subprocess
import sys
import time
from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import oracle
import pytest
import xarray as xr
from helpers import PMFS, THREE_STATE_GENERATOR, TWO_STATE_GENERATOR, record_replica_bytes

import jaxgraph as jg
from jaxgraph.runtime import stacking
from jaxgraph.studies.grid import Grid

SOURCE, EWMA = jg.SwitchingPmf(PMFS, jg.MarkovChain(THREE_STATE_GENERATOR, 0.01)), jg.EWMA(0.1)
SHORT_RUN = {"replicas": 4, "burn_in": 200, "steps": 200, "every": 50}


@jg.component
class CustomEWMA:
    """The EWMA as a user-defined tracker, with no block form."""

    step_size: float

    def init(self, like, key):
        return like.at[1].set(1)

    def update(self, state, observation):
        return ((1 - self.step_size) * state).at[observation].add(self.step_size)

    def estimate(self, state):
        return state


@pytest.mark.core
def test_named_trackers_get_the_same_observations():
    trackers = {"block": EWMA, "custom": CustomEWMA(0.1)}
    study = jg.sweep(SOURCE, trackers, {"step_size": [0.01, 1]}, per_replica=True, **SHORT_RUN)
    assert study.mse_replicas.dims == ("step_size", "tracker", "replica")
    np.testing.assert_allclose(*study.mse_replicas.transpose("tracker", ...), rtol=1e-5)
    np.testing.assert_allclose(study.mse, study.mse_replicas.mean("replica"))
    np.testing.assert_allclose(study.mse_se, study.mse_replicas.std("replica", ddof=1) / 2)
    assert study.mse_exact.isnull().all("step_size").values.tolist() == [False, True]
    assert "CustomEWMA" in study.mse_exact.missing


@pytest.mark.parametrize(
    "values", [([0.1, 0.2], [0.01, 0.04]), [(0.1, 0.01), (0.2, 0.04)]], ids=["by name", "by point"]
)
def test_parameters_vary_together(values):
    study = jg.sweep(SOURCE, EWMA, {("step_size", "rho"): values}, **SHORT_RUN)
    source = jg.SwitchingPmf(PMFS, jg.MarkovChain(THREE_STATE_GENERATOR, 0.04))
    single_cell = jg.sweep(source, jg.EWMA(0.2), **SHORT_RUN)
    assert study.rho.values.tolist() == [0.01, 0.04]
    np.testing.assert_allclose(study.mse.sel(step_size=0.2), single_cell.mse, rtol=1e-6)


def test_over_varies_an_entry_a_vector_and_a_static_size():
    chain = jg.MarkovChain(TWO_STATE_GENERATOR, 0.01)
    model = jg.DuplicationDeletion([0.1, 0.2], 0.5, nodes=6, chain=chain)
    options = {**SHORT_RUN, "exact": False}
    by_entry = jg.sweep(model, EWMA, {"nodes": [6, 9], "p[1]": [0.3, 0.6]}, **options)
    by_row = jg.sweep(replace(model, nodes=9), EWMA, {"p": [[0.1, 0.3], [0.1, 0.6]]}, **options)
    np.testing.assert_allclose(by_entry.mse.sel(nodes=9), by_row.mse, rtol=1e-6)
    assert len(np.unique(by_entry.mse)) == 4


def test_custom_metrics_are_averaged():
    metrics = {"twice": lambda x, g: 2 * ((x - g) ** 2).sum(), "mass": lambda x, _: jnp.sum(x)}
    study = jg.sweep(SOURCE, EWMA, metrics=metrics, **SHORT_RUN)
    expected = [2 * study.mse, 2 * study.mse_se]
    np.testing.assert_allclose([study.twice, study.twice_se], expected, 1e-5)
    np.testing.assert_allclose(study.mass, 1, rtol=1e-6)


def test_curve_averages_to_the_time_mean():
    curve, mean = (jg.sweep(SOURCE, EWMA, curve=flag, **SHORT_RUN) for flag in (True, False))
    assert curve.step.values.tolist() == [250, 300, 350, 400]
    np.testing.assert_allclose(curve.mse.mean(), mean.mse, rtol=1e-6)


def test_provenance_round_trips_through_netcdf(tmp_path):
    study = jg.sweep(SOURCE, EWMA, {"rho": [0.1, 0.2]}, seed=2**64 - 1, **SHORT_RUN)
    study.to_netcdf(tmp_path / "study.nc")
    loaded = xr.load_dataset(tmp_path / "study.nc")
    assert loaded.identical(study) and int(loaded.seed) == 2**64 - 1 and loaded.target == "regime"
    assert json.loads(loaded.model)["pmfs"] == PMFS.tolist()
    assert json.loads(loaded.versions)["jaxgraph"] == jg.__version__


def test_default_lengths_follow_the_slowest_relaxation_time():
    study = jg.sweep(SOURCE, EWMA, {"step_size": [0.002, 0.1]}, replicas=5)
    assert (study.burn_in, study.steps, study.every) == (5000, 10_000, 100)
    expected = oracle.compute_ewma_mse(PMFS, THREE_STATE_GENERATOR, 0.002, 0.01)
    np.testing.assert_allclose(study.mse_exact[0], expected)


def test_replica_memory_is_independent_of_steps(monkeypatch):
    sizes = record_replica_bytes(monkeypatch)
    for steps in 10**4, 10**6:
        jg.sweep(SOURCE, EWMA, **SHORT_RUN | {"steps": steps})
    assert sizes[0] == sizes[1]


def test_sigint_stops_a_long_run():
    script = """
import signal, jaxgraph as jg
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
jg.sweep(jg.SwitchingPmf([0.5, 0.5]), jg.EWMA(0.1), steps=1e12)
"""
    with subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.PIPE) as process:
        try:
            assert b"<" in process.stderr.read(300), "the progress bar shows the remaining time"
            time.sleep(1)
            process.send_signal(signal.SIGINT)
            assert b"KeyboardInterrupt" in process.communicate(timeout=60)[1]
        finally:
            process.kill()


def test_float_entry_in_an_integer_array_is_not_truncated():
    @jg.component
    class Weighted:
        weights: np.ndarray

    trackers = {"custom": Weighted(np.array([1, 1]))}
    (point,) = Grid(SOURCE, trackers, {"weights[0]": [0.5]}).points
    assert point.trackers[0].get_original().weights.tolist() == [0.5, 1]


def test_numpy_booleans_are_valid_flags():
    study = jg.sweep(SOURCE, EWMA, exact=np.False_, curve=np.False_, **SHORT_RUN)
    assert "mse_exact" not in study and not study.mse.dims


def test_new_parameter_values_do_not_recompile():
    def count_programs_after_sweep(p, rho, step_size, **options):
        chain = jg.MarkovChain(TWO_STATE_GENERATOR, rho)
        model = jg.DuplicationDeletion([p, 0.3], p, nodes=20, chain=chain)
        jg.sweep(model, jg.EWMA(step_size), exact=False, **SHORT_RUN | options)
        return stacking.advance_batch._cache_size()

    program_count = count_programs_after_sweep(0.1, 0.01, 0.1)
    assert count_programs_after_sweep(0.15, 0.02, 0.3, seed=1, burn_in=150) == program_count
