"""CSV and TSV as spreadsheets and databases save them. Every cell stays the text that was typed.

Arrow's reader is fast and frees the GIL, but lets a stray quote swallow rows. So it gets only the rows that a pattern
shows to be regular, and the standard library's strict reader gets the rest.
"""

import csv
import io
import itertools
import re
import string
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial, reduce
from typing import IO, Any, TypeVar

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from anchorflow.corpus.formats.header import Header, find_header
from anchorflow.corpus.formats.plain_text import CHUNK_CHARACTERS, chunks_of_lines, lines_of
from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.reading.columns import TEXT
from anchorflow.corpus.reading.shards import Shard, open_text
from anchorflow.corpus.reading.staging import map_in_threads
from anchorflow.errors import InputError

T = TypeVar("T")


@dataclass(frozen=True)
class _Quoting:
    cell: str
    """The pattern of a cell that both readers take alike."""
    for_arrow: dict[str, Any]
    for_python: dict[str, Any]


DOUBLED_QUOTES = _Quoting(r'"[^"]*+(?:""[^"]*+)*"|(?! *")[^{separator}\n]*+', {}, {})
ESCAPED_QUOTES = _Quoting(
    r'"[^"\\]*+(?:\\.[^"\\]*+)*"|(?! *")[^{separator}\n\\]*+', {"escape_char": "\\"}, {"escapechar": "\\"}
)
NO_QUOTES = _Quoting(r"[^{separator}\n]*+", {"quote_char": False}, {"quoting": csv.QUOTE_NONE})


@dataclass(frozen=True)
class _Chunk:
    regular_rows: str
    other_rows: list[list[str]]


class _MalformedRowError(InputError):
    def __init__(self, line: int, cause: str) -> None:
        fix = "Name every column in the header, quote the cells that hold separators, and double the quotes in them."
        super().__init__(f"The row at line {line:,} {cause}. {fix}")
        self.line = line


def convert_delimited(shard: Shard, options: ReadOptions, convert: Callable[[Iterator[pa.RecordBatch]], T]) -> T:
    """Give `convert` the file's rows, again with the next way of quoting until every row has parsed."""
    with open_text(shard, options.encoding) as text:
        header = find_header(text, options)
    if header is None:
        return convert(iter(()))
    # Commas are too common in text for anyone to write them without quotes.
    uses_quotes = header.is_quoted or header.separator == ","
    faults = []
    for quoting in (DOUBLED_QUOTES, ESCAPED_QUOTES, *([] if uses_quotes else [NO_QUOTES])):
        try:
            with open_text(shard, options.encoding) as text:
                return convert(map_in_threads(partial(_as_batch, header, quoting), _chunks(text, header, quoting)))
        except _MalformedRowError as fault:
            faults.append(fault)
    raise max(faults, key=lambda fault: fault.line)


def _chunks(text: IO[str], header: Header, quoting: _Quoting) -> Iterator[_Chunk]:
    """The rows below the header. The strict reader takes over at a chunk's first irregular or unfinished row."""
    separator = re.escape(header.separator)
    cell = f"(?:{quoting.cell.format(separator=separator)})"
    regular = re.compile(rf"(?:{cell}(?:{separator}{cell}){{{len(header.names) - 1}}}\n)+")
    _, lines_read = next(
        _strict_rows(itertools.islice(lines_of(text), header.line, None), header.line, header, quoting)
    )
    for chunk in chunks_of_lines(text):
        regular_rows = found[0] if (found := regular.match(chunk, endpos=CHUNK_CHARACTERS)) else ""
        lines_read += regular_rows.count("\n")
        rest, other_rows = io.StringIO(chunk[len(regular_rows) :]), []
        rows = _strict_rows(itertools.chain(rest, lines_of(text)), lines_read, header, quoting)
        while len(regular_rows) + rest.tell() < len(chunk):
            cells, lines_read = next(rows)
            other_rows.append(cells)
        yield _Chunk(regular_rows, other_rows)


def _strict_rows(
    lines: Iterator[str], lines_before: int, header: Header, quoting: _Quoting
) -> Iterator[tuple[list[str], int]]:
    """Each row with the header's number of cells, and the line on which it ends."""
    reader = csv.reader(lines, delimiter=header.separator, skipinitialspace=True, strict=True, **quoting.for_python)
    width, line = len(header.names), lines_before
    try:
        for cells in reader:
            if not "".join(cells).strip(string.whitespace):
                cells = [""] * width
            if len(cells) < width or any(itertools.islice(cells, width, None)):
                raise _MalformedRowError(line + 1, f"has {len(cells):,} cells, not {width}: {cells[:20]!r:.100}")
            line = lines_before + reader.line_num
            yield cells[:width], line
    except csv.Error as error:
        raise _MalformedRowError(line + 1, f"has a stray or unclosed quote ({error})") from None


def _as_batch(header: Header, quoting: _Quoting, chunk: _Chunk) -> pa.RecordBatch:
    """Rows with nothing in them are dropped, and so are columns without a name, such as the index of pandas."""
    schema = pa.schema((str(place), TEXT) for place in range(len(header.names)))
    tables = [_parse(chunk.regular_rows, schema, header, quoting)] if chunk.regular_rows else []
    if chunk.other_rows:
        tables.append(pa.table(list(zip(*chunk.other_rows, strict=True)), schema))
    columns = [_trimmed(column.combine_chunks()) for column in pa.concat_tables(tables).columns]
    named = [column for column, name in zip(columns, header.names, strict=True) if name]
    is_filled = reduce(pc.or_, map(pc.is_valid, columns))
    return pa.record_batch(named, names=[name for name in header.names if name]).filter(is_filled)


def _parse(rows: str, schema: pa.Schema, header: Header, quoting: _Quoting) -> pa.Table:
    data = rows.encode()
    return pyarrow.csv.read_csv(
        pa.py_buffer(data),
        pyarrow.csv.ReadOptions(column_names=schema.names, block_size=len(data) + 1, use_threads=False),
        pyarrow.csv.ParseOptions(delimiter=header.separator, newlines_in_values=True, **quoting.for_arrow),
        pyarrow.csv.ConvertOptions(column_types=schema, check_utf8=False),
    )


def _trimmed(cells: pa.LargeStringArray) -> pa.LargeStringArray:
    """Empty cells become null."""
    cells = pc.ascii_trim_whitespace(cells)
    return pc.if_else(pc.equal(cells, ""), None, cells)
