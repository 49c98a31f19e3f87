"""CSV and TSV as spreadsheets and databases save them. Every cell stays the text that was typed."""

import csv
import itertools
import string
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc

from anchorflow.corpus.columns import folded
from anchorflow.corpus.limits import MOST_DOCUMENT_BYTES, document_too_large
from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.shards import CHUNK_CHARACTERS, Shard, chunks_of_lines, lines_of, open_text, scratch_file
from anchorflow.errors import InputError

SEPARATORS = ",;\t|"
NO_SEPARATOR = "\x1f"
LINES_TO_FIND_HEADER = 30
BATCH_ROWS = 2048

_READ = """FROM read_csv($path, columns = $columns, delim = $separator, quote = $quote, escape = $escape,
    max_line_size = $size, buffer_size = $size, new_line = '\\n', header = false, auto_detect = false,
    strict_mode = true, parallel = false, store_rejects = true)"""
# A row with nothing in it may have any number of cells.
_FIRST_FAULT = """SELECT line_byte_position, error_type, csv_line FROM reject_errors
    WHERE scan_id = (SELECT max(scan_id) FROM reject_scans) AND trim(csv_line, $blank) != '' ORDER BY line LIMIT 1"""
_LAST_ROW = '\x1e"\x1e'
_CAUSES = {"TOO MANY COLUMNS": "has too many cells", "MISSING COLUMNS": "has too few cells"}
_FIX = "Name every column in the header, quote the cells that hold separators, and double the quotes in them."


@dataclass(frozen=True)
class Header:
    line: int
    n_lines: int
    separator: str
    names: list[str]
    is_quoted: bool


def read_delimited(shard: Shard, options: ReadOptions) -> Iterator[pa.RecordBatch]:
    from anchorflow.corpus.formats.database import connect

    with scratch_file() as (copy, path), connect() as connection:
        with open_text(shard, options.encoding) as text:
            top = top_lines(text)
            if (header := find_header(top, options)) is None:
                return
            lines_above = header.line + header.n_lines
            quotings = _copy_rows(itertools.chain(top[lines_above:], chunks_of_lines(text)), copy, header)
        layout = {
            "path": path,
            "columns": {str(place): "VARCHAR" for place in range(len(header.names))},
            "separator": header.separator,
            "size": min(copy.tell() + 1024, MOST_DOCUMENT_BYTES),
        }
        # Most files allow one way of quoting. Of several, the one that gets furthest is the file's.
        quoting = quotings[0] if len(quotings) == 1 else _best_quoting(connection, layout, quotings)
        for batch in connection.sql(_READ, params=layout | quoting).to_arrow_reader(BATCH_ROWS):
            yield named_cells(batch.columns, header.names)
        if fault := _first_fault(connection, header.separator):
            position, kind, row = fault
            if kind == "LINE SIZE OVER MAXIMUM":
                raise document_too_large()
            cause = _CAUSES.get(kind, "has a stray or unclosed quote")
            line = lines_above + _line_at(copy, position)
            raise InputError(f"The row at line {line:,} {cause}: {row.strip()!r:.100}. {_FIX}")


def _copy_rows(chunks: Iterator[str], copy: IO[bytes], header: Header) -> list[dict[str, str]]:
    """Write the rows in UTF-8, and return the ways of quoting that they may use, the likeliest first."""
    has_quotes = has_escapes = False
    for chunk in chunks:
        has_quotes = has_quotes or '"' in chunk
        has_escapes = has_escapes or ("\\" in chunk and '\\"' in chunk)
        copy.write(chunk.encode())
    # Where it collects faults, DuckDB drops the rest of a file after an unclosed quote and reports nothing.
    # This row closes such a quote wrongly, and is otherwise itself the first fault.
    copy.write(f"\n{_LAST_ROW}{(header.separator + 'x') * len(header.names)}\n".encode())
    copy.flush()
    # Commas are too common in text for anyone to write them without quotes.
    may_be_bare = has_quotes and not header.is_quoted and header.separator != ","
    ways = [('"', '"'), *[('"', "\\")] * has_escapes, *[("", "")] * may_be_bare]
    return [{"quote": quote, "escape": escape} for quote, escape in ways]


