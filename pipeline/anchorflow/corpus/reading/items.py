"""Records of items, from separated text or from a wide table of 0/1 columns."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from anchorflow.arrays import Flags, Integers
from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.reading.columns import TEXT, ColumnPath, find_column, is_list, is_text, require_column
from anchorflow.errors import InputError

PRESENT = ("1", "1.0", "true", "yes")
ABSENT = ("0", "0.0", "false", "no")
# The row index as pandas writes it to Parquet and to CSV.
_INDEX_COLUMN = re.compile(r"__index_level_\d+__|Unnamed: \d+")


def item_columns(schema: pa.Schema, options: ReadOptions) -> list[ColumnPath]:
    """The columns that were named, or else all but the id. Several make a wide table."""
    if options.text_column != ("text",) or find_column("text", schema):
        return [require_column(name, schema, "Name the items with --text-column.") for name in options.text_column]
    ids = find_column(options.id_column or "id", schema)
    paths: list[ColumnPath] = [(name,) for name in schema.names if (name,) != ids and not _INDEX_COLUMN.fullmatch(name)]
    return paths or [require_column("text", schema, "Add a column of items.")]


def items_from_flags(columns: dict[str, pa.Array]) -> pa.LargeListArray:
    """For each row, the names of the columns that are set."""
    present = np.stack([_as_flags(values, name) for name, values in columns.items()])
    rows, items = np.nonzero(present.T)
    return _grouped(pa.array(list(columns), TEXT).take(items), rows, present.shape[1])


def _as_flags(values: pa.Array, name: str) -> Flags:
    if is_text(values.type):
        words = pc.ascii_lower(values.cast(TEXT))
        present, absent = (pc.is_in(words, pa.array(each)).to_numpy(False) for each in (PRESENT, ABSENT))
    else:
        numbers = values.to_numpy(zero_copy_only=False) if not is_list(values.type) else np.full(len(values), np.nan)
        present, absent = numbers == 1, numbers == 0
    if not (known := present | absent).all():
        stray = values[int(known.argmin())].as_py()
        raise InputError(
            f"Column {name!r} holds {'an empty cell' if stray is None else f'{stray!r:.60}'}, but a table of items "
            "may hold only 0 and 1, or true and false. Correct the value, name an id column with --id-column, or "
            "name the column or columns of items with --text-column."
        )
    flags: Flags = present
    return flags


def items_from_text(texts: pa.LargeStringArray, separator: str | None) -> pa.LargeListArray:
    """An empty cell is a record with no items: delimited files cannot tell it from a null."""
    texts = texts.fill_null("")
    if separator:
        lists = pc.split_pattern(texts, separator)
    else:
        _refuse_two_separators(texts)
        lists = pc.split_pattern_regex(texts, r"[\s,;|]+")
    items = pc.utf8_trim_whitespace(lists.flatten())
    filled = pc.not_equal(items, "")
    return _grouped(items.filter(filled), pc.list_parent_indices(lists).filter(filled).to_numpy(), len(texts))


def _refuse_two_separators(texts: pa.LargeStringArray) -> None:
    punctuated = texts.filter(pc.match_substring_regex(texts, "[,;|]"))
    unclear = punctuated.filter(pc.match_substring_regex(punctuated, r"[^\s,;|]\s+[^\s,;|]"))
    if len(unclear):
        raise InputError(
            f"In {unclear[0].as_py()!r:.80}, spaces or punctuation may separate the items. "
            "Say which with --item-separator, such as --item-separator ','."
        )


def _grouped(items: pa.LargeStringArray, rows: Integers, n_rows: int) -> pa.LargeListArray:
    return pa.LargeListArray.from_arrays(np.searchsorted(rows, np.arange(n_rows + 1)), items)
