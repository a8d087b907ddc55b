"""Detects a mean that a few extreme replicas dominate, which invalidates its standard error.

The evidence is each replica's peak: its largest measurement. The peaks show a power-law tail long
before the replicas' means do. Their shape parameter is 1 / the tail index, and the variance is
infinite from 0.5. Rare outliers give a shape near 1.
"""

import numpy as np

_TAIL_SIZE = 128
"""The number of largest peaks from which the shape is estimated."""

_MIN_REPLICAS = 16
_MAX_SHAPE = 0.6  # above 0.5, because Hill's estimate is about 0.1 too high at these sample sizes


class TailSample:
    """The largest peaks and the power sums of the means, for each of `size` quantities.

    Its whole state is in `arrays`, to which it adds any entries that are missing.
    """

    def __init__(self, size: int, arrays: dict[str, np.ndarray]) -> None:
        self._arrays = arrays
        arrays.setdefault("peaks", np.zeros((0, size), np.float32))
        arrays.setdefault("power_sums", np.zeros((4, size)))  # of orders 0 to 3

    @np.errstate(all="ignore")
    def add(self, deviations: np.ndarray, peaks: np.ndarray) -> None:
        """Add replicas: rows of their means minus a fixed shift, and rows of their peaks."""
        subscripts = "ij->j", "ij,ij->j", "ij,ij,ij->j"
        sums = [np.einsum(x, *[deviations] * order) for order, x in enumerate(subscripts, 1)]
        self._arrays["power_sums"] += np.broadcast_arrays(len(deviations), *sums)
        peaks = np.concatenate([self._arrays["peaks"], peaks])
        if len(peaks) > 2 * _TAIL_SIZE:
            peaks = np.partition(peaks, -_TAIL_SIZE - 1, axis=0)[-_TAIL_SIZE - 1 :]
        self._arrays["peaks"] = peaks

    @np.errstate(all="ignore")
    def detect_heavy_tails(self, means: np.ndarray, is_bounded: np.ndarray) -> np.ndarray:
        """Return whether each quantity has a heavy tail. `is_bounded` rules out Hill's estimate."""
        count, *sums = self._arrays["power_sums"]
        if count[0] < _MIN_REPLICAS:
            return np.zeros(len(means), bool)
        first, second, third = sums / count
        variance = second - first**2
        skewness = (third - 3 * first * second + 2 * first**3) / variance**1.5
        # Extremes that do not skew the means, or that are rounding errors, do not matter.
        is_candidate = (abs(skewness) > 1) & (variance > (1e-5 * means) ** 2)

        size = min(int(count[0]) // 2, _TAIL_SIZE)
        peaks = np.sort(self._arrays["peaks"][:, is_candidate], 0)[-size - 1 :].astype(float)
        pareto_shape, hill_shape = _estimate_pareto_shape(peaks), _estimate_hill_shape(peaks)
        # Hill's estimator is three times as precise, but it overstates an exponential tail unless
        # the threshold is far above the mean, and it misclassifies two clusters as a power law.
        is_hill_valid = (peaks[0] > 4 * abs(means[is_candidate])) & (pareto_shape > 0.2)
        is_hill_valid &= ~is_bounded[is_candidate]
        shape = np.where(is_hill_valid, np.fmax(hill_shape, pareto_shape), pareto_shape)
        is_candidate[is_candidate] = shape > _MAX_SHAPE + size**-0.5 - _TAIL_SIZE**-0.5
        return is_candidate


def _estimate_hill_shape(peaks: np.ndarray) -> np.ndarray:
    """Return Hill's (1975) estimate for ascending rows, of which the first is the threshold."""
    return np.log(peaks[1:] / peaks[0]).mean(0)


def _estimate_pareto_shape(peaks: np.ndarray) -> np.ndarray:
    """Return the generalised Pareto shape of `peaks`, by L-moments (Hosking and Wallis 1987).

    The rows ascend, and the first is the threshold.
    """
    excesses = peaks[1:] - peaks[0]
    return 2 - excesses.sum(0) / (np.linspace(-1, 1, len(excesses)) @ excesses)
