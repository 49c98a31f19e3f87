"""Corpora that Python holds: sequences of texts or of token lists, and pandas, Arrow and Dask frames."""

import hashlib
from collections.abc import Iterable, Mapping
from typing import Any

import pyarrow as pa
from dask.base import is_dask_collection

from anchorflow.corpus.columns import find_column, folded
from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.shards import Shard, describe
from anchorflow.corpus.spans import batch_rows
from anchorflow.corpus.staging import parquet_parts
from anchorflow.errors import InputError
from anchorflow.runtime import storage
from anchorflow.runtime.tasks import compute, task

_UNCONVERTIBLE = (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError, UnicodeError, OverflowError)


def stage_in_memory(corpus: Any, options: ReadOptions, staging_url: str) -> list[Shard]:
    """Write the corpus as shards named by their content, so that an equal corpus is the same input."""
    if not is_dask_collection(corpus):
        return _stage_partition(corpus, 0, options, staging_url)
    partitions = enumerate(corpus.to_delayed())
    staged = compute([task(_stage_partition, rows, number, options, staging_url) for number, rows in partitions])
    return [shard for shards in staged for shard in shards]


def _stage_partition(corpus: Any, number: int, options: ReadOptions, staging_url: str) -> list[Shard]:
    table = _as_table(corpus, options)
    shards = []
    for part, data in enumerate(parquet_parts(table.to_batches(batch_rows(len(table), table.nbytes)))):
        url = storage.join(staging_url, f"{hashlib.blake2b(data, digest_size=16).hexdigest()}.parquet")
        if not storage.exists(url):
            storage.write_bytes(url, data)
        store, path = storage.filesystem(url)
        shards.append(describe(url, f"memory-{number:05d}-{part:05d}", store.info(path)))
    return shards


def _as_table(corpus: Any, options: ReadOptions) -> pa.Table:
    """Rows without an id column get their pandas index, or else their position."""
    is_pandas = hasattr(corpus, "iloc")
    if isinstance(corpus, Mapping) or (is_pandas and corpus.ndim == 2):
        table = _from_columns(corpus, options)
    elif hasattr(corpus, "__arrow_c_stream__") and hasattr(corpus, "schema"):
        table = pa.table(corpus)
    elif isinstance(corpus, Iterable) and not isinstance(corpus, bytes) and getattr(corpus, "ndim", 1) == 1:
        table = pa.table({options.text_column[0]: _as_column(corpus, "The corpus")})
    else:
        raise InputError(
            f"Cannot read a corpus from a {type(corpus).__name__}. Give a path, a list of texts or of token lists, "
            "or a pandas, Arrow or Dask frame. For a matrix of counts, use anchorflow.TopicModel."
        )
    id_name = options.id_column or "id"
    if find_column(id_name, table.schema) or (options.id_column and not (is_pandas and corpus.index.name == id_name)):
        return table
    if not is_pandas:
        return table.append_column(id_name, pa.arange(0, len(table)))
    index = corpus.index if corpus.index.nlevels == 1 else corpus.index.map(str)
    return table.append_column(id_name, _as_column(index, "The index"))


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
    try:
        return pa.array(values if hasattr(values, "dtype") else list(values), from_pandas=True)
    except _UNCONVERTIBLE as error:
        raise InputError(f"{what} must hold values of one kind, such as texts or token lists ({error}).") from None
