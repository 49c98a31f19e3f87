"""A run's topics and document rows as tables, streamed into one Parquet or CSV file."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from anchorflow.corpus.options import ReadOptions
from anchorflow.jobs.scoring import kept_columns
from anchorflow.jobs.settings import restored
from anchorflow.jobs.spreadsheet import write_csv
from anchorflow.jobs.workspace import pieces_of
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
    for part in model.run.parts(model.record.folder):
        rows = read_rows(model.run.path(part.rows))
        if keep:
            piece, reading = pieces_of([part])[0], restored(ReadOptions, model.record.settings)
            rows = with_columns(rows, kept_columns(piece, reading, keep))
        yield rows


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
            writer.write_table(table.cast(first.schema))
