"""Converting the input of `fit_regimes` to one compact array of symbols."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from jaxgraph.core.validation import raise_value_error

MAX_VALUE = 2**20 - 1  # a fitted pmf has an entry for each integer up to the largest value
MAX_DISTINCT_VALUES = 2**16 - 1

_ENCODING_HINT = "bin the values, or pass their codes from `pandas.factorize`"


class Sequences(NamedTuple):
    """Concatenated sequences, whose observations are `values[symbols]`.

    Attributes:
        symbols: The uint16 index into `values` of each observation.
        values: The distinct observations, in ascending order.
        counts: The number of occurrences of each of `values`.
        lengths: The length of each sequence.
        shape: The shape of the input if it is rectangular, and otherwise None.
    """

    symbols: np.ndarray
    values: np.ndarray
    counts: np.ndarray
    lengths: np.ndarray
    shape: tuple[int, ...] | None

    def restore_shape(self, rows: np.ndarray) -> np.ndarray | list[np.ndarray]:
        """Arrange `rows`, which has one row for each observation, as the input was arranged."""
        if self.shape is None:
            return np.split(rows, self.lengths.cumsum()[:-1])
        return rows.reshape(*self.shape, -1)


def validate_sequences(name: str, data: Any) -> Sequences:
    """Require non-negative integers: an array whose last axis is the step, or a list of lists."""
    if isinstance(data, Iterator):
        data = list(data)
    if len(columns := getattr(data, "columns", ())) > 1:
        problem = "are the columns of a table: pass one column, or a list of columns"
        raise_value_error(name, list(columns), problem)
    if (array := _convert_to_array(data)) is None:
        rows = [_validate_row(f"{name}[{index}]", row) for index, row in enumerate(data)]
        array, lengths, shape = np.concatenate(rows), np.array([*map(len, rows)]), None
    else:
        array = _validate_values(name, array)
        lengths, shape = np.full(array.shape[:-1], array.shape[-1]).ravel(), array.shape
    if lengths.max(initial=0) < 2:
        raise_value_error(name, data, "has no two consecutive steps: pass a longer sequence")
    counts = np.bincount(array.ravel())
    values = np.flatnonzero(counts)
    if len(values) > MAX_DISTINCT_VALUES:
        problem = f"has {len(values):,} distinct values, over the limit of {MAX_DISTINCT_VALUES:,}"
        raise_value_error(name, array.ravel()[:7], f"{problem}: bin the values")
    symbols_by_value = (np.cumsum(counts > 0) - 1).astype(np.uint16)
    return Sequences(symbols_by_value[array.ravel()], values, counts[values], lengths, shape)


def _convert_to_array(data: Any) -> np.ndarray | None:
    """Return `data` with NaN for what is missing, or None if it is ragged."""
    try:
        array = np.where(data.mask, np.nan, data) if np.ma.is_masked(data) else np.asarray(data)
        if array.dtype == object and array.ndim:
            import pandas as pd

            array = np.array(np.where(pd.isna(array), np.nan, array).tolist())
    except ValueError:
        return None
    is_column = array.ndim > 1 and array.shape[-1] == 1
    return array[..., 0] if is_column else array


def _validate_row(name: str, row: Any) -> np.ndarray:
    if (array := _convert_to_array(row)) is None or array.ndim > 1:
        raise_value_error(name, row, "is nested: pass one sequence of integers")
    return _validate_values(name, array)


def _validate_values(name: str, array: np.ndarray) -> np.ndarray:
    """Require integers from 0 to `MAX_VALUE`, and return them as int32."""
    if array.ndim == 0:
        raise_value_error(name, array, "is not a sequence: pass a list or an array of integers")
    if array.dtype.kind not in "biuf":
        hint = "pass integers, such as the codes from `pandas.factorize`"
        raise_value_error(name, array.ravel()[:7], f"has dtype {array.dtype}: {hint}")

    def reject(is_invalid: np.ndarray, problem: str) -> None:
        if is_invalid.any():
            index = np.unravel_index(is_invalid.argmax(), array.shape)
            raise_value_error(f"{name}[{', '.join(map(str, index))}]", array[index], problem)

    reject(np.isnan(array), "is missing: drop it, or split the sequence there")
    reject(array < 0, "is negative: pass integers from 0 up")
    reject(array > np.int32(MAX_VALUE), f"exceeds the limit of {MAX_VALUE:,}: {_ENCODING_HINT}")
    integers = array.astype(np.int32)
    reject(integers != array, f"is not an integer: {_ENCODING_HINT}")
    return integers
