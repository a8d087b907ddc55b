"""The ODE and diffusion limits of an EWMA as its step size tends to 0.

In the time t = n * step_size, the estimate follows dx/dt = G - x, where G is the current regime's
pmf. Its deviation from that path, divided by sqrt(step_size), tends to the diffusion
dv = -v dt + Sigma^(1/2) dW.
"""

from functools import partial
from typing import cast

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import expm

from jaxgraph.analytic.markov import as_generator, compute_scale, dot, stationary, validate_chain
from jaxgraph.core.precision import jit_float64
from jaxgraph.core.types import ArrayLike, NumericArray, ResultArray
from jaxgraph.core.validation import (
    validate_condition,
    validate_finite_array,
    validate_generator,
    validate_length,
    validate_nonnegative,
    validate_pmfs,
    validate_square,
)


def ode_path(
    targets: ArrayLike, start: ArrayLike, time: ArrayLike, jumps: ArrayLike = ()
) -> ResultArray:
    """Return the solution of dx/dt = G - x for a piecewise constant G (Hamdi et al. 2014, eq. 16).

    Args:
        targets: The successive values of G, as [segment, value], or a single vector. For a fast
            regime chain pass the mean of the regimes' pmfs, and for a slow one the initial regime's
            pmf.
        start: x at time 0.
        time: The evaluation times, in units of steps * step_size.
        jumps: The times, in ascending order, at which G changes to the next row of `targets`.

    Returns:
        x, with shape [..., value] for a `time` of shape [...].

    >>> ode_path([0, 1], start=[1, 0], time=np.log(2))
    array([0.5, 0.5])
    """
    targets, start = (
        validate_finite_array("targets", targets, [1, 2]),
        validate_finite_array("start", start, [1]),
    )
    targets = targets.reshape(-1, targets.shape[-1])
    has_jumps = np.size(cast(NumericArray, jumps)) > 0
    jumps = validate_finite_array("jumps", jumps, [1]) if has_jumps else np.zeros(0)
    validate_length("start", start, targets.shape[1])
    validate_length("jumps", jumps, len(targets) - 1)
    is_sorted = jumps[1:] >= jumps[:-1]
    jumps = validate_condition(is_sorted, "jumps", jumps, "is not sorted: pass ascending times")
    return _compute_ode_path(targets, start, validate_nonnegative("time", time), jumps)


def mean_ode_path(
    pmfs: ArrayLike,
    generator: ArrayLike,
    start: ArrayLike,
    time: ArrayLike,
    initial: ArrayLike | None = None,
) -> ResultArray:
    """Return the mean of `ode_path` when G = `pmfs[regime]` follows a continuous-time chain.

    Args:
        pmfs: The pmf of each regime, as [regime, value].
        generator: The regimes' generator in ODE time, which is Q rho / step_size.
        start, time: As in `ode_path`.
        initial: The pmf of the regime at time 0. The default is the stationary pmf.

    Returns:
        E[x], with shape [..., value] for a `time` of shape [...].
    """
    pmfs, start = validate_pmfs("pmfs", pmfs, [2]), validate_finite_array("start", start, [1])
    validate_length("start", start, pmfs.shape[1])
    generator = validate_generator("generator", generator)
    _, initial = validate_chain(generator, 0, initial, pmfs=pmfs)
    return _compute_mean_ode_path(
        pmfs, generator, initial, start, validate_nonnegative("time", time)
    )


def sample_covariance(law: ArrayLike) -> ResultArray:
    """Return diag(G) - G'G, the diffusion's noise covariance Sigma for independent samples.

    Args:
        law: The pmf G of the samples.

    >>> sample_covariance([0.5, 0.5])[0]
    array([ 0.25, -0.25])
    """
    law = validate_pmfs("law", law, [1])
    return law[:, None] * (np.eye(len(law)) - law)


def chain_covariance(kernel: ArrayLike) -> ResultArray:
    """Return the diffusion's noise covariance Sigma for Markov samples (Hamdi et al. 2014, eq. 18).

    Sigma = D Z + Z'D - D - G'G, where G is the stationary pmf, D = diag(G) and
    Z = (I - kernel + 1 G)^-1. It applies to step sizes far below the kernel's spectral gap.

    Args:
        kernel: The samples' transition matrix.
    """
    kernel = validate_square("kernel", validate_pmfs("kernel", kernel, [2]))
    return compute_long_run_covariance(as_generator(kernel), stationary(kernel))


def diffusion_covariance(sigma: ArrayLike, time: ArrayLike | None = None) -> ResultArray:
    """Return (1 - exp(-2 t)) Sigma / 2, the covariance of dv = -v dt + Sigma^(1/2) dW from v = 0.

    Args:
        sigma: The noise covariance, from `sample_covariance` or `chain_covariance`.
        time: The evaluation times t. The default selects the steady state, Sigma / 2.

    Returns:
        The covariance, with shape [..., value, value] for a `time` of shape [...].
    """
    sigma = validate_square("sigma", validate_finite_array("sigma", sigma, [2]))
    if time is None:
        return sigma / 2
    return _compute_transient_covariance(sigma, validate_nonnegative("time", time))


@jit_float64
def _compute_ode_path(targets: Array, start: Array, time: Array, jumps: Array) -> Array:
    elapsed = jnp.maximum(time[..., None] - jnp.append(0, jumps), 0)
    return start - dot(jnp.expm1(-elapsed), jnp.diff(targets, axis=0, prepend=start[None]))


@jit_float64
def _compute_mean_ode_path(
    pmfs: Array, generator: Array, initial: Array, start: Array, time: Array
) -> Array:
    identity = jnp.eye(len(pmfs))
    system = jnp.block([[generator, identity], [0 * identity, -identity]])

    @partial(jnp.vectorize, signature="()->(n)")
    def evaluate_at(time: Array) -> Array:
        weights = dot(initial, expm(time * system, max_squarings=64)[: len(pmfs), len(pmfs) :])
        return jnp.exp(-time) * start + dot(weights, pmfs)

    return evaluate_at(time)


@jit_float64
def compute_long_run_covariance(generator: Array, pmf: Array) -> Array:
    """Return `chain_covariance` without validation, for I + `generator` with stationary `pmf`."""
    identity = jnp.eye(len(pmf))
    centred = identity - pmf
    lag_sum = pmf[:, None] * jnp.linalg.solve(compute_scale(generator) * pmf - generator, centred)
    return lag_sum + lag_sum.T - pmf[:, None] * centred


@jit_float64
def _compute_transient_covariance(sigma: Array, time: Array) -> Array:
    return -jnp.expm1(-2 * time)[..., None, None] * sigma / 2
