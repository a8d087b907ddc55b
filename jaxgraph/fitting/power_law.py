"""The discrete power-law fit of Clauset, Shalizi and Newman (2009), and its bootstrap test."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from jaxgraph.core.display import format_dataclass
from jaxgraph.core.types import ArrayLike, NumericArray, ResultArray
from jaxgraph.core.validation import raise_value_error, validate_finite_array, validate_integer
from jaxgraph.fitting.power_law_estimator import compute_survival, fit_samples
from jaxgraph.fitting.samples import Sample, validate_samples

MAX_DISTINCT_VALUES = 2**17

_SIGNIFICANCE_LEVEL = 0.1
_BOOTSTRAP_BATCH_SIZE = 256
_EXACT_VALUE_COUNT = 1024  # values from x_min that are sampled with their exact probabilities


@dataclass(frozen=True, eq=False)
class PowerLawFit:
    """A fitted power law: P(x) = x^-exponent / zeta(exponent, x_min) for integers x >= x_min.

    For a batch of samples, each attribute is an array. Printing a single fit shows the result of
    its goodness-of-fit test, which runs the bootstrap.

    Attributes:
        exponent: The maximum-likelihood estimate.
        exponent_se: Its standard error, conditional on `x_min`.
        x_min: The lower bound of the power law.
        tail: The number of values that are at least `x_min`.
        distance: The Kolmogorov-Smirnov distance between those values and the power law.
    """

    exponent: NumericArray
    exponent_se: NumericArray
    x_min: NumericArray
    tail: NumericArray
    distance: NumericArray
    samples: list[Sample] = field(repr=False)
    _fixed_x_min: int | None = field(repr=False)
    _bootstrap: int = field(repr=False)
    _seed: int = field(repr=False)

    @cached_property
    def p_value(self) -> ResultArray:
        """The fraction of bootstrap samples whose refitted distance is at least `distance`.

        Below 0.1 it rejects the power law. It is computed on first access. A bootstrap sample
        follows the fit from `x_min` up, and resamples the data below `x_min`.
        """
        rng, p_values = np.random.default_rng(self._seed), []
        fits = np.reshape([self.exponent, self.x_min, self.distance], (3, -1)).T
        for sample, (exponent, x_min, distance) in zip(self.samples, fits, strict=True):
            if np.isnan(exponent):
                p_values.append(np.nan)
                continue
            resamples, extreme_count = _generate_resamples(sample, exponent, x_min, rng), 0
            for start in range(0, self._bootstrap, _BOOTSTRAP_BATCH_SIZE):
                batch_size = min(_BOOTSTRAP_BATCH_SIZE, self._bootstrap - start)
                distances = fit_samples([*islice(resamples, batch_size)], self._fixed_x_min)[-1]
                extreme_count += np.sum(distances >= distance - 1e-12)
            p_values.append(extreme_count / self._bootstrap)
        return np.reshape(p_values, np.shape(self.exponent))[()]

    @property
    def fits(self) -> ResultArray:
        """Whether `p_value` is at least 0.1, so that the power law is not rejected."""
        return self.p_value >= _SIGNIFICANCE_LEVEL

    def survival(self, values: ArrayLike) -> ResultArray:
        """Return the fitted P(X >= x | X >= x_min) for each x in `values`."""
        values = np.maximum(np.ceil(validate_finite_array("values", values)), self.x_min)
        return compute_survival(self.exponent, self.x_min, values)

    def to_dict(self) -> dict[str, ResultArray]:
        """Return the attributes and `p_value` by name."""
        names = "exponent", "exponent_se", "x_min", "tail", "distance", "p_value"
        return {name: getattr(self, name) for name in names}

    __repr__ = format_dataclass

    def __str__(self) -> str:
        if np.ndim(self.exponent):
            return repr(self)
        outcome = "fits" if self.fits else "does not fit"
        return (
            f"A power law {outcome} the {self.tail:,} values from x_min = {self.x_min} "
            f"(p-value {self.p_value:.2g}).\n"
            f"  exponent = {self.exponent:.4f}: standard error {self.exponent_se:.2g}"
        )


def fit_power_law(
    values: Any, x_min: int | None = None, *, bootstrap: int = 2500, seed: int = 0
) -> PowerLawFit:
    """Fit a discrete power law to the tail of a sample, or of each sample in a batch.

    For each candidate `x_min` the exponent maximises the likelihood, and the candidate with the
    smallest Kolmogorov-Smirnov distance is chosen. Zeros are ignored. In a batch, a sample with
    fewer than two distinct values gives NaN.

    Args:
        values: Non-negative integers, with any batch axes first; a `Network`, a graph or the
            `Graphs` of `evolve`, for their degrees; or a file of counts or of edges.
        x_min: The lower bound of the power law. By default it is fitted.
        bootstrap: The number of bootstrap samples for `p_value`, whose standard error is at most
            0.5 / sqrt(bootstrap).
        seed: The seed of the bootstrap.

    Returns:
        A `PowerLawFit`.

    >>> fit = fit_power_law(np.random.default_rng(0).zipf(2.5, 100_000))
    >>> print(f"{fit.exponent:.1f} from {fit.x_min}")
    2.5 from 1
    """
    x_min = None if x_min is None else validate_integer("x_min", x_min)
    bootstrap, seed = (
        validate_integer("bootstrap", bootstrap, maximum=10**6),
        validate_integer("seed", seed, 0),
    )
    samples, shape = validate_samples("values", values)
    if (count := max(len(sample.values) for sample in samples)) > MAX_DISTINCT_VALUES:
        message = f"exceeds the limit of {MAX_DISTINCT_VALUES:,} distinct values, with {count:,}"
        raise_value_error("values", values, f"{message}: pass a subset")
    results: list[Any] = [*fit_samples(samples, x_min).reshape(-1, *shape)]
    if np.isnan(results[0]).all():
        message = f"is all equal or empty from {x_min or 1} up, so the exponent is undefined"
        raise_value_error(
            "values", values, f"{message}: pass at least two distinct values in that range"
        )
    if not shape:
        types = float, float, int, int, float
        results = [convert(x) for convert, x in zip(types, results, strict=True)]
    exponent, exponent_se, fitted_x_min, tail, distance = results
    return PowerLawFit(
        exponent, exponent_se, fitted_x_min, tail, distance, samples, x_min, bootstrap, seed
    )


def _generate_resamples(
    sample: Sample, exponent: float, x_min: float, rng: np.random.Generator
) -> Iterator[Sample]:
    """Yield bootstrap samples, each as one multinomial draw, at a cost independent of its size."""
    is_below, exact_values = sample.values < x_min, x_min + np.arange(_EXACT_VALUE_COUNT + 1)
    tail_counts = compute_survival(exponent, x_min, exact_values) * sample.counts[~is_below].sum()
    weights = np.r_[sample.counts[is_below], -np.diff(tail_counts, append=0)].clip(0)
    values = np.r_[sample.values[is_below], exact_values[:-1]]
    while True:
        counts = rng.multinomial(sample.size, weights / weights.sum())
        # Larger values follow a rounded Pareto distribution, to a relative (exponent / x)^2 / 24.
        logs = np.minimum(rng.exponential(1 / (exponent - 1), counts[-1]), 300)
        large = Sample.from_values(np.floor((exact_values[-1] - 0.5) * np.exp(logs) + 0.5))
        yield Sample(*map(np.append, Sample.from_values(values, counts[:-1]), large))
