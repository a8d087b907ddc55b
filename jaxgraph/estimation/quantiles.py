"""Quantiles of the squared error and their confidence intervals, from a study's CDF."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from jaxgraph.estimation.histogram import find_bins, get_upper_edges
from jaxgraph.estimation.results import get_replica_counts

if TYPE_CHECKING:
    import xarray as xr

CDF_DIM = "squared_error"
CDF_VARIABLES = "squared_error_cdf", "squared_error_cdf_se"
QUANTILE_VARIABLES = "squared_error_quantile", "squared_error_lower", "squared_error_upper"

_CONFIDENCE = 0.95
_TOLERANCE = 1e-12  # for the rounding of a CDF


def assign_quantiles(study: xr.Dataset, levels: ArrayLike) -> xr.Dataset:
    """Return `study` with the quantiles of its CDF at `levels`, and their intervals."""
    dims, edges, levels = study.mse.dims, study[CDF_DIM].values, np.atleast_1d(levels)
    cdf, cdf_se = (study[name].transpose(*dims, CDF_DIM).values for name in CDF_VARIABLES)
    counts = get_replica_counts(study, study.mse)
    estimates = np.stack([estimate_quantile(edges, cdf, cdf_se, counts, x) for x in levels], -1)
    pairs = zip(QUANTILE_VARIABLES, estimates, strict=True)
    variables = {name: ((*dims, "quantile"), values) for name, values in pairs}
    return study.assign_coords(quantile=levels).assign(variables)


@np.errstate(divide="ignore", invalid="ignore")
def estimate_quantile(
    edges: np.ndarray, cdf: np.ndarray, cdf_se: np.ndarray, replica_counts: np.ndarray, level: float
) -> np.ndarray:
    """Return the quantile at `level`, and the lower and upper limits of its confidence interval.

    The limits are the quantiles at the ends of an interval for the CDF (Woodruff 1952). `cdf` and
    `cdf_se` have the values at `edges` on their last axis.
    """
    from scipy.special import stdtrit

    # The effective sample size, from the CDF at both edges of the quantile's bin.
    index = _find_index(cdf, level)
    probabilities, errors = (_take_window(x, index, [-1, 0]) for x in (cdf, cdf_se))
    bernoulli_variance = (probabilities * (1 - probabilities)).sum(0)
    effective_size = bernoulli_variance / (errors**2).sum(0)
    effective_size = np.where(bernoulli_variance > _TOLERANCE, effective_size, replica_counts)
    t_quantile = stdtrit(replica_counts - 1, (1 + _CONFIDENCE) / 2)
    margin = t_quantile * np.sqrt(level * (1 - level) / effective_size)
    levels = {0: level, -1: level - margin, 1: level + margin}
    return np.array([_invert_cdf(edges, cdf, x, direction) for direction, x in levels.items()])


def _invert_cdf(
    edges: np.ndarray, cdf: np.ndarray, level: np.ndarray | float, direction: int
) -> np.ndarray:
    """Interpolate the quantile within its bin, and add `direction` times a bound on that error.

    The bound is the fraction of the bin's mass that a neighbouring bin lacks, and so could be on a
    single value.
    """
    index = _find_index(cdf, level)
    window = _take_window(cdf, index, [-2, -1, 0, 1])
    left_mass, mass, right_mass = np.diff(window, axis=0)
    error_bound = np.maximum(1 - np.minimum(left_mass, right_mass) / mass, 0)
    fraction = np.clip((level - window[1]) / mass + direction * error_bound, 0, 1)
    upper, lower = edges[index], get_upper_edges(find_bins(edges) - 1)[index]
    value = np.where(np.isinf(upper), np.inf, lower + fraction * (upper - lower))
    return np.select([np.isnan(level), level <= _TOLERANCE, level > 1], [np.nan, 0, np.inf], value)


def _find_index(cdf: np.ndarray, level: np.ndarray | float) -> np.ndarray:
    """Return the first index at which `cdf` reaches `level`."""
    return (cdf >= np.expand_dims(level, -1) - _TOLERANCE).argmax(-1)


def _take_window(array: np.ndarray, index: np.ndarray, offsets: list[int]) -> np.ndarray:
    """Return `array[..., index + offset]` for each offset, padded with 0 and the last value."""
    indices = np.expand_dims(index, -1) + offsets
    values = np.take_along_axis(array, indices.clip(0, array.shape[-1] - 1), -1)
    return np.moveaxis(np.where(indices < 0, 0, values), -1, 0)
