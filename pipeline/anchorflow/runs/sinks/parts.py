"""What all sinks share: a Parquet file for each piece, which workers write, and a ledger of those files."""

import base64
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import dask.bag
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import Field

from anchorflow.arrays import Integers
from anchorflow.corpus.reading.pieces import Piece
from anchorflow.corpus.shards import describe, fingerprint_of
from anchorflow.corpus.tokenizing.blocks import TokenBlock
from anchorflow.runs.guard import Guard
from anchorflow.runs.kept import in_schema
from anchorflow.runs.records import Record, checksum
from anchorflow.runs.rows import RowWriter
from anchorflow.runs.vanished import content_sample
from anchorflow.runtime import storage
from anchorflow.runtime.tasks import compute, shared, task

# Readers of a Parquet folder pass over names that start with an underscore or a dot.
STAGING = "_anchorflow_staging"
TOPICS_SUFFIX = "_topics"
STAMP = b"anchorflow"
"""The key, in a file's footer, of its `Stamp`."""
_SAMPLED_ROWS = 256


class File(Record):
    size: int
    version: str = ""
    """The ETag or modification time. While it stays, the file is not read again."""
    checksum: int | None = None
    """None for a file that a table's compaction wrote."""
    made_from: str = ""
    """As in its `Stamp`."""


class Stamp(Record):
    """What a file was made from. A job that finds a file which is not in the ledger goes by this."""

    made_from: str = ""
    counts: dict[str, int] = Field(default_factory=dict)
    sample: str = ""
    """Hashes of some of its documents, by which a later job tells whether they have vanished or only moved."""


class Part(Record):
    """One piece and its file, or the pieces and files that a table's compaction has merged."""

    files: dict[str, File]
    pieces: list[dict[str, Any]]
    kept_types: list[str]
    """For each piece, the types that the kept columns have in it."""
    models: list[str]
    """The folders, in their run, of the versions that scored it."""

    @cached_property
    def known(self) -> list[Piece]:
        # They will not be read, so they must not be staged again for want of their copies.
        return [Piece.model_validate(piece).restaged(None) for piece in self.pieces]

    @property
    def n_rows(self) -> int:
        return sum(piece.n_rows for piece in self.known)


class Header(Record):
    """What holds for every part of an output."""

    corpus: str = ""
    """A fingerprint of the corpus's place and filter."""
    recipe: str = ""
    """A fingerprint of the topics, and of the settings that shape the rows."""
    partition_columns: list[str] = Field(default_factory=list)
    columns: str = ""
    """The schema of the rows."""
    source_columns: str = ""
    """Which columns of a lake table the kept names stand for."""


class Ledger(Record):
    header: Header = Header()
    parts: list[Part] = Field(default_factory=list)

    @classmethod
    def read(cls, data: bytes) -> "Ledger":
        """A damaged ledger, or one of an earlier release, vouches for nothing."""
        try:
            return cls.from_bytes(data)
        except ValueError:
            return cls()


@dataclass(frozen=True)
class Stock:
    """What an output holds when a job starts."""

    ledger: Ledger
    parts: list[Part]
    """Those whose files are all there, undamaged."""
    n_rows: int


class RowSource(Protocol):
    def blocks(self, pieces: Sequence[Piece]) -> dask.bag.Bag:
        """The pieces' token blocks."""

    def rows(self, block: TokenBlock, counts: Counter[str]) -> Iterator[pa.Table]:
        """A block's document rows, in slices, each of which adds to the counts. This runs on the workers."""


@dataclass(frozen=True)
class Plan:
    """What the output is to hold."""

    header: Header
    model: str
    standing: list[Part]
    missing: list[Piece]
    kept_types: Mapping[str, str]
    """By the key of each missing piece."""
    source: RowSource


class Written(NamedTuple):
    pieces: list[Piece]
    """Those that this job scored. The rest of the missing ones were finished by a job that was then killed."""
    counts: Counter[str]
    n_removed: int


class Sink(Protocol):
    """An output that is kept in step with a corpus."""

    is_table: bool
    """A table holds partition columns in its files, where a folder has them in its paths."""

    @property
    def guard(self) -> Guard: ...

    def check_usable(self) -> None:
        """Refuse a place that holds someone else's data, before it is guarded or walked."""

    def stock(self, verify: bool = False) -> Stock:
        """`verify` reads every file, and not only those whose size or time has changed."""

    def write(self, plan: Plan) -> Written:
        """Make the output hold exactly the planned rows. The caller holds the guard, and has taken stock."""

    def write_topics(self, topics: pa.Table) -> str:
        """Put the table of topics beside the output, unless it is there already, and say where."""


class Finished(NamedTuple):
    file: File
    stamp: Stamp
    footer: pq.FileMetaData


