"""The registered formulas, which pass a model's parameters to those in `analytic`."""

from abc import abstractmethod
from typing import Any, override

import numpy as np

from jaxgraph.analytic.dependent import compute_live_mse, compute_markov_mse
from jaxgraph.analytic.lms import compute_lms_mse, lms_step_bound
from jaxgraph.analytic.lms_moments import has_finite_fourth_moment
from jaxgraph.analytic.markov import pad_to_length
from jaxgraph.analytic.tracking import (
    compute_ewma_mse_curve,
    compute_mean_ewma_mse,
    compute_scheduled_mse,
    compute_steady_ewma_mse,
)
from jaxgraph.analytic.window import compute_window_mse
from jaxgraph.core.complex_numbers import count_parts
from jaxgraph.core.display import format_value
from jaxgraph.core.types import ArrayLike, ResultArray
from jaxgraph.core.validation import NoFormulaError
from jaxgraph.graphs.model import DuplicationDeletion
from jaxgraph.graphs.samplers import UniformNode
from jaxgraph.regimes import get_chain_or_default
from jaxgraph.regimes.chain import MarkovChain
from jaxgraph.sources.kernel import SwitchingKernel
from jaxgraph.sources.pmf import SwitchingPmf
from jaxgraph.sources.regression import Regression
from jaxgraph.sources.zipf import SwitchingZipf
from jaxgraph.theory.registry import Formula, register_formula
from jaxgraph.trackers.ewma import EWMA
from jaxgraph.trackers.filters import LMS
from jaxgraph.trackers.initial_estimates import count_start_entries, make_initial_pmf
from jaxgraph.trackers.window import SlidingWindow

_MAX_TRANSIENT_REGIMES = 12  # the work grows with the sixth power of their number
_MAX_ARRAY_ENTRIES = 10**7

_STEP_SIZE_MARGIN = 1.1
"""Confidence intervals lose coverage slightly below the step size of infinite variance in LMS."""


class _IndependentSamplesFormula(Formula):
    """For a tracker of a distribution, on samples that are independent given the regimes."""

    @property
    @override
    def has_transient(self) -> bool:
        return self.target != "average"

    @override
    def compute_transient_errors(self, tracker: Any, steps: range, is_curve: bool) -> ResultArray:
        pmfs = pad_to_length(self.source.compute_regime_targets(), count_start_entries(tracker))
        start = make_initial_pmf(tracker.start, pmfs[0])
        chain = get_chain_or_default(self.source.chain)
        if isinstance(chain, MarkovChain):
            _validate_regime_count(chain)
            model = pmfs, chain.rates, chain.initial_law, start, self.get_parameter(tracker)
            return self._compute_markov_transient(model, steps, is_curve)
        step_array = _make_step_array(steps, pmfs.shape[1] + len(chain.jumps))
        schedule, step_size = (pmfs[list(chain.regimes)], chain.jumps), 1 / tracker.relaxation_time
        is_window = isinstance(tracker, SlidingWindow)
        errors = compute_scheduled_mse(*schedule, start, step_size, step_array, is_window=is_window)
        return errors if is_curve else errors.mean()

    @abstractmethod
    def _compute_markov_transient(
        self, model: tuple[Any, ...], steps: range, is_curve: bool
    ) -> ResultArray:
        """Return `compute_transient_errors` under a Markov chain.

        `model` is (pmfs, switching rates, initial regime distribution, start, tracker parameter).
        """


@register_formula(EWMA, SwitchingPmf, SwitchingZipf)
class EwmaOnIndependentSamples(_IndependentSamplesFormula):
    """The steady and transient errors of an `EWMA` on conditionally independent samples."""

    @override
    def compute_steady_errors(self, parameters: ResultArray) -> ResultArray:
        chain, pmfs = self.get_markov_chain(), self.source.compute_regime_targets()
        model = pmfs, chain.rates, chain.limiting_distribution
        return compute_steady_ewma_mse(*model, parameters, 1.0, average=self.target == "average")

    @override
    def _compute_markov_transient(
        self, model: tuple[Any, ...], steps: range, is_curve: bool
    ) -> ResultArray:
        if is_curve:
            return compute_ewma_mse_curve(
                *model, 1, steps[0], steps.step, measurement_count=len(steps)
            )
        return compute_mean_ewma_mse(*model, 1, steps[0], steps.step, len(steps))


