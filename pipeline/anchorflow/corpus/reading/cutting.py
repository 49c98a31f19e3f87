"""Look into shards, on the workers: check their columns, stage them where needed, and cut them into slices."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.parquet as pq

from anchorflow.corpus.columns import DOCUMENT_SCHEMA, column_values, stored_name
from anchorflow.corpus.filters import groups_ruled_out
from anchorflow.corpus.formats.tables import NOTE
from anchorflow.corpus.lakes.data_files import DataFile, without_deleted
from anchorflow.corpus.limits import PIECE_BYTES, check_document_size
from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.reading.selection import Selection
from anchorflow.corpus.reading.slices import Slice, groups_holding, read_slice, shard_batches
from anchorflow.corpus.reading.staging import open_parquet, stage, staged_copy
from anchorflow.corpus.shards import Shard, may_be_damage, open_shard, prefetch, reading
from anchorflow.errors import InputError, UnopenedError
from anchorflow.runtime.retries import retried
from anchorflow.runtime.secrets import redact

FEWEST_PIECES = 6
MANY_PIECES = 10_000
SMALLEST_PIECE_BYTES = 32 * 2**10
ROW_BYTES = 128
"""The least that a row counts for, since its id and its results take memory however short its text."""
MOST_SLICES = 8
"""Each slice of a row group decodes the rows before it. Past this many, one pass that copies the group is cheaper."""


@dataclass(frozen=True)
class ShardPlan:
    slices: list[Slice] = field(default_factory=list)
    types: pa.Schema = None
    """Of `id` and `text`; None for a shard with no rows."""
    has_ids: bool = False
    in_objects: bool = False
    has_separated_items: bool = False
    note: str | None = None
    problem: str | None = None


@dataclass(frozen=True)
class _Footer:
    staged_url: str | None
    selection: Selection | None
    groups: list[tuple[int, int]]
    """The rows and the bytes of text in each row group."""
    ruled_out: frozenset[int] = frozenset()
    """The row groups whose statistics show that none of their rows passes the filter."""
    note: str | None = None

    def runs(self, limit: int) -> Iterator[tuple[int, int, int]]:
        """Start, stop and bytes of each run of rows that is worth reading."""
        bounds = list(itertools.accumulate((n_rows for n_rows, _ in self.groups), initial=0))
        for start, stop, n_bytes in _cut(self.groups, limit):
            if not self.ruled_out.issuperset(groups_holding(start, stop, bounds)):
                yield start, stop, n_bytes


def piece_bytes(corpus_bytes: int) -> int:
    """The size to cut to: less in a small corpus, to fill several tasks; more in a huge one, to spare the scheduler."""
    usual = min(max(PIECE_BYTES, corpus_bytes // MANY_PIECES), MOST_SLICES * PIECE_BYTES)
    return max(SMALLEST_PIECE_BYTES, min(usual, math.ceil(corpus_bytes / FEWEST_PIECES)))


def plan_shards(shards: Sequence[Shard], n_shards: int, options: ReadOptions, staging_url: str) -> list[ShardPlan]:
    """`n_shards` counts the whole corpus."""
    prefetch(shard for shard in shards if shard.holds != "document")
    plans = []
    for shard in shards:
        try:
            plans.append(_plan_shard(shard, n_shards, options, staging_url))
        except InputError as error:
            if not options.skip_bad_shards or isinstance(error, UnopenedError):
                raise
            plans.append(ShardPlan(problem=str(error)))
    return plans


def _plan_shard(shard: Shard, n_shards: int, options: ReadOptions, staging_url: str) -> ShardPlan:
    footers = _footers(shard, options, staging_url)
    if not (selection := next((footer.selection for footer in footers if footer.selection), None)):
        return ShardPlan()
    types = selection.types()
    limit = piece_bytes(n_shards * sum(n_bytes for footer in footers for _, n_bytes in footer.groups))
    slices, first_row = [], 0
    for footer in footers:
        for start, stop, n_bytes in footer.runs(limit):
            rows = {"first_row": first_row, "start": start, "stop": stop, "n_rows": stop - start}
            slices.append(Slice(shard=shard, staged_url=footer.staged_url, n_bytes=n_bytes, **rows))
        first_row += sum(n_rows for n_rows, _ in footer.groups)
    if options.filter or options.skip_bad_shards or shard.deleted:
        slices = [counted for each in slices if (counted := _counted(each, options, types)).n_rows]
    if len(slices) > 1:
        slices = [each.model_copy(update={"part": part, "n_parts": len(slices)}) for part, each in enumerate(slices)]
    has_ids = selection.id is not None and shard.holds == "table"
    return ShardPlan(slices, types, has_ids, selection.is_in_objects, selection.has_separated_items, footers[0].note)


def _counted(each: Slice, options: ReadOptions, types: pa.Schema) -> Slice:
    """Damage past the footer shows only on reading, so a job that is to skip it reads the text here too."""
    batches = read_slice(each, options, types, text=options.skip_bad_shards)
    return each.model_copy(update={"n_rows": sum(map(len, batches))})


@retried
def _footers(shard: Shard, options: ReadOptions, staging_url: str) -> list[_Footer]:
    if shard.holds == "document":
        # The listing has said all there is to know, so a folder of a million files is opened once only.
        try:
            return [_Footer(None, Selection(shard, DOCUMENT_SCHEMA, options), [(1, max(shard.size, ROW_BYTES))])]
        except InputError as error:
            raise type(error)(f"{redact(shard.url)}: {error}") from None
    with reading(shard):
        if shard.format == "parquet":
            footer = _read_footer(shard, None, options)
            huge = (group for group, (_, n_bytes) in enumerate(footer.groups) if n_bytes > MOST_SLICES * PIECE_BYTES)
            if footer.ruled_out.issuperset(huge):
                return [footer]
        try:
            if (urls := staged_copy(shard, options, staging_url)) is not None:
                return [_read_footer(shard, url, options) for url in urls]
        except Exception as error:
            # A damaged copy is made again.
            if not may_be_damage(error):
                raise
        return [_read_footer(shard, url, options) for url in _staged(shard, options, staging_url)]


def _staged(shard: Shard, options: ReadOptions, staging_url: str) -> list[str]:
    def checked() -> Iterator[pa.RecordBatch]:
        """A missing column is reported at the first batch, not after the whole file is copied."""
        for number, batch in enumerate(shard_batches(shard, options, as_stored=True)):
            if number == 0 and not shard.columns:
                Selection(shard, batch.schema, options)
            yield batch

    batches = without_deleted(checked(), shard.deleted_rows) if shard.deleted else checked()
    return stage(shard, batches, options, staging_url)


def _read_footer(shard: Shard, staged_url: str | None, options: ReadOptions) -> _Footer:
    with open_parquet(shard, staged_url) as file:
        if not file.metadata.num_rows:
            return _Footer(staged_url, None, [])
        selection = Selection(shard, file.schema_arrow, options)
        names = [] if selection.is_wide else [stored_name(selection.schema, path) for path in selection.text]
        stored = {name: path for name, path in selection.tested.items() if path[0] not in selection.path_values}
        if isinstance(file, DataFile):
            names, stored = file.stored_names(names), file.stored_paths(stored)
        leaves = [
            leaf
            for leaf in range(file.metadata.num_columns if names else 0)
            if f"{file.schema.column(leaf).path}.".startswith(tuple(f"{name}." for name in names))
        ]
        groups = [_measure(file, group, leaves, selection) for group in range(file.num_row_groups)]
        note = staged_url and (file.metadata.metadata or {}).get(NOTE)
    if staged_url or not options.filter:
        return _Footer(staged_url, selection, groups, note=note.decode() if note else None)
    with open_shard(shard) as stream:
        return _Footer(None, selection, groups, groups_ruled_out(options.filter, stream, stored))


def _measure(file: pq.ParquetFile, group: int, leaves: list[int], selection: Selection) -> tuple[int, int]:
    metadata = file.metadata.row_group(group)
    n_rows = metadata.num_rows
    chunks = [metadata.column(leaf) for leaf in leaves]
    # The footer gives the size after dictionary coding, which can be a small part of the text's.
    n_bytes = sum(max(chunk.total_uncompressed_size, 8 * chunk.num_values) for chunk in chunks)
    if n_rows > 1000 and n_bytes < ROW_BYTES * n_rows and any(chunk.has_dictionary_page for chunk in chunks):
        sample = next(file.iter_batches(100, [group], selection.stored_names(text=True), use_threads=False))
        sampled = sum(column_values(sample, path).nbytes for path in selection.text if path[0] in sample.schema.names)
        n_bytes = max(n_bytes, sampled * n_rows // len(sample))
    check_document_size(n_bytes / max(n_rows, 1))
    return n_rows, max(n_bytes, ROW_BYTES * n_rows)


def _cut(groups: list[tuple[int, int]], limit: int) -> Iterator[tuple[int, int, int]]:
    """Start, stop and bytes of runs of whole row groups up to the limit, and of slices of a group far above it."""
    start = stop = size = 0
    for n_rows, n_bytes in groups:
        if size and size + n_bytes > limit:
            yield start, stop, size
            start, size = stop, 0
        if n_bytes > 2 * limit:
            count = min(n_rows, math.ceil(n_bytes / limit))
            for first, last in itertools.pairwise(start + n_rows * part // count for part in range(count + 1)):
                yield first, last, n_bytes // count
            start = stop = start + n_rows
        elif n_rows:
            stop, size = stop + n_rows, size + n_bytes
    if size:
        yield start, stop, size
