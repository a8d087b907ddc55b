"""The registry of exact error formulas, by the types of the source and the tracker."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

from jaxgraph.analytic.dependent import MAX_STATES
from jaxgraph.core.types import ResultArray
from jaxgraph.core.validation import NoFormulaError
from jaxgraph.regimes import get_chain_or_default
from jaxgraph.regimes.chain import MarkovChain
from jaxgraph.sources.source import Source
from jaxgraph.trackers.tracker import Tracker

_FORMULAS: dict[tuple[type[Source], type[Tracker]], type["Formula"]] = {}


@dataclass(frozen=True)
class Formula(ABC):
    """The exact error on `source` of one type of tracker, as a function of one of its parameters.

    Attributes:
        target: The name of the target that the error is measured from.
        metric: "mse", or one of the source's `metrics`.
        max_states: The limit on the order of a linear system, which bounds the time of a solve.
    """

    source: Any
    target: str
    metric: str = "mse"
    max_states: int = MAX_STATES

    parameter: ClassVar[str] = "step_size"
    """The name of the tracker's field on which the steady error depends."""

    @abstractmethod
    def compute_steady_errors(self, parameters: ResultArray) -> ResultArray:
        """Return the steady error for each value of the `parameter`, or raise `NoFormulaError`."""

    def get_parameter(self, tracker: Any) -> ResultArray:
        """Return the tracker's `parameter`. Unsupported options raise `NoFormulaError`."""
        return getattr(tracker, self.parameter)

    def get_max_step_size(self) -> float:
        """Return the step size up to which the steady error is finite."""
        return 1.0

    @property
    def has_transient(self) -> bool:
        """Whether `compute_transient_errors` applies."""
        return False

    def compute_transient_errors(self, tracker: Any, steps: range, is_curve: bool) -> ResultArray:
        """Return the error after each of `steps` from the tracker's start, or else their mean."""
        raise NotImplementedError

    def has_finite_variance(self, tracker: Any) -> bool | None:
        """Return whether the squared error has a finite variance, or None if that is not known."""
        return None

    def get_markov_chain(self) -> MarkovChain:
        """Return the source's chain, or raise `NoFormulaError` for a `Schedule`."""
        chain = get_chain_or_default(self.source.chain)
        if not isinstance(chain, MarkovChain):
            raise NoFormulaError("A Schedule has no steady state.")
        return chain


def register_formula[T: type[Formula]](
    tracker_type: type[Tracker], *source_types: type[Source]
) -> Callable[[T], T]:
    """Return a class decorator that registers a formula for `tracker_type` on `source_types`."""

    def register_class(formula_type: T) -> T:
        for source_type in source_types:
            _FORMULAS[source_type, tracker_type] = formula_type
        return formula_type

    return register_class


def find_formula(source: Source, tracker: Tracker, target: str, **options: Any) -> Formula:
    """Return the formula for this pair, or raise `NoFormulaError`. `options` are its other fields.

    A subclass of a tracker may change its update, so the tracker's type must match exactly.
    """
    tracker_type = type(tracker.get_original())
    formulas = {pair[0]: x for pair, x in _FORMULAS.items() if pair[1] is tracker_type}
    for source_type, formula_type in formulas.items():
        if isinstance(source, source_type):
            return formula_type(source, target, **options)
    if not formulas:
        raise NoFormulaError(f"There is no formula for the tracker {tracker_type.__name__}.")
    names = ", ".join(source_type.__name__ for source_type in formulas)
    raise NoFormulaError(
        f"There is no formula for {tracker_type.__name__} on the source {type(source).__name__}; "
        f"its formulas are for {names}."
    )
