"""The expected value of what a finite run measures, which need not be in the steady state."""

from collections.abc import Sequence

import numpy as np

from jaxgraph.analytic.mixing import STATIONARITY_RELAXATION_TIMES
from jaxgraph.core.validation import NoFormulaError
from jaxgraph.mean_field.relaxation import adjust_relaxation_time, compute_relaxation_times
from jaxgraph.regimes import get_chain_or_default
from jaxgraph.regimes.schedule import Schedule
from jaxgraph.theory.registry import Formula
from jaxgraph.trackers.tracker import Tracker

NOT_STATIONARY_MESSAGE = "This error has a formula only in the steady state: increase `burn_in`."


def compute_run_errors(
    formula: Formula, trackers: Sequence[Tracker], steps: range, is_curve: bool
) -> np.ndarray:
    """Return a row for each tracker: its errors after each of `steps`, or else their mean.

    A row is NaN for the reason in `NOT_STATIONARY_MESSAGE`, and has one entry if it is constant.
    """
    parameters = np.array([formula.get_parameter(tracker) for tracker in trackers])
    source, chain = formula.source, get_chain_or_default(formula.source.chain)
    source_time = source.relaxation_time
    if source_time is None or isinstance(chain, Schedule):
        source_time = np.inf
    else:
        source_time = max(source_time, chain.initial_relaxation_time)
    times = np.fmax(source_time, compute_relaxation_times(source, trackers))
    times = adjust_relaxation_time(source, trackers, times)
    is_stationary = steps[0] >= STATIONARITY_RELAXATION_TIMES * times

    if formula.has_transient:
        if is_stationary.all() and not is_curve and source_time == 0:
            return formula.compute_steady_errors(parameters)
        return np.array([formula.compute_transient_errors(x, steps, is_curve) for x in trackers])
    errors = np.full(len(trackers), np.nan)
    # If there is no steady state, the formula may raise a more specific error than the one below.
    if is_stationary.any() or source_time == np.inf:
        errors[is_stationary] = formula.compute_steady_errors(parameters)[is_stationary]
    if source_time == np.inf:
        raise NoFormulaError("A periodic chain with `initial` has no steady state: omit `initial`.")
    return errors[:, None] if is_curve else errors
