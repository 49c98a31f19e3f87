"""A run of rows in one file, and how to read just those rows."""

import itertools
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import field_serializer

from anchorflow.corpus.formats import read_file
from anchorflow.corpus.formats.plain_text import document_row
from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.reading.selection import Selection
from anchorflow.corpus.reading.staging import MOST_BATCH_ROWS, batch_rows, open_parquet
from anchorflow.corpus.shards import Shard, Stored, may_be_damage, reading
from anchorflow.runtime import storage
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

    def head(self, n_rows: int) -> "Slice":
        stop = min(self.stop, self.start + n_rows)
        n_bytes = self.n_bytes * (stop - self.start) // (self.stop - self.start)
        return self.model_copy(update={"stop": stop, "n_bytes": n_bytes})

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
    def converted(batches: Iterator[tuple[int, pa.RecordBatch]], selection: Selection) -> list[pa.RecordBatch]:
        return [selection.convert(batch, row, types, text) for row, batch in batches]

    def from_parquet(staged_url: str | None) -> list[pa.RecordBatch]:
        with open_parquet(part.shard, staged_url) as file:
            selection = Selection(part.shard, file.schema_arrow, options, extra)
            return converted(stored_batches(file, part, selection.stored_names(text)), selection)

    with reading(part.shard):
        if part.shard.holds == "document":
            needs_content = text or options.filter or not part.shard.path_values.keys() >= set(extra)
            document = next(read_file(part.shard, options)) if needs_content else document_row(part.shard, None)
            return converted(iter([(0, document)]), Selection(part.shard, document.schema, options, extra))
        if not part.staged_url:
            return from_parquet(None)
        try:
            return from_parquet(part.staged_url)
        except Exception as error:
            if not may_be_damage(error):
                raise
        # Either the copy is damaged, or the same error comes again from the shard itself.
        batches = shard_batches(part.shard, options)
        first = next(batches)
        rows = _between(itertools.chain([first], batches), 0, part.first_row + part.start, part.first_row + part.stop)
        found = converted(rows, Selection(part.shard, first.schema, options, extra))
    # The next plan finds the part missing, and makes the copy again.
    storage.remove([part.staged_url])
    return found


def shard_batches(shard: Shard, options: ReadOptions, as_stored: bool = False) -> Iterator[pa.RecordBatch]:
    """All its rows and columns, as they go into a staged copy."""
    if shard.format != "parquet":
        yield from read_file(shard, options)
        return
    with open_parquet(shard, as_stored=as_stored) as file:
        for group in range(file.num_row_groups):
            metadata = file.metadata.row_group(group)
            sample = next(file.iter_batches(100, [group], use_threads=False), None)
            # Dictionary coding can hide most of the text's size from the footer.
            n_bytes = max(metadata.total_byte_size, sample.nbytes * metadata.num_rows // len(sample) if sample else 0)
            yield from file.iter_batches(batch_rows(metadata.num_rows, n_bytes), [group], use_threads=False)


def stored_batches(
    file: pq.ParquetFile, part: Slice, columns: list[str], most_rows: int = MOST_BATCH_ROWS
) -> Iterator[tuple[int, pa.RecordBatch]]:
    """The slice's rows, each batch with the number of its first. Rows before the slice in its row group are dropped."""
    sizes = (file.metadata.row_group(group).num_rows for group in range(file.num_row_groups))
    bounds = list(itertools.accumulate(sizes, initial=0))
    groups = list(groups_holding(part.start, part.stop, bounds))
    n_rows = min(batch_rows(part.stop - part.start, part.n_bytes), most_rows)
    batches = file.iter_batches(n_rows, groups, columns, use_threads=False)
    first = part.first_row
    return _between(batches, first + bounds[groups[0]], first + part.start, first + part.stop)


def _between(
    batches: Iterable[pa.RecordBatch], row: int, start: int, stop: int
) -> Iterator[tuple[int, pa.RecordBatch]]:
    """The rows from start to stop, of batches that begin at `row`."""
    for batch in batches:
        if (first := max(row, start)) < (last := min(row + len(batch), stop)):
            yield first, batch.slice(first - row, last - first)
        row += len(batch)
        if row >= stop:
            return
    raise EOFError(f"{row:,} rows found where {stop:,} were promised")
