"""Apply `--filter` to partition folders, then to the statistics of row groups, and last to the rows."""

import operator
import re
from collections.abc import Mapping
from functools import reduce
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc

from anchorflow.corpus.reading.columns import ColumnPath, column_type, find_name
from anchorflow.corpus.reading.conditions import Condition, parse_filter
from anchorflow.errors import InputError

_ORDERINGS = {"<": pc.less, "<=": pc.less_equal, ">": pc.greater, ">=": pc.greater_equal}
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


def groups_ruled_out(row_filter: str, parquet: IO[bytes], columns: Mapping[str, ColumnPath]) -> frozenset[int]:
    """The row groups whose statistics exclude a match. `columns` are those of the filter's that the file stores."""
    import pyarrow.dataset

    file = pyarrow.dataset.ParquetFileFormat().make_fragment(parquet)

    def bound(condition: Condition) -> pc.Expression:
        """What the least and greatest values can say about a condition; true where they say nothing."""
        path = columns.get(condition.column)
        if path is None or condition.operator not in ("in", *_ORDERINGS):
            return pc.scalar(True)
        stored = column_type(file.physical_schema, path)
        if _orders_text_as_numbers(condition, stored):
            return pc.scalar(True)
        field, values = pc.field(*path), _in_type(pa.array(condition.values), stored)
        if condition.operator in _ORDERINGS:
            return _ORDERINGS[condition.operator](field, values[0])
        # Statistics leave NaN out.
        return pc.scalar(True) if pa.types.is_floating(stored) else field.isin(values)

    try:
        alternatives = [reduce(operator.and_, map(bound, conditions)) for conditions in parse_filter(row_filter)]
        possible = file.subset(reduce(operator.or_, alternatives)).row_groups
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError):
        # The rows will decide, or show that the filter does not fit its column.
        return frozenset()
    return frozenset(range(file.num_row_groups)).difference(group.id for group in possible)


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
    column = column.cast(pa.float64()) if _orders_text_as_numbers(condition, column.type) else column
    return _ORDERINGS[condition.operator](column, _in_type(values, column.type)[0])


def _orders_text_as_numbers(condition: Condition, stored: pa.DataType) -> bool:
    """Delimited files and partition folders hold numbers as text, which would put 999 after 2020."""
    is_string = stored in (pa.string(), pa.large_string())
    return is_string and condition.operator in _ORDERINGS and _NUMBER.fullmatch(condition.values[0]) is not None


def _in_type(values: pa.StringArray, wanted: pa.DataType) -> pa.Array:
    if pa.types.is_timestamp(wanted) and wanted.tz and not re.search(r"[T ].*[Z+-]", values[0].as_py()):
        return pc.assume_timezone(values.cast(pa.timestamp(wanted.unit)), wanted.tz)
    return values.cast(wanted)
