"""The public formulas against the reference values in reference.json.

Each adapter takes a case's parameters, whose symbols are defined in oracle.py.
"""

import json
from pathlib import Path

import numpy as np
import pytest

import jaxgraph as jg
from jaxgraph import analytic

pytestmark = pytest.mark.usefixtures("disable_xla_optimizations")

CASES = json.loads((Path(__file__).parents[1] / "reference.json").read_text())


def subtract_identity(kernel):
    return kernel - np.eye(len(kernel))


def make_growth_rates(kappa):
    return {"q": kappa, "r": 1 - kappa}


def compute_growth_kernel(N, p, q, spare_newborn):
    options = {"nodes": N, "steps": 1, "spare_newborn": spare_newborn}
    return [analytic.expected_degrees(p, q, 1, start=row, **options) for row in np.eye(N)]


def compute_expected_pmf(g0, pi0, A, p, q, r, n, spare_newborn):
    options = {"generator": subtract_identity(A), "initial": pi0, "spare_newborn": spare_newborn}
    return analytic.expected_degrees(
        p, q, r, nodes=len(g0), start=g0, steps=n, by_regime=True, **options
    )


def compute_expected_edge_count(N0, edges0, N, p, q):
    pmf = analytic.expected_degrees(p, q, 1, nodes=N0, steps=N - N0)
    return pmf @ np.arange(len(pmf)) * N / 2


def compute_ewma_mse_at(G, Q, eps, rho, pi0, x0, n):
    return analytic.ewma_mse_at(G, Q, eps, rho, initial=pi0, start=x0, step=n)


def find_best_step_size(G, Q, rho):
    source = jg.SwitchingPmf(G, jg.MarkovChain(Q, rho))
    best_step_size = jg.best_step_size(source, jg.EWMA(0.1))
    return {"eps": best_step_size, "mse": jg.exact_mse(source, jg.EWMA(best_step_size))}


def compute_live_mse(N, A, p, q, eps, cap):
    model = jg.DuplicationDeletion(p, q, nodes=N, chain=jg.MarkovChain.from_transition(A))
    return {f"vs_{x}": jg.exact_mse(model, jg.EWMA(eps), target=x) for x in ("graph", "regime")}


def compute_lms_mse(w, R, sigma2, Q, mu, rho):
    errors = analytic.lms_mse(w, Q, mu, rho, covariance=R, noise_variance=sigma2)
    return dict(zip(("msd", "emse"), errors, strict=True))


def compute_lms_covariances(w, R, sigma2, T, t):
    source = jg.Regression(
        w, jg.MarkovChain.from_transition(T), covariance=R, noise_variance=sigma2
    )
    ode = jg.AveragedODE(source, jg.LMS(0.01))
    covariances = *ode.covariances(), ode.covariances(t).average
    return dict(zip(("noise", "stationary", "polyak", "window"), covariances, strict=True))


ADAPTERS = {
    "stationary": lambda T: analytic.stationary(T),
    "chain_covariance": lambda T: analytic.chain_covariance(T),
    "fixed_kernel": lambda N, p, q: analytic.degree_transition(p, q, N),
    "growth_kernel": compute_growth_kernel,
    "expected_law": compute_expected_pmf,
    "fixed_law": lambda N, p: analytic.stationary_degrees(p, N),
    "fixed_summary": lambda N, p, q: {
        "mean_degree": analytic.mean_degree(p, nodes=N),
        "gap": 1 / analytic.relaxation_time(p, q, N),
    },
    "expected_edges": compute_expected_edge_count,
    "limit_generator": lambda K, p, kappa: analytic.limit_generator(
        p, **make_growth_rates(kappa), bins=K
    ),
    "limit_law": lambda K, p, kappa: analytic.stationary(
        analytic.limit_generator(p, **make_growth_rates(kappa), bins=K)
    ),
    "printed_laws": lambda N, p: analytic.printed.laws(p, N),
    "tail_exponent": lambda p, kappa: analytic.power_law_exponent(p, **make_growth_rates(kappa)),
    "limit_summary": lambda p, q, r: {
        "beta": analytic.power_law_exponent(p, q, r),
        "mean_degree": analytic.mean_degree(p, q, r),
    },
    "tracker_mse": lambda G, Q, eps, rho: analytic.ewma_mse(G, Q, eps, rho),
    "tracker_mse_at": compute_ewma_mse_at,
    "tracker_mse_power": compute_ewma_mse_at,
    "best_step": find_best_step_size,
    "window_mse": lambda G, Q, W, rho: analytic.window_mse(G, Q, W, rho),
    "markov_sampling_mse": lambda B, A, eps: analytic.markov_mse(B, subtract_identity(A), eps, 1),
    "live_mse": compute_live_mse,
    "lms_mse": compute_lms_mse,
    "lms_covariances": compute_lms_covariances,
}
RTOL_OVERRIDES = {
    "best_step-1": 1e-6,  # a minimiser is accurate to about sqrt(machine epsilon)
    "best_step-2": 1e-6,
    "live_mse-3": 1e-3,  # the stored value is itself truncated
}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_formula_matches_reference_value(case):
    params = {k: np.array(v) if isinstance(v, list) else v for k, v in case["params"].items()}
    actual, stored = ADAPTERS[case["function"]](**params), case["value"]
    pairs = (
        [(actual[k], stored[k]) for k in actual] if isinstance(actual, dict) else [(actual, stored)]
    )
    for value, expected in pairs:
        value = value[: case["first"]] if "first" in case else value
        np.testing.assert_allclose(
            value, np.array(expected, float), RTOL_OVERRIDES.get(case["id"], 1e-9)
        )
