"""Where `transform` writes. A new kind of output is a class that follows `Sink`, and a line in `SINKS`."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import dask.bag
import pyarrow as pa
from pydantic import Field, ValidationError

from anchorflow.corpus.reading.listing import is_hidden
from anchorflow.corpus.reading.pieces import Piece
from anchorflow.corpus.tokenizing.blocks import TokenBlock
from anchorflow.errors import InputError
from anchorflow.runs.guard import Guard
from anchorflow.runs.records import Record
from anchorflow.runs.rows import RowWriter, open_rows, part_path
from anchorflow.runtime import storage
from anchorflow.runtime.secrets import redact
from anchorflow.runtime.tasks import compute, shared, task

# Readers of a Parquet folder pass over names that start with an underscore or a dot.
LEDGER = "_anchorflow.json"
STAGING = "_anchorflow_staging"
STAMP = "anchorflow"


class Stamp(Record):
    """What a part was made from. It is also in the part's own footer, which settles it after a kill."""

    piece_key: str
    model: str
    """The version's folder in its run."""
    shape: str
    """A fingerprint of the settings that shape the rows."""


@dataclass(frozen=True)
class Stamps:
    """What new parts are marked with, and which older marks still stand."""

    model: str
    shape: str
    accepted_models: frozenset[str]

    def new(self, piece: Piece) -> Stamp:
        return Stamp(piece_key=piece.key, model=self.model, shape=self.shape)

    def accepts(self, stamp: Stamp) -> bool:
        return stamp.shape == self.shape and stamp.model in self.accepted_models


class RowSource(Protocol):
    """How a sink gets the rows that it lacks."""

    def blocks(self, pieces: Sequence[Piece]) -> dask.bag.Bag:
        """The pieces' token blocks. This raises for bad settings, so a sink calls it before it removes anything."""

    def rows(self, block: TokenBlock) -> Iterator[pa.Table]:
        """A block's document rows, in slices. This runs on the workers."""


class Written(NamedTuple):
    pieces: list[Piece]
    n_removed: int


class Sink(Protocol):
    """An output that is kept in step with a corpus."""

    @property
    def guard(self) -> Guard: ...

    def check_usable(self) -> None:
        """Refuse a place that holds someone else's data, before it is guarded or walked."""

    def standing(self) -> list[Piece]:
        """The pieces whose rows are there and still stand, so that their shards need not be opened."""

    def write(self, pieces: Sequence[Piece], source: RowSource) -> Written:
        """Make the output hold the rows of exactly these pieces. The caller holds the guard."""


class LedgerEntry(Record):
    piece: dict[str, Any]
    stamp: Stamp


class Ledger(Record):
    parts: dict[str, LedgerEntry] = Field(default_factory=dict)
    unsure: list[str] = Field(default_factory=list)
    """Paths that a job was about to write or remove. Listed first, so that a kill leaves no part unaccounted for."""


