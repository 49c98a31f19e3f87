"""Calendar periods. A period is known by its first day, as a `datetime64[D]`."""

from datetime import date

import numpy as np

from anchorflow.arrays import Array

# Each fits exactly into the next, so sums by one can be regrouped by a later one. Weeks do not.
NESTED_UNITS = ("day", "month", "quarter", "year", "decade", "century")

_MONTHS = {"month": 1, "quarter": 3, "year": 12, "decade": 120, "century": 1200}
_YEAR_ZERO = np.datetime64("0000-01")
_A_MONDAY = np.datetime64("2001-01-01")
_FIRST_DAY = np.datetime64(date.min)


def period_starts(days: Array, unit: str) -> Array:
    """The first day of the period that holds each day. Weeks start on Monday."""
    if unit == "day":
        return days
    starts: Array
    if unit == "week":
        starts = days - (days - _A_MONDAY) % np.timedelta64(7, "D")
    else:
        months = days.astype("datetime64[M]")
        starts = months - (months - _YEAR_ZERO) % np.timedelta64(_MONTHS[unit], "M")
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
