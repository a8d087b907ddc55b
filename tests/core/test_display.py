"""The `repr` of models and results."""

import jax
import networkx as nx
import numpy as np
import pytest
from helpers import PMFS, THREE_STATE_GENERATOR, TWO_STATE_GENERATOR

import jaxgraph as jg
from jaxgraph.core.component import get_value_key

CHAIN = jg.MarkovChain(TWO_STATE_GENERATOR, 1e-3)


@pytest.mark.parametrize(
    "model",
    [
        jg.DuplicationDeletion([0.1, 0.4], 0.1, nodes=9, chain=CHAIN),
        jg.DuplicationDeletion(0.5, 0, 1, nodes=2, sampler=jg.RandomWalk(0.5), isolation="skip"),
        jg.SwitchingPmf(PMFS, jg.MarkovChain(THREE_STATE_GENERATOR, 0.01, initial=2)),
        jg.SwitchingPmf(PMFS[:2], jg.Schedule([0, 1], jumps=[5])),
        jg.Averaged(jg.LMS(0.1, project=jg.Box(0, 1)), window=10),
    ],
    ids=lambda model: type(model).__name__,
)
def test_repr_of_a_small_model_round_trips(model):
    assert get_value_key(eval(repr(model), vars(jg))) == get_value_key(model)


def test_repr_omits_defaults_and_summarises_large_values():
    assert repr(jg.EWMA(0.01)) == "EWMA(step_size=0.01)"
    assert repr(jg.SwitchingPmf(np.eye(50)[0])) == "SwitchingPmf(pmfs=float64[1, 50])"
    model = jg.DuplicationDeletion(0.3, 0.1, initial_graph=nx.path_graph(1000))
    assert "InitialGraph(nodes=1000, edges=999" in repr(model)


def test_repr_of_a_traced_model_has_dtypes():
    reprs = []
    jax.eval_shape(lambda step_size: reprs.append(repr(jg.EWMA(step_size))), np.float32(0.1))
    assert reprs == ["EWMA(step_size=float32[])"]


def test_repr_of_results_has_shapes():
    tracked = jg.track(jg.EWMA(0.1), np.arange(300) % 3)
    assert "estimate=float64[300, 3], state=TrackState(steps=300)" in repr(tracked)
    graphs = jg.evolve(jg.DuplicationDeletion(0, 0, 1, nodes=2), steps=98, replicas=2)
    assert repr(graphs).startswith("Graphs(replicas=2, step=98, sizes=[100, 100], degree_counts=")
    assert repr(graphs[0]) == "Graph(nodes=100, edges=99)"


def test_repr_of_batched_fits_has_the_batch_shape():
    fits = jg.fit_power_law(np.random.default_rng(0).zipf(2.5, (20, 100)), x_min=1)
    assert "exponent=float64[20]" in repr(fits)
