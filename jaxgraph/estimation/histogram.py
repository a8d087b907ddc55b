"""The distribution of the squared error, as a histogram with logarithmic bins.

A bin's index is the exponent and the first mantissa bits of its upper edge, which it includes. The
bins therefore need no scale, and are the same in every study. Bin 0 has only 0, and the last bin
has inf and NaN.
"""

from typing import Any, cast

import numpy as np

_MANTISSA_BITS = 6
_BINS_PER_OCTAVE = 1 << _MANTISSA_BITS


def find_bins(errors: Any) -> Any:
    """Return the bin of each element of `errors`, which is a NumPy or JAX array."""
    integer_type, shift = _get_bit_layout(errors.dtype)
    bits = abs(errors).view(integer_type).clip(max=(count_bins(errors.dtype) - 1) << shift)
    return (bits + ((1 << shift) - 1)) >> shift


def count_bins(dtype: Any) -> int:
    """Return the number of bins that cover the floating-point `dtype`."""
    return (2 ** int(np.finfo(dtype).nexp) - 1) * _BINS_PER_OCTAVE + 1


def get_upper_edges(bins: np.ndarray, dtype: Any = np.float64) -> np.ndarray:
    """Invert `find_bins` for errors of `dtype`. Return float64, with 0 for a subnormal edge."""
    integer_type, shift = _get_bit_layout(dtype)
    bins = np.where(bins < _BINS_PER_OCTAVE, 0, np.minimum(bins, count_bins(dtype) - 1))
    return np.asarray(bins << shift, integer_type).view(dtype).astype(float)


def _get_bit_layout(dtype: Any) -> tuple[str, int]:
    """Return the integer type as wide as `dtype`, and the number of bits that a bin ignores."""
    return f"int{np.finfo(dtype).bits}", int(np.finfo(dtype).nmant) - _MANTISSA_BITS


class CdfAccumulator:
    """The mean and variance over replicas of their empirical CDFs, for each cell of `shape`.

    Each replica has `measurement_count` errors in a cell. However those depend on each other, the
    replicas' CDFs are independent. The whole state is in `sums`, to which it adds two entries:

    - "edges": the upper edges of the bins, in every octave that has an error.
    - "histogram": the sums over replicas of the cumulative counts and of their squares, as
      [2, cell, edge]. They are differenced along the edges, so that an empty bin has zeros.
    """

    def __init__(
        self, shape: tuple[int, ...], measurement_count: int, sums: dict[str, np.ndarray]
    ) -> None:
        self._shape, self._measurement_count, self._sums = shape, measurement_count, sums
        sums.setdefault("edges", np.zeros(0))
        sums.setdefault("histogram", np.zeros((2, int(np.prod(shape)), 0)))

    @property
    def edges(self) -> np.ndarray:
        return self._sums["edges"]

    def add_errors(self, errors: np.ndarray) -> None:
        """Add replicas that have one error in each cell, as [replica, *shape]."""
        bins = find_bins(errors.reshape(len(errors), -1).astype(float))
        self._add_at((np.arange(bins.shape[1]), self._insert_bins(bins)), 1)

    def add_histograms(self, counts: np.ndarray, dtype: Any) -> None:
        """Add replicas from their counts in the bins of `dtype`, as [replica, cell, bin]."""
        bins = np.flatnonzero(counts.any((0, 1)))
        columns = self._insert_bins(find_bins(get_upper_edges(bins, dtype)))
        cumulative_counts = counts[..., bins].cumsum(-1, dtype=float)
        sums = np.array([cumulative_counts.sum(0), (cumulative_counts**2).sum(0)])
        self._add_at((columns,), np.diff(sums, prepend=0))

    def compute_cdf(self, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return P(error <= edge) and its standard error, at `edges` that include `self.edges`."""
        total, squares = self._reindex(edges).cumsum(-1).reshape(2, *self._shape, -1)
        count = total.flat[-1] / self._measurement_count
        variance = np.maximum(squares - total**2 / count, 0) / (count - 1 or np.nan)
        return total / total.flat[-1], np.sqrt(variance / count) / self._measurement_count

    def _add_at(self, indices: tuple[np.ndarray, ...], values: Any) -> None:
        """Add `values` at `indices` of the histogram's last axes. An index may repeat."""
        np.add.at(self._sums["histogram"], cast(Any, (..., *indices)), values)

    def _insert_bins(self, bins: np.ndarray) -> np.ndarray:
        """Add the octaves of the float64 `bins` to the state. Return each bin's index in it."""
        octaves = np.unique(bins // _BINS_PER_OCTAVE)[:, None]
        octave_bins = octaves * _BINS_PER_OCTAVE + np.arange(_BINS_PER_OCTAVE)
        edges = np.union1d(self.edges, get_upper_edges(octave_bins))
        if len(edges) > len(self.edges):
            self._sums |= {"edges": edges, "histogram": self._reindex(edges)}
        return edges.searchsorted(get_upper_edges(bins))

    def _reindex(self, edges: np.ndarray) -> np.ndarray:
        """Return the histogram at `edges`, which include `self.edges`."""
        histogram = np.zeros((*self._sums["histogram"].shape[:2], len(edges)))
        histogram[..., edges.searchsorted(self.edges)] = self._sums["histogram"]
        return histogram
