"""Apply `--filter` to columns, and to partition folders before any file in them is opened."""

import re
from collections.abc import Mapping
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

from anchorflow.corpus.reading.columns import find_name
from anchorflow.corpus.reading.conditions import Condition, parse_filter
from anchorflow.errors import InputError

_ORDERINGS = {"<": "less", "<=": "less_equal", ">": "greater", ">=": "greater_equal"}
_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?")


def filter_columns(row_filter: str) -> list[str]:
    return sorted({condition.column for conditions in parse_filter(row_filter) for condition in conditions})


def matching_rows(row_filter: str, columns: Mapping[str, pa.Array]) -> pa.BooleanArray:
    alternatives = [
        reduce(pc.and_, [_holds(condition, columns[condition.column]) for condition in conditions])
        for conditions in parse_filter(row_filter)
    ]
    return reduce(pc.or_, alternatives)


def may_match(row_filter: str, path_values: Mapping[str, str | None]) -> bool:
    """False if the values in a shard's path already rule out all its rows."""

    def may_hold(condition: Condition) -> bool:
        name = find_name(condition.column, list(path_values))
        return name is None or bool(_holds(condition, pa.array([path_values[name]], pa.string()))[0].as_py())

    return any(all(map(may_hold, conditions)) for conditions in parse_filter(row_filter))


def _holds(condition: Condition, column: pa.Array) -> pa.BooleanArray:
    """As in SQL, a null meets no condition but `is null`."""
    if condition.operator == "is null":
        return column.is_null()
    if condition.operator == "is not null" or column.null_count == len(column):
        return column.is_valid()
    try:
        return _compare(condition, column).fill_null(False)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise InputError(
            f"--filter cannot compare column {condition.column!r} ({column.type}) with {', '.join(condition.values)}: "
            f"{error}. Write the value in the column's own form."
        ) from None


def _compare(condition: Condition, column: pa.Array) -> pa.BooleanArray:
    values = pa.array(condition.values)
    if condition.operator not in _ORDERINGS:
        found = pc.is_in(column, _in_type(values, column.type))
        return pc.and_(column.is_valid(), found if condition.operator == "in" else pc.invert(found))
    # Delimited files and partition folders hold numbers as text, which would put 999 after 2020.
    if pa.types.is_large_string(column.type) or pa.types.is_string(column.type):
        column = column.cast(pa.float64()) if _NUMBER.fullmatch(condition.values[0]) else column
    return pc.call_function(_ORDERINGS[condition.operator], [column, _in_type(values, column.type)[0]])


def _in_type(values: pa.StringArray, wanted: pa.DataType) -> pa.Array:
    if pa.types.is_timestamp(wanted) and wanted.tz and not re.search(r"[T ].*[Z+-]", values[0].as_py()):
        return pc.assume_timezone(values.cast(pa.timestamp(wanted.unit)), wanted.tz)
    return values.cast(wanted)
