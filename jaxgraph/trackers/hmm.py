"""The forward filter of a hidden Markov model, which has the minimum mean squared error."""

from dataclasses import field, replace
from typing import Any, NamedTuple, Protocol, override, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.nn import logsumexp

from jaxgraph.analytic.markov import pad_to_length
from jaxgraph.core.compensated import Compensated
from jaxgraph.core.component import component, set_frozen_fields
from jaxgraph.core.precision import is_traced
from jaxgraph.core.types import NumericArray, ResultArray
from jaxgraph.core.validation import raise_value_error
from jaxgraph.regimes import MarkovChain, Regimes, get_chain_or_default
from jaxgraph.trackers.tracker import Tracker

_MIN_DENSE_PROBABILITY = 1e-25
"""If all transitions are this likely, a term that underflows float32 cannot affect a prediction."""


@runtime_checkable
class LikelihoodModel(Protocol):
    """A source whose observations have a known likelihood in each regime."""

    @property
    def chain(self) -> Regimes | None:
        """The regime process."""

    def compute_log_likelihood(self, observation: Any) -> Array:
        """Return the log-likelihood of `observation` in each regime, constants included."""

    def compute_regime_distances(self) -> np.ndarray:
        """Return the Bhattacharyya distance between each pair of regimes, or a lower bound."""


class HMMFilterState(NamedTuple):
    """Joint probabilities of a regime and all observations so far, divided by exp(`log_scale`)."""

    log_prior: Array  # for the next observation's regime; logarithms prevent underflow
    log_posterior: Array  # for the last observation's regime
    log_scale: tuple[Array, ...]  # a `Compensated`, as a plain tuple so that it is never deferred
    like: Array


@component
class HMMFilter(Tracker):
    """The conditional mean of the regime's target given all observations, for a known model.

    With P the chain's transition matrix and `prior` the distribution of the next regime:

        posterior = normalize(prior * likelihood(observation))
        prior = posterior @ P
        x = prior @ regime_targets

    The estimate x therefore predicts the next step's regime, which is the one that errors are
    measured against. No tracker has a smaller mean squared error against the "regime" target. An
    observation with zero probability under the model is treated as missing.

    `get_posterior(state)` and `get_log_likelihood(state)` read the filter's state.

    Args:
        model: A `SwitchingPmf` or a `Regression` with a Markov chain. The default is the source
            that the filter runs on, at each point of a sweep.

    >>> from jaxgraph import SwitchingPmf, track
    >>> model = SwitchingPmf(np.eye(2), MarkovChain([[-1, 1], [1, -1]], rho=0.1))
    >>> result = track(HMMFilter(model), [0, 1], like=[0, 0])
    >>> result.estimate.round(6).tolist()
    [[0.9, 0.1], [0.1, 0.9]]
    >>> HMMFilter().get_posterior(result.state.tracker).tolist()
    [0.0, 1.0]
    """

    model: Any = None
    _initial_pmf: NumericArray = field(init=False, repr=False)
    _transition_matrix: NumericArray = field(init=False, repr=False)
    _is_dense: bool = field(init=False, repr=False)

    def __post_init__(self) -> None:
        set_frozen_fields(self, _initial_pmf=None, _transition_matrix=None, _is_dense=False)
        if self.model is None:
            return
        if not isinstance(self.model, LikelihoodModel):
            hint = "pass HMMFilter a Regression or a SwitchingPmf, such as one from `from_graph`"
            raise_value_error("model", type(self.model).__name__, f"has no exact filter: {hint}")
        chain = get_chain_or_default(self.model.chain)
        if not isinstance(chain, MarkovChain):
            problem = "is deterministic: pass HMMFilter a model with a MarkovChain"
            raise_value_error("chain", chain, problem)
        kernel = chain.kernel
        is_dense = not is_traced(kernel) and bool(kernel.min() >= _MIN_DENSE_PROBABILITY)
        set_frozen_fields(
            self, _initial_pmf=chain.initial_law, _transition_matrix=kernel, _is_dense=is_dense
        )

    @property
    @override
    def start(self) -> ResultArray | None:
        """An upper bound on the magnitude of each entry of any estimate."""
        return None if self.model is None else abs(self.model.optima).max(0)

    @property
    @override
    def relaxation_time(self) -> float:
        """The shorter of the chain's relaxation time and the time to distinguish the regimes."""
        chain = get_chain_or_default(self.model.chain)
        assert isinstance(chain, MarkovChain)
        distances = self.model.compute_regime_distances()
        detection_time = 3 / distances[distances > 1e-12].min(initial=3)
        return min(chain.relaxation_time or np.inf, detection_time)

    @override
    def watching(self, source: Any) -> "HMMFilter":
        return replace(self, model=source) if self.model is None else self

    @override
    def init(self, like: Array, key: Array) -> HMMFilterState:
        if self.model is None:
            raise_value_error("model", None, "is required without a source: use HMMFilter(model)")
        log_pmf = jnp.log(self._initial_pmf)
        return HMMFilterState(log_pmf, log_pmf, (jnp.zeros(()), jnp.zeros(())), like)

    @override
    def update(self, state: HMMFilterState, observation: Any) -> HMMFilterState:
        # Normalised first, because a large term common to all regimes would round the prior away.
        log_ratios, offset = _subtract_max(self.model.compute_log_likelihood(observation))
        log_posterior, peak = _subtract_max(state.log_prior + log_ratios)
        log_posterior = jnp.where(peak == -jnp.inf, state.log_prior, log_posterior)
        log_scale = tuple(Compensated(*state.log_scale).add_unbounded(offset + peak))
        return HMMFilterState(self._predict(log_posterior), log_posterior, log_scale, state.like)

    @override
    def estimate(self, state: HMMFilterState) -> Array:
        mean = (jax.nn.softmax(state.log_prior)[:, None] * self.model.optima).sum(0)
        return pad_to_length(mean, len(state.like))[: len(state.like)]

    def get_posterior(self, state: HMMFilterState) -> Array:
        """Return the distribution of the regime that generated the last observation."""
        weights = _get_namespace(state).exp(state.log_posterior)
        return weights / weights.sum(-1, keepdims=True)

    def get_log_likelihood(self, state: HMMFilterState) -> Array:
        """Return the log-likelihood of all observations so far, or -inf if one was impossible.

        For a `Regression`, it is the log-density of the outputs given the inputs.
        """
        xp, (log_scale, compensation) = _get_namespace(state), state.log_scale
        return log_scale + (compensation + xp.log(xp.exp(state.log_posterior).sum(-1)))

    def _predict(self, log_posterior: Array) -> Array:
        """Return log(posterior @ P). A dense P needs only one exponential for each regime."""
        if self._is_dense:
            return jnp.log((jnp.exp(log_posterior)[:, None] * self._transition_matrix).sum(0))
        return logsumexp(log_posterior[:, None] + jnp.log(self._transition_matrix), 0)


def _subtract_max(log_weights: Array) -> tuple[Array, Array]:
    """Return `log_weights` minus their maximum, and that maximum. All -inf stays all -inf."""
    peak = jax.lax.stop_gradient(log_weights).max()
    return log_weights - jnp.where(peak == -jnp.inf, 0, peak), peak


def _get_namespace(state: HMMFilterState) -> Any:
    """Return NumPy for the state that `track` returns, whose float64 JAX might narrow."""
    return np if isinstance(state.log_posterior, np.ndarray) else jnp
