"""Named sources, and options in `over` that are not numbers."""

import dataclasses
import re
from dataclasses import replace

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import PMFS, TWO_STATE_GENERATOR, WEIGHTS, make_replica_keys
from hypothesis import given
from hypothesis import strategies as st

import jaxgraph as jg
from jaxgraph.core.component import group_by_structure
from jaxgraph.graphs.shared_capacity import share_capacities
from jaxgraph.sources.process import ProcessSpec
from jaxgraph.studies.dataset import build_dataset
from jaxgraph.studies.grid import Grid

pytestmark = pytest.mark.usefixtures("disable_xla_optimizations")

CHAIN, EWMA = jg.MarkovChain(TWO_STATE_GENERATOR, 0.01), jg.EWMA(0.1)
MODEL = jg.DuplicationDeletion(0.3, 0.5, nodes=6)
MODELS = {"walk": replace(MODEL, sampler=jg.RandomWalk()), "uniform": MODEL}
PMF_SOURCES = {"=switching": jg.SwitchingPmf(PMFS[:2], CHAIN), "fixed": jg.SwitchingPmf(PMFS[2])}
OPTIONS = {"replicas": 4, "burn_in": 200, "steps": 200, "every": 50}


def test_named_sources_match_separate_sweeps(tmp_path):
    """The axis varies only the first source, so the points have different tracker counts."""
    over = {("step_size", "rho"): ([0.1, 0.2], [0.01, 0.04])}
    study = jg.sweep(PMF_SOURCES, EWMA, over, checkpoint=tmp_path / "study.nc", **OPTIONS)
    assert study.mse.dims == ("source", "step_size")
    for name, source_over in ("=switching", over), ("fixed", {"step_size": [0.1, 0.2]}):
        expected = jg.sweep(PMF_SOURCES[name], EWMA, source_over, **OPTIONS)
        actual = study.sel(source=name, drop=True)
        xr.testing.assert_allclose(*(x.reset_coords(drop=True) for x in (actual, expected)))

    assert jg.sweep(**jg.recipe(jg.load(tmp_path / "study.nc"))).identical(study)
    jg.save(study, tmp_path / "study.csv")
    assert {*pd.read_csv(tmp_path / "study.csv").source} == {"'=switching", "fixed"}


def test_sources_can_have_different_built_in_metrics():
    regression = jg.Regression(WEIGHTS[0])
    plain = type("Plain", (jg.Regression,), {"metrics": (), "build_process": build_plain_process})
    study = jg.sweep({"plain": plain(WEIGHTS[0]), "full": regression}, jg.LMS(0.1), **OPTIONS)
    assert study.excess_mse.isnull().values.tolist() == [True, False]
    assert study.excess_mse_exact.isnull().values.tolist() == [True, False]
    assert study.excess_mse_exact.missing == "Plain has no metric excess_mse."
    np.testing.assert_allclose(study.excess_mse[1], study.mse[0], 1e-6)  # the inputs are white


def build_plain_process(source, spec):
    """Return a regression's process, with no metrics."""
    process = jg.Regression.build_process(source, spec)

    @jg.component
    class PlainProcess(type(process)):
        def get_metrics(self):
            return []

    return PlainProcess(**vars(process))


def test_option_matches_a_separate_sweep(tmp_path):
    over = {
        ("isolation", "spare_newborn", "sampler"): [
            ("allow", False, jg.UniformNode()),
            ("skip", True, jg.RandomWalk(0.5)),
        ]
    }
    study = jg.sweep(MODEL, EWMA, over, **OPTIONS)
    model = replace(MODEL, isolation="skip", spare_newborn=True, sampler=jg.RandomWalk(0.5))
    assert study.mse.sel(isolation="skip") == jg.sweep(model, EWMA, **OPTIONS).mse
    jg.save(study, tmp_path / "study.nc")
    assert jg.load(tmp_path / "study.nc").identical(study)
    assert jg.sweep(**jg.recipe(study)).identical(study)


@pytest.mark.parametrize(
    ("name", "values", "expected_labels"),
    [
        ("isolation", np.array(["skip", "allow"]), ["skip", "allow"]),
        ("spare_newborn", np.array([True, False]), [True, False]),
        ("sampler", [jg.UniformNode(), jg.RandomWalk(1)], ["UniformNode()", "RandomWalk(jump=1)"]),
        ("sampler", [jg.RandomWalk(0.5), jg.RandomWalk(0.5 + 1e-9)], [0, 1]),
        ("max_degree", [None, 4], ["None", "4"]),
        ("max_degree", [3, 4], [3, 4]),
    ],
)
def test_options_are_applied_and_labelled(name, values, expected_labels):
    grid = Grid(MODEL, EWMA, {name: values})
    assert [getattr(point.source, name) for point in grid.points] == list(values)
    assert build_dataset({}, grid, None)[name].values.tolist() == expected_labels


