"""Standard errors with control variates, with `rtol`, and at extreme parameter values."""

import numpy as np
import oracle
import pytest
from helpers import (
    PMFS,
    THREE_STATE_GENERATOR,
    TWO_STATE_GENERATOR,
    assert_agrees,
    assert_mean,
    assert_study_agrees,
)
from hypothesis import given
from hypothesis import strategies as st

import jaxgraph as jg
from jaxgraph.estimation.accumulator import MomentAccumulator

pytestmark = pytest.mark.usefixtures("disable_xla_optimizations")

SOURCE, EWMA = jg.SwitchingPmf(PMFS, jg.MarkovChain(THREE_STATE_GENERATOR, 3e-4)), jg.EWMA(0.02)
LENGTHS = {"burn_in": 530, "steps": 2000, "every": 10}


@given(st.lists(st.integers(1, 30), min_size=2, max_size=5), st.floats(0, 1e6))
def test_accumulator_is_independent_of_batch_sizes(batch_sizes, offset):
    rng, row_count = np.random.default_rng(len(batch_sizes)), sum(batch_sizes) + 40
    y, x = offset + rng.normal(size=(row_count, 1, 2)), rng.normal(size=(row_count, 3))
    unbatched = MomentAccumulator((1, 2), 3, False, {})
    batched = MomentAccumulator((1, 2), 3, True, {})
    unbatched.add(y, x, y)
    for batch in np.split(np.arange(row_count), np.cumsum(batch_sizes)):
        batched.add(y[batch], x[batch], y[batch])
    expected = y.mean(0), y.std(0, ddof=1) / row_count**0.5
    np.testing.assert_allclose(batched.compute_mean_and_error(False), expected, 1e-8, 1e-12)
    expected = unbatched.compute_mean_and_error(True)
    np.testing.assert_allclose(batched.compute_mean_and_error(True), expected, 1e-8, 1e-12)
    assert (batched.values == np.moveaxis(y, 0, -1)).all()


def test_control_variates_are_unbiased_with_a_calibrated_error():
    """Least squares on all the replicas at once would fail this."""
    rng, results = np.random.default_rng(0), []
    for _ in range(4000):
        accumulator = MomentAccumulator((1,), 4, False, {})
        x = rng.exponential(size=(120, 4)) - 1
        y = (x + 0.25 * x**2).sum(1, keepdims=True) + rng.normal(size=(120, 1))
        accumulator.add(y, x, y)
        results.append(np.ravel(accumulator.compute_mean_and_error(True)))
    means, errors = np.transpose(results)
    assert_mean(means, 1.0, max_relative_margin=0.01)
    assert_mean((means - 1) ** 2 / np.mean(errors**2), 1.0, max_relative_margin=0.1)


@pytest.mark.core
def test_control_variates_reduce_the_standard_error():
    controlled, uncontrolled = (
        jg.sweep(SOURCE, EWMA, replicas=3000, per_replica=flag, **LENGTHS) for flag in (False, True)
    )
    assert controlled.mse_se < uncontrolled.mse_se / 2
    expected = oracle.compute_ewma_mse(PMFS, THREE_STATE_GENERATOR, 0.02, 3e-4)
    assert_study_agrees(controlled, expected)


def test_rtol_adds_replicas_up_to_max_replicas():
    converged = jg.sweep(SOURCE, EWMA, replicas=2, rtol=0.01, **LENGTHS)
    assert converged.rtol_met and 0.006 < converged.mse_se / converged.mse <= 0.01
    fixed = jg.sweep(SOURCE, EWMA, replicas=converged.replicas, **LENGTHS)
    np.testing.assert_allclose([converged.mse, converged.mse_se], [fixed.mse, fixed.mse_se], 1e-5)
    capped = jg.sweep(SOURCE, EWMA, replicas=32, rtol=1e-4, max_replicas=50, **LENGTHS)
    assert (capped.rtol_met, capped.replicas) == (0, 50)


def test_cell_is_flagged_if_undersampled_switches_affect_it():
    study = jg.sweep(SOURCE, EWMA, {"rho": [0, 1e-12, 2e-5, 1e-2]}, replicas=64, **LENGTHS)
    assert study.rare.values.tolist() == [False, False, True, False]
    assert "too few rare events" in jg.plot.mse(study).get_legend().get_texts()[1].get_text()
    unflagged = study.where(~study.rare, drop=True)
    exact = unflagged.mse_exact
    assert_agrees(unflagged.mse / exact, unflagged.mse_se / exact, 1.0, max_relative_margin=0.3)


def test_default_run_samples_a_low_probability_regime():
    source = jg.SwitchingPmf(PMFS[:2], jg.MarkovChain([[-1, 1], [500, -500]], 1e-4))
    assert not jg.sweep(source, jg.EWMA(0.2), replicas=32).rare


def test_small_step_size_is_accurate_by_default():
    """Uncompensated float32 sums would give an MSE that is wrong by a factor of 1000."""
    study = jg.sweep(jg.SwitchingPmf(PMFS[0]), jg.EWMA(1e-6), replicas=8, steps=10**7)
    assert_agrees(study.mse, study.mse_se, 0.46e-6 / 2, max_relative_margin=0.8)
    np.testing.assert_allclose(study.mse_exact, 0.46e-6 / 2, 1e-4)


def test_short_burn_in_gets_no_steady_state_value():
    chain = jg.MarkovChain(TWO_STATE_GENERATOR, 0.01)
    model = jg.DuplicationDeletion([0.1, 0.4], 0.1, nodes=50, chain=chain)
    study = jg.sweep(model, EWMA, replicas=2, burn_in=100, steps=100)
    assert study.mse_exact.isnull() and "increase `burn_in`" in study.mse_exact.missing
