"""The parametric bootstrap of the duplication fit, which refits many graphs on one grid."""

from collections.abc import Callable
from typing import Any

import numpy as np

SIGNIFICANCE_LEVEL = 0.05

_COARSE_OFFSETS = np.r_[0.02, 0.05, 0.1:1:0.09]
_FINE_OFFSETS = np.geomspace(2e-4, 1, 120)


class ParametricBootstrap:
    """Profile-likelihood intervals and a goodness-of-fit test, calibrated on simulated graphs.

    The degrees of one graph are dependent, so the likelihood ratio is not chi-squared. Its
    critical values come from the simulated graphs.

    Args:
        fractions: The fraction of nodes at each knot, as [graph, knot]. Row 0 is the data, and the
            other rows are graphs simulated with `estimate`.
        estimate: The fitted p and deletion.
        compute_log_fractions: Returns the log of the expected fractions at any (p, deletion).
        fit_deletion: Whether deletion is fitted or fixed.
    """

    def __init__(
        self,
        fractions: np.ndarray,
        estimate: np.ndarray,
        compute_log_fractions: Callable[..., np.ndarray],
        fit_deletion: bool,
    ) -> None:
        from scipy.interpolate import CubicSpline

        coarse_axes, self.axes = (
            [
                _make_axis(estimate[0], x),
                _make_axis(estimate[1], x) if fit_deletion else estimate[1:],
            ]
            for x in (_COARSE_OFFSETS, _FINE_OFFSETS)
        )
        logs = np.array(
            [[compute_log_fractions([p, x]) for x in coarse_axes[1]] for p in coarse_axes[0]]
        )
        for axis in range(1 + fit_deletion):
            logs = CubicSpline(coarse_axes[axis], logs, axis)(self.axes[axis])
        pmfs = np.exp(logs) / np.exp(logs).sum(-1, keepdims=True)
        losses = -np.log(pmfs)

        self.estimate_indices = i, j = [*map(np.searchsorted, self.axes, estimate)]

        def refit_graph(graph_fractions: np.ndarray) -> tuple[Any, ...]:
            """Return the residuals, and the excess loss of `estimate` over the refit.

            There are three excess losses: profiled for p, profiled for deletion, and for p with
            deletion fixed.
            """
            loss = losses @ graph_fractions
            profiled = loss[i].min() - loss.min(), loss[:, j].min() - loss.min()
            residuals = graph_fractions - pmfs[np.unravel_index(loss.argmin(), loss.shape)]
            return residuals, (*profiled, loss[i, j] - loss[:, j].min())

        self.residuals, statistics = map(np.array, zip(*map(refit_graph, fractions), strict=True))
        self.critical_values = [*map(_compute_critical_value, statistics[1:].T)]
        self.excess_loss = losses @ fractions[0] - (losses @ fractions[0]).min()

    def compute_intervals(self) -> list[tuple[float, float]]:
        """Return the ranges of p and of deletion whose excess loss is within the critical value."""
        p_limit, deletion_limit, fixed_deletion_limit = self.critical_values
        loss = self.excess_loss
        # At deletion 0 or 1, deletion cannot compensate for p, so p is also tested with it fixed.
        accepts_p = (loss.min(1) <= p_limit) | (loss[:, [0, -1]].min(1) <= fixed_deletion_limit)
        masks = accepts_p, loss.min(0) <= deletion_limit
        return [*map(_find_interval, self.axes, masks, self.estimate_indices)]

    def compute_p_value(self, min_std: float) -> float:
        """Return the fraction of graphs whose Mahalanobis residual is at least the data's.

        `min_std` regularises the covariance of the residuals.
        """
        residuals = self.residuals - self.residuals.mean(0)
        covariance = np.cov(residuals.T) + min_std**2 * np.eye(residuals.shape[1])
        distances = (residuals * np.linalg.solve(covariance, residuals.T).T).sum(1)
        return float(np.mean(distances >= distances[0]))


def _compute_critical_value(statistics: np.ndarray) -> float:
    """Return the 95% quantile, without the zeros that an estimate on the boundary produces."""
    positive = statistics[statistics > 0] if statistics.any() else 0
    return float(np.quantile(positive, 1 - SIGNIFICANCE_LEVEL, method="weibull"))


def _find_interval(axis: np.ndarray, is_accepted: np.ndarray, index: Any) -> tuple[float, float]:
    """Return the nearest grid values that enclose `axis[index]` and every accepted value."""
    indices = np.r_[np.flatnonzero(is_accepted), index]
    low, high = axis.take([indices.min() - 1, indices.max() + 1], mode="clip").tolist()
    return low, high


def _make_axis(centre: Any, offsets: np.ndarray) -> np.ndarray:
    """Return 0, 1, `centre`, and the points `centre` ± `offsets` that lie between 0 and 1."""
    points = centre + np.r_[-offsets, offsets]
    return np.unique(np.r_[0, points[(points > 0) & (points < 1)], centre, 1])