@dataclass(frozen=True)
class ParquetFolder:
    """A Parquet part for each piece, and a ledger of the parts."""

    guard: Guard
    stamps: Stamps

    def check_usable(self) -> None:
        if LEDGER not in storage.list_names(self._url) and (path := storage.first_file(self._url, is_hidden)):
            raise self._holds_foreign(path)

    def standing(self) -> list[Piece]:
        # They will not be read, so they must not be staged again for want of their copies.
        return [Piece.model_validate(part.piece).restaged(None) for part in self._inventory()[1].parts.values()]

    def write(self, pieces: Sequence[Piece], source: RowSource) -> Written:
        # Hidden folders may be another job's.
        storage.remove_partial_files(self._url, (name for name in storage.list_names(self._url) if not is_hidden(name)))
        present, ledger = self._inventory()
        wanted = {part_path(piece.partition, piece.name): piece for piece in pieces}
        stamps = self._reusable(present, ledger, wanted)
        missing = {path: piece for path, piece in wanted.items() if path not in stamps}
        stale = present - wanted.keys()
        if missing or stale or ledger.unsure:
            blocks = source.blocks(list(missing.values())) if missing else None
            self._record(wanted, stamps, unsure=[*missing, *stale])
            # Stale parts go first: a reader may miss rows for a moment, but never sees one twice.
            self._remove_parts(stale)
            if blocks is not None:
                stamps |= dict(compute(blocks.map(_write_part, shared(self), shared(source))))
            self._record(wanted, stamps)
        return Written(list(missing.values()), len(stale))

    @property
    def _url(self) -> str:
        return self.guard.folder

    def _path(self, name: str) -> str:
        return storage.join(self._url, name)

    def _inventory(self) -> tuple[set[str], Ledger]:
        """The parts that are present, and the ledger of those that still stand. A foreign file is refused."""
        ledger = self._ledger()
        present = {path for path in storage.files_under(self._url) if not is_hidden(path)}
        if foreign := sorted(present - ledger.parts.keys() - set(ledger.unsure)):
            raise self._holds_foreign(foreign[0])
        parts = {
            path: part for path, part in ledger.parts.items() if path in present and self.stamps.accepts(part.stamp)
        }
        return present, Ledger(parts=parts, unsure=ledger.unsure)

    def _reusable(self, present: set[str], ledger: Ledger, wanted: dict[str, Piece]) -> dict[str, Stamp]:
        """The stamps of wanted parts that need no work: on record, or finished by a job that was then killed."""
        stamps = {path: part.stamp for path, part in ledger.parts.items()}
        unsure = present & wanted.keys() & set(ledger.unsure)
        stamps |= compute({path: task(_stamp_in, self._path(path)) for path in unsure})
        return {
            path: stamp
            for path, stamp in stamps.items()
            if path in wanted and stamp.piece_key == wanted[path].key and self.stamps.accepts(stamp)
        }

    def _record(self, pieces: dict[str, Piece], stamps: dict[str, Stamp], unsure: Iterable[str] = ()) -> None:
        parts = {
            path: LedgerEntry(piece=pieces[path].model_dump(mode="json"), stamp=stamps[path]) for path in sorted(stamps)
        }
        self.guard.check()
        storage.write_bytes(self._path(LEDGER), Ledger(parts=parts, unsure=sorted(unsure)).to_bytes())

    def _remove_parts(self, paths: set[str]) -> None:
        storage.remove(map(self._path, sorted(paths)))
        if root := storage.local_path(self._url):
            partitions = {folder for path in paths for folder in (root / path).parents if root in folder.parents}
            for folder in sorted(partitions, reverse=True):
                if folder.exists() and not any(folder.iterdir()):
                    folder.rmdir()

    def _holds_foreign(self, path: str) -> InputError:
        fix = "Move that away, or choose another --out."
        return InputError(f"{redact(self._url)} holds {path}, which transform did not write. {fix}")

    def _ledger(self) -> Ledger:
        try:
            return Ledger.model_validate_json(storage.read_bytes(self._path(LEDGER)))
        except (FileNotFoundError, NotADirectoryError):
            return Ledger()
        except ValidationError:
            fix = "Empty the folder, or choose another --out."
            raise InputError(f"{redact(self._path(LEDGER))} is damaged. {fix}") from None


SINKS: dict[str, Callable[[Guard, Stamps], Sink]] = {"parquet": ParquetFolder}


def _write_part(block: TokenBlock, folder: ParquetFolder, source: RowSource) -> tuple[str, Stamp]:
    path, stamp = part_path(block.piece.partition, block.piece.name), folder.stamps.new(block.piece)
    writer = RowWriter()
    for rows in source.rows(block):
        writer.add(rows)
    folder.guard.check()
    writer.save(storage.join(folder.guard.folder, path), {STAMP: stamp.model_dump_json()})
    return path, stamp


def _stamp_in(url: str) -> Stamp:
    return Stamp.model_validate_json(open_rows(url).metadata.metadata[STAMP.encode()])
