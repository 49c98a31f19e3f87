"""Where a corpus comes from: files, a lake table, or what Python holds. A new source goes in `open_source`."""

import ast
import hashlib
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import pyarrow as pa
from dask.base import is_dask_collection

from anchorflow.corpus.columns import (
    TEXT,
    as_documents,
    as_text,
    as_tokens,
    find_column,
    folded,
    is_list,
    is_text,
    plain_type,
)
from anchorflow.corpus.lakes.delta import DeltaSnapshot
from anchorflow.corpus.lakes.iceberg import IcebergSnapshot
from anchorflow.corpus.lakes.snapshots import is_delta, is_iceberg
from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.reading.inspecting import are_passages
from anchorflow.corpus.reading.listing import find_shards
from anchorflow.corpus.reading.selection import Selection, items_from_text
from anchorflow.corpus.reading.staging import batch_rows, parquet_parts
from anchorflow.corpus.shards import Shard, describe
from anchorflow.errors import InputError
from anchorflow.runtime import storage
from anchorflow.runtime.secrets import redact
from anchorflow.runtime.tasks import compute, task

_PRINTED_LIST = re.compile(r"""\[(['"].*['"]|\{.*\}|\d[\d, ]*)?\]""", re.DOTALL)
_UNCONVERTIBLE = (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError, UnicodeError, OverflowError)


@runtime_checkable
class Source(Protocol):
    @property
    def label(self) -> str:
        """Its name in messages, without credentials."""

    @property
    def snapshot(self) -> str | None:
        """The version that its shards belong to, if it has versions."""

    def shards(self, options: ReadOptions, staging_url: str) -> list[Shard]:
        """Its files, sorted by name. A source that has none writes them to the staging folder."""


@dataclass(frozen=True)
class Files:
    url: str
    snapshot = None

    @property
    def label(self) -> str:
        return redact(self.url)

    def shards(self, options: ReadOptions, staging_url: str) -> list[Shard]:
        return find_shards(self.url, options)


@dataclass(frozen=True)
class InMemory:
    corpus: Any
    label = "the corpus"
    snapshot = None

    def shards(self, options: ReadOptions, staging_url: str) -> list[Shard]:
        if options.input_format:
            raise InputError("input_format is for files, and this corpus is in memory. Leave it out.")
        return _stage_in_memory(self.corpus, options, staging_url)


def open_source(corpus: object) -> Source:
    if isinstance(corpus, str | os.PathLike):
        url = os.fspath(corpus)
        return IcebergSnapshot(url) if is_iceberg(url) else DeltaSnapshot(url) if is_delta(url) else Files(url)
    # The type is asked, because a frame answers to the names of its columns.
    return corpus if hasattr(type(corpus), "shards") and isinstance(corpus, Source) else InMemory(corpus)


def text_column(texts: Any, options: ReadOptions) -> pa.Array:
    """Documents that Python holds, read as those of a corpus are: text is cut into items, and passages are joined."""
    wanted = "transform takes a list or a column of texts, or of lists of them"
    if isinstance(texts, str | Mapping) or hasattr(texts, "columns"):
        raise InputError(f"{wanted}, and got a {type(texts).__name__}.")
    column = _as_column(texts, "The input of transform")
    # Plain strings cannot hold over 2 GiB in one chunk.
    column = column.cast(TEXT if (kind := plain_type(column.type)) == pa.string() else kind)
    column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    if is_list(column.type):
        lists = as_tokens(column, "texts", options.encoding)
        return as_documents({"texts": lists}, options.items or not are_passages(lists.flatten()), options.encoding)
    if not is_text(column.type) and column.null_count < len(column):
        raise InputError(f"{wanted}, and got values of {column.type}.")
    column = as_text(column, "texts", options.encoding)
    return items_from_text(column, options.item_separator) if options.items else column


def _stage_in_memory(corpus: Any, options: ReadOptions, staging_url: str) -> list[Shard]:
    """Write the corpus as shards named by their content, so that an equal corpus is the same input."""
    if not is_dask_collection(corpus):
        return _stage_partition(corpus, 0, True, options, staging_url)
    # Positions, and the index that most of Dask's readers give, start again in each partition.
    indexed = hasattr(corpus, "divisions") and (corpus.known_divisions or corpus.index.name is not None)
    partitions = enumerate(task(_with_lists_restored, rows, options) for rows in corpus.to_delayed())
    staged = compute(
        [task(_stage_partition, rows, number, indexed, options, staging_url) for number, rows in partitions]
    )
    return [shard for shards in staged for shard in shards]


