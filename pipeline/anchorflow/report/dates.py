"""Read a column of dates, timestamps, years or strings as days, and put days in calendar periods.

A day is a `datetime64[D]`, and a period is known by its first day.
"""

import re
from collections.abc import Sequence
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from anchorflow.arrays import Array
from anchorflow.errors import InputError

# Only a whole column can tell these formats apart.
RIVAL_FORMATS = ("%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y", "%y/%m/%d")
# Each unit fits exactly into the next, so sums by one can be regrouped by a later one. Weeks do not fit.
NESTED_UNITS = ("day", "month", "quarter", "year", "decade", "century")

_PLAIN_FORMATS = ["%Y", "%Y %m %d", "%Y %m", "%m %Y", "%Y %b %d", "%d %b %y"] + [
    f"{weekday}{order}".replace("%b", month)
    for weekday in ("", "%a ", "%A ")
    for order in ("%d %b %Y", "%b %d %Y", "%b %Y")
    for month in ("%b", "%B")
]
# These rewrite the forms that have no strptime code.
_PLAIN_REWRITES = {
    r"^(\d{1,4})\.0+$": r"\1",
    r"^\d+\.\d+$": "",  # 1987.5 may be May, or the middle of the year.
    r"^([12]\d{3})(\d\d)(\d\d)$": r"\1 \2 \3",
    **{rf"^(\d{{4}})[- ]?Q{quarter + 1}$": rf"\1 {3 * quarter + 1}" for quarter in range(4)},
}
_SEPARATORS = r"[-/.,\s]+"
_TIME_OF_DAY = r"(T|\s+)(at )?\d\d?:\d\d(:\d\d([.,]\d+)?)?(\s?([ap]m|Z|[A-Z]{2,4}|\([A-Z]+\)|[+-]\d\d(:?\d\d)?))*"
_ZONE = r"(\d\d:?\d\d(?:\.\d+)?(?: ?[AP]M)?) ?(?:Z|UTC|GMT|[+-]\d\d:?\d\d)\b"
_MISSING = "^(|na|n/a|nan|nat|null|none)$"
_TICKS_A_DAY = {"unix": 86_400, "unix-ms": 86_400_000}
_MONTHS = {"month": 1, "quarter": 3, "year": 12, "decade": 120, "century": 1200}
_FIRST_DAY, _LAST_DAY = np.datetime64(date.min), np.datetime64(date.max)


