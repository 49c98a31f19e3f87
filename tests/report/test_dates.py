from datetime import UTC, date, datetime

import pyarrow as pa
import pytest

from anchorflow.errors import InputError
from anchorflow.report.dates import read_days, rival_readings

DAY = date(1987, 2, 26)


@pytest.mark.parametrize(
    "text",
    [
        "1987-02-26",
        " 1987/2/26 ",
        "19870226",
        "1987-02-26T23:59:59.123456Z",
        "1987-02-26 23:30:00-05:00",
        "1987-02-26 00:30:00+01",
        "26-FEB-1987 15:01:01.79",
        "26-Feb-87",
        "February 26th, 1987",
        "Thursday, 26 February 1987 at 3:05 pm",
        "Thu, 26 Feb 1987 15:01:01 -0800 (PST)",
        "Thu Feb 26 15:01:01 +0000 1987",
        "Thu Feb 26 15:01:01 EST 1987",
    ],
)
def test_plain_dates_need_no_format(text):
    assert rival_readings(pa.array([text]))[0] is None
    assert read_days(pa.array([text]), None).tolist() == [DAY]


@pytest.mark.parametrize(
    ("values", "date_format", "day"),
    [
        (pa.array([DAY, None]), None, DAY),
        (pa.array([DAY, None], pa.date64()), None, DAY),
        (pa.array([datetime(1790, 1, 8, 23), None], pa.timestamp("ns")), None, date(1790, 1, 8)),
        (pa.array([datetime(1987, 2, 25, 20, tzinfo=UTC), None], pa.timestamp("s", "Asia/Tokyo")), None, DAY),
        (pa.array([1987, None], pa.int16()), None, date(1987, 1, 1)),
        (pa.array([1987.0, float("nan")]), None, date(1987, 1, 1)),
        (pa.array([19870226, None]), None, DAY),
        (pa.array([198702, None]), "%Y%m", date(1987, 2, 1)),
        (pa.array(["1987-02", ""]), None, date(1987, 2, 1)),
        (pa.array(["1987Q3", "N/A"], pa.string_view()), None, date(1987, 7, 1)),
        (pa.array([b"26.02.1987 10:00", None]), "%d/%m/%Y", DAY),
        (pa.array(["2/26/87 10:00 PM", None]), "%m/%d/%y %I:%M %p", DAY),
        (pa.array(["26/02/1987 10:00 -0500", None]), "%d/%m/%Y %H:%M %z", DAY),
        (pa.array([541_350_061, None]), "unix", DAY),
        (pa.array(["26/Feb/1987:23:00:01 -0500", None]), "%d/%b/%Y:%H:%M:%S %z", DAY),
        (pa.array(["19870226 235959.25", None]), "%Y%m%d %H%M%S.%f", DAY),
        (pa.array(["1987-W09-4", None]), "%G-W%V-%u", DAY),
        (pa.array(["541350061000", None]), "unix-ms", DAY),
    ],
)
def test_each_type_is_read_and_missing_values_stay_missing(values, date_format, day):
    assert read_days(values, date_format).tolist() == [day, None]


@pytest.mark.parametrize("value", ["soon", "1987-02-30", "03/04/2020", 541_350_061, 1987.5, 0, 198702])
def test_anything_else_is_refused(value):
    with pytest.raises(InputError, match=f"'{value}' is not a date.*--date-format"):
        read_days(pa.array([value]), None)


def test_milliseconds_taken_for_seconds_are_refused():
    with pytest.raises(InputError, match="outside the years"):
        read_days(pa.array([541_350_061_000]), "unix")
