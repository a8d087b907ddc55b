"""Parsing a column of times as int64, float64 or datetime64, at full precision."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from jaxgraph.core.validation import raise_value_error
from jaxgraph.io.edge_lists.compact_dates import decode_compact_dates
from jaxgraph.io.edge_lists.dates import ORDERS, parse_date, split_time
from jaxgraph.io.edge_lists.errors import RowErrorRaiser, validate_rows
from jaxgraph.io.edge_lists.text import normalize_spaces
from jaxgraph.io.edge_lists.zones import get_utc_offset

if TYPE_CHECKING:
    import pandas as pd

_NUMBER = r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?"
_ISO_TIME = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(\.\d{1,9})?)?"
_DATE_HINT = "write it as 2024-01-31 09:30, pass its `time_format`, or omit 'time' from `columns`"
_MISSING = "has no time: add one, remove the row, or omit 'time' from `columns`"


def validate_time_format(time_format: Any) -> None:
    is_pattern = isinstance(time_format, str) and "%" in time_format
    if not (is_pattern or time_format in (None, "number")):
        hint = "pass a strptime format such as '%d/%m/%y %H:%M', or 'number'"
        raise_value_error("time_format", time_format, f"is not a format: {hint}")


def parse_times(
    columns: Sequence[pd.Series], raise_row_error: RowErrorRaiser, time_format: str | None = None
) -> np.ndarray | None:
    """Return the time of each row, with dates in UTC, or None if every field is empty.

    Args:
        columns: One column, or several to join with spaces, such as a date and a time of day.
        raise_row_error: Reports an invalid time.
        time_format: A `strptime` format, "number", or None for any accepted format.
    """
    import pandas as pd

    if not columns:
        return None
    column = columns[0]
    if len(columns) == 1 and column.dtype.kind == "M":
        validate_rows(column.notna(), raise_row_error, _MISSING)
        return pd.to_datetime(column, utc=True).dt.tz_localize(None).to_numpy()
    if len(columns) > 1 or column.dtype.kind not in "iuf" or time_format not in (None, "number"):
        text = _join_columns(columns)
        if (text == "").all():
            return None
        validate_rows(text != "", raise_row_error, _MISSING)
        if time_format not in (None, "number"):
            return _parse_with_format(text, time_format, raise_row_error)
        is_number = text.str.fullmatch(_NUMBER)
        is_numeric = is_number.all() or (
            is_number.mean() >= 0.5 and not text[is_number].str.fullmatch(r"\d{8}|\d{14}").all()
        )
        if not (is_numeric or time_format):
            return _parse_dates(text, raise_row_error)
        message = "has a time that is not a plain number: use the format of the other rows"
        validate_rows(is_number, raise_row_error, message)
        column = _parse_numbers(text, raise_row_error)

    validate_rows(column.notna(), raise_row_error, _MISSING)
    times = column.to_numpy(float if column.dtype.kind == "f" else None)
    is_in_range = (times < 2**63) & (times > -(2**62))
    validate_rows(is_in_range, raise_row_error, "has a time out of range: use a larger unit")
    times = times.astype(float if times.dtype.kind == "f" else np.int64, copy=False)
    return times if time_format else decode_compact_dates(times, raise_row_error)


def _join_columns(columns: Sequence[pd.Series]) -> pd.Series:
    import pandas as pd

    parts = [x.astype(str).where(x.notna(), "").tolist() for x in columns]
    rows = zip(*parts, strict=True)
    return pd.Series([normalize_spaces(" ".join(row)) for row in rows], dtype=object)


def _parse_numbers(text: pd.Series, raise_row_error: RowErrorRaiser) -> pd.Series:
    """Parse numbers with a decimal point or comma, as int64 if they are all integers."""
    is_grouped = text.str.fullmatch(r"-?[1-9]\d{0,2},\d{3}")
    if (is_grouped == text.str.contains(",")).all():
        message = "has a comma that may mark decimals or thousands: write 1.234 or 1234"
        validate_rows(~is_grouped, raise_row_error, message)
    is_integer = text.str.fullmatch(r"[-+]?\d{1,18}|[1-8]\d{18}").all()
    return text.str.replace(",", ".").astype(object).astype(np.int64 if is_integer else float)


def _parse_with_format(
    text: pd.Series, time_format: Any, raise_row_error: RowErrorRaiser
) -> np.ndarray:
    import pandas as pd

    if text.str.isdigit().all():  # a column of integers has no leading zeros
        text = text.str.zfill(len(pd.Timestamp(2000, 1, 1).strftime(time_format)))
    times = pd.to_datetime(text, format=time_format, utc=True, errors="coerce")
    is_valid = times.notna() & text.str.contains(r"\d")  # pandas accepts "now" in any format
    message = f"has a time that does not match time_format={time_format!r}: correct one of them"
    validate_rows(is_valid, raise_row_error, message)
    return times.dt.tz_localize(None).to_numpy()


def _parse_dates(text: pd.Series, raise_row_error: RowErrorRaiser) -> np.ndarray:
    """Parse each distinct value once. A time without a zone is in UTC."""
    import pandas as pd

    codes, unique_values = pd.factorize(text)
    values = unique_values.tolist()

    def raise_value_error(index: int, message: str) -> NoReturn:
        row_index = int(np.argmax(codes == index))
        raise_row_error(row_index, f"has the time {values[index][:60]!r}, {message}")

    # pandas 2.2 applies one value's offset to the next if that has none, so they are not mixed.
    iso_patterns = re.compile(_ISO_TIME), re.compile(rf"{_ISO_TIME}(Z|[-+]\d\d:\d\d)")
    is_iso = any(all(map(pattern.fullmatch, values)) for pattern in iso_patterns)
    iso_times, zones = (values, []) if is_iso else _convert_to_iso(values, raise_value_error)
    times = pd.to_datetime(iso_times, format="ISO8601", utc=True, errors="coerce")
    validate_rows(times.notna(), raise_value_error, "which is out of range: correct it")
    offsets = np.zeros(len(values), np.int64)
    for index, zone in enumerate(zones):
        try:
            offsets[index] = get_utc_offset(zone, iso_times[index]) if zone else 0
        except ValueError as error:
            raise_value_error(index, str(error))
    return (times.tz_localize(None).to_numpy() - offsets.astype("timedelta64[s]"))[codes]


def _convert_to_iso(
    values: list[str], raise_value_error: RowErrorRaiser
) -> tuple[list[str], list[str]]:
    """Return the local time of each value in ISO 8601, and its zone."""
    parts = [*map(split_time, values)]
    first_indices: dict[str, int] = {}
    for index, part in enumerate(parts):
        first_indices.setdefault(part.date, index)
    order_index = _infer_date_order(first_indices, raise_value_error)
    dates = {text: str(parse_date(text)[order_index]) for text in first_indices}
    return [f"{dates[part.date]}T{part.clock}" for part in parts], [part.zone for part in parts]


def _infer_date_order(first_indices: dict[str, int], raise_value_error: RowErrorRaiser) -> int:
    """Return the index in `ORDERS` of the only order of day, month and year that fits every date.

    `first_indices` maps each distinct date to the index of the first value that contains it.
    """
    orders = set(range(len(ORDERS)))
    readings: dict[str, Any] = {text: parse_date(text) for text in first_indices}
    for text, index in first_indices.items():
        if not text:
            hint = (
                "add the date, or pass a format such as time_format='%H:%M' if all are on one day"
            )
            raise_value_error(index, f"which has no date: {hint}")
        if not any(readings[text]):
            raise_value_error(index, f"which is not a valid date in a known format: {_DATE_HINT}")
        orders = {order for order in orders if readings[text][order]}
        if not orders:
            message = "whose order of day, month and year differs from that of earlier rows"
            raise_value_error(index, f"{message}: write every date as 2024-01-31")

    def compute_span(order: int) -> Any:
        dates = [reading[order] for reading in readings.values()]
        return max(dates) - min(dates)

    # In 17/01/24 and 17.01.24 the year is last by convention. Year-first remains a candidate if it
    # brings the dates at least as close together.
    year_first = ORDERS.index("ymd")
    has_hyphens = any("-" in text and len(set(dates)) > 1 for text, dates in readings.items())
    is_contested = year_first in orders and len(orders) > 1 and not has_hyphens
    if is_contested and compute_span(year_first) > min(map(compute_span, orders)):
        orders.remove(year_first)

    for text, index in first_indices.items():
        if len(dates := sorted({str(readings[text][order]) for order in orders})) > 1:
            delimiter = re.findall("[-/.]", text)[-1]
            example = delimiter.join(f"%{field}" for field in ORDERS[max(orders)])
            example = example.replace("y", "Y") if re.search(r"\d{4}", text) else example
            hint = f"write dates as 2024-01-31, or pass a format such as time_format={example!r}"
            raise_value_error(index, f"whose date is ambiguous ({' or '.join(dates)}): {hint}")
    return min(orders)