@register_formula(SlidingWindow, SwitchingPmf, SwitchingZipf)
class WindowOnIndependentSamples(_IndependentSamplesFormula):
    """The steady and transient errors of a `SlidingWindow` on conditionally independent samples."""

    parameter = "length"

    @override
    def compute_steady_errors(self, parameters: ArrayLike) -> ResultArray:
        chain, pmfs = self.get_markov_chain(), self.source.compute_regime_targets()
        _reject_average_target(self.target)
        _validate_regime_count(chain)
        model = pmfs, chain.rates, chain.limiting_distribution, pmfs[0]
        return compute_window_mse(*model, parameters, parameters)

    @override
    def _compute_markov_transient(
        self, model: tuple[Any, ...], steps: range, is_curve: bool
    ) -> ResultArray:
        errors = compute_window_mse(*model, _make_step_array(steps, (2 * len(model[0]) + 1) ** 4))
        return errors if is_curve else errors.mean()


@register_formula(EWMA, SwitchingKernel)
class EwmaOnMarkovSamples(Formula):
    """The steady error of an `EWMA` on a `SwitchingKernel`."""

    @override
    def compute_steady_errors(self, parameters: ResultArray) -> ResultArray:
        chain = self.get_markov_chain()
        _reject_average_target(self.target)
        model = self.source.kernels, chain.rates, chain.limiting_distribution
        return compute_markov_mse(*model, parameters, self.max_states)


@register_formula(EWMA, DuplicationDeletion)
class EwmaOnGraph(Formula):
    """The steady error, to 0.1%, of an `EWMA` on the sampled degrees of a fixed-size graph."""

    @override
    def compute_steady_errors(self, parameters: ResultArray) -> ResultArray:
        chain, graph = self.get_markov_chain(), self.source
        _reject_average_target(self.target)
        if (
            graph.is_growing
            or graph.isolation != "allow"
            or not isinstance(graph.sampler, UniformNode)
        ):
            raise NoFormulaError(
                "A graph's error has a formula only for r = 0, isolation='allow' and uniform "
                f"samples; got r={format_value(graph.r)}, isolation={graph.isolation!r} and "
                f"sampler={format_value(graph.sampler)}."
            )
        p, q, _ = graph.regime_parameters
        model = p, q, graph.resolved_initial_graph.nodes, chain.rates, chain.limiting_distribution
        return compute_live_mse(*model, parameters, self.target, self.max_states)


@register_formula(LMS, Regression)
class LmsOnRegression(Formula):
    """The steady `mse` and `excess_mse` of `LMS` on inputs that are independent over time."""

    @override
    def get_parameter(self, tracker: Any) -> ResultArray:
        if tracker.decay or tracker.project:
            raise NoFormulaError("There is no formula for LMS with `decay` or `project`.")
        if self.source.correlation is not None:
            raise NoFormulaError("LMS has a formula only for a Regression with independent inputs.")
        return tracker.step_size

    @override
    def get_max_step_size(self) -> float:
        return float(lms_step_bound(self.source.input_covariance))

    @override
    def compute_steady_errors(self, parameters: ResultArray) -> ResultArray:
        chain, source = self.get_markov_chain(), self.source
        model = source.weights, source.input_covariance, source.noise_variance
        regimes, is_average = (chain.rates, chain.limiting_distribution), self.target == "average"
        mse, excess_mse = compute_lms_mse(*model, *regimes, parameters, 1.0, average=is_average)
        return mse if self.metric == "mse" else excess_mse

    @override
    def has_finite_variance(self, tracker: Any) -> bool:
        step_size = _STEP_SIZE_MARGIN * float(self.get_parameter(tracker))
        covariance = self.source.input_covariance
        eigenvalues = np.linalg.eigvalsh(covariance)
        return has_finite_fourth_moment(eigenvalues, step_size, count_parts(covariance))


def _reject_average_target(target: str) -> None:
    if target == "average":
        raise NoFormulaError("This error has no formula for target='average'.")


def _validate_regime_count(chain: MarkovChain) -> None:
    if chain.regime_count > _MAX_TRANSIENT_REGIMES:
        raise NoFormulaError(
            f"This formula supports at most {_MAX_TRANSIENT_REGIMES} regimes; "
            f"got {chain.regime_count}."
        )


def _make_step_array(steps: range, entries_per_step: int) -> np.ndarray:
    """Return `steps` as an array, or raise `NoFormulaError` if evaluating each is too costly."""
    if len(steps) * entries_per_step > _MAX_ARRAY_ENTRIES:
        raise NoFormulaError(f"{len(steps):,} measurements are too many to evaluate separately.")
    return np.array(steps)
