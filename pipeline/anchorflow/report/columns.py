"""The time and group columns: check them before a job's long stages, and read them for each piece."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from anchorflow.arrays import Array
from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.reading.batches import read_piece
from anchorflow.corpus.reading.pieces import Piece
from anchorflow.errors import InputError
from anchorflow.report.dates import NESTED_UNITS, RIVAL_FORMATS, period_starts, read_days, rival_readings
from anchorflow.report.options import ReportOptions
from anchorflow.runtime.progress import stage
from anchorflow.runtime.tasks import compute, shared, task, tree_reduce

MOST_GROUPS = 2000
MOST_PERIODS = 4000
LONGEST_GROUP_NAME = 300


class RowLabels(NamedTuple):
    """A value for each row of a piece, or None for a column that was not asked for."""

    days: Array | None
    """NaT where missing."""
    groups: Array | None
    """Empty where missing."""


def check_columns(
    pieces: Sequence[Piece], reading: ReadOptions, options: ReportOptions, whole_corpus: bool = True
) -> ReportOptions:
    """Read only these columns and refuse what would fail later. The answer holds the date format that was found.

    An update's new pieces are not the whole corpus, and may lack values.
    """
    if not options.time_column and (options.date_format or options.period != "auto"):
        raise InputError("--date-format and --period describe a time column. Name it with --time-column.")
    if not pieces or not (options.time_column or options.by):
        return options
    with stage("Checking columns"):
        if options.time_column and not options.date_format:
            options = options.model_copy(
                update={"date_format": _find_date_format(pieces, reading, options.time_column)}
            )
        settings = shared(reading), shared(options)
        seen = [task(_distinct_values, piece, *settings) for piece in pieces]
        periods, groups = compute(tree_reduce(_merge_distinct, seen))
    for column, values in (options.time_column, periods), (options.by, groups):
        if column and whole_corpus and not len(values):
            raise InputError(f"Column {column!r} holds no values. Choose another, or leave it out.")
    if len(periods) > MOST_PERIODS:
        raise InputError(
            f"--period {options.period} cuts {options.time_column!r} into over {MOST_PERIODS:,} periods. "
            "Choose a longer one, or auto."
        )
    return options


def read_labels(piece: Piece, reading: ReadOptions, options: ReportOptions) -> RowLabels:
    days = groups = None
    if options.time_column:
        with _column(piece, reading, options.time_column, "--time-column") as values:
            days = read_days(values, options.date_format)
    if options.by:
        with _column(piece, reading, options.by, "--by") as values:
            groups = _group_names(values)
    return RowLabels(days, groups)


@contextmanager
def _column(piece: Piece, reading: ReadOptions, name: str, flag: str) -> Iterator[pa.Array]:
    """Yield a column, and say where it came from in any error about its values."""
    batches = read_piece(piece, reading, extra=[name], text=False)
    values = pa.concat_arrays([batch.column(name) for batch in batches] or [pa.nulls(0)])
    place = f"{flag} {name!r} in {piece.origin}"
    try:
        yield values
    except InputError as error:
        raise InputError(f"{place}: {error}") from error
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise InputError(f"{place} cannot be read from {values.type} ({error}). Choose another column.") from error


def _group_names(values: pa.Array) -> Array:
    if pa.types.is_floating(values.type):
        values = pc.if_else(pc.is_nan(values), None, values)
    encoded = pc.cast(values, pa.large_string()).fill_null("").dictionary_encode()
    if (pc.max(pc.utf8_length(encoded.dictionary)).as_py() or 0) > LONGEST_GROUP_NAME:
        raise InputError(f"a value has over {LONGEST_GROUP_NAME} characters. Choose a column of short labels.")
    _require_few_groups(len(encoded.dictionary))
    names: Array = np.array(encoded.dictionary.to_pylist(), np.str_)[encoded.indices.to_numpy()]
    return names


def _require_few_groups(count: int) -> None:
    if count > MOST_GROUPS:
        raise InputError(f"there are over {MOST_GROUPS:,} groups. Give --by a column with fewer distinct values.")


def _distinct_values(piece: Piece, reading: ReadOptions, options: ReportOptions) -> tuple[Array, Array]:
    days, groups = read_labels(piece, reading, options)
    days = np.empty(0, "datetime64[D]") if days is None else days[~np.isnat(days)]
    groups = np.empty(0, np.str_) if groups is None else groups[groups != ""]
    # An automatic period may grow as long as it has to.
    unit = NESTED_UNITS[-1] if options.period == "auto" else options.period
    return np.unique(period_starts(days, unit)), np.unique(groups)


def _merge_distinct(parts: list[tuple[Array, Array]]) -> tuple[Array, Array]:
    periods, groups = (np.unique(np.concatenate(column)) for column in zip(*parts, strict=True))
    _require_few_groups(len(groups))
    return periods, groups


def _find_date_format(pieces: Sequence[Piece], reading: ReadOptions, column: str) -> str | None:
    settings = shared(reading)
    example, formats = compute(tree_reduce(_merge_readings, [task(_readings, p, settings, column) for p in pieces]))
    if example is None:
        return None
    if not formats:
        raise InputError(
            f"--time-column {column!r} writes dates such as {example!r} in more than one order of day, month "
            "and year, or holds one that does not exist. Give --date-format to see the first value that breaks it."
        )
    if len(formats) > 1:
        choices = " or ".join(f"--date-format {rival}" for rival in RIVAL_FORMATS if rival in formats)
        raise InputError(
            f"--time-column {column!r} is ambiguous: nothing in it shows which part of {example!r} is the day "
            f"and which the month. Give {choices}."
        )
    return str(min(formats))


def _readings(piece: Piece, reading: ReadOptions, column: str) -> tuple[str | None, set[str]]:
    with _column(piece, reading, column, "--time-column") as values:
        return rival_readings(values)


def _merge_readings(parts: list[tuple[str | None, set[str]]]) -> tuple[str | None, set[str]]:
    examples, formats = zip(*parts, strict=True)
    return next(filter(None, examples), None), set.intersection(*formats)
