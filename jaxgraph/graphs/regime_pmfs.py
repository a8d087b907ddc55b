"""The degree distribution of each regime, cached because sweep points usually share it."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from jaxgraph.analytic.degrees import stationary_degrees
from jaxgraph.analytic.growth import compute_limit_head_and_tail
from jaxgraph.core.precision import is_traced
from jaxgraph.core.types import ResultArray
from jaxgraph.core.validation import validate_probabilities


def compute_regime_pmfs(
    parameters: Sequence[ResultArray], node_count: int, bins: int
) -> tuple[ResultArray, ResultArray]:
    """Return each regime's degree pmf on 0, ..., `bins` - 1, and the squared norm of its tail.

    Args:
        parameters: (p,) for the stationary distribution of a fixed-size graph, or (p, q, r) for
            the limit distribution of a growing graph. Each has an entry for each regime.
        node_count: The size of a fixed-size graph.
        bins: The number of degrees.
    """
    compute_pmfs = _compute_pmfs.__wrapped__ if is_traced(parameters) else _compute_pmfs
    return compute_pmfs(tuple(map(tuple, parameters)), node_count, bins)


@lru_cache(maxsize=2)
def _compute_pmfs(
    parameters: tuple[tuple[float, ...], ...], node_count: int, bins: int
) -> tuple[ResultArray, ResultArray]:
    """Implement `compute_regime_pmfs` with hashable arguments."""
    if len(parameters) > 1:
        p, q, r = map(validate_probabilities, "pqr", parameters)
        return compute_limit_head_and_tail(p, q, r, bins)
    return stationary_degrees(parameters[0], node_count, bins=bins), np.zeros(len(parameters[0]))