@given(st.lists(st.sampled_from(["q", "walk.p", "uniform.p", "jump", "step_size"]), unique=True))
def test_each_cell_has_its_parameter_values(names):
    grid = Grid(MODELS, {"walk": EWMA}, dict.fromkeys(names, (0.25, 0.75)))
    for cell in np.ndindex(grid.point_indices.shape):
        source, trackers = grid.points[grid.point_indices[cell]]
        source_name = list(MODELS)[cell[0]]
        actual = {"q": source.q, f"{source_name}.p": source.p, **vars(source.sampler)}
        actual["step_size"] = trackers[grid.tracker_indices[cell]].step_size
        expected = {"q": 0.5, f"{source_name}.p": 0.3, "jump": 0.1, "step_size": 0.1}
        expected |= {name: (0.25, 0.75)[i] for name, i in zip(names, cell[1:-1], strict=True)}
        assert actual == {name: expected[name] for name in actual}
    assert len({repr(point.source) for point in grid.points}) == len(grid.points)


def make_recorded_network(contact_count):
    contacts = [(i, i + 1, i) for i in range(contact_count)]
    return jg.RecordedNetwork(
        jg.read_edges(pd.DataFrame(contacts, columns=["source", "target", "time"]))
    )


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ({}, {}, "source={} is empty"),
        ({"a": EWMA}, {}, "is not a source"),
        ({1: MODEL, "1": MODEL}, {}, "has keys that are equal as strings"),
        (MODELS, {"metrics": {"source": min}}, "metrics='source' is a name in use"),
        (MODELS, {"over": {"p": [0.1], "walk.p": [0.2]}}, "varies a parameter twice"),
        (MODELS, {"over": {"sampler": [jg.RandomWalk()], "jump": [1]}}, "a parameter twice"),
        (MODEL, {"over": {"isolation": "skip"}}, "over['isolation']='skip' is not a list"),
        (MODEL, {"over": {"isolation": []}}, "over['isolation']=[] has shape (0,)"),
        (MODEL, {"over": {"isolation": ["no"]}}, "isolation='no' is not known"),
        (MODEL, {"over": {"sampler": [nx.Graph()]}}, "is not a list of options"),
        (MODEL, {"over": {"p": ["low"]}}, "is not real-valued"),
        ({"a": replace(MODEL, isolation="skip"), "b": PMF_SOURCES["fixed"]}, {}, "separately"),
    ],
)
def test_invalid_grid_raises(source, options, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        jg.sweep(source, EWMA, **options)


def test_records_of_different_lengths_require_steps():
    with pytest.raises(ValueError, match=re.escape("the lengths [3, 5]: pass at most 3")):
        jg.sweep({n: make_recorded_network(n) for n in (5, 3)}, EWMA)


def test_graph_sizes_that_share_a_program_survive_an_overflow():
    model = jg.DuplicationDeletion(1, 1, nodes=9, max_degree=20)
    options = {"burn_in": 20_000, "steps": 1, "target": "graph"}
    study = jg.sweep(model, jg.EWMA(1), {"nodes": [5, 36]}, replicas=2, exact=False, **options)
    graphs = jg.evolve(jg.DuplicationDeletion(1, 1, nodes=36), steps=20_000, replicas=2)
    assert (graphs.degree_counts[:, 35] == 36).all()  # complete, so every observation is exact
    assert (study.mse < 1e-12).all()


def test_graph_sizes_share_one_program_and_keep_their_results():
    model, sizes = jg.DuplicationDeletion(0.1, 0.5, nodes=9), [5, 40, 300]
    sources = [dataclasses.replace(model, nodes=nodes) for nodes in sizes]
    spec, options = ProcessSpec(50, "regime"), {"steps": 50, "burn_in": 0, "every": 50}
    specs = [dataclasses.replace(spec, min_capacity=x) for x in share_capacities(sources, spec, 9)]
    processes = [source.build_process(x) for source, x in zip(sources, specs, strict=True)]
    assert group_by_structure(processes) == [[0, 1, 2]]
    assert share_capacities(sources, spec, 10**7) == [None] * 3

    study = jg.sweep(model, jg.EWMA(0.1), {"nodes": sizes}, replicas=1, exact=False, **options)
    runs = jg.simulate(make_replica_keys(1)[0], sources[0], jg.EWMA(0.1), **options)
    np.testing.assert_allclose(study.mse[0], runs.squared_error[0], rtol=1e-5)
