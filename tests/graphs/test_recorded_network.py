"""The replay of a recorded network against NetworkX."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from cuda_emulator import emulate_cuda
from helpers import assert_mean, make_replica_keys, simulate_replicas
from hypothesis import given
from hypothesis import strategies as st

import jaxgraph as jg

RNG, EWMA = np.random.default_rng(0), jg.EWMA(0.1)
FRAME = pd.DataFrame((12 * RNG.random((90, 2)) ** 2).astype(int), columns=["source", "target"])
FRAME = FRAME.query("source != target").iloc[:60]
FRAME = FRAME.assign(time=2**60 + np.sort(RNG.integers(0, 50, 60)))
NETWORK = jg.read_edges(FRAME)


def compute_expected_pmfs(window, bins):
    """Return the degree distribution of the unexpired contacts after each step."""
    pmfs = []
    for step in range(1, len(FRAME) + 1):
        rows = FRAME.iloc[:step]
        unexpired = rows if window is None else rows[rows.time > rows.time.max() - window]
        degrees = [degree for _, degree in nx.from_pandas_edgelist(unexpired).degree]
        pmfs.append(np.bincount(degrees, minlength=bins) / len(degrees))
    return np.array(pmfs)


def test_random_walk_samples_current_distribution_and_matches_on_emulated_cuda():
    source = jg.RecordedNetwork(NETWORK, 9, sampler=jg.RandomWalk(0.05))
    runs = simulate_replicas(20_000, source, EWMA, steps=60)
    pmfs = compute_expected_pmfs(9, runs.target.shape[-1])
    np.testing.assert_allclose(runs.target[[0, -1]], [pmfs, pmfs], atol=1e-6)
    assert_mean(runs.observation[..., None] == np.arange(pmfs.shape[1]), pmfs)
    with emulate_cuda():
        emulated = jg.simulate(make_replica_keys(1)[0], source, EWMA, steps=60, every=3)
    np.testing.assert_array_equal(emulated.observation, runs.observation[0, 2::3])
    np.testing.assert_allclose(emulated.target, pmfs[2::3], atol=1e-6)


@pytest.mark.usefixtures("disable_xla_optimizations")
@pytest.mark.core
def test_sweep_replays_all_contacts_and_matches_mse_of_independent_samples():
    step_sizes, source = np.array([0.05, 0.3]), jg.RecordedNetwork(NETWORK)
    over = {"step_size": step_sizes}
    study = jg.sweep(source, EWMA, over, replicas=20_000, per_replica=True, every=1)
    mean, variance, errors = np.eye(12)[[1, 1]], 0, []
    for pmf in compute_expected_pmfs(None, 12):
        mean = mean + step_sizes[:, None] * (pmf - mean)
        variance = (1 - step_sizes) ** 2 * variance + step_sizes**2 * (1 - pmf @ pmf)
        errors.append(((mean - pmf) ** 2).sum(1) + variance)
    assert_mean(study.mse_replicas.T / np.mean(errors, 0), 1)
    assert study.steps == 60 and NETWORK.digest in study.model


@pytest.mark.parametrize(
    ("window", "sampler"),
    [(None, jg.UniformNode()), (9, jg.RandomWalk(0.05)), (9, jg.RandomNeighbor())],
)
def test_short_run_equals_the_start_of_the_whole_replay(window, sampler):
    source = jg.RecordedNetwork(NETWORK, window, sampler=sampler)
    short, whole = (simulate_replicas(8, source, EWMA, steps=steps) for steps in (16, 60))
    np.testing.assert_array_equal(short.observation, whole.observation[:, :16])
    np.testing.assert_array_equal(short.target, whole.target[:, :16])


@given(st.lists(st.tuples(*[st.integers(0, 5)] * 3), max_size=40), st.integers(0, 5))
def test_first_and_between_return_the_subnetwork_of_the_selected_rows(rows, start):
    frame = pd.DataFrame([(8, 9, start), *rows], columns=["source", "target", "time"])
    frame = frame.query("source != target").sort_values("time", kind="stable")
    network = jg.read_edges(frame.sample(frac=1, random_state=0).sort_index())
    contact_labels = network.labels[network.edges[network.contacts]]
    assert np.array_equal(np.sort(contact_labels), np.sort(frame.iloc[:, :2]))
    for subnetwork, expected_rows in [
        (network.first(5), frame.head(5)),
        (network.between(start, start + 2), frame[frame.time.between(start, start + 1)]),
    ]:
        expected_graph = nx.from_pandas_edgelist(expected_rows)
        assert nx.utils.graphs_equal(subnetwork.to_networkx(), expected_graph)


def test_digest_depends_on_contacts_and_times():
    variants = FRAME.iloc[:-1], FRAME.assign(time=FRAME.time * 2), FRAME.iloc[:, :2]
    assert jg.read_edges(FRAME.copy()).digest == NETWORK.digest
    assert len({NETWORK.digest, *(jg.read_edges(frame).digest for frame in variants)}) == 4
    assert NETWORK.digest in repr(NETWORK) and len(repr(jg.RecordedNetwork(NETWORK))) < 200


@pytest.mark.parametrize(
    "window", ["9 days", "9d", "216 Hours", "777600 seconds", pd.Timedelta(days=9)]
)
@pytest.mark.usefixtures("disable_xla_optimizations")
def test_window_must_be_a_duration_if_times_are_dates(window):
    dated = jg.read_edges(FRAME.assign(time=pd.to_datetime(FRAME.time - 2**60, unit="D")))
    runs = jg.simulate(make_replica_keys(1)[0], jg.RecordedNetwork(dated, window), EWMA, steps=60)
    expected_pmfs = compute_expected_pmfs(9, runs.target.shape[1])
    np.testing.assert_allclose(runs.target, expected_pmfs, atol=1e-6)
    with pytest.raises(ValueError, match="window=9 is not a positive duration"):
        jg.RecordedNetwork(dated, 9)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jg.RecordedNetwork(FRAME), "network="),
        (lambda: jg.RecordedNetwork(NETWORK.first(0)), "has no edges"),
        (lambda: jg.RecordedNetwork([[0, 1]]), "is not a Network"),
        (lambda: jg.RecordedNetwork(NETWORK, 0), "window=0"),
        (lambda: jg.RecordedNetwork(NETWORK, "7 days"), "a day is 86400"),
        (lambda: jg.sweep(jg.RecordedNetwork(NETWORK), EWMA, steps=61, every=1), "at most 60"),
    ],
)
def test_invalid_arguments_raise_value_error(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def make_bursty_source():
    rng = np.random.default_rng(0)
    endpoints, times = rng.integers(12, size=(2, 300)), rng.pareto(1, 300).cumsum()
    table = pd.DataFrame({"source": endpoints[0], "target": endpoints[1] + 12, "time": times})
    return jg.RecordedNetwork(jg.read_edges(table), window=50)


def test_time_mse_weights_each_measurement_by_the_time_until_the_next():
    source, options = make_bursty_source(), {"burn_in": 20, "steps": 280, "every": 7}
    study = jg.sweep(source, jg.EWMA(0.1), replicas=2, **options)
    runs, times = simulate_replicas(2, source, jg.EWMA(0.1), **options), source.network.times
    durations = np.diff(times[runs.step[0] - 1], append=times[-1])
    expected = np.average(runs.squared_error.mean(0), weights=durations)
    np.testing.assert_allclose(study.time_mse, expected, rtol=1e-5)
    assert abs(study.time_mse / study.mse - 1) > 0.01


def test_a_study_without_time_mse_resumes_and_merges(tmp_path, monkeypatch):
    arguments, path = (make_bursty_source(), jg.EWMA(0.1)), tmp_path / "study.nc"
    with monkeypatch.context() as patch:
        patch.setattr(jg.RecordedNetwork, "metrics", ())
        jg.sweep(*arguments, replicas=2, checkpoint=path)
    resumed = jg.sweep(*arguments, replicas=4, checkpoint=path)
    np.testing.assert_allclose(resumed.mse, jg.sweep(*arguments, replicas=4).mse, rtol=1e-6)
    merged = jg.merge([jg.sweep(*arguments, replicas=4, seed=1), resumed])
    assert merged.replicas == 8 and "time_mse" not in merged
