"""A run's topics and document rows as tables, streamed into one Parquet or CSV file."""

from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from anchorflow.corpus.columns import common_type
from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.reading.pieces import Piece
from anchorflow.jobs.settings.base import restored
from anchorflow.jobs.stages.scoring import kept_columns
from anchorflow.jobs.stages.sources import pieces_of, readable_again
from anchorflow.jobs.stages.spreadsheet import write_csv
from anchorflow.model.model import Model
from anchorflow.model.rows import read_rows, with_columns
from anchorflow.runtime import storage


def topic_tables(model: Model) -> Iterator[pa.Table]:
    """A row for each topic and word, likeliest first."""
    words = pa.array(model.words, pa.string())
    for topic_id, share, chances in zip(model.record.topic_ids, model.shares, model.components, strict=True):
        order = np.argsort(-chances, kind="stable")
        yield pa.table(
            {
                "topic": np.full(len(order), topic_id, np.int32),
                "name": pa.repeat(pa.scalar(model.names.get(topic_id), pa.string()), len(order)),
                "share": np.full(len(order), share, np.float32),
                "rank": np.arange(1, len(order) + 1, dtype=np.int32),
                "word": words.take(order),
                "probability": chances[order],
            }
        )


def document_tables(model: Model, keep: tuple[str, ...]) -> Iterator[pa.Table]:
    parts, reading = model.run.parts(model.record.folder), restored(ReadOptions, model.record.settings)
    pieces = readable_again(model) if keep else pieces_of(model.run, parts)
    schema = _kept_schema(pieces, reading, keep) if keep else None
    for part, piece in zip(parts, pieces, strict=True):
        rows = read_rows(model.run.path(part.rows))
        yield with_columns(rows, kept_columns(piece, reading, keep).cast(schema)) if keep else rows


def _kept_schema(pieces: Sequence[Piece], reading: ReadOptions, keep: tuple[str, ...]) -> pa.Schema:
    """One file has one schema, and shards may disagree on a column's type."""
    schemas = [kept_columns(piece, reading, keep).schema for piece in pieces]
    return pa.schema({name: common_type(each.field(name).type for each in schemas) for name in schemas[0].names})


def write_tables(url: str, suffix: str, tables: Iterator[pa.Table]) -> None:
    """One table is in memory at a time, and the file appears whole or not at all."""
    with TemporaryDirectory() as scratch:
        path = Path(scratch, "export")
        (write_csv if suffix == ".csv" else _write_parquet)(path, tables)
        storage.write_bytes(url, storage.read_buffer(str(path)))


def _write_parquet(path: Path, tables: Iterator[pa.Table]) -> None:
    first = next(tables)
    with pq.ParquetWriter(path, first.schema, compression="zstd") as writer:
        for table in chain([first], tables):
            writer.write_table(table)
