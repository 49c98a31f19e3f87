"""Excel and OpenDocument workbooks, read by calamine."""

import datetime
import io
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import pyarrow as pa

from anchorflow.corpus.columns import find_name, folded
from anchorflow.corpus.formats.tables import LINES_TO_FIND_HEADER, NOTE, header_evidence, table_rows
from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.shards import Shard, open_decompressed
from anchorflow.errors import InputError

BATCH_ROWS = 2048


def read_workbook(shard: Shard, options: ReadOptions) -> Iterator[pa.RecordBatch]:
    """The rows of all visible sheets that have the text column, with their sheet's name in the column `sheet`."""
    sheets = {name: table for name, rows in _visible_sheets(shard) if (table := _as_table(rows, options))}
    if not sheets:
        return
    wanted = {folded(options.text_column[0]), folded(", ".join(options.text_column))}
    chosen = [name for name, table in sheets.items() if wanted & set(map(folded, table.column_names))]
    # Where none has it, the longest sheet's columns are the ones to tell the user about.
    chosen = chosen or [max(sheets, key=lambda name: len(sheets[name]))]
    tables = [_with_sheet(sheets[name], name) for name in chosen]
    # Sheets may spell a name differently, and the first one's spelling holds.
    spellings = {folded(name): name for table in reversed(tables) for name in table.column_names}
    alike = [each.rename_columns([spellings[folded(name)] for name in each.column_names]) for each in tables]
    table = tables[0] if len(tables) == 1 else pa.concat_tables(alike, promote_options="default")
    notes = [note.decode() for each in tables if (note := (each.schema.metadata or {}).get(NOTE))]
    if others := [name for name in sheets if name not in chosen]:
        notes.append(f"Left out sheets without the text column: {', '.join(map(repr, others))}.")
    keep_as_text = {*wanted, *map(folded, options.text_column)}
    columns = [
        column if folded(name) in keep_as_text else _with_dates(column)
        for name, column in zip(table.column_names, table.columns, strict=True)
    ]
    metadata = {NOTE: " ".join(notes)} if notes else None
    yield from pa.table(columns, names=table.column_names, metadata=metadata).to_batches(BATCH_ROWS)


def _visible_sheets(shard: Shard) -> Iterator[tuple[str, list[list[Any]]]]:
    try:
        import python_calamine as calamine
    except ImportError:
        raise InputError("Reading a workbook needs an extra: pip install 'anchorflow[excel]'") from None

    with open_decompressed(shard) as file:
        content = io.BytesIO(file.read())
    try:
        book = calamine.CalamineWorkbook.from_filelike(content)
        for sheet in book.sheets_metadata:
            if sheet.typ == calamine.SheetTypeEnum.WorkSheet and sheet.visible == calamine.SheetVisibleEnum.Visible:
                yield sheet.name, book.get_sheet_by_name(sheet.name, load_merged_cells=False).to_python()
    except calamine.CalamineError as error:
        raise InputError(f"The workbook does not open ({error}). Save it again, without a password.") from None


def _as_table(rows: list[list[Any]], options: ReadOptions) -> pa.Table | None:
    top = [[_as_text(cell).strip() for cell in row] for row in rows[:LINES_TO_FIND_HEADER]]
    filled = [line for line, names in enumerate(top) if any(names)]
    # A row with a fraction in it is data, though one of its cells may spell a wanted column's name.
    filled = filled[:1] + [line for line in filled[1:] if not any(map(_is_fraction, rows[line]))]
    line = max(filled, key=lambda line: header_evidence(top[line], line, options), default=len(rows))
    cells = [pa.array(map(_as_text, column), pa.large_string()) for column in zip(*rows[line + 1 :], strict=True)]
    return pa.Table.from_batches(table_rows(iter([cells]), top[line], options)) if cells else None


def _is_fraction(cell: Any) -> bool:
    return isinstance(cell, float) and not cell.is_integer()


def _as_text(cell: Any) -> str:
    """As the sheet shows it. A workbook stores every number as a float, ids and years too."""
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    if isinstance(cell, datetime.datetime):
        return cell.isoformat(" ")
    return str(cell).upper() if isinstance(cell, bool) else str(cell).replace("\r\n", "\n")


def _with_sheet(table: pa.Table, name: str) -> pa.Table:
    has_own = find_name("sheet", table.column_names)
    return table if has_own else table.append_column("sheet", pa.repeat(pa.scalar(name, pa.large_string()), len(table)))


def _with_dates(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """A column that holds nothing but dates gets their type."""
    for kind in (pa.date32(), pa.timestamp("us")) if column.null_count < len(column) else ():
        with suppress(pa.ArrowInvalid):
            return column.cast(kind)
    return column
