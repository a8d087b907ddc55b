"""The parameters of a hidden Markov model, in the form that Baum-Welch updates."""

from typing import NamedTuple

import numpy as np

from jaxgraph.analytic.markov import pad_to_length
from jaxgraph.regimes import MarkovChain, get_chain_or_default
from jaxgraph.sources.pmf import SwitchingPmf

_MIN_PROBABILITY = 1e-20  # keeps the forward and backward vectors within the range of float64
_MIN_WEIGHT = 1e-200  # makes a row of zeros uniform


class Weights(NamedTuple):
    """A hidden Markov model, as probabilities or as counts."""

    initial: np.ndarray  # [regime]
    transition: np.ndarray  # [regime, next regime]
    emission: np.ndarray  # [regime, symbol]

    @classmethod
    def from_model(cls, model: SwitchingPmf, values: np.ndarray) -> "Weights":
        """Return the probabilities of `model`, with a symbol for each of the sorted `values`."""
        chain = get_chain_or_default(model.chain)
        assert isinstance(chain, MarkovChain)
        pmfs = pad_to_length(model.pmfs, values[-1] + 1)
        return cls(chain.initial_law, chain.kernel, pmfs[:, values])._clip(_MIN_PROBABILITY)

    def normalize(self) -> "Weights":
        """Return probabilities in proportion to the weights, which is Baum-Welch's M step."""
        pmfs = (x / x.sum(-1, keepdims=True) for x in self._clip(_MIN_WEIGHT))
        return Weights(*pmfs)._clip(_MIN_PROBABILITY)

    def select_regimes(self, regimes: np.ndarray) -> "Weights":
        """Return the weights of `regimes`, which are indices or a mask."""
        transition = self.transition[np.ix_(regimes, regimes)]
        return Weights(self.initial[regimes], transition, self.emission[regimes])

    def _clip(self, minimum: float) -> "Weights":
        return Weights(*(np.maximum(x, minimum) for x in self))
