"""The columns of one file that a job reads, and their conversion to the form that every shard is given in."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from anchorflow.arrays import Flags, Integers
from anchorflow.corpus.buffers import constant
from anchorflow.corpus.columns import (
    TEXT,
    TOKEN_LIST,
    ColumnPath,
    as_documents,
    as_text,
    column_type,
    column_values,
    find_column,
    is_list,
    is_text,
    require_column,
    stored_name,
)
from anchorflow.corpus.filters import filter_columns, matching_rows
from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.shards import Shard
from anchorflow.errors import InputError

PRESENT = ("1", "1.0", "true", "yes")
ABSENT = ("0", "0.0", "false", "no")
# The row index as pandas writes it to Parquet and to CSV, and as R does.
_INDEX_COLUMN = re.compile(r"__index_level_\d+__|Unnamed: \d+|row\.names")
_WITHOUT_HEADER = {
    "lines": "The file is read as plain text with a document on each line, since no header names that column.",
    "document": "The file is read as plain text, and is one document.",
    "counts": "The file is read as a count matrix.",
}

ROW_IDS = pa.field("id", pa.string(), metadata={"made of": "shard and row"})
"""The ids of a corpus whose own column `id` holds something else."""


class Selection:
    def __init__(self, shard: Shard, stored: pa.Schema, options: ReadOptions, extra: Sequence[str] = ()) -> None:
        self.shard, self.options, self.deleted = shard, options, shard.deleted_rows
        self.path_values = {name: value for name, value in shard.path_values.items() if name not in stored.names}
        self.schema = pa.schema([*stored, *((name, pa.string()) for name in self.path_values)])
        self.text = _item_columns(stored, options) if options.items else self._text_columns()
        self.id = (
            self._require(options.id_column, "Name the ids with --id-column.")
            if options.id_column
            else find_column("id", stored)
        )
        tested = filter_columns(options.filter) if options.filter else []
        self.tested = {name: self._require(name, "Correct --filter.") for name in tested}
        self.extra = {name: self._require(name, "Choose one of them.") for name in extra}

    def _text_columns(self) -> list[ColumnPath]:
        names = self.options.text_column
        # A survey's question is a column's name, commas and all.
        if len(names) > 1 and (whole := find_column(", ".join(names), self.schema)):
            return [whole]
        return [self._require(name, "Name the text with --text-column.") for name in names]

    def _require(self, name: str, fix: str) -> ColumnPath:
        if self.shard.holds != "table":
            fix = (
                f"{_WITHOUT_HEADER[self.shard.holds]} Name one of its columns, or a table's format with --input-format."
            )
        return require_column(name, self.schema, fix)

    @property
    def is_wide(self) -> bool:
        return self.options.items and len(self.text) > 1

    @property
    def has_separated_items(self) -> bool:
        return self.options.items and not self.is_wide and not is_list(column_type(self.schema, self.text[0]))

    @property
    def is_in_objects(self) -> bool:
        """Whether the text is a field of the objects in a list."""
        return stored_name(self.schema, self.text[0]) != ".".join(self.text[0])

    def types(self) -> pa.Schema:
        """The types of `id` and `text` in this file alone. Null stands for a text column that shows neither kind."""
        stored = column_type(self.schema, self.text[0])
        if self.options.items or (len(self.text) == 1 and is_list(stored)):
            text = TOKEN_LIST
        else:
            text = TEXT if len(self.text) > 1 or is_text(stored) else pa.null()
        return pa.schema({"id": column_type(self.schema, self.id) if self.id else pa.string(), "text": text})

    def stored_names(self, text: bool) -> list[str]:
        """What to ask of the Parquet reader."""
        paths = [self.id, *self.tested.values(), *self.extra.values(), *(self.text if text else [])]
        return list(
            dict.fromkeys(stored_name(self.schema, path) for path in paths if path and path[0] not in self.path_values)
        )

    def convert(self, batch: pa.RecordBatch, first_row: int, types: pa.Schema, text: bool) -> pa.RecordBatch:
        """The rows that are kept, with the corpus's `types` for id and text, and then the extra columns."""
        for name, value in self.path_values.items():
            batch = batch.append_column(name, constant(value, pa.string(), len(batch)))
        id_path = None if types.field("id").metadata else self.id
        ids = column_values(batch, id_path) if id_path else self._row_ids(first_row, len(batch))
        kept = self._kept(batch, first_row)
        ids = ids if kept is None else ids.take(kept)

        def values(path: ColumnPath, as_prose: bool = False) -> pa.Array:
            column = column_values(batch, path, as_prose)
            return column if kept is None else column.take(kept)

        columns = {"id": _as_ids(ids, types.field("id").type)}
        if text:
            named = {".".join(path): values(path, as_prose=True) for path in self.text}
            columns["text"] = self._documents(named, tokens=types.field("text").type == TOKEN_LIST)
        return pa.record_batch(columns | {name: values(path) for name, path in self.extra.items()})

    def _kept(self, batch: pa.RecordBatch, first_row: int) -> pa.Array | None:
        """Positions in the batch, or None for all."""
        kept = None
        if self.options.filter:
            tested = {name: column_values(batch, path) for name, path in self.tested.items()}
            kept = matching_rows(self.options.filter, tested)
        start, stop = np.searchsorted(self.deleted, [first_row, first_row + len(batch)])
        if start < stop:
            rows = np.arange(len(batch)) if kept is None else kept.to_numpy()
            kept = pa.array(np.setdiff1d(rows, self.deleted[start:stop] - first_row, assume_unique=True))
        return kept

    def _documents(self, columns: dict[str, pa.Array], tokens: bool) -> pa.Array:
        if self.is_wide:
            return _items_from_flags(columns)
        name, first = next(iter(columns.items()))
        if self.options.items and not is_list(first.type):
            return items_from_text(as_text(first, name, self.options.encoding), self.options.item_separator)
        return as_documents(columns, tokens, self.options.encoding)

    def _row_ids(self, first_row: int, n_rows: int) -> pa.StringArray:
        numbers = pa.arange(first_row, first_row + n_rows).cast(pa.string())
        return pc.utf8_replace_slice(numbers, 0, 0, f"{self.shard.name}:")


def _as_ids(ids: pa.Array, wanted: pa.DataType) -> pa.Array:
    try:
        return ids if ids.type == wanted else ids.cast(wanted)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        raise InputError(f"Its ids are {ids.type}, and other shards' are {wanted}. Give them one type.") from None


def _item_columns(schema: pa.Schema, options: ReadOptions) -> list[ColumnPath]:
    """The columns that were named, or else all but the id. Several make a wide table."""
    if options.text_column != ("text",) or find_column("text", schema):
        return [require_column(name, schema, "Name the items with --text-column.") for name in options.text_column]
    ids = find_column(options.id_column or "id", schema)
    paths: list[ColumnPath] = [(name,) for name in schema.names if (name,) != ids and not _INDEX_COLUMN.fullmatch(name)]
    return paths or [require_column("text", schema, "Add a column of items.")]


def _items_from_flags(columns: dict[str, pa.Array]) -> pa.LargeListArray:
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
