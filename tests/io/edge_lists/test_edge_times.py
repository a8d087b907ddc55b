"""The date formats, zones and numeric times of `read_edges`."""

import re
from datetime import datetime, timedelta, timezone

import numpy as np
import pandas as pd
import pytest
from edge_files import read_content
from hypothesis import given
from hypothesis import strategies as st

import jaxgraph as jg

pytestmark = [pytest.mark.core, pytest.mark.filterwarnings("error")]

DATETIMES = st.datetimes(datetime(1970, 1, 1), datetime(2060, 1, 1))


def read_times(values, **options):
    rows = "".join(f"a;b;{value}\n" for value in values)
    return read_content(f"source;target;time\n{rows}", **options).times


def assert_times(actual, expected):
    assert actual.dtype.kind == "M"
    np.testing.assert_array_equal(actual, np.sort(np.array(expected, "datetime64[us]")))


@pytest.mark.parametrize(
    "time_format",
    [
        "%Y%m%d%H%M%S",
        "%Y%m%dT%H%M%SZ",
        "%Y%m%d %H:%M:%S",
        "%Y/%m/%d %I:%M:%S %p",
        "%d/%m/%Y %I:%M:%S %p",
        "%m/%d/%Y, %I:%M:%S\u202f%p",
        "%d.%m.%Y %H:%M:%S",
        "%m/%d/%y %H:%M:%S",
        "%H:%M:%S %d-%b-%y",
        "%A, %B %d, %Y at %I:%M:%S%p",
        "%a %b %d %H:%M:%S +0000 %Y",
        "%a, %d %b %Y %H:%M:%S GMT",
        "[%d/%b/%Y:%H:%M:%S +0000]",
        "%Y年%m月%d日 %H:%M:%S",
    ],
)
@given(st.lists(DATETIMES, max_size=4))
def test_known_formats_round_trip(time_format, times):
    times = [time.replace(microsecond=0) for time in [datetime(2024, 1, 17), *times]]
    values = [re.sub("%.", lambda x, t=time: t.strftime(x[0]), time_format) for time in times]
    assert_times(read_times(values), times)


@pytest.mark.parametrize(
    "zone",
    [
        *["UTC+2", "GMT+2", "utc+02", "UTC +02:00", "GMT+0200 (Eastern European Time)", "UTC+2:00"],
        *["+2", "+02", "+0200", "+02:00", "+0200 EET", "+02:00[Europe/Kyiv]", "EET", "CEST"],
        *["Europe/Athens", "Etc/GMT-2", "(UTC+2)"],
    ],
)
def test_zones_are_converted_to_utc(zone):
    values = [f"2024-01-17 10:00 {zone}", f"18/01/2024 10:00 AM {zone}", "2024-01-19 10:00"]
    assert_times(read_times(values), ["2024-01-17T08:00", "2024-01-18T08:00", "2024-01-19T10:00"])


@given(DATETIMES, st.integers(-48, 56), st.sampled_from(["", " ", " UTC", "GMT"]), st.booleans())
def test_offsets_match_the_standard_library(time, quarter_hours, prefix, uses_minus_sign):
    offset = timedelta(minutes=15 * quarter_hours)
    zone = time.replace(tzinfo=timezone(offset)).strftime("%:z")
    zone = zone.replace("-", "\u2212") if uses_minus_sign else zone
    assert_times(read_times([f"{time.isoformat()}{prefix}{zone}", time]), [time - offset, time])


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["2024-02-04 9:30 PM", "17/01/2024"], ["2024-02-04T21:30", "2024-01-17"]),
        (["04/02/2024 12:05 a.m.", "17/01/2024 9pm"], ["2024-02-04T00:05", "2024-01-17T21"]),
        (["17/01/24", "03/02/24"], ["2024-01-17", "2024-02-03"]),
        (["99-01-05", "01-02-03"], ["1999-01-05", "2001-02-03"]),
        (["17-01-99", "03-02-01"], ["1999-01-17", "2001-02-03"]),
        (["20240131", "20240201"], ["2024-01-31", "2024-02-01"]),
        (["20240131.0", "202402010930"], ["2024-01-31", "2024-02-01T09:30"]),
        (["20240131", "2024-02-01"], ["2024-01-31", "2024-02-01"]),
        (["202312", "202401"], ["2023-12-01", "2024-01-01"]),
    ],
)
def test_dates_are_read_without_guessing(values, expected):
    assert_times(read_times(values), expected)