def read_days(values: pa.Array, date_format: str | None) -> Array:
    """Missing values become NaT. A time of day is ignored, so the day is the local one."""
    days: Array
    if _is_calendar(values):
        local = pc.local_timestamp(values) if pa.types.is_timestamp(values.type) else values
        days = local.to_numpy(zero_copy_only=False).astype("datetime64[D]")
    elif date_format in _TICKS_A_DAY:
        ticks = pc.cast(values, pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        days = np.floor(ticks / _TICKS_A_DAY[date_format]).astype("datetime64[D]")
    else:
        written = _written_dates(values, date_format)
        days, unread = _read_texts(written.dictionary, date_format)
        if len(unread):
            raise unreadable(unread[0].as_py(), date_format)
        days = days[written.indices.to_numpy()]
    if len(outside := days[(days < _FIRST_DAY) | (days > _LAST_DAY)]):
        raise InputError(f"{outside[0]} is outside the years 1 to 9999. Correct the value, or its unit.")
    return days


def rival_readings(values: pa.Array) -> tuple[str | None, set[str]]:
    """A value such as 03/04/2020 that needs a format, if there is one, and the rivals that read all such values."""
    texts = [] if _is_calendar(values) else _read_texts(_written_dates(values, None).dictionary, None)[1]
    if not len(texts):
        return None, set(RIVAL_FORMATS)
    fits = np.array([~np.isnat(_parse(texts, [rival])) for rival in RIVAL_FORMATS])
    if not fits.any(axis=0).all():
        raise unreadable(texts[fits.any(axis=0).argmin()].as_py(), None)
    return texts[0].as_py(), {rival for rival, fit in zip(RIVAL_FORMATS, fits, strict=True) if fit.all()}


def unreadable(text: str, date_format: str | None) -> InputError:
    cause = f"is not a date of the form {date_format}" if date_format else "is not a date in any known form"
    return InputError(
        f"{text[:60]!r} {cause}. Correct the value, or give --date-format: strptime codes such as %d/%m/%Y, "
        "or unix or unix-ms for seconds or milliseconds since 1970."
    )


def _is_calendar(values: pa.Array) -> bool:
    return bool(pa.types.is_timestamp(values.type) or pa.types.is_date(values.type))


def _written_dates(values: pa.Array, date_format: str | None) -> pa.DictionaryArray:
    """Without their times of day, few values are distinct, and each is parsed once."""
    texts = pc.cast(values, pa.large_string()).fill_null("")
    if not re.search("%[HI]", date_format or ""):
        texts = pc.replace_substring_regex(texts, _TIME_OF_DAY, " ")
    elif re.search("%[zZ]", date_format or ""):
        # The parser would move the time to UTC, and so perhaps to another day.
        texts = pc.replace_substring_regex(texts, _ZONE, r"\1")
    return pc.utf8_trim_whitespace(texts).dictionary_encode()


def _read_texts(texts: pa.Array, date_format: str | None) -> tuple[Array, pa.Array]:
    """The day of each text, and the texts that are neither dates nor missing. Plain dates need no format."""
    days = _parse(texts, [date_format]) if date_format else np.full(len(texts), np.datetime64("NaT", "D"))
    plain = texts.filter(np.isnat(days))
    for pattern, replacement in _PLAIN_REWRITES.items():
        plain = pc.replace_substring_regex(plain, pattern, replacement)
    days[np.isnat(days)] = _parse(plain, _PLAIN_FORMATS)
    unread = texts.filter(np.isnat(days))
    return days, unread.filter(pc.invert(pc.match_substring_regex(unread, _MISSING, ignore_case=True)))


def _parse(texts: pa.Array, formats: Sequence[str]) -> Array:
    """Each text's day by the first format that reads it, or NaT. All separators are alike."""
    import duckdb

    spaced = [re.sub(_SEPARATORS, " ", re.sub("%[zZ]", "", each)).strip() for each in formats]
    # DuckDB's %Y would take the 20 of 3/4/20 for the year 20. The last format only keeps the list from being empty.
    short = [each for each in spaced if "%Y" not in each] + ["never"]
    query = r"""
        SELECT if(year(day) > 0, day::DATE - DATE '1970-01-01', NULL) FROM (
            SELECT trim(regexp_replace(regexp_replace(text, '(\d)(st|nd|rd|th)\b', '\1'), $1, ' ', 'g')) AS spaced,
                if(regexp_matches(spaced, '\d{4}|^\d+$'), try_strptime(spaced, $2), try_strptime(spaced, $3)) AS day
            FROM texts)"""
    with duckdb.cursor().register("texts", pa.table({"text": texts})) as connection:
        try:
            (days,) = connection.execute(query, [_SEPARATORS, spaced, short]).fetchnumpy().values()
        except duckdb.InvalidInputException as error:
            raise InputError(f"--date-format {formats[0]} is not made of strptime codes ({error}).") from None
    parsed: Array = np.ma.filled(days.astype("datetime64[D]"), np.datetime64("NaT"))
    return parsed


def period_starts(days: Array, unit: str) -> Array:
    """The first day of the period that holds each day. Weeks start on Monday."""
    if unit == "day":
        return days
    starts: Array
    if unit == "week":
        starts = days - (days - np.datetime64("2001-01-01")) % np.timedelta64(7, "D")
    else:
        months = days.astype("datetime64[M]")
        starts = months - (months - np.datetime64("0000-01")) % np.timedelta64(_MONTHS[unit], "M")
    # The first decade and century would begin in a year 0, which readers of dates refuse.
    starts = np.maximum(starts, _FIRST_DAY)
    return starts


def fitting_unit(days: Array, finest: str, most: int) -> str:
    """The first unit from `finest` on that puts these days in at most `most` periods."""
    units = ("week", *NESTED_UNITS[1:]) if finest == "week" else NESTED_UNITS[NESTED_UNITS.index(finest) :]
    return next((unit for unit in units if len(np.unique(period_starts(days, unit))) <= most), units[-1])


def evident_unit(starts: Array, unit: str) -> str:
    """Dates that are all 1 January stand for years, and dates that are all the first stand for months."""
    for coarser in ("year", "month"):
        if NESTED_UNITS.index(coarser) > NESTED_UNITS.index(unit) and (period_starts(starts, coarser) == starts).all():
            return coarser
    return unit


def period_label(start: date, unit: str) -> str:
    if unit in ("decade", "century"):
        return f"{start.year}s"
    if unit == "year":
        return str(start.year)
    if unit == "quarter":
        return f"{start.year} Q{(start.month + 2) // 3}"
    return start.isoformat()[:7] if unit == "month" else start.isoformat()