@dataclass(frozen=True)
class PartWriter:
    """Writes the missing parts of a plan, on the workers."""

    guard: Guard
    plan: Plan
    schema: pa.Schema
    paths: Mapping[str, str]
    """By piece key."""
    finished: dict[str, Finished] = field(default_factory=dict)
    """By path."""

    def adopt(self, found: Mapping[str, Finished | None]) -> None:
        """Take over the files that a killed job finished."""
        for piece in self.plan.missing:
            path = self.paths[piece.key]
            if (earlier := found.get(path)) and earlier.stamp.made_from == fingerprint_of(piece.key, self._recipe):
                self.finished[path] = earlier

    def write(self, n_removed: int) -> Written:
        pieces = [piece for piece in self.plan.missing if self.paths[piece.key] not in self.finished]
        counts: Counter[str] = Counter()
        if pieces:
            common = self.guard, self.plan.source, self.schema, self._recipe, self.paths
            for path, done in compute(self.plan.source.blocks(pieces).map(_write_part, *map(shared, common))):
                self.finished[path] = done
                counts.update(done.stamp.counts)
        return Written(pieces, counts, n_removed)

    def ledger(self) -> Ledger:
        fresh = [
            Part(
                files={(path := self.paths[piece.key]): self.finished[path].file},
                pieces=[piece.model_dump(mode="json")],
                kept_types=[self.plan.kept_types[piece.key]],
                models=[self.plan.model],
            )
            for piece in self.plan.missing
        ]
        return Ledger(header=self.plan.header, parts=sorted([*self.plan.standing, *fresh], key=lambda p: min(p.files)))

    @cached_property
    def _recipe(self) -> str:
        return fingerprint_of(self.plan.header.model_dump(exclude={"corpus"}), self.plan.model, as_text(self.schema))


def _write_part(
    block: TokenBlock, guard: Guard, source: RowSource, schema: pa.Schema, recipe: str, paths: Mapping[str, str]
) -> tuple[str, Finished]:
    writer, counts, path = RowWriter(), Counter[str](), paths[block.piece.key]
    for rows in source.rows(block, counts):
        writer.add(in_schema(rows, schema))
    sample = base64.b64encode(content_sample(block)[:_SAMPLED_ROWS].astype("<u8").tobytes()).decode()
    stamp = Stamp(made_from=fingerprint_of(block.piece.key, recipe), counts=dict(sorted(counts.items())), sample=sample)
    data = writer.finish({STAMP.decode(): stamp.model_dump_json()})
    guard.check()
    return path, store_file(storage.join(guard.folder, path), data, stamp)


def store_file(url: str, data: pa.Buffer, stamp: Stamp) -> Finished:
    storage.write_bytes(url, data)
    return Finished(_file(url, data, stamp), stamp, pq.read_metadata(pa.BufferReader(data)))


def examine(folder: str, paths: Iterable[str]) -> dict[str, Finished | None]:
    """Read files whole. None stands for one that is damaged, or that bears no stamp."""
    found: dict[str, Finished | None] = compute({path: task(_examined, storage.join(folder, path)) for path in paths})
    return found


def sample_in(url: str) -> Integers | None:
    found = _examined(url)
    return found and np.frombuffer(base64.b64decode(found.stamp.sample), "<u8")


def _examined(url: str) -> Finished | None:
    try:
        data = storage.read_buffer(url)
    except FileNotFoundError:
        return None
    try:
        file = pq.ParquetFile(pa.BufferReader(data), page_checksum_verification=True)
        stamp = Stamp.model_validate_json((file.metadata.metadata or {})[STAMP])
        for group in range(file.num_row_groups):
            file.read_row_group(group, use_threads=False)
    except (OSError, KeyError, ValueError, pa.ArrowException):
        return None
    return Finished(_file(url, data, stamp), stamp, file.metadata)


def _file(url: str, data: pa.Buffer, stamp: Stamp) -> File:
    version = describe(url, "", storage.info(url)).version
    return File(size=len(data), version=version, checksum=checksum(data), made_from=stamp.made_from)


def list_files(folder: str) -> dict[str, File]:
    listed = (describe(folder, path, info) for path, info in storage.describe_files(folder).items())
    return {each.name: File(size=each.size, version=each.version) for each in listed}


def undamaged(parts: Sequence[Part], folder: str, listed: Mapping[str, File], verify: bool) -> list[Part]:
    """The parts whose files are as they were written, each with the versions that its files have now."""
    whole = [
        part
        for part in parts
        if all(path in listed and listed[path].size == file.size for path, file in part.files.items())
    ]
    touched = {
        path: task(_checksum_at, storage.join(folder, path))
        for part in whole
        for path, file in part.files.items()
        if file.checksum is not None and (verify or listed[path].version != file.version)
    }
    checksums = compute(touched)

    def renewed(part: Part) -> Part:
        files = {path: file.model_copy(update={"version": listed[path].version}) for path, file in part.files.items()}
        return part.model_copy(update={"files": files})

    return [
        renewed(part) if part.files.keys() & checksums.keys() else part
        for part in whole
        if all(checksums.get(path, file.checksum) == file.checksum for path, file in part.files.items())
    ]


def _checksum_at(url: str) -> int:
    return checksum(storage.read_buffer(url))


def read_if_there(url: str) -> bytes:
    try:
        return storage.read_bytes(url)
    except (FileNotFoundError, NotADirectoryError):
        return b""


def topics_file(topics: pa.Table) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    with pq.ParquetWriter(sink, topics.schema) as writer:
        writer.write_table(topics)
        writer.add_key_value_metadata({STAMP: Stamp().model_dump_json()})
    return sink.getvalue()


def as_text(schema: pa.Schema) -> str:
    return base64.b64encode(schema.serialize()).decode()


def from_text(text: str) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(text)))
