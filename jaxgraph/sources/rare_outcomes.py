"""Detects distributions concentrated on their mode, where rare outcomes dominate the error."""

from typing import NamedTuple

import numpy as np

from jaxgraph.core.types import NumericArray
from jaxgraph.regimes import Regimes
from jaxgraph.regimes.chain import MarkovChain

_MAX_PROBABILITY = 0.01


class RareOutcomes(NamedTuple):
    """The observations other than each regime's mode."""

    probability: float
    rate: float  # per step, of runs of consecutive rare outcomes


def summarize_rare_outcomes(
    pmfs: NumericArray, chain: Regimes | None, kernels: NumericArray | None = None
) -> RareOutcomes | None:
    """Return the probability and rate of outcomes other than the modes of `pmfs`.

    The result is None unless that probability is positive and below 0.01. `kernels` are the
    transition matrices of the regimes, if the samples are not independent.
    """
    regimes, modes = np.arange(len(pmfs)), pmfs.argmax(1)
    weights = chain.limiting_distribution if isinstance(chain, MarkovChain) else None
    probability = np.average(1 - pmfs[regimes, modes], weights=weights)
    if not 1e-15 < probability < _MAX_PROBABILITY:
        return None
    if kernels is None:
        return RareOutcomes(probability, probability)
    exit_rate = np.average(1 - kernels[regimes, modes, modes], weights=weights)
    return RareOutcomes(probability, max(exit_rate, 1e-30))
