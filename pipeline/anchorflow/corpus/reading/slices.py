"""A run of rows in one file, and how to read just those rows."""

import itertools
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import field_serializer

from anchorflow.corpus.columns import TEXT
from anchorflow.corpus.formats import read_file
from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.reading.selection import Selection
from anchorflow.corpus.reading.staging import batch_rows, open_parquet
from anchorflow.corpus.shards import Shard, Stored, reading
from anchorflow.runtime.retries import retried
from anchorflow.runtime.secrets import redact


class Slice(Stored):
    shard: Shard
    staged_url: str | None = None
    """The Parquet file that holds these rows, if the shard is not read in place."""
    first_row: int = 0
    """The number, in the shard, of that file's first row."""
    start: int
    stop: int
    n_rows: int
    """The rows from start to stop that are not deleted and pass the filter."""
    n_bytes: int
    part: int = 0
    n_parts: int = 1
    """How many slices its shard has."""

    @field_serializer("staged_url", when_used="json")
    def _without_credentials(self, url: str | None) -> str | None:
        return url and redact(url)


def groups_holding(start: int, stop: int, bounds: Sequence[int]) -> range:
    """The row groups of these rows. `bounds` has each group's first row, and then the number of rows."""
    return range(bisect_right(bounds, start) - 1, bisect_left(bounds, stop))


@retried
def read_slice(
    part: Slice, options: ReadOptions, types: pa.Schema, extra: Sequence[str] = (), text: bool = True
) -> list[pa.RecordBatch]:
    with reading(part.shard):
        if part.shard.holds == "document":
            needs_content = text or options.filter or not part.shard.path_values.keys() >= set(extra)
            document = next(read_file(part.shard, options)) if needs_content else unopened_document(part.shard)
            return [Selection(part.shard, document.schema, options, extra).convert(document, 0, types, text)]
        with open_parquet(part.staged_url or part.shard.url) as file:
            selection = Selection(part.shard, file.schema_arrow, options, extra)
            return [
                selection.convert(batch, part.first_row + row, types, text)
                for row, batch in _stored_batches(file, part, selection.stored_names(text))
            ]


def unopened_document(shard: Shard) -> pa.RecordBatch:
    """What the listing says of a file that is one document."""
    return pa.record_batch({"id": pa.array([shard.name]), "text": pa.nulls(1, TEXT)})


def _stored_batches(file: pq.ParquetFile, part: Slice, columns: list[str]) -> Iterator[tuple[int, pa.RecordBatch]]:
    """The slice's rows, each batch with the number of its first. Rows before the slice in its row group are dropped."""
    sizes = (file.metadata.row_group(group).num_rows for group in range(file.num_row_groups))
    bounds = list(itertools.accumulate(sizes, initial=0))
    groups = list(groups_holding(part.start, part.stop, bounds))
    row = bounds[groups[0]]
    for batch in file.iter_batches(
        batch_rows(part.stop - part.start, part.n_bytes), groups, columns, use_threads=False
    ):
        start, stop = max(row, part.start), min(row + len(batch), part.stop)
        if start < stop:
            yield start, batch.slice(start - row, stop - start)
        row += len(batch)
        if row >= part.stop:
            return
    raise EOFError(f"{row:,} rows found where the footer promises {part.stop:,}")