def _best_quoting(connection: Any, layout: dict[str, Any], quotings: list[dict[str, str]]) -> dict[str, str]:
    reached = []
    for quoting in quotings:
        connection.execute(f"SELECT count(COLUMNS(*)) {_READ}", layout | quoting).fetchall()
        if not (fault := _first_fault(connection, layout["separator"])):
            return quoting
        reached.append(fault[0])
    return quotings[reached.index(max(reached))]


def _first_fault(connection: Any, separator: str) -> tuple[int, str, str] | None:
    """The position, kind and text of the first malformed row."""
    found = connection.execute(_FIRST_FAULT, {"blank": string.whitespace + separator}).fetchall()
    if not found:
        raise InputError(f"A quote is never closed. {_FIX}")
    position, kind, row = found[0]
    text = row.lstrip("\n")
    return None if text.startswith(_LAST_ROW) else (position - 1 + len(row) - len(text), kind, text.split(_LAST_ROW)[0])


def _line_at(copy: IO[bytes], position: int) -> int:
    """DuckDB counts rows, of which one may take many lines."""
    copy.seek(0)
    sizes = (min(CHUNK_CHARACTERS, position - start) for start in range(0, position, CHUNK_CHARACTERS))
    return 1 + sum(copy.read(size).count(b"\n") for size in sizes)


def named_cells(cells: list[pa.Array], names: list[str]) -> pa.RecordBatch:
    """Rows with nothing in them are dropped, and so are columns without a name, such as the index of pandas."""
    trimmed = [pc.ascii_trim_whitespace(column) for column in cells]
    columns = [pc.if_else(pc.binary_length(each).cast(pa.bool_()), each, pa.nulls(len(each))) for each in trimmed]
    named = [column for column, name in zip(columns, names, strict=True) if name]
    batch = pa.record_batch(named, names=[name for name in names if name])
    is_filled = reduce(pc.or_, map(pc.is_valid, columns))
    return batch.filter(is_filled) if is_filled.false_count else batch


def top_lines(text: IO[str]) -> list[str]:
    return list(itertools.islice(lines_of(text), LINES_TO_FIND_HEADER))


def find_header(top: list[str], options: ReadOptions) -> Header | None:
    """Below any titles, the first row that names the wanted columns, split at the separator that shows them."""
    csv.field_size_limit(max(csv.field_size_limit(), MOST_DOCUMENT_BYTES))
    lines = [line[:CHUNK_CHARACTERS] for line in top]
    wanted = {folded(name) for name in (*options.text_column, options.id_column or "id")}

    def evidence(row: Header) -> tuple[int, ...]:
        # A wide table of items may name none of them, but no title has as many cells.
        filled = sum(map(bool, row.names)) if options.items else 0
        return len(wanted & set(map(folded, row.names))), filled, -row.line, len(row.names)

    filled_lines = [number for number, line in enumerate(lines) if line.strip(f" \n{SEPARATORS}")]
    if not filled_lines and len(lines) == LINES_TO_FIND_HEADER:
        raise InputError(f"There is no header in the first {LINES_TO_FIND_HEADER} lines. Remove the lines above it.")
    candidates = (_split(lines, line, separator) for line in filled_lines for separator in NO_SEPARATOR + SEPARATORS)
    header = max((row for row in candidates if row.names and not _is_data(row, lines)), key=evidence, default=None)
    if header and "\0" in lines[header.line]:
        raise UnicodeError("the header is full of zero bytes")
    return header


def _is_data(row: Header, lines: list[str]) -> bool:
    """A row such as 1,text,hello holds a number, and has as many cells as the line above it."""
    has_number = any(name[:1].isdigit() for name in row.names)
    return has_number and row.line > 0 and len(_split(lines, row.line - 1, row.separator).names) == len(row.names)


def _split(lines: list[str], line: int, separator: str) -> Header:
    reader = csv.reader(lines[line:], delimiter=separator, skipinitialspace=True)
    names = [cell.strip() for cell in next(reader)]
    # Separators that trail the header open no columns, or a cell cut at a stray one would lose its end unnoticed.
    while names and not names[-1]:
        names.pop()
    return Header(line, reader.line_num, separator, names, '"' in lines[line])
