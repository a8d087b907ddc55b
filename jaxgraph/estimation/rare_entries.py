"""Detects the entries of a vector metric whose values too few replicas observe."""

import numpy as np

from jaxgraph.estimation.switches import MIN_EFFECTIVE_EVENTS
from jaxgraph.regimes.chain import MarkovChain
from jaxgraph.sources.source import GraphSource, Source

_MAX_PROBABILITY = 0.01


def detect_rare_entries(source: Source, errors: np.ndarray, step_counts: np.ndarray) -> np.ndarray:
    """Return which standard `errors`, as [entry, tracker, ...], are unreliable.

    Entry k is assumed to depend on the observations of the value k. It is rare if that value has a
    probability below 0.01, and fewer than 50 expected observations in a tracker's `step_counts`.
    If the probabilities are unknown, an entry is rare if all replicas give the same result.
    """
    if (pmfs := source.compute_regime_targets()) is None:
        return errors == 0
    weights = source.chain.limiting_distribution if isinstance(source.chain, MarkovChain) else None
    pmf = np.average(np.asarray(pmfs)[:, : len(errors)], 0, weights)
    pmf = np.pad(pmf, (0, len(errors) - len(pmf)))[:, None]
    # A graph's pmf is truncated, so a degree can occur although its probability is 0 there.
    is_possible = (pmf > 0) | isinstance(source, GraphSource)
    is_rare = is_possible & (pmf < _MAX_PROBABILITY) & (pmf * step_counts < MIN_EFFECTIVE_EVENTS)
    return np.expand_dims(is_rare, tuple(range(2, errors.ndim)))
