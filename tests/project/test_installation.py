import subprocess
import sys
from importlib.resources import files

import jax
import pytest
import reference_graph

import jaxgraph as jg
from jaxgraph.cli import device
from jaxgraph.compiler import rules


@pytest.mark.core
def test_version_option_prints_the_jax_version_and_devices(tmp_path):
    command = [sys.executable, "-m", "jaxgraph", "--version"]
    output = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert output.startswith(f"jaxgraph {jg.__version__} (jax {jax.__version__}, ")
    assert jax.devices()[0].device_kind in output


@pytest.mark.core
def test_the_package_is_marked_as_typed():
    assert files(jg).joinpath("py.typed").is_file()


def test_expected_digest_matches_the_reference_implementation():
    model, steps = device.build_seeded_model(), device.STEP_COUNT
    regime_paths = jg.evolve(model, steps=steps, replicas=device.REPLICA_COUNT, every=1).regime
    graphs = [
        reference_graph.simulate_graph(model, [0, *path[:-1]], 0, replica)[0]
        for replica, path in enumerate(regime_paths)
    ]
    assert (
        device.compute_edge_digest(graph.get_edges() for graph in graphs) == device.EXPECTED_DIGEST
    )


def test_device_check_passes_and_detects_injected_faults(capsys, monkeypatch):
    device.run_check()
    assert capsys.readouterr().out.count("\nok ") == 5

    sweep, evolve = jg.sweep, jg.evolve

    def run_biased_sweep(*arguments, **options):
        return sweep(*arguments, **options).assign(mse=lambda study: 1.04 * study.mse)

    monkeypatch.setattr(jg, "sweep", run_biased_sweep)
    monkeypatch.setattr(jg, "evolve", lambda model, **options: evolve(model, seed=1, **options))
    monkeypatch.setitem(rules.RULES, "sqrt", rules.RULES["neg"])
    with pytest.raises(SystemExit, match="4 of 5 checks failed"):
        device.run_check()
