"""Estimates, comparisons and verdicts of `jaxgraph reproduce`."""

import numpy as np
import pytest

from jaxgraph.papers.claims import Claim, Estimate, Question, Restriction, Variant

PASSED, FAILED = Estimate(1.03, 0.01).check_equal(1), Estimate(1.05, 0.01).check_equal(1)


@pytest.mark.parametrize(
    ("as_stated", "variant", "verdict", "answer"),
    [
        (PASSED, None, "holds", "yes"),
        (FAILED, None, "fails", "no"),
        (FAILED, Restriction("if small", PASSED), "fails as stated; valid if small", "no"),
        (FAILED, Restriction("if small", FAILED), "fails", "no"),
        (FAILED, Variant("with the opposite sign", PASSED), "fails", "no"),
    ],
)
def test_verdict_follows_from_the_comparisons(as_stated, variant, verdict, answer):
    assert Claim("Theorem", "x is 1", "x", as_stated, variant).verdict == verdict
    assert Question("Our question", "Is x 1?", "x", as_stated, variant).verdict == answer


@pytest.mark.parametrize("estimate", [Estimate(5, np.inf), Estimate(np.inf, np.nan)])
@pytest.mark.parametrize("kind", [Claim, Question])
def test_non_finite_estimate_is_inconclusive(estimate, kind):
    for check in estimate.check_equal, estimate.check_at_most, estimate.check_at_least:
        assert kind("Theorem", "x is 1", "x", check(1)).verdict == "inconclusive"


def test_bounds_allow_four_standard_errors():
    estimate = Estimate(1, 0.01)
    assert [estimate.check_at_most(x).passed for x in (0.95, 0.97, 2)] == [False, True, True]
    assert [estimate.check_at_least(x).passed for x in (0, 1.03, 1.05)] == [True, True, False]


def test_jackknife_error_of_a_small_sample_is_its_standard_error():
    samples = np.random.default_rng(0).normal(size=10)
    expected = samples.mean(), samples.std(ddof=1) / 10**0.5
    np.testing.assert_allclose(Estimate.from_samples(samples), expected)


def test_standard_error_of_a_ratio_matches_its_standard_deviation():
    samples = np.random.default_rng(0).exponential(size=(2000, 2, 400))
    values, errors = np.transpose([Estimate.from_ratio(*pair) for pair in samples])
    np.testing.assert_allclose(errors.mean(), values.std(), rtol=4 / (2 * len(values)) ** 0.5)
