"""Exact formulas that take and return arrays. docs/theory.md states them in full.

A pmf (probability mass function) is a row vector, indexed from degree 0. A kernel is a
row-stochastic transition matrix, and a generator is a rate matrix whose rows sum to 0. The regimes
follow a Markov chain with the kernel I + rho Q, where Q is the `generator`. Inside this package,
`rates` is rho Q, and an increment is a kernel minus the identity.

Concrete arguments are evaluated in float64 and give NumPy arrays. Traced arguments keep the
caller's precision.
"""

from jaxgraph.analytic import printed
from jaxgraph.analytic.degrees import (
    degree_generator,
    degree_transition,
    mean_degree,
    relaxation_time,
    stationary_degrees,
)
from jaxgraph.analytic.dependent import live_mse, markov_mse
from jaxgraph.analytic.growth import (
    has_limit_law,
    limit_degrees,
    limit_generator,
    power_law_exponent,
)
from jaxgraph.analytic.limits import (
    chain_covariance,
    diffusion_covariance,
    mean_ode_path,
    ode_path,
    sample_covariance,
)
from jaxgraph.analytic.lms import lms_mse, lms_step_bound
from jaxgraph.analytic.markov import stationary
from jaxgraph.analytic.tracking import ewma_mse, ewma_mse_at
from jaxgraph.analytic.transient import expected_degrees
from jaxgraph.analytic.window import window_mse

__all__ = [
    "chain_covariance",
    "degree_generator",
    "degree_transition",
    "diffusion_covariance",
    "ewma_mse",
    "ewma_mse_at",
    "expected_degrees",
    "has_limit_law",
    "limit_degrees",
    "limit_generator",
    "live_mse",
    "lms_mse",
    "lms_step_bound",
    "markov_mse",
    "mean_degree",
    "mean_ode_path",
    "ode_path",
    "power_law_exponent",
    "printed",
    "relaxation_time",
    "sample_covariance",
    "stationary",
    "stationary_degrees",
    "window_mse",
]
