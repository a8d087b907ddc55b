"""Regime processes, which switch a source's parameters: Markov chains and fixed schedules."""

import numpy as np

from jaxgraph.core.types import ResultArray
from jaxgraph.core.validation import raise_value_error, validate_condition
from jaxgraph.regimes.chain import ChainSampler, MarkovChain
from jaxgraph.regimes.schedule import Schedule, ScheduleSampler

__all__ = [
    "MarkovChain",
    "RegimeSampler",
    "Regimes",
    "Schedule",
    "get_chain_or_default",
    "get_switch_rates",
    "validate_regimes",
]

Regimes = MarkovChain | Schedule
RegimeSampler = ChainSampler | ScheduleSampler


def get_chain_or_default(chain: Regimes | None) -> Regimes:
    """Return `chain`, or a Markov chain with a single regime if it is None."""
    return MarkovChain([[0]], rho=0, initial=0) if chain is None else chain


def get_switch_rates(chain: Regimes | None, regime_count: int) -> ResultArray:
    """Return a Markov chain's `rates`, or else zeros: a schedule's long-run switch rate is 0."""
    return chain.rates if isinstance(chain, MarkovChain) else np.zeros((regime_count, regime_count))


def validate_regimes(chain: Regimes | None, **parameters: ResultArray) -> int:
    """Return the number of regimes. Each of `parameters` must be a scalar or a row per regime."""
    if not isinstance(chain, Regimes | None):
        raise_value_error("chain", chain, "is not a chain: pass a MarkovChain, a Schedule or None")
    regime_count = chain.regime_count if chain else 1
    per_regime = {name: value for name, value in parameters.items() if value.ndim}
    if isinstance(chain, Schedule):  # it need not visit every regime
        regime_count = max([regime_count, *map(len, per_regime.values())])
    hint = f"one for each of the {regime_count} regimes" if chain else "one, or add a `chain`"
    for name, value in per_regime.items():
        problem = f"has {len(value)} entries: pass {hint}"
        validate_condition(len(value) == regime_count, name, value, problem)
    return regime_count
