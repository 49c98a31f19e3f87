"""Find a delimited file's header, and with it the separator. The names of the wanted columns give both away."""

import csv
import itertools
from dataclasses import dataclass
from typing import IO

from anchorflow.corpus.formats.plain_text import CHUNK_CHARACTERS, lines_of
from anchorflow.corpus.limits import MOST_DOCUMENT_BYTES
from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.reading.columns import folded
from anchorflow.errors import InputError

SEPARATORS = ",;\t|"
NO_SEPARATOR = "\x1f"
LINES_TO_FIND_HEADER = 30


@dataclass(frozen=True)
class Header:
    line: int
    separator: str
    names: list[str]
    is_quoted: bool


def find_header(text: IO[str], options: ReadOptions) -> Header | None:
    """Below any titles, the first row that names the wanted columns, split at the separator that shows them."""
    csv.field_size_limit(max(csv.field_size_limit(), MOST_DOCUMENT_BYTES))
    lines = [line[:CHUNK_CHARACTERS] for line in itertools.islice(lines_of(text), LINES_TO_FIND_HEADER)]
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
    names = [cell.strip() for cell in next(csv.reader(lines[line:], delimiter=separator, skipinitialspace=True))]
    # Separators that trail the header open no columns, or a cell cut at a stray one would lose its end unnoticed.
    while names and not names[-1]:
        names.pop()
    return Header(line, separator, names, '"' in lines[line])
