"""Monte Carlo estimates, their comparison with claimed values, and the resulting verdicts."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

ERROR_BAR_Z_SCORE = 1.96
"""The figures' error bars are 95% confidence intervals."""

_MAX_Z_SCORE = 4
_MAX_JACKKNIFE_GROUPS = 40


class Estimate(NamedTuple):
    """A value and its standard error, which is 0 for an exactly computed value.

    Each `check_*` method allows four standard errors of sampling error.
    """

    value: float
    standard_error: float = 0

    @classmethod
    def from_samples(cls, samples: Any, statistic: Callable[[Any], Any] = lambda x: x) -> Self:
        """Return `statistic` of the mean of independent `samples`, with a jackknife error."""
        samples = np.asarray(samples, float)
        total, count = samples.sum(0), len(samples)
        groups = np.array_split(samples, min(count, _MAX_JACKKNIFE_GROUPS))
        leave_one_out = [statistic((total - g.sum(0)) / (count - len(g))) for g in groups]
        standard_error = np.std(leave_one_out) * (len(groups) - 1) ** 0.5
        return cls(float(statistic(total / count)), float(standard_error))

    @classmethod
    def from_ratio(cls, numerator: Any, denominator: Any) -> Self:
        """Return the ratio of the means of two samples of equal size, which may be paired."""
        return cls.from_samples(np.c_[numerator, denominator], lambda means: means[0] / means[1])

    @classmethod
    def from_cell(cls, cell: Any, metric: str = "mse") -> Self:
        """Return `metric` and its standard error from one cell of a sweep."""
        return cls(cell[metric].item(), cell[f"{metric}_se"].item())

    def check_equal(self, expected: float, tolerance: float = 0) -> "Comparison":
        """Compare with `expected`, allowing an absolute `tolerance` too."""
        text = f"{expected:.4g}" + (f" to within {tolerance:.2g}" if tolerance else "")
        return self._compare(text, abs(self.value - expected) - tolerance)

    def check_at_most(self, bound: float) -> "Comparison":
        """Compare with an upper `bound`."""
        return self._compare(f"at most {bound:.4g}", self.value - bound)

    def check_at_least(self, bound: float) -> "Comparison":
        """Compare with a lower `bound`."""
        return self._compare(f"at least {bound:.4g}", bound - self.value)

    def _compare(self, expected: str, excess: float) -> "Comparison":
        if not np.isfinite([self.value, self.standard_error]).all():
            return Comparison(self, expected, None)
        margin = _MAX_Z_SCORE * self.standard_error + 1e-12
        return Comparison(self, expected, bool(excess <= margin))

    def __str__(self) -> str:
        error = f"± {self.standard_error:.2g}" if self.standard_error else "(computed)"
        return f"{self.value:.4g} {error}"


class Comparison(NamedTuple):
    """An estimate against an expected value. `passed` is None if the estimate is not finite."""

    estimate: Estimate
    expected: str
    passed: bool | None

    def __str__(self) -> str:
        return f"{self.estimate}, against {self.expected}"


class Variant(NamedTuple):
    """A modified claim, such as one with a corrected formula, and its comparison."""

    description: str
    comparison: Comparison


class Restriction(Variant):
    """A claim under an additional hypothesis, with its formulas unchanged."""


@dataclass(frozen=True)
class Claim:
    """A statement from a paper, and the measurement that tests it.

    Attributes:
        label: A unique reference to the statement, such as "Theorem 3.2".
        statement: A summary of the statement.
        quantity: What was measured.
        as_stated: The comparison for the statement as the paper makes it.
        variant: The comparison for a modified statement, if there is one.
    """

    label: str
    statement: str
    quantity: str
    as_stated: Comparison
    variant: Variant | None = None

    @property
    def verdict(self) -> str:
        """It is "holds" only if the statement passes unmodified."""
        if self.as_stated.passed is None:
            return "inconclusive"
        if self.as_stated.passed:
            return "holds"
        if isinstance(self.variant, Restriction) and self.variant.comparison.passed:
            return f"fails as stated; valid {self.variant.description}"
        return "fails"

    def to_row(self) -> dict[str, str]:
        """Return the row of claims.csv, keyed by column name."""
        variant = self.variant
        return {
            "source": self.label,
            "claim": self.statement,
            "measure": self.quantity,
            "as printed": str(self.as_stated),
            "under a condition, or instead": (
                f"{variant.comparison}, {variant.description}" if variant else ""
            ),
            "verdict": self.verdict,
        }


class Question(Claim):
    """A question that jaxgraph asks. It is answered yes or no, and is no verdict on a paper."""

    @property
    def verdict(self) -> str:
        return {True: "yes", False: "no", None: "inconclusive"}[self.as_stated.passed]
