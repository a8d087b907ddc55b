"""The stopping rule of a sweep, which gives each grid point the replicas that it needs."""

from typing import NamedTuple

import numpy as np

from jaxgraph.estimation.results import Variables
from jaxgraph.estimation.switches import MIN_EFFECTIVE_EVENTS

_MIN_REPLICAS = 16  # for a usable estimate of their variance


class PrecisionGoal(NamedTuple):
    """Run `min_replicas`, and then up to `max_replicas` until the relative error is `rtol`.

    Each array has an element for each grid point.
    """

    min_replicas: np.ndarray
    max_replicas: np.ndarray
    rtol: float | None

    def estimate_growth_factors(self, results: Variables, counts: np.ndarray) -> np.ndarray:
        """Return the factors of the replica `counts` that meet `rtol` in finite-variance cells."""
        if self.rtol is None:
            return np.ones(len(counts))
        names = "mse", "mse_se", "switches", "rare", "has_infinite_variance"
        rows = (results[name].values.reshape(len(counts), -1) for name in names)
        mse, mse_se, switches, is_rare, has_infinite_variance = rows
        with np.errstate(divide="ignore", invalid="ignore"):
            error_factors = (mse_se / (self.rtol * mse)) ** 2
            switch_factors = np.where(is_rare, MIN_EFFECTIVE_EVENTS / switches, 0)
        factors = np.fmax(error_factors, switch_factors)
        factors = factors.max(1, initial=0, where=~has_infinite_variance)
        return np.where(counts < _MIN_REPLICAS, _MIN_REPLICAS / counts, factors)

    def increase_counts(self, counts: np.ndarray, growth_factors: np.ndarray) -> np.ndarray:
        """Return the replica counts of the next round, which are `counts` if there is none."""
        factors = np.where(growth_factors > 1, np.clip(1.05 * growth_factors, 1.2, 4), 1)
        return np.minimum(np.ceil(counts * factors).astype(int), self.max_replicas)