def _with_lists_restored(rows: Any, options: ReadOptions) -> Any:
    """Dask turns a frame's columns of objects into strings, so lists arrive in their printed form."""
    if not _is_pandas(rows):
        return rows
    if rows.ndim == 1:
        return _as_lists(rows)
    wanted = {folded(re.split(r"[.\[]", name)[0]) for name in options.text_column}
    names = [name for name in rows.columns if isinstance(name, str) and (options.items or folded(name) in wanted)]
    return rows.assign(**{name: _as_lists(rows[name]) for name in names})


def _as_lists(column: Any) -> Any:
    def is_printed(value: Any) -> bool:
        return isinstance(value, str) and _PRINTED_LIST.fullmatch(value) is not None

    def as_list(printed: str) -> Any:
        with suppress(ValueError, SyntaxError):
            if repr(value := ast.literal_eval(printed)) == printed:
                return value
        raise InputError(
            f"Dask has turned lists into text that cannot be turned back, such as {printed!r:.60}. Make the frame "
            "under dask.config.set({'dataframe.convert-string': False})."
        )

    filled = column.dropna()
    return (
        column.astype(object).map(as_list, na_action="ignore")
        if len(filled) and all(map(is_printed, filled))
        else column
    )


def _stage_partition(corpus: Any, number: int, indexed: bool, options: ReadOptions, staging_url: str) -> list[Shard]:
    table = _as_table(corpus, options)
    table = _with_ids(table, corpus, options) if indexed else table
    shards = []
    for part, data in enumerate(parquet_parts(table.to_batches(batch_rows(len(table), table.nbytes)))):
        url = storage.join(staging_url, f"{hashlib.blake2b(data, digest_size=16).hexdigest()}.parquet")
        if not storage.exists(url) or storage.read_buffer(url) != data:
            storage.write_bytes(url, data)
        shards.append(describe(url, f"memory-{number:05d}-{part:05d}", storage.info(url)))
    if shards:
        # A missing column is reported here, before any message could name the copy.
        Selection(shards[0], table.schema, options)
    return shards


def _as_table(corpus: Any, options: ReadOptions) -> pa.Table:
    if isinstance(corpus, Mapping) or (_is_pandas(corpus) and corpus.ndim == 2):
        return _from_columns(corpus, options)
    if hasattr(corpus, "__arrow_c_stream__") and hasattr(corpus, "schema"):
        return pa.table(corpus)
    if isinstance(corpus, bytes) or not isinstance(corpus, Iterable) or getattr(corpus, "ndim", 1) != 1:
        raise InputError(
            f"Cannot read a corpus of type {type(corpus).__name__}. Give a path, a list of texts or of token lists, "
            "or a pandas, Arrow or Dask frame. For a matrix of counts, use anchorflow.TopicModel."
        )
    rows = _as_column(corpus, "The corpus")
    return (
        pa.Table.from_struct_array(rows) if pa.types.is_struct(rows.type) else pa.table({options.text_column[0]: rows})
    )


def _is_pandas(corpus: Any) -> bool:
    return hasattr(corpus, "iloc")


def _with_ids(table: pa.Table, corpus: Any, options: ReadOptions) -> pa.Table:
    """Rows without an id column get their pandas index, or else their position."""
    name = options.id_column or "id"
    index = corpus.index if _is_pandas(corpus) else None
    if find_column(name, table.schema) or options.id_column not in (None, getattr(index, "name", None)):
        return table
    if index is None:
        return table.append_column(name, pa.arange(0, len(table)))
    return table.append_column(name, _as_column(index if index.nlevels == 1 else index.map(str), "The index"))


def _from_columns(frame: Any, options: ReadOptions) -> pa.Table:
    """A column that Arrow cannot hold is an error only if the job reads it."""
    needed = {folded(name) for name in (*options.text_column, options.id_column or "id")}
    names, columns = [], []
    for name, values in frame.items():
        try:
            columns.append(_as_column(values, f"Column {name!r}"))
            names.append(str(name))
        except InputError:
            if options.items or folded(str(name)) in needed:
                raise
    if len(set(map(len, columns))) > 1:
        raise InputError("The corpus's columns differ in length. Give each one value for every document.")
    return pa.table(columns, names=names)


def _as_column(values: Any, what: str) -> pa.Array | pa.ChunkedArray:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise InputError(f"{what} is a single value. Give a sequence with one value for every document.")
    values = values if hasattr(values, "dtype") else list(values)
    try:
        try:
            return pa.array(values, from_pandas=True)
        except UnicodeError:
            return pa.array([_without_surrogates(value) for value in values], from_pandas=True)
    except _UNCONVERTIBLE as error:
        raise InputError(f"{what} must hold values of one kind, such as texts or token lists ({error}).") from None


def _without_surrogates(value: Any) -> Any:
    """Text that was cut in the middle of an emoji keeps half of it, which is no character."""
    if isinstance(value, dict):
        return {key: _without_surrogates(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_without_surrogates(inner) for inner in value]
    return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace") if isinstance(value, str) else value
