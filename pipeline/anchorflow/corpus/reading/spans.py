"""A run of rows in one file, and how to read just those rows."""

import itertools
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import field_serializer

from anchorflow.corpus.formats.plain_text import read_document
from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.reading.selection import Selection
from anchorflow.corpus.reading.shards import Description, Shard, reading
from anchorflow.runtime import storage
from anchorflow.runtime.retries import retried
from anchorflow.runtime.secrets import redact

BATCH_BYTES = 4 * 2**20
MOST_BATCH_ROWS = 8192


class Span(Description):
    shard: Shard
    staged_url: str | None = None
    """The Parquet file that holds these rows, if the shard is not read in place."""
    first_row: int = 0
    """The number, in the shard, of that file's first row."""
    start: int
    stop: int
    n_rows: int
    """The rows from start to stop that pass the filter."""
    n_bytes: int
    part: int = 0
    n_parts: int = 1
    """How many spans its shard has."""

    @field_serializer("staged_url", when_used="json")
    def _without_credentials(self, url: str | None) -> str | None:
        return url and redact(url)


@contextmanager
def open_parquet(url: str) -> Iterator[pq.ParquetFile]:
    """Pages are streamed, so a row group of any size takes little memory."""
    with storage.open_bytes(url) as file:
        yield pq.ParquetFile(file, buffer_size=BATCH_BYTES, pre_buffer=False, page_checksum_verification=True)


def batch_rows(n_rows: int, n_bytes: int) -> int:
    return max(1, min(MOST_BATCH_ROWS, BATCH_BYTES * n_rows // max(n_bytes, 1)))


def groups_holding(start: int, stop: int, bounds: Sequence[int]) -> range:
    """The row groups of these rows. `bounds` has each group's first row, and then the number of rows."""
    return range(bisect_right(bounds, start) - 1, bisect_left(bounds, stop))


@retried
def read_span(
    span: Span, options: ReadOptions, types: pa.Schema, extra: Sequence[str] = (), text: bool = True
) -> list[pa.RecordBatch]:
    with reading(span.shard):
        if span.shard.format == "text":
            document = read_document(span.shard, options.encoding, text or "text" in extra or bool(options.filter))
            return [Selection(span.shard, document.schema, options, extra).convert(document, 0, types, text)]
        with open_parquet(span.staged_url or span.shard.url) as file:
            selection = Selection(span.shard, file.schema_arrow, options, extra)
            return [
                selection.convert(batch, span.first_row + row, types, text)
                for row, batch in _stored_batches(file, span, selection.stored_names(text))
            ]


def _stored_batches(file: pq.ParquetFile, span: Span, columns: list[str]) -> Iterator[tuple[int, pa.RecordBatch]]:
    """The span's rows, each batch with the number of its first. Rows before the span in its row group are dropped."""
    sizes = (file.metadata.row_group(group).num_rows for group in range(file.num_row_groups))
    bounds = list(itertools.accumulate(sizes, initial=0))
    groups = list(groups_holding(span.start, span.stop, bounds))
    row = bounds[groups[0]]
    for batch in file.iter_batches(
        batch_rows(span.stop - span.start, span.n_bytes), groups, columns, use_threads=False
    ):
        start, stop = max(row, span.start), min(row + len(batch), span.stop)
        if start < stop:
            yield start, batch.slice(start - row, stop - start)
        row += len(batch)
        if row >= span.stop:
            return
    raise EOFError(f"{row:,} rows found where the footer promises {span.stop:,}")
