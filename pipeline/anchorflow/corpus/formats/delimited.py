"""CSV and TSV as spreadsheets and databases save them. Every cell stays the text that was typed."""

import csv
import io
import re
import string
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc

from anchorflow.corpus.columns import folded
from anchorflow.corpus.filters import columns_compared_with
from anchorflow.corpus.formats.tables import LINES_TO_FIND_HEADER, header_evidence, table_rows, wanted_names
from anchorflow.corpus.limits import MOST_DOCUMENT_BYTES, check_document_size, document_too_large
from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.shards import CHUNK_CHARACTERS, Shard, utf8_chunks
from anchorflow.errors import InputError
from anchorflow.runtime.scratch import scratch_file

SEPARATORS = ",;\t|"
NO_SEPARATOR = "\x1f"
ROW_NAMES = "row.names"
BATCH_ROWS = 2048
SMALL_FILE_BYTES = 4 * 2**20

# A row with nothing in it may have any number of cells.
_FIRST_FAULT = """SELECT line_byte_position, error_type, csv_line FROM reject_errors
    WHERE scan_id = (SELECT max(scan_id) FROM reject_scans) AND trim(csv_line, $blank) != '' ORDER BY line LIMIT 1"""
_MARKS = {b'"', b'\\"', b'"NA"'}
# Beside these, NA is Namibia or North America.
_PLACE_CODE = "^([A-Z]{2}|EMEA|APAC|APJ|LATAM)$"
_LAST_ROW = '\x1e"\x1e'
_QUOTED_WORDS = re.compile(r'"[^"]*"( "[^"]*")+\n')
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
        marks = _write_copy(utf8_chunks(shard, options.encoding), copy)
        top = _top_lines(copy)
        if (header := find_header(top, options)) is None:
            return
        above = top[: header.line + header.n_lines]
        # DuckDB passes over blank lines, whatever quotes the titles held.
        copy.seek(0)
        n_blanked = copy.write(b"\n" * len("".join(above).encode()))
        copy.seek(0, io.SEEK_END)
        copy.flush()
        # Commas are too common in text for anyone to write them without quotes.
        may_be_bare = b'"' in marks and not header.is_quoted and header.separator != ","
        ways = [('"', '"'), *[('"', "\\")] * (b'\\"' in marks), *[("", "")] * may_be_bare]
        quotings = [{"quote": quote, "escape": escape} for quote, escape in ways]
        # Where a writer quotes its strings, a bare NA is certainly a missing value, and a quoted one is not.
        quotes_na = b'"NA"' in marks or (top[header.line].startswith('"') and above[-1].rstrip().endswith('"'))
        layout = {
            "columns": {str(place): "VARCHAR" for place in range(len(header.names))},
            "delim": header.separator,
            "nullstr": ["", "NA"] if quotes_na else [""],
            # Only cells that count as null may trail the last named column.
            "allow_quoted_nulls": above[-1].rstrip().endswith(f'{header.separator}""'),
        }
        batches = _parsed(connection, copy, path, layout, quotings, len(above) - n_blanked)
        cells = (batch.columns for batch in batches) if quotes_na else _without_na(batches, header.names, options)
        yield from table_rows(cells, header.names, options)


def _parsed(
    connection: Any,
    copy: IO[bytes],
    path: str,
    layout: dict[str, Any],
    quotings: list[dict[str, str]],
    line_offset: int,
) -> Iterator[pa.RecordBatch]:
    import duckdb

    # Collecting faults takes longer than parsing a small file, so that waits until one shows.
    if copy.tell() < SMALL_FILE_BYTES:
        with suppress(duckdb.Error):
            rows = connection.sql(_query(path, copy.tell(), **layout, **quotings[0])).to_arrow_table()
            yield from rows.combine_chunks().to_batches(BATCH_ROWS)
            return
    # Where it collects faults, DuckDB drops the rest of a file after an unclosed quote and reports nothing.
    # This row closes such a quote wrongly, and is otherwise itself the first fault.
    copy.write(f"\n{_LAST_ROW}{(layout['delim'] + 'x') * len(layout['columns'])}\n".encode())
    copy.flush()
    queries = [_query(path, copy.tell(), **layout, **each, store_rejects=True, parallel=False) for each in quotings]
    # Most files allow one way of quoting. Of several, the one that gets furthest is the file's.
    query = queries[0] if len(queries) == 1 else _furthest(connection, queries, layout["delim"])
    yield from connection.sql(query).arrow(BATCH_ROWS)
    if fault := _first_fault(connection, layout["delim"]):
        position, kind, row = fault
        if kind == "LINE SIZE OVER MAXIMUM":
            raise document_too_large()
        if kind in ("INVALID ENCODING", "INVALID UNICODE"):
            raise UnicodeError(f"line {line_offset + _line_at(copy, position):,} is not UTF-8")
        cause = _CAUSES.get(kind, "has a stray or unclosed quote")
        line = line_offset + _line_at(copy, position)
        raise InputError(f"The row at line {line:,} {cause}: {row.strip()!r:.100}. {_FIX}")


