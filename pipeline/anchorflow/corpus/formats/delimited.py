"""CSV and TSV as spreadsheets and databases save them. Every cell stays the text that was typed.

The standard library parses them, because it is strict and it streams. Arrow's reader lets a stray quote swallow rows.
DuckDB's takes lines inside a cell for rows when it runs in parallel, and otherwise holds the whole file in memory.
"""

import csv
import io
import itertools
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any

import pyarrow as pa

from anchorflow.corpus.formats.plain_text import CHUNK_CHARACTERS, chunks_of_lines
from anchorflow.corpus.limits import MOST_DOCUMENT_BYTES
from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.reading.columns import TEXT, folded
from anchorflow.corpus.reading.shards import Shard, open_text
from anchorflow.errors import InputError

SEPARATORS = ",;\t|"
NO_SEPARATOR = "\x1f"
LINES_TO_FIND_HEADER = 30

DOUBLED_QUOTES: dict[str, Any] = {}
ESCAPED_QUOTES: dict[str, Any] = {"escapechar": "\\"}
NO_QUOTES: dict[str, Any] = {"quoting": csv.QUOTE_NONE}


@dataclass(frozen=True)
class _Header:
    line: int
    separator: str
    names: list[str]
    is_quoted: bool


def read_delimited(shard: Shard, options: ReadOptions) -> Iterator[pa.RecordBatch]:
    """Read with the first way of quoting under which every row parses. The batches wait on disk until that is known."""
    csv.field_size_limit(max(csv.field_size_limit(), MOST_DOCUMENT_BYTES))
    with open_text(shard, options.encoding) as text:
        header = _find_header(list(itertools.islice(_lines(text), LINES_TO_FIND_HEADER)), options)
    if header is None:
        return
    schema = pa.schema([(name, TEXT) for name in header.names if name])
    faults = []
    # Commas are too common in text for anyone to write them without quotes.
    uses_quotes = header.is_quoted or header.separator == ","
    for quoting in (DOUBLED_QUOTES, ESCAPED_QUOTES, *([] if uses_quotes else [NO_QUOTES])):
        with tempfile.TemporaryFile() as spool:
            try:
                with open_text(shard, options.encoding) as text, pa.ipc.new_stream(spool, schema) as writer:
                    for rows in _rows(text, header, quoting):
                        writer.write_batch(_as_batch(rows, header, schema))
            except _MalformedRowError as fault:
                faults.append(fault)
                continue
            spool.seek(0)
            yield from pa.ipc.open_stream(spool)
            return
    raise max(faults, key=lambda fault: fault.line)


class _MalformedRowError(InputError):
    def __init__(self, line: int, cause: str) -> None:
        fix = "Give each row the header's cells, quote those that hold separators, and double the quotes in them."
        super().__init__(f"The row at line {line:,} {cause}. {fix}")
        self.line = line


def _lines(text: IO[str]) -> Iterator[str]:
    return itertools.chain.from_iterable(map(io.StringIO, chunks_of_lines(text)))


def _find_header(lines: list[str], options: ReadOptions) -> _Header | None:
    """Below any titles, the first row that names the wanted columns, split at the separator that shows them."""
    wanted = {folded(name) for name in (*options.text_column, options.id_column or "id")}

    def evidence(row: _Header) -> tuple[int, ...]:
        # A wide table of items may name none of them, but no title has as many cells.
        filled = sum(map(bool, row.names)) if options.items else 0
        return len(wanted & set(map(folded, row.names))), filled, -row.line, len(row.names)

    filled_lines = [line for line, text in enumerate(lines) if text.strip(f" \n{SEPARATORS}")]
    if not filled_lines and len(lines) == LINES_TO_FIND_HEADER:
        raise InputError(f"There is no header in the first {LINES_TO_FIND_HEADER} lines. Remove the lines above it.")
    candidates = (_split(lines, line, separator) for line in filled_lines for separator in NO_SEPARATOR + SEPARATORS)
    header = max(candidates, key=evidence, default=None)
    if header and "\0" in lines[header.line]:
        raise UnicodeError("the header is full of zero bytes")
    return header


def _split(lines: list[str], line: int, separator: str) -> _Header:
    beginnings = (text[:CHUNK_CHARACTERS] for text in lines[line:])
    cells = next(csv.reader(beginnings, delimiter=separator, skipinitialspace=True))
    return _Header(line, separator, [cell.strip() for cell in cells], '"' in lines[line])


def _rows(text: IO[str], header: _Header, quoting: dict[str, Any]) -> Iterator[list[list[str]]]:
    """The rows below the header, about a chunk of text at a time. Rows with nothing in them are dropped."""
    lines = itertools.islice(_lines(text), header.line, None)
    reader = csv.reader(lines, delimiter=header.separator, skipinitialspace=True, strict=True, **quoting)
    width, size, line = len(header.names), 0, header.line + 1
    rows: list[list[str]] = []
    try:
        for number, cells in enumerate(reader):
            content = "".join(cells)
            if number and content.strip():
                if len(cells) < width or any(cells[width:]):
                    raise _MalformedRowError(line, f"has {len(cells)} cells, not {width}: {cells!r:.100}")
                rows.append(cells)
                size += len(content) + width
            if size >= CHUNK_CHARACTERS:
                yield rows
                rows, size = [], 0
            line = header.line + reader.line_num + 1
    except csv.Error as error:
        raise _MalformedRowError(line, f"has a stray or unclosed quote ({error})") from None
    if rows:
        yield rows


def _as_batch(rows: list[list[str]], header: _Header, schema: pa.Schema) -> pa.RecordBatch:
    """Cells are trimmed and empty ones made null. Columns without a name are dropped."""
    columns = zip(header.names, zip(*rows, strict=False), strict=False)
    named = [pa.array([cell.strip(" \t") or None for cell in cells], TEXT) for name, cells in columns if name]
    return pa.record_batch(named, schema)