def test_yyyymmdd_in_a_dataframe_takes_a_window_in_days():
    frame = pd.DataFrame({"source": [1, 2], "target": [2, 3], "time": [20240131, 20240201]})
    network = jg.read_edges(frame)
    assert np.diff(network.times) == network.duration("window", "1 day")
    assert jg.read_edges(frame, time_format="number").times.tolist() == frame.time.tolist()


@given(st.sampled_from([0, 1990, 10**7, 20240130, 10**9, 17 * 10**11]), st.integers(1, 1000))
def test_integer_times_stay_integers(start, step):
    times = [start + step * index for index in range(50)]
    assert read_times(times).tolist() == times


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["24-01-05", "24-01-17", "24-02-03"], r"line 2 .*2005-01-24 or 2024-01-05.*'%y-%m-%d'"),
        (["24/01/05", "24/01/17", "24/02/03"], "line 2 .* ambiguous"),
        (["17/01/2024", "01/17/2024"], "line 3 .* differs from that of earlier rows"),
        (["23:50", "00:10"], "line 2 .* '23:50', which has no date"),
        (["2024-01-05", "9:30 PM"], "line 3 .* has no date"),
        (["2024-01-05 10:00 CST"], "'CST' is unknown or ambiguous"),
        (["2024-10-27 02:30 Europe/Paris"], "occurs twice or never"),
        (["2024-01-05 25:00"], "out of range"),
        *(([x], "not a valid date") for x in ("Jan 5", "now", "2024-02-30", "2024-01-05 13:00 AM")),
        ([*range(20240225, 20240231)], "line 7 .* 20240230, which is not a valid date"),
        (["240131", "240201"], "time_format='%y%m%d'"),
        (["31012024", "01022024"], "time_format='%d%m%Y'"),
    ],
)
def test_an_ambiguous_or_invalid_time_raises(values, message):
    with pytest.raises(ValueError, match=message):
        read_times(values)


def test_time_format_resolves_an_ambiguity():
    expected = ["2024-01-31", "2024-02-01"]
    assert_times(read_times(["24-01-31", "24-02-01"], time_format="%y-%m-%d"), expected)
    assert_times(read_times(["31012024", "01022024"], time_format="%d%m%Y"), expected)
    with pytest.raises(ValueError, match=r"line 3 .* does not match time_format"):
        read_times(["24-01-31", "now"], time_format="%y-%m-%d")
    with pytest.raises(ValueError, match="time_format='mixed' is not a format"):
        read_times(expected, time_format="mixed")


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("1 2 2024-01-17 9:30 PM\n", "source,target,time"),
        ("1 2 17/01/2024 11:30 PM UTC+2\n", "source,target,time"),
        ("1 2 2024-01-17 22:30 +0100\n", "source,target,time"),
        ("1 2 2024-01-17 21:30 -1\n", "source,target,time"),
        ("1 2 17 Jan 2024 21:30\n", "source,target,time"),
        ("1 2 20240117 21:30\n", "source,target,date,time"),
        ("1 2 2024-01-17 11:30 PM UTC +2\n", "source,target,time"),
        ("1 1 2024-01-01\n1 2 2024-01-17 21:30\n", "source,target,time"),
        ("from,to,time,tz\n1,2,2024-01-17 23:30,+2\n", None),
        ("from,to,time,tz\n1,2,2024-01-17T21:30Z,Europe/Paris\n", None),
        ("time,from,to,date\n21:30,1,2,2024-01-17\n", None),
        ("from,to,date,time,timezone\n1,2,2024-01-17,16:30,EST\n", None),
    ],
)
def test_a_time_in_several_columns_is_joined(text, columns):
    assert_times(read_content(text, columns).times, ["2024-01-17T21:30"])
