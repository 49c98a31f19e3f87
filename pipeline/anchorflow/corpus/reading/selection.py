"""The columns of one file that a job reads, and their conversion to the form that every shard is given in."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.reading.columns import (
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
)
from anchorflow.corpus.reading.items import item_columns, items_from_flags, items_from_text
from anchorflow.corpus.reading.row_filter import filter_columns, matching_rows
from anchorflow.corpus.reading.shards import Shard
from anchorflow.errors import InputError

# Formats without columns of their own are staged under the default names.
_WITHOUT_COLUMNS = ("text", "lines", "uci", "mtx")


class Selection:
    def __init__(self, shard: Shard, stored: pa.Schema, options: ReadOptions, extra: Sequence[str] = ()) -> None:
        if shard.format in _WITHOUT_COLUMNS:
            options = options.model_copy(update={"text_column": ("text",), "id_column": None})
        self.shard, self.options = shard, options
        self.path_values = {name: value for name, value in shard.path_values.items() if name not in stored.names}
        self.schema = pa.schema([*stored, *((name, pa.string()) for name in self.path_values)])
        self.text = (
            item_columns(stored, options)
            if options.items
            else [self._require(name, "Name the text with --text-column.") for name in options.text_column]
        )
        self.id = (
            self._require(options.id_column, "Name the ids with --id-column.")
            if options.id_column
            else find_column("id", stored)
        )
        tested = filter_columns(options.filter) if options.filter else []
        self.tested = {name: self._require(name, "Correct --filter.") for name in tested}
        self.extra = {name: self._require(name, "Choose one of them.") for name in extra}

    def _require(self, name: str, fix: str) -> ColumnPath:
        return require_column(name, self.schema, fix)

    @property
    def is_wide(self) -> bool:
        return self.options.items and len(self.text) > 1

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
        return list(dict.fromkeys(".".join(path) for path in paths if path and path[0] not in self.path_values))

    def convert(self, batch: pa.RecordBatch, first_row: int, types: pa.Schema, text: bool) -> pa.RecordBatch:
        """The rows that pass the filter, with the corpus's `types` for id and text, and then the extra columns."""
        for name, value in self.path_values.items():
            batch = batch.append_column(name, _repeated(value, len(batch)))
        ids = column_values(batch, self.id) if self.id else self._row_ids(first_row, len(batch))
        if self.options.filter:
            tested = {name: column_values(batch, path) for name, path in self.tested.items()}
            kept = matching_rows(self.options.filter, tested)
            ids = ids.filter(kept)
        else:
            kept = None

        def values(path: ColumnPath) -> pa.Array:
            column = column_values(batch, path)
            return column if kept is None else column.filter(kept)

        columns = {"id": _as_ids(ids, types.field("id").type)}
        if text:
            named = {".".join(path): values(path) for path in self.text}
            columns["text"] = self._documents(named, tokens=types.field("text").type == TOKEN_LIST)
        return pa.record_batch(columns | {name: values(path) for name, path in self.extra.items()})

    def _documents(self, columns: dict[str, pa.Array], tokens: bool) -> pa.Array:
        if self.is_wide:
            return items_from_flags(columns)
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


def _repeated(value: str | None, count: int) -> pa.StringArray:
    # Made from buffers because `pa.scalar` imports pandas, which takes longer than reading a small corpus.
    if value is None:
        return pa.nulls(count, pa.string())
    letters = value.encode()
    offsets = np.array([0, len(letters)], np.int32)
    return pa.repeat(pa.StringArray.from_buffers(1, pa.py_buffer(offsets), pa.py_buffer(letters))[0], count)
