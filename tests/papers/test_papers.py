"""Each experiment of `jaxgraph reproduce`, with few replicas."""

import pytest
from matplotlib.figure import Figure

from jaxgraph.papers import EXPERIMENTS
from jaxgraph.papers.claims import Question

pytestmark = pytest.mark.usefixtures("disable_xla_optimizations")

SLOW_CHAIN = "fails as stated; valid if rho = O(step^2)"
MARKOV_SAMPLES = "fails as stated; valid for Markov samples with transition matrix B"
FIXED_REGIME = "fails as stated; valid if the initial regime is deterministic"

# For each experiment: a replica count, and each row's label, verdict and bounds on its measurement.
CASES = {
    "example_1": (
        16,
        [
            ("Theorem 3.2", "holds", 2.66, 2.69),
            ("Fig. 1", "fails", 1.95, 2.25),
            ("Remark 5.1", "fails", 0.018, 0.023),
        ],
    ),
    "example_2": (
        32,
        [
            ("Theorem 3.1", "fails", 0.44, 0.51),
            ("Fig. 2", "fails", 0.22, 0.28),
            ("Fig. 3", "fails", -4.2, -2.2),
        ],
    ),
    "example_3": (
        40,
        [
            ("Fig. 4", "holds", 0.12, 0.132),
            ("Our question: Fig. 4 on the live graph", "no", 0.095, 0.117),
        ],
    ),
    "recursions": (
        4000,
        [
            ("Eq. 6", "fails", 2.99, 3.01),
            ("Theorem 5.1", "fails", -4.9, -4.55),
            ("Eqs. 30 and 31", "fails", 1.27, 1.47),
        ],
    ),
    "error_bound": (
        16,
        [("Theorem 4.1", SLOW_CHAIN, 0.5, 0.7), ("Corollary 4.1", SLOW_CHAIN, 0.5, 0.7)],
    ),
    "diffusion": (200, [("Theorem 4.2", "holds", 0.05, 0.15), ("Theorem 4.3", "fails", 58, 115)]),
    "sample_noise": (
        24,
        [("Eq. 18", MARKOV_SAMPLES, 0.17, 0.29), ("Theorem 5.3, Lemma 7.3", "fails", -0.13, -0.05)],
    ),
    "infinite_support": (
        128,
        [
            ("Theorem 5.2", "holds", 0.06, 0.14),
            ("Corollary 5.1", "holds", 0.06, 0.14),
            ("Theorem 5.4", FIXED_REGIME, 0.78, 1.06),
            ("Corollary 5.2", FIXED_REGIME, 0.85, 1.1),
            ("Theorem 5.5", FIXED_REGIME, 0.85, 1.1),
        ],
    ),
    "giant_component": (8, [("Footnote 2", "fails", 0.05, 0.15)]),
    "chain_speeds": (
        200,
        [
            ("Yin et al., Theorem 1", "holds", 0.05, 0.16),
            ("Yin et al., Section 1.2, matched chain", "holds", 0.04, 0.17),
            ("Yin et al., Section 1.2, slow chain", "holds", 0, 0.2),
            ("Our question: range of rho", "no", -0.0011, -0.0009),
        ],
    ),
    "averaging": (
        128,
        [
            ("Our question: diffusion variance", "yes", 1.2, 1.45),
            ("Our question: centring", "no", 43, 46),
            ("Our question: iterate averaging", "yes", 1.4, 3.9),
        ],
    ),
    "sign_algorithm": (
        32,
        [
            ("Our question: sign update", "yes", 0.995, 1.005),
            ("Our question: sign LMS", "yes", 0.99, 1.01),
        ],
    ),
    "applications": (
        32,
        [
            ("Our question: switching channel", "yes", -0.034, -0.021),
            ("Our question: noisy optimisation", "yes", 0.96, 1.04),
        ],
    ),
}


def test_cases_cover_every_experiment_and_labels_are_unique():
    labels = [label for _, rows in CASES.values() for label, *_ in rows]
    assert list(CASES) == list(EXPERIMENTS) and len(set(labels)) == len(labels)


@pytest.mark.parametrize("name", CASES)
def test_experiment_returns_expected_measurements_and_verdicts(name):
    replica_count, expected_rows = CASES[name]
    axes = Figure().subplots(1, 2)
    claims = list(EXPERIMENTS[name](*axes, replicas=replica_count))
    for claim, (label, verdict, lower, upper) in zip(claims, expected_rows, strict=True):
        assert (claim.label, claim.verdict) == (label, verdict), claim
        assert lower <= claim.as_stated.estimate.value <= upper, claim
        assert claim.variant is None or claim.variant.comparison.passed, claim
        assert isinstance(claim, Question) == label.startswith("Our question")
    assert all(ax.has_data() and ax.get_title() for ax in axes)
    assert all(ax.get_xlabel() and ax.get_ylabel() for ax in axes if ax.axison)