def _without_na(batches: Iterator[pa.RecordBatch], names: list[str], options: ReadOptions) -> Iterator[list[pa.Array]]:
    """R's NA is missing, except as a text, as an id, among other codes of places, and where the filter asks for it."""
    as_typed = wanted_names(options) | set(map(folded, columns_compared_with("NA", options.filter)))

    def cleared(column: pa.Array, name: str) -> pa.Array:
        if name in as_typed or not pc.starts_with(column, "NA").true_count:
            return column
        without = pc.replace_substring_regex(column, "^NA$", "")
        is_code = pc.match_substring_regex(without.filter(pc.binary_length(without).cast(pa.bool_())), _PLACE_CODE)
        if is_code.true_count > is_code.false_count:
            as_typed.add(name)
        return column if name in as_typed else without

    for batch in batches:
        yield list(map(cleared, batch.columns, map(folded, names)))


def _write_copy(chunks: Iterator[bytes], copy: IO[bytes]) -> set[bytes]:
    """Return those of the marks that tell how a file is quoted which occur in it."""
    found, last = set[bytes](), b""
    for chunk in chunks:
        seam = last[-3:] + chunk[:3]
        # A search for one byte is much faster, and mostly settles it.
        found |= {mark for mark in _MARKS - found if mark in seam or (mark[:1] in chunk and mark in chunk)}
        copy.write(last := chunk)
    return found


def _query(path: str, n_bytes: int, **settings: Any) -> str:
    """The settings hold nothing that the file or the user wrote. They are spelt out since parameters are slower."""
    size = min(n_bytes + 1024, MOST_DOCUMENT_BYTES)
    settings |= {"max_line_size": size, "buffer_size": size, "new_line": "\\n", "header": False, "auto_detect": False}
    spelt = (
        f"{name} = '{value}'" if isinstance(value, str) else f"{name} = {value}" for name, value in settings.items()
    )
    return f"""FROM read_csv('{path.replace("'", "''")}', strict_mode = true, {", ".join(spelt)})"""


def _furthest(connection: Any, queries: list[str], separator: str) -> str:
    reached = {}
    for query in queries:
        connection.execute(f"SELECT count(COLUMNS(*)) {query}").fetchall()
        if not (fault := _first_fault(connection, separator)):
            return query
        reached[query] = fault[0]
    return max(reached, key=reached.__getitem__)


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


def _top_lines(copy: IO[bytes]) -> list[str]:
    copy.seek(0)
    lines = [copy.readline(MOST_DOCUMENT_BYTES + 1) for _ in range(LINES_TO_FIND_HEADER)]
    check_document_size(max(map(len, lines)))
    return [line.decode() for line in lines if line]


def find_header(top: list[str], options: ReadOptions) -> Header | None:
    """Below any titles, the first row that names the wanted columns, split at the separator that shows them."""
    csv.field_size_limit(max(csv.field_size_limit(), MOST_DOCUMENT_BYTES))
    lines = [line[:CHUNK_CHARACTERS] for line in top]
    filled_lines = [number for number, line in enumerate(lines) if line.strip(f" \n{SEPARATORS}")]
    if not filled_lines and len(lines) == LINES_TO_FIND_HEADER:
        raise InputError(f"There is no header in the first {LINES_TO_FIND_HEADER} lines. Remove the lines above it.")
    header = _likeliest_header(lines, filled_lines[:1], options)
    # Splitting every line is slow beside the reading of a small file, and mostly the first is plainly the header.
    names = set(map(folded, header.names if header else [])) - {""}
    if options.items or len(names) < 2 or not names.issuperset(map(folded, options.text_column)):
        header = _likeliest_header(lines, filled_lines, options)
    if header and "\0" in lines[header.line]:
        raise UnicodeError("the header is full of zero bytes")
    if header and _has_row_names(header, lines):
        return replace(header, names=[ROW_NAMES, *header.names])
    return header


def _likeliest_header(lines: list[str], among: list[int], options: ReadOptions) -> Header | None:
    candidates = [
        _split(lines, line, separator)
        for line in among
        for separator in (NO_SEPARATOR, *(each for each in SEPARATORS if each in lines[line]))
    ]
    # R's write.table separates by spaces unless it is told otherwise.
    candidates += [_split(lines, line, " ") for line in among[:1] if _QUOTED_WORDS.fullmatch(lines[line])]
    candidates.sort(key=lambda row: header_evidence(row.names, row.line, options), reverse=True)
    return next((row for row in candidates if row.names and not _is_data(row, lines)), None)


def _has_row_names(header: Header, lines: list[str]) -> bool:
    """R's write.table starts each row with its name, and gives that column no header."""
    below = lines[header.line + header.n_lines :]
    reader = csv.reader(below, delimiter=header.separator, escapechar="\\")
    if len(first := next(reader, [])) != len(header.names) + 1:
        return False
    # The last row may go on past these lines.
    rows = [first, *filter(None, reader)][: -1 if len(lines) == LINES_TO_FIND_HEADER else None] or [first]
    # A stray separator in every row would look the same, but for the quotes or the numbering.
    is_like_r = (header.is_quoted and below[0].startswith('"')) or (
        header.separator != "," and len(rows) > 2 and all(row[0].isdecimal() for row in rows)
    )
    names = {row[0] for row in rows if len(row) == len(first)}
    return is_like_r and len(names) == len(rows) and any(row[-1] for row in rows)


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
