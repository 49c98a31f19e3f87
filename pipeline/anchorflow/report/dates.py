"""Read a column of dates, timestamps, years or strings as days."""

import re
from collections.abc import Iterable
from datetime import date, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from anchorflow.arrays import Array
from anchorflow.errors import InputError

# Values and formats are compared with every separator turned into one space.
_PLAIN_FORMATS = (
    *("%Y %m %d", "%Y %m", "%m %Y", "%Y %b %d", "%d %b %y"),
    *(
        f"{weekday}{order}".replace("%b", month)
        for weekday in ("", "%a ", "%A ")
        for order in ("%d %b %Y", "%b %d %Y", "%b %Y")
        for month in ("%b", "%B")
    ),
)
# Only a whole column can tell these apart.
RIVAL_FORMATS = ("%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y", "%y/%m/%d")

_EPOCH_FORMATS = {"unix": 86_400, "unix-ms": 86_400_000}
_SEPARATORS = re.compile(r"[-/.,\s]+")
_ORDINAL_ENDING = re.compile(r"(?<=\d)(st|nd|rd|th)\b")
_TIME_OF_DAY = r"(T|\s+)(at )?\d\d?:\d\d(:\d\d([.,]\d+)?)?(\s?([ap]m|Z|[A-Z]{2,4}|\([A-Z]+\)|[+-]\d\d(:?\d\d)?))*"
_MISSING = frozenset({"", "na", "n/a", "nan", "nat", "null", "none"})


def read_days(values: pa.Array, date_format: str | None) -> Array:
    """`datetime64[D]`, with NaT for missing values. A time of day is ignored, so the day is the local one."""
    if _is_calendar(values):
        local = pc.local_timestamp(values) if pa.types.is_timestamp(values.type) else values
        return _within_calendar(local.to_numpy(zero_copy_only=False).astype("datetime64[D]"))
    if date_format in _EPOCH_FORMATS:
        return _days_since_1970(values, _EPOCH_FORMATS[date_format])
    written = _written_dates(values, date_format)
    days = [_require_date(text, date_format) for text in written.dictionary.to_pylist()]
    parsed: Array = np.array(days, "datetime64[D]")[written.indices.to_numpy()]
    return parsed


def open_dates(values: pa.Array) -> list[str]:
    """The distinct values, such as 03/04/2020, that cannot be read until a format is chosen."""
    if _is_calendar(values):
        return []
    texts = _written_dates(values, None).dictionary.to_pylist()
    return [text for text in texts if not _is_missing(text) and not _plain_date(text)]


def fitting_formats(texts: list[str]) -> set[str]:
    """The rival formats that read every one of these."""
    return {rival for rival in RIVAL_FORMATS if all(_first_reading(text, [rival]) for text in texts)}


def unreadable(text: str, date_format: str | None) -> InputError:
    cause = f"is not a date of the form {date_format}" if date_format else "is not a date in any known form"
    return InputError(
        f"{text[:60]!r} {cause}. Correct the value, or give --date-format: strptime codes such as %d/%m/%Y, "
        "or unix or unix-ms for seconds or milliseconds since 1970."
    )


def _is_calendar(values: pa.Array) -> bool:
    return bool(pa.types.is_timestamp(values.type) or pa.types.is_date(values.type))


def _within_calendar(days: Array) -> Array:
    outside = days[(days < np.datetime64(date.min)) | (days > np.datetime64(date.max))]
    if len(outside):
        raise InputError(f"{outside[0]} is outside the years 1 to 9999. Correct the value, or its unit.")
    return days


def _days_since_1970(values: pa.Array, ticks_a_day: int) -> Array:
    ticks = pc.cast(values, pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    return _within_calendar(np.floor(ticks / ticks_a_day).astype("datetime64[D]"))


def _written_dates(values: pa.Array, date_format: str | None) -> pa.DictionaryArray:
    """Without their times of day, few values are distinct, and each is parsed once."""
    texts = pc.cast(values, pa.large_string()).fill_null("")
    if not re.search("%[HI]", date_format or ""):
        texts = pc.replace_substring_regex(texts, _TIME_OF_DAY, " ")
    return pc.utf8_trim_whitespace(texts).dictionary_encode()


def _is_missing(text: str) -> bool:
    return text.lower() in _MISSING


def _require_date(text: str, date_format: str | None) -> date | None:
    if _is_missing(text):
        return None
    day = (date_format and _first_reading(text, [date_format])) or _plain_date(text)
    if not day:
        raise unreadable(text, date_format)
    return day


def _plain_date(text: str) -> date | None:
    """The date, where it can be read in only one way."""
    if re.fullmatch(r"\d{1,4}(\.0+)?", text):
        return _first_reading(text.partition(".")[0].zfill(4), ["%Y"])
    if re.fullmatch(r"\d+\.\d+", text):
        return None  # 1987.5 may be May, or the middle of the year.
    if quarter := re.fullmatch(r"(\d{4})[- ]?Q([1-4])", text):
        text = f"{quarter[1]} {3 * int(quarter[2]) - 2}"
    elif packed := re.fullmatch(r"([12]\d{3})(\d\d)(\d\d)", text):
        text = " ".join(packed.groups())
    return _first_reading(text, _PLAIN_FORMATS)


def _first_reading(text: str, formats: Iterable[str]) -> date | None:
    spaced = _SEPARATORS.sub(" ", _ORDINAL_ENDING.sub("", text)).strip()
    for date_format in formats:
        # Times are left as they are, because the sign of an offset is no separator.
        pair = (text, date_format) if "%z" in date_format else (spaced, _SEPARATORS.sub(" ", date_format).strip())
        try:
            return datetime.strptime(*pair).date()
        except (ValueError, re.error):
            continue
    return None
