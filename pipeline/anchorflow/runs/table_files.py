"""Stream tables into one file. A new kind of file is a function and a line in `WRITERS`."""

import json
import math
from collections.abc import Callable, Iterable, Iterator
from datetime import date, datetime
from decimal import Decimal
from itertools import chain, groupby
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import csv

from anchorflow.errors import InputError
from anchorflow.runtime import storage
from anchorflow.runtime.scratch import temporary_folder

MOST_SHEET_ROWS = 1_048_575

_MOST_CELL_LENGTH = 32_767
# A spreadsheet keeps 15 digits of a number.
_LARGEST_EXACT = 10**15
_FORMULA = r"^(\s*[=+\-@]|[\t\r])"
_NUMBER = r"^[+-]?\d+(\.\d+)?$"


def write_tables(url: str, suffix: str, tables: Iterator[pa.Table]) -> None:
    """One table is in memory at a time, and the file appears whole or not at all."""
    with temporary_folder() as scratch:
        path = Path(scratch, "export")
        WRITERS[suffix](path, tables)
        storage.write_bytes(url, storage.read_buffer(str(path)))


def write_parquet(path: Path, tables: Iterator[pa.Table]) -> None:
    first = next(tables)
    with pq.ParquetWriter(path, first.schema, compression="zstd") as writer:
        for table in chain([first], tables):
            writer.write_table(table)


def write_csv(path: Path, tables: Iterable[pa.Table]) -> None:
    """Write CSV that a spreadsheet shows as it is, and does not run."""
    with path.open("wb") as file:
        for number, table in enumerate(tables):
            columns = [_cells(name, table[name].combine_chunks()) for name in table.column_names]
            names = _defused(pa.array(table.column_names)).to_pylist()
            csv.write_csv(pa.table(columns, names), file, csv.WriteOptions(include_header=number == 0))


def write_workbook(path: Path, tables: Iterable[pa.Table]) -> None:
    """Text is written as text, so that no spreadsheet takes it for a formula, a link, a date or a number."""
    try:
        from xlsxwriter import Workbook
    except ImportError:
        raise InputError("Writing a workbook needs an extra: pip install 'anchorflow[excel]'") from None
    with Workbook(path, {"constant_memory": True, "tmpdir": path.parent, "use_zip64": True}) as book:
        day, moment = (book.add_format({"num_format": form}) for form in ("yyyy-mm-dd", "yyyy-mm-dd hh:mm:ss"))
        for name, own in groupby(tables, lambda table: (table.schema.metadata or {}).get(b"sheet", b"rows")):
            _fill_sheet(book.add_worksheet(name.decode()), own, day, moment)


def as_sheet(name: str, table: pa.Table) -> pa.Table:
    """In a workbook, this table goes on the sheet of that name."""
    return table.replace_schema_metadata({"sheet": name})


WRITERS: dict[str, Callable[[Path, Iterator[pa.Table]], None]] = {
    ".parquet": write_parquet,
    ".csv": write_csv,
    ".xlsx": write_workbook,
}


def _fill_sheet(sheet: Any, tables: Iterator[pa.Table], day_format: object, time_format: object) -> None:
    first = next(tables)
    sheet.freeze_panes(1, 0)
    for column, kind in enumerate(first.schema.types):
        sheet.set_column(column, column, 11 if pa.types.is_integer(kind) or pa.types.is_floating(kind) else 28)
    rows = chain.from_iterable(map(_sheet_rows, chain([first], tables)))
    for row, values in enumerate(chain([first.column_names], rows)):
        for column, value in enumerate(values):
            _write_cell(sheet, row, column, value, time_format if isinstance(value, datetime) else day_format)


def _sheet_rows(table: pa.Table) -> Iterator[tuple[object, ...]]:
    for batch in table.to_batches(max_chunksize=10_000):
        yield from zip(*map(_sheet_values, batch.schema.names, batch.columns), strict=True)


def _sheet_values(name: str, values: pa.Array) -> list[object]:
    kind = values.type
    if name == "weights":
        values = _weights_as_json(values)
    elif pa.types.is_timestamp(kind):
        # A cell has no time zone, so such a time stays text.
        values = values.cast(pa.string()) if kind.tz else values.cast(pa.timestamp("us"), safe=False)
    elif pa.types.is_float32(kind):
        values = values.cast(pa.string()).cast(pa.float64())
    elif pa.types.is_list(kind) and pa.types.is_string(kind.value_type):
        values = pc.binary_join(values, " > " if name == "path_names" else "; ")
    cells: list[object] = values.to_pylist()
    return cells


def _write_cell(sheet: Any, row: int, column: int, value: object, date_format: object) -> None:
    match value:
        case None:
            pass
        case bool():
            sheet.write_boolean(row, column, value)
        case int() | float() | Decimal() if math.isfinite(value) and -_LARGEST_EXACT < value < _LARGEST_EXACT:
            sheet.write_number(row, column, value)
        case date() if value.year > 1900:
            sheet.write_datetime(row, column, value, date_format)
        case _:
            text = _as_text(value) or ""
            text = text if len(text) <= _MOST_CELL_LENGTH else f"{text[: _MOST_CELL_LENGTH - 1]}…"
            # The library would take such a text for its own markup.
            if text.startswith("<r>") and text.endswith("</r>"):
                sheet.write_rich_string(row, column, text[:1], text[1:2], text[2:])
            else:
                sheet.write_string(row, column, text)


def _cells(name: str, values: pa.Array) -> pa.Array:
    kind = values.type
    if name == "weights":
        return _weights_as_json(values)
    if pa.types.is_dictionary(kind):
        return _cells(name, values.dictionary_decode())
    if pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind):
        return _defused(values.cast(pa.large_string()))
    if pa.types.is_primitive(kind) or pa.types.is_decimal(kind):
        return values
    return _defused(pa.array([_as_text(value) for value in values.to_pylist()], pa.large_string()))


def _defused(texts: pa.Array) -> pa.Array:
    """An apostrophe goes before what would be taken for a formula."""
    is_formula = pc.and_not(pc.match_substring_regex(texts, _FORMULA), pc.match_substring_regex(texts, _NUMBER))
    return pc.if_else(is_formula, pc.utf8_replace_slice(texts, 0, 0, "'"), texts)


def _weights_as_json(weights: pa.ListArray) -> pa.Array:
    topics, amounts = (weights.values.field(name).cast(pa.string()) for name in ("topic", "weight"))
    pairs = pc.binary_join_element_wise('{"topic":', topics, ',"weight":', amounts, "}", "")
    return pc.binary_join_element_wise(
        "[", pc.binary_join(pa.ListArray.from_arrays(weights.offsets, pairs), ","), "]", ""
    )


def _as_text(value: object) -> str | None:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return None if value is None else str(value)
