"""The small-step limit of a stochastic approximation under a fast chain (Yin et al. 2009)."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from jaxgraph.analytic.limits import compute_long_run_covariance
from jaxgraph.analytic.markov import compute_reachability
from jaxgraph.core.types import ArrayLike
from jaxgraph.core.validation import (
    NoFormulaError,
    raise_value_error,
    validate_integer,
    validate_nonnegative,
    validate_positive,
)
from jaxgraph.mean_field.solver import OdeSolver
from jaxgraph.sources.source import Source, validate_source, validate_target
from jaxgraph.trackers.approximation import Recursion

_MAX_JACOBIAN_SAMPLES = 2**20


class Covariances(NamedTuple):
    """Covariance matrices of the flattened x, in the limit of a small step size."""

    noise: np.ndarray  # the long-run covariance of the direction at the root
    error: np.ndarray  # of (x - root) / sqrt(step_size)
    average: np.ndarray  # of sqrt(n) times the mean of n consecutive iterates


class AveragedODE:
    """The ODE `dx/dt = E[direction(x, observation)]`, in the time `t = steps * step_size`.

    The expectation is over the observations and the chain's limiting distribution of regimes. It
    has a closed form for the built-in filters on a `Regression`, and is otherwise a sample mean.
    In the matrices, a complex entry of x is two real ones: its real and its imaginary part.

    Args:
        source: A model with the "average" target.
        tracker: A `StochasticApproximation`, `GradientDescent`, `LMS`, `NLMS` or `SignLMS`. Its
            `step_size` and `decay` are ignored.
        samples: The number of observations in a sample mean at the root. `path` uses 65,536.

    >>> from jaxgraph import LMS, MarkovChain, Regression
    >>> chain = MarkovChain([[-1, 1], [3, -3]], rho=0.1)
    >>> AveragedODE(Regression([[0.0], [2.0]], chain), LMS(0.01)).root.round(9)
    array([0.5])
    """

    def __init__(self, source: Source, tracker: Recursion, *, samples: int = 2**20) -> None:
        validate_target("average", [validate_source(source)])
        if not isinstance(tracker, Recursion):
            hint = "pass a StochasticApproximation, a GradientDescent or a variant of LMS"
            raise_value_error("tracker", type(tracker).__name__, f"has no averaged ODE: {hint}")
        self._solver = OdeSolver(source, tracker, validate_integer("samples", samples))

    def path(self, time: ArrayLike) -> Any:
        """Return the solution from the tracker's `start`, with a row for each `time`."""
        solver, times = self._solver, validate_nonnegative("time", time, [0, 1])
        return solver.unflatten(solver.integrate(solver.start, times.max() or 1).sol(times).T)

    @property
    def root(self) -> Any:
        """The stable equilibrium to which `path` converges."""
        return self._solver.unflatten(self._solver.root)

    @cached_property
    def jacobian(self) -> np.ndarray:
        """The Jacobian A of the mean direction at `root`, by autodiff or finite differences."""
        solver = self._solver
        sample_count = min(solver.sample_count, _MAX_JACOBIAN_SAMPLES)
        return solver.compute_jacobian(solver.root, solver.regime_pmf, sample_count)

    def covariances(self, window: float | None = None) -> Covariances:
        """Return the small-step covariance matrices `(noise, error, average)` at `root`.

        `noise` is the long-run covariance of the direction. `error` is the covariance of
        `(x - root) / sqrt(step_size)`, and solves `A @ error + error @ A.T = -noise`. `average` is
        that of `sqrt(n)` times the mean of n iterates, where `window = n * step_size`. The default
        is the limit of a long window.
        """
        from scipy.linalg import expm, solve_continuous_lyapunov

        solver = self._solver
        root, jacobian, rates = solver.root, self.jacobian, solver.chain.rates
        identity = np.eye(len(root))
        neighbors = root + 10 * solver.tolerance * np.vstack([identity, -identity])
        if any((solver.project(x) != x).any() for x in neighbors):
            raise NoFormulaError(
                "The root is on the boundary of `project`, where the error is not Gaussian."
            )
        if not compute_reachability(rates).all():
            raise NoFormulaError("`chain` is reducible: pass one in which all regimes communicate.")
        noise = solver.drift.compute_noise_covariance(root, solver.sample_count)
        if len(rates) > 1:
            means = solver.drift.compute_means(root, solver.sample_count)
            noise += means.T @ compute_long_run_covariance(rates, solver.regime_pmf) @ means
        error = solve_continuous_lyapunov(jacobian, -noise)
        # The integral of exp(A t) over t > 0, with the weight max(1 - t / window, 0).
        integral = -np.linalg.inv(jacobian)
        if window is not None:
            duration = validate_positive("window", window, [0])
            integral += integral @ integral @ (expm(duration * jacobian) - identity) / duration
        return Covariances(noise, error, integral @ error + error @ integral.T)

    def relaxation_times(self) -> tuple[float, float]:
        """Return two time constants, in the ODE's time.

        The first is for convergence to `root`. The second is the largest over the regimes, for
        convergence to a regime's target while that regime is held fixed.
        """
        return self._solver.compute_relaxation_times()
