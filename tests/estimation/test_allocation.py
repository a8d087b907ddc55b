"""With `rtol`, each grid point gets the replicas that it needs."""

from types import SimpleNamespace

import numpy as np
import pytest
import xarray as xr
from helpers import PMFS, THREE_STATE_GENERATOR
from hypothesis import given
from hypothesis import strategies as st

import jaxgraph as jg
from jaxgraph.io import checkpoint
from jaxgraph.runtime.batches import CompilationGroup

pytestmark = pytest.mark.usefixtures("disable_xla_optimizations")

SOURCE, EWMA = jg.SwitchingPmf(PMFS, jg.MarkovChain(THREE_STATE_GENERATOR, 0.01)), jg.EWMA(0.1)
OVER = {"step_size": [0.1, 0.3], "rho": [0.002, 0.2, 0.01]}
LENGTHS = {"burn_in": 100, "steps": 400, "every": 5, "exact": False}


def run_sweep(**options):
    return jg.sweep(SOURCE, EWMA, **{"over": OVER, "replicas": 32, **LENGTHS} | options)


@pytest.fixture(scope="module")
def study():
    return run_sweep(rtol=0.02)


def test_each_point_gets_the_replicas_of_its_own_sweep(study):
    counts = study.replica_count
    assert counts.dims == ("rho",) and study.replicas == counts.max() > 4 * counts.min()
    assert study.rtol_met and (study.mse_se <= 0.02 * study.mse).all()
    for rho in OVER["rho"]:
        expected = run_sweep(rtol=0.02, over=OVER | {"rho": [rho]})
        xr.testing.assert_allclose(study.sel(rho=[rho]), expected)


def test_replica_counts_reproduce_the_study(study):
    xr.testing.assert_allclose(run_sweep(replicas=study.replica_count), study)
    xr.testing.assert_allclose(jg.sweep(**jg.recipe(study, exact=False)), study)
    with pytest.raises(ValueError, match=r"pass an integer, or an array of shape \(3,\) over"):
        run_sweep(replicas=[4, 8])
    with pytest.raises(ValueError, match="replicas=0 is not allowed"):
        run_sweep(replicas=[4, 0, 8])


def test_per_replica_gives_all_points_one_count():
    study = run_sweep(rtol=0.05, per_replica=True)
    assert (study.replica_count == study.sizes["replica"]).all() and study.replicas > 32
    np.testing.assert_allclose(study.mse, study.mse_replicas.values.mean(-1))


def test_interrupted_round_resumes_to_an_identical_result(study, tmp_path, monkeypatch):
    def save_and_interrupt(self, study, progress):
        save(self, study, progress)
        if 40 < progress.sums[0]["xx"][0, 0, 0] < progress.replicas[0].stop:
            raise KeyboardInterrupt

    path, save = tmp_path / "study.nc", checkpoint.Checkpoint.save
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(checkpoint.Checkpoint, "is_save_due", lambda _: True)
        patch.setattr(checkpoint.Checkpoint, "save", save_and_interrupt)
        run_sweep(rtol=0.02, checkpoint=path)
    assert run_sweep(rtol=0.02, checkpoint=path).identical(study)
    assert jg.load(path).identical(study)
    with pytest.raises(ValueError, match=f"already has {study.replicas:,} replicas"):
        run_sweep(replicas=study.replicas - 1, checkpoint=path)
    extended = run_sweep(replicas=study.replicas, checkpoint=path)
    xr.testing.assert_allclose(extended, run_sweep(replicas=study.replicas))


def test_merge_weights_each_point_by_its_count(study):
    other = run_sweep(seed=1)
    merged, counts = jg.merge([other, study]), study.replica_count
    assert merged.replica_count.equals(counts + 32) and merged.replicas == study.replicas + 32
    xr.testing.assert_allclose(merged.mse, (study.mse * counts + other.mse * 32) / (counts + 32))


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9)), min_size=1), st.integers(1, 9))
def test_batches_cover_each_points_range_once(bounds, size):
    ranges = [range(*sorted(x)) for x in bounds]
    group = SimpleNamespace(points=np.arange(0, len(ranges), 2))
    batches = list(CompilationGroup.split_into_batches(group, ranges, size))
    runs = [run for batch in batches for run in zip(batch.points, batch.replicas, strict=True)]
    assert runs == [(point, replica) for point in group.points for replica in ranges[point]]
    assert len({batch.name for batch in batches}) == len(batches) == -(-len(runs) // size)
