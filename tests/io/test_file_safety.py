"""Study files under concurrent access, failed writes and names that netCDF does not allow."""

import os
import subprocess
import sys

import h5py
import pytest
import xarray as xr
from helpers import PMFS

import jaxgraph as jg
from jaxgraph.io import checkpoint

pytestmark = pytest.mark.core

SWEEP_CALL = "jg.sweep(jg.SwitchingPmf({pmf}), jg.EWMA(0.1), replicas=8, checkpoint={path!r})"


def run_sweep(**options):
    return jg.sweep(jg.SwitchingPmf(PMFS[0]), jg.EWMA(0.1), **{"replicas": 4} | options)


def run_python(script):
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)


@pytest.fixture
def path(tmp_path):
    """The path of a finished checkpoint."""
    run_sweep(checkpoint=tmp_path / "study.nc")
    return tmp_path / "study.nc"


def test_second_writer_raises_while_a_sweep_runs(path, monkeypatch):
    results, save = [], checkpoint.Checkpoint.save
    script = "import jaxgraph as jg\n" + SWEEP_CALL.format(pmf=PMFS[0].tolist(), path=str(path))

    def save_and_start_second_process(*arguments, is_final=False):
        save(*arguments, is_final=is_final)
        if not is_final:
            results.append(run_python(script))
            with pytest.raises(ValueError, match="is in use by another sweep"):
                jg.save(jg.load(path), path)

    monkeypatch.setattr(checkpoint.Checkpoint, "save", save_and_start_second_process)
    study = run_sweep(checkpoint=path, replicas=6)
    assert "is in use by another sweep" in results[0].stderr
    assert jg.load(path).identical(study) and [*path.parent.iterdir()] == [path]


@pytest.mark.skipif(sys.platform == "win32", reason="needs RLIMIT_FSIZE")
def test_failed_write_raises_and_keeps_the_last_file(path):
    content = path.read_bytes()
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))"
    statement = SWEEP_CALL.format(pmf=PMFS[0].tolist(), path=str(path))
    result = run_python(f"import jaxgraph as jg\n{limit}\n{statement}")
    assert result.returncode == 1 and "File too large, so any earlier version" in result.stderr
    assert path.read_bytes() == content and [*path.parent.iterdir()] == [path]


def test_any_name_can_be_stored(tmp_path):
    metrics = dict.fromkeys(["L1/2", "L1%2F2", "total variation", "é", "."], lambda x, g: x[0])
    over = {("a/b.step_size", "my ewma.step_size"): ([0.1, 0.2], [0.3, 0.4])}
    trackers, path = dict.fromkeys(["a/b", "my ewma"], jg.EWMA(0.1)), tmp_path / "study.nc"
    options = {"metrics": metrics, "replicas": 4, "checkpoint": path}
    study = jg.sweep(jg.SwitchingPmf(PMFS[0]), trackers, over, **options)
    assert jg.load(path).identical(study) and "_L1%2F2" in xr.load_dataset(path)
    assert jg.sweep(jg.SwitchingPmf(PMFS[0]), trackers, over, **options).identical(study)


def test_file_that_hdf5_has_locked_can_be_read(path):
    with h5py.File(path, "r") as _:
        script = f"import jaxgraph as jg; print(jg.load({str(path)!r}).replicas)"
        assert run_python(script).stdout == "4\n"
    if sys.platform != "win32":
        import fcntl

        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            assert run_sweep(checkpoint=path).identical(jg.load(path))


@pytest.mark.parametrize("failure_count", [3, 10**6])
def test_blocked_rename_does_not_abort_the_sweep(path, monkeypatch, failure_count, recwarn):
    attempts, replace = [], os.replace

    def replace_as_on_windows(source, destination):
        attempts.append(destination)
        if destination == path and len(attempts) <= failure_count:
            raise PermissionError(13, "Access is denied")
        replace(source, destination)

    monkeypatch.setattr(os, "replace", replace_as_on_windows)
    monkeypatch.setattr(checkpoint, "REPLACE_TIMEOUT", 1)
    assert run_sweep(checkpoint=path, replicas=8).replicas == 8
    is_blocked = any("is open in another program" in str(x.message) for x in recwarn)
    assert (jg.load(path).replicas, is_blocked) == ((8, False) if failure_count == 3 else (4, True))


def test_checkpoint_resumes_with_metrics_named_like_its_attributes(tmp_path):
    metrics = dict.fromkeys(["precision", "every"], lambda x, g: x[0])
    options = {
        "over": {"step_size": [0.1, 0.2]},
        "metrics": metrics,
        "checkpoint": tmp_path / "a.nc",
    }
    assert run_sweep(**options).identical(run_sweep(**options))


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions")
def test_save_keeps_the_permissions_of_the_file_that_it_replaces(path):
    path.chmod(0o600)
    jg.save(jg.load(path), path)
    assert path.stat().st_mode & 0o777 == 0o600
