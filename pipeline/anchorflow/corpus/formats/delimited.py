"""CSV and TSV as spreadsheets and databases save them. Every cell stays the text that was typed."""

import csv
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from anchorflow.corpus.columns import folded
from anchorflow.corpus.formats.duck import parse_error, scratch_database, stream
from anchorflow.corpus.formats.plain_text import chunks_of_lines
from anchorflow.corpus.limits import MOST_DOCUMENT_BYTES
from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.shards import Shard, open_text
from anchorflow.errors import InputError

SEPARATORS = ",;\t|"
NO_SEPARATOR = "\x1f"
MOST_TITLE_ROWS = 30
_LINE_OF_SPACES = re.compile(r"\n[ \t]+(?=\n|\Z)")
_LAYOUT = "delim = $separator, header = true, skip = 0, comment = '', max_line_size = $size, buffer_size = $size"
_READ = f"read_csv($path, auto_detect = false, columns = $columns, quote = $quote, escape = $escape, {_LAYOUT})"


@dataclass(frozen=True)
class _Header:
    line: int
    separator: str
    names: list[str]


def read_delimited(shard: Shard, options: ReadOptions) -> Iterator[pa.RecordBatch]:
    with scratch_database() as (connection, copy):
        header = _copy_table(shard, options, copy)
        if header is None:
            return
        columns = {f"column{place}": "VARCHAR" for place in range(len(header.names))}
        size = min(max(copy.stat().st_size + 1, 2**20), MOST_DOCUMENT_BYTES)
        layout: dict[str, object] = {"path": str(copy), "separator": header.separator, "size": size}
        quoting = _find_quoting(connection, layout, columns, copy)
        for batch in stream(connection, f"FROM {_READ}", layout | quoting | {"columns": columns}):
            yield _tidy(batch, header.names)


def _copy_table(shard: Shard, options: ReadOptions, copy: Path) -> _Header | None:
    """Copy the file from its header on, and return the header; None for a file with nothing in it."""
    with open_text(shard, options.encoding) as text, copy.open("w", encoding="utf-8", newline="") as target:
        chunks = chunks_of_lines(text)
        top = next(chunks, "")
        if not top.strip():
            return None
        lines = top.split("\n", MOST_TITLE_ROWS)
        header = _find_header(lines[:MOST_TITLE_ROWS], options)
        for chunk in itertools.chain(["\n".join(lines[header.line :])], chunks):
            target.write(_LINE_OF_SPACES.sub("\n", "\n" + chunk)[1:])
    return header


def _find_header(lines: list[str], options: ReadOptions) -> _Header:
    """Below any titles, the first row that names the wanted columns, split at the separator that shows them."""
    wanted = {folded(name) for name in (*options.text_column, options.id_column or "id")}

    def evidence(row: _Header) -> tuple[int, ...]:
        # A wide table of items may name none of them, but no title has as many cells.
        filled = sum(map(bool, row.names)) if options.items else 0
        return len(wanted & set(map(folded, row.names))), filled, -row.line, len(row.names)

    filled_lines = [line for line, text in enumerate(lines) if text.strip()]
    if not filled_lines:
        raise InputError(f"There is no header in the first {MOST_TITLE_ROWS} lines. Remove the lines above it.")
    candidates = (_split(lines, line, separator) for line in filled_lines for separator in NO_SEPARATOR + SEPARATORS)
    header = max(candidates, key=evidence)
    if "\0" in lines[header.line]:
        raise UnicodeError("the header is full of zero bytes")
    return header


def _split(lines: list[str], line: int, separator: str) -> _Header:
    reader = csv.reader((f"{text:.100000}\n" for text in lines[line:]), delimiter=separator, skipinitialspace=True)
    try:
        return _Header(line, separator, [name.strip() for name in next(reader)])
    except csv.Error:
        return _Header(line, separator, [])


def _find_quoting(
    connection: duckdb.DuckDBPyConnection, layout: dict[str, object], columns: dict[str, str], copy: Path
) -> dict[str, object]:
    """Standard quoting if every row parses that way. Otherwise what DuckDB's sniffer finds, if every row parses so."""

    def checked(quote: str, escape: str) -> dict[str, object]:
        quoting: dict[str, object] = {"quote": quote, "escape": escape}
        connection.execute(f"SELECT count(*) FROM {_READ}", layout | quoting | {"columns": columns}).fetchall()
        return quoting

    try:
        return checked('"', '"')
    except duckdb.InvalidInputException as error:
        sniff = f"SELECT Quote, Escape FROM sniff_csv($path, sample_size = -1, all_varchar = true, {_LAYOUT})"
        try:
            quote, escape = connection.execute(sniff, layout).fetchall()[0]
            # In prose, what looks like a pair of single quotes is two apostrophes.
            return checked('"', escape.replace("(empty)", "")) if quote == '"' else checked("", "")
        except duckdb.InvalidInputException:
            fix = "Lines count from the header. Give each row the header's cells, and quote those with separators."
            raise parse_error(error, copy, fix) from None


def _tidy(batch: pa.RecordBatch, names: list[str]) -> pa.RecordBatch:
    """Trim the cells, make empty ones null, and drop unnamed columns and rows with nothing in them."""
    trimmed = [pc.utf8_trim(column, " \t") for column in batch.columns]
    columns = [pc.if_else(pc.equal(column, ""), None, column) for column in trimmed]
    filled = reduce(pc.or_, [column.is_valid() for column in columns])
    named = [place for place, name in enumerate(names) if name]
    return pa.record_batch(columns, names=names).select(named).filter(filled)
