"""The contract that every built-in source and tracker satisfies."""

import dataclasses
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from cuda_emulator import emulate_cuda
from helpers import PMFS, THREE_STATE_GENERATOR, WEIGHTS, make_replica_keys

import jaxgraph as jg
from jaxgraph.runtime import job
from jaxgraph.sources import Source
from jaxgraph.trackers import Tracker

pytestmark = pytest.mark.usefixtures("disable_xla_optimizations")

CHAIN = jg.MarkovChain(THREE_STATE_GENERATOR, 0.05)
NETWORK = jg.read_edges(pd.DataFrame(np.random.default_rng(0).integers(0, 9, (100, 2))))


def compute_loss(x, example):
    return (example[1] - example[0] @ x) ** 2 / 2


def compute_lms_direction(x, example):
    return (example[1] - example[0] @ x) * example[0]


def draw_independent(key, regime):
    inputs = jax.random.normal(key, [2])
    return inputs, inputs @ jnp.array(WEIGHTS)[regime]


def draw_correlated(key, regime, noise):
    example_key, noise_key = jax.random.split(key)
    inputs, output = draw_independent(example_key, regime)
    return (inputs, output + noise), 0.5 * noise + jax.random.normal(noise_key)


PMF_TRACKERS = [
    jg.EWMA(0.1),
    jg.SlidingWindow(7),
    jg.AdaptiveEWMA(),
    jg.HMMFilter(),
    jg.Averaged(jg.EWMA(0.1, start=[0.5, 0.5]), 5),
]
FILTERS = [
    jg.LMS(0.1, decay=0.5),
    jg.NLMS(0.5, start=[1, 2]),
    jg.SignLMS(0.01, "input"),
    jg.RLS(0.9, regularization=1),
    jg.StochasticApproximation(compute_lms_direction, 0.1, project=jg.Simplex()),
    jg.GradientDescent(compute_loss, 0.1, project=jg.Box(-0.5, 0.5)),
    jg.Optimizer(compute_loss, optax.adam, {"learning_rate": 0.01}),
    jg.Averaged(jg.HMMFilter()),
]
SOURCES = {
    "pmf": (jg.SwitchingPmf(PMFS, CHAIN), PMF_TRACKERS),
    "kernel": (jg.SwitchingKernel([[0.9, 0.1], [0.3, 0.7]]), PMF_TRACKERS[:1]),
    "zipf": (jg.SwitchingZipf([2, 3, 4], CHAIN), PMF_TRACKERS[2:3]),
    "graph": (jg.DuplicationDeletion([0.1, 0.5, 0.9], 0.5, nodes=6, chain=CHAIN), PMF_TRACKERS[4:]),
    "rule": (
        jg.RandomGraph(jg.rules.duplicate_with_mutation, {"p": 0.2, "mutation": 1}, nodes=3),
        PMF_TRACKERS[:1],
    ),
    "recorded": (jg.RecordedNetwork(NETWORK, 12), PMF_TRACKERS[1:2]),
    "regression": (jg.Regression(WEIGHTS, CHAIN, covariance=[1, 2]), FILTERS),
    "delay line": (jg.Regression(WEIGHTS, CHAIN, correlation=0.8), FILTERS[:1]),
    "draws": (jg.SwitchingDraws(draw_independent, WEIGHTS, CHAIN), FILTERS[1:2]),
    "draws with state": (jg.SwitchingDraws(draw_correlated, WEIGHTS, CHAIN, state=0), FILTERS[:1]),
}


@pytest.mark.parametrize("source_name", ["pmf", "regression"])
def test_batched_replica_equals_a_single_replica(source_name, monkeypatch):
    """On a CPU, a batch of replicas runs in SIMD lanes, and a single replica in scalar code."""
    monkeypatch.setattr(job, "count_cores", lambda: 1)
    source, trackers = SOURCES[source_name]
    trackers = dict(enumerate(trackers))
    options = {"burn_in": 13, "steps": 60, "every": 5, "per_replica": True, "exact": False}
    batched, single = (jg.sweep(source, trackers, replicas=n, **options) for n in (8, 1))
    np.testing.assert_allclose(batched.mse_replicas[:, :1], single.mse_replicas, rtol=2e-4)


@pytest.mark.parametrize(
    "source_name",
    [pytest.param(key, marks=[pytest.mark.core] * (len(x[1]) > 1)) for key, x in SOURCES.items()],
)
def test_cuda_kernels_return_the_same_study(source_name):
    source, trackers = SOURCES[source_name]
    options = {"burn_in": 13, "steps": 60, "every": 10, "replicas": 3, "exact": False}
    expected = jg.sweep(source, dict(enumerate(trackers)), **options).mse
    with emulate_cuda() as driver:
        launch_count = driver.launch_count
        actual = jg.sweep(source, dict(enumerate(trackers)), **options).mse
        np.testing.assert_allclose(actual, expected, 2e-4)
        assert driver.launch_count > launch_count


def test_contract_covers_every_public_source_and_tracker():
    classes = [x for x in vars(jg).values() if dataclasses.is_dataclass(x)]
    trackers = {x for x in classes if issubclass(x, Tracker)}
    assert trackers == set(map(type, PMF_TRACKERS + FILTERS))
    assert {x for x in classes if issubclass(x, Source)} == {type(s) for s, _ in SOURCES.values()}


@pytest.mark.parametrize(
    "source_name",
    [pytest.param(x, marks=[pytest.mark.core] * (x == "delay line")) for x in SOURCES],
)
def test_sweep_simulate_and_track_return_equal_results(source_name):
    """Results are independent of block size, input chunking and the sweep's other trackers."""
    source, trackers = SOURCES[source_name]
    options = {"burn_in": 13, "steps": 60, "every": 20, "replicas": 2}
    study = jg.sweep(source, dict(enumerate(trackers)), per_replica=True, exact=False, **options)
    assert not study.diverged.any()

    runs = jg.simulate(make_replica_keys(2)[1], source, trackers[0], steps=73)
    head, tail = (
        jax.tree.map(partial(np.take, indices=rows, axis=0), jax.device_get(runs.observation))
        for rows in np.split(np.arange(73), [30])
    )
    for i, tracker in enumerate(trackers):
        tracker = tracker.watching(source) if hasattr(tracker, "watching") else tracker
        head_result = jg.track(tracker, head, like=runs.target[0])
        tail_result = jg.track(tracker, tail, state=head_result.state)
        estimates = np.vstack([head_result.estimate, tail_result.estimate])
        if i == 0:
            np.testing.assert_allclose(estimates, runs.estimate, atol=1e-5)
        errors = ((estimates - np.array(runs.target)) ** 2).sum(1)[32::20]
        np.testing.assert_allclose(study.mse_replicas[i, 1], errors.mean(), rtol=2e-4, atol=1e-6)
