"""Regimes that follow a Markov chain."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jaxgraph.analytic.markov import as_generator, compute_reachability, stationary
from jaxgraph.analytic.mixing import compute_decay_time, compute_limiting_distribution
from jaxgraph.core.categorical import Categorical
from jaxgraph.core.component import component, set_frozen_fields
from jaxgraph.core.precision import is_traced
from jaxgraph.core.types import (
    ArrayField,
    ArrayLike,
    OptionalArrayField,
    ResultArray,
    as_field_default,
)
from jaxgraph.core.validation import (
    raise_value_error,
    validate_condition,
    validate_finite_array,
    validate_generator,
    validate_pmfs,
    validate_rho,
    validate_square,
)
from jaxgraph.regimes.chain_sampler import ChainSampler, sample_markov_path

__all__ = ["ChainSampler", "ChainStatistics", "MarkovChain", "sample_markov_path"]


@component
class MarkovChain:
    """Regimes with the kernel I + rho Q (Hamdi et al. 2014), or P + rho Q (Yin et al. 2009).

    Args:
        generator: The rate matrix Q, whose rows sum to 0.
        rho: The scale of Q, from 0 to the value at which a diagonal entry of the kernel is 0.
        base: The transition matrix P. The default is the identity.
        initial: The first regime, or its distribution. The default is the stationary distribution.

    >>> MarkovChain([[-1, 1], [3, -3]], rho=1e-3).initial_law
    array([0.75, 0.25])
    """

    generator: ArrayField
    rho: ArrayField
    base: OptionalArrayField = as_field_default(None)
    initial: OptionalArrayField = as_field_default(None)

    def __post_init__(self) -> None:
        set_frozen_fields(self, generator=validate_generator("generator", self.generator))
        base_diagonal: ResultArray | float = 1
        if self.base is not None:
            base = validate_square("base", validate_pmfs("base", self.base, [2]))
            problem = f"has {len(base)} rows: pass {self.regime_count}, as `generator` has"
            validate_condition(len(base) == self.regime_count, "base", base, problem)
            set_frozen_fields(self, base=base)
            base_diagonal = base.diagonal()
        set_frozen_fields(self, rho=validate_rho(self.rho, self.generator, base_diagonal, [0]))
        if self.initial is not None:
            set_frozen_fields(self, initial=self._validate_initial())
        elif not is_traced(self) and not compute_reachability(self._mixing_rates).all():
            name = "generator" if self.base is None else "base"
            problem = "makes a reducible chain: pass the first regime as `initial`"
            raise_value_error(name, getattr(self, name), problem)

    @classmethod
    def from_transition(
        cls, transition: ArrayLike, initial: ArrayLike | None = None
    ) -> "MarkovChain":
        """Return the chain with kernel `transition`: Q = `transition` - I and rho = 1.

        Args:
            transition: A square matrix whose rows sum to 1.
            initial: As for `MarkovChain`.
        """
        transition = validate_square("transition", validate_pmfs("transition", transition, [2]))
        normalized = transition / transition.sum(1, keepdims=True)  # removes rounding error
        return cls(as_generator(normalized), 1.0, initial=initial)

    @property
    def regime_count(self) -> int:
        """The number of regimes."""
        return len(self.generator)

    @cached_property
    def rates(self) -> ResultArray:
        """`kernel` - I, computed directly so that a small rho is not lost to rounding."""
        return as_generator(self.rho * self.generator + (0 if self.base is None else self.base))

    @property
    def kernel(self) -> ResultArray:
        """The one-step transition matrix."""
        # `abs` corrects a diagonal entry of 0 that rounds to a negative number.
        return abs(self.rates + np.eye(self.regime_count, dtype=bool))

    @property
    def limiting_distribution(self) -> ResultArray:
        """The expected long-run fraction of steps in each regime."""
        if self.initial is None or self.regime_count == 1:
            return self.initial_law
        if is_traced(self):
            return stationary(self.rates)
        return compute_limiting_distribution(self.rates, self.initial_law)

    @property
    def stationary_transition_probabilities(self) -> ResultArray:
        """Entry [i, j] is the long-run probability that a step switches from regime i to j != i."""
        return self.limiting_distribution[:, None] * self.rates * (1 - np.eye(self.regime_count))

    @cached_property
    def initial_law(self) -> ResultArray:
        """The distribution of the regime at step 0."""
        if self.initial is None:
            return stationary(self._mixing_rates)
        if self.initial.ndim:
            return self.initial
        return 1.0 * (np.arange(self.regime_count) == self.initial)

    @property
    def relaxation_time(self) -> float:
        """The time constant, in steps, of the regime's autocorrelation; 0 if it never switches."""
        return compute_decay_time(self.rates)

    @property
    def initial_relaxation_time(self) -> float:
        """The time constant of convergence from `initial`; 0 if that is None, inf if periodic."""
        if self.initial is None:
            return 0
        return compute_decay_time(self.rates, include_oscillation=True)

    def get_statistics(self) -> "ChainStatistics":
        """Return the hashable statistics from which a graph's capacity is estimated."""
        if is_traced(self) or self.initial is not None or not self.rates.any():
            return ChainStatistics(None, np.inf)
        return ChainStatistics(tuple(self.initial_law), self.relaxation_time)

    def build_sampler(self) -> ChainSampler:
        """Return the sampler of this chain's paths."""
        return ChainSampler(
            Categorical.from_probabilities(self.initial_law),
            Categorical.from_probabilities(self.kernel),
        )

    @property
    def _mixing_rates(self) -> ResultArray:
        """`rates`, or `generator` if they are all 0, which defines the limit as rho -> 0."""
        return self.rates + (self.rates == 0).all() * self.generator

    def _validate_initial(self) -> ResultArray:
        """Return `initial`, which must be a regime's index or a pmf over the regimes."""
        initial = validate_finite_array("initial", self.initial, [0, 1])
        regime_count = self.regime_count
        if initial.ndim:
            problem = f"has {len(initial)} entries: pass one for each of the {regime_count} regimes"
            initial = validate_pmfs("initial", initial, [1])
            return validate_condition(len(initial) == regime_count, "initial", initial, problem)
        problem = f"is not a regime: pass an integer from 0 to {regime_count - 1}, or a pmf"
        is_regime = (initial == np.arange(regime_count)).any()
        return validate_condition(is_regime, "initial", initial, problem)


@dataclass(frozen=True)
class ChainStatistics:
    """A chain's statistics, hashable so that they can be a static field.

    `stationary_pmf` is None if the chain is traced, has an `initial` or never switches.
    """

    stationary_pmf: tuple[float, ...] | None
    relaxation_time: float

    def estimate_mean_upper_bound(self, values: np.ndarray, start: float, stop: float) -> float:
        """Bound the mean of `values[regime]` over steps [start, stop), at 3 standard deviations."""
        if self.stationary_pmf is None:
            return values.max()
        mean = values @ self.stationary_pmf
        variance = (
            (values - mean) ** 2 @ self.stationary_pmf * 2 * self.relaxation_time / (stop - start)
        )
        return min(values.max(), mean + 3 * variance**0.5)
