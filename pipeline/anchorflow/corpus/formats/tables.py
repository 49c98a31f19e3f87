"""What delimited files and workbooks share: titles above the header, rows that repeat it, totals and blank rows."""

import re
from collections.abc import Iterator
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

from anchorflow.corpus.columns import folded
from anchorflow.corpus.options import ReadOptions

LINES_TO_FIND_HEADER = 30
MOST_EXTRA_HEADERS = 3
NOTE = b"anchorflow.note"
"""The key, in a schema's metadata, of what a reader has to tell the user about the file."""

_TOTAL = re.compile(r"(grand )?(totals?|totale?|totaal|sum|summe|gesamt|итого|合计):?", re.IGNORECASE)
_NUMBER_OR_DATE = re.compile(r"[-+]?\d[\d\s.,:/TZ+-]*([AP]M|UTC)?")


def wanted_names(options: ReadOptions) -> set[str]:
    return {folded(name) for name in (*options.text_column, ", ".join(options.text_column), options.id_column or "id")}


def header_evidence(names: list[str], line: int, options: ReadOptions) -> tuple[int, ...]:
    """Greatest for the first row that names the wanted columns."""
    n_wanted, n_filled = len(wanted_names(options) & set(map(folded, names))), sum(map(bool, names))
    # A wide table of items may name none of them, but no title has as many cells.
    return n_wanted, n_filled if options.items else 0, -line, len(names)


def table_rows(batches: Iterator[list[pa.Array]], names: list[str], options: ReadOptions) -> Iterator[pa.RecordBatch]:
    """From the cells below a header, as columns of text, to the rows of data.

    Empty cells become null. Columns without a name, such as the index of pandas, are dropped.
    """
    metadata, wanted = None, set(map(folded, options.text_column))
    texts = [place for place, name in enumerate(names) if folded(name) in wanted]
    for number, cells in enumerate(batches):
        columns = _without_blank_rows(cells)
        if len(columns[0]) and texts and _is_total(_row(columns, -1), texts):
            columns = [column[:-1] for column in columns]
        if number == 0 and (n_extra := _count_extra_headers(columns, names, texts)):
            shown = " and ".join(f"{_row(columns, row)!r:.70}" for row in range(n_extra))
            metadata = {NOTE: f"Left out {n_extra} extra header row{'s' * (n_extra > 1)}: {shown}."}
            columns = [column[n_extra:] for column in columns]
        named = [column for column, name in zip(columns, names, strict=True) if name]
        yield _without_header(pa.record_batch(named, names=[name for name in names if name], metadata=metadata))


def _without_blank_rows(cells: list[pa.Array]) -> list[pa.Array]:
    # Python values are kept out of these calls, because converting one makes Arrow import pandas.
    trimmed = [pc.ascii_trim_whitespace(column) for column in cells]
    lengths = [pc.binary_length(column).cast(pa.bool_()) for column in trimmed]
    columns = [
        pc.if_else(filled, column, pa.nulls(len(column))) if filled.false_count else column
        for column, filled in zip(trimmed, lengths, strict=True)
    ]
    is_filled = reduce(pc.or_, map(pc.is_valid, columns))
    return [column.filter(is_filled) for column in columns] if is_filled.false_count else columns


def _row(columns: list[pa.Array], row: int) -> list[str]:
    return [column[row].as_py() or "" for column in columns]


def _is_total(row: list[str], texts: list[int]) -> bool:
    others = [cell for cell in row if cell]
    return (
        bool(_TOTAL.fullmatch(others[0]))
        and all(row[place] in ("", others[0]) for place in texts)
        and (len(others) > 1 and all(map(_NUMBER_OR_DATE.fullmatch, others[1:])))
    )


def _without_header(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Files that were joined end to end repeat their header, perhaps after a byte-order mark."""
    names = batch.schema.names
    if len(names) < 2 or not (alike := pc.starts_with(batch.columns[-1], names[-1])).true_count:
        return batch
    rows = pc.indices_nonzero(alike).to_pylist()
    repeats = {row for row in rows if [cell.strip('\ufeff"') for cell in _row(batch.columns, row)] == names}
    return batch.filter([row not in repeats for row in range(len(batch))]) if repeats else batch


def _count_extra_headers(columns: list[pa.Array], names: list[str], texts: list[int]) -> int:
    """Surveys and instruments write labels, codes or units below the names, even in columns of numbers and dates."""
    top = [[(cell or "")[:100] for cell in column[:LINES_TO_FIND_HEADER].to_pylist()] for column in columns]
    below = [cells[MOST_EXTRA_HEADERS:] for cells in top]
    typed = [
        place for place, cells in enumerate(below) if len(cells) > 4 and all(map(_NUMBER_OR_DATE.fullmatch, cells))
    ]

    def is_header(row: list[str]) -> bool:
        n_restated = sum(bool(name) and _letters(cell) == _letters(name) for cell, name in zip(row, names, strict=True))
        if len(row) > 1 and (n_restated > len(row) / 2 or (all(cell.startswith('{"') for cell in row) and typed)):
            return True
        labels = [row[place] for place in typed]
        if not labels or any(map(_NUMBER_OR_DATE.fullmatch, labels)):
            return False
        if any(labels) and texts and not any(row[place] for place in texts):
            return True
        # A row of data may hold one odd value, or the same word for all that is unknown.
        return n_restated > 0 or len(set(labels) - {""}) > 1 or (len(labels) > 2 and not any(labels) and typed[0] == 0)

    rows = [list(row) for row in zip(*(cells[:MOST_EXTRA_HEADERS] for cells in top), strict=True)]
    return next((number for number, row in enumerate(rows) if not is_header(row)), len(rows))


def _letters(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold()) or name
