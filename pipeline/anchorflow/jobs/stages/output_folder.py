"""The folder that `transform` keeps in step with a corpus, and its ledger of the parts that it wrote."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from pydantic import Field, ValidationError

from anchorflow.corpus.reading.listing import is_hidden
from anchorflow.corpus.reading.pieces import Piece
from anchorflow.errors import InputError
from anchorflow.jobs.stages.sources import restaged
from anchorflow.jobs.stages.turn import Turn
from anchorflow.model.records import Record
from anchorflow.model.rows import open_rows
from anchorflow.runtime import storage
from anchorflow.runtime.secrets import redact
from anchorflow.runtime.tasks import compute, task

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
class Stamping:
    """Which parts still stand, and what new ones are marked with."""

    model: str
    shape: str
    accepted_models: frozenset[str]

    def new(self, piece: Piece) -> Stamp:
        return Stamp(piece_key=piece.key, model=self.model, shape=self.shape)

    def accepts(self, stamp: Stamp) -> bool:
        return stamp.shape == self.shape and stamp.model in self.accepted_models


class Written(Record):
    piece: dict[str, Any]
    stamp: Stamp


class Ledger(Record):
    parts: dict[str, Written] = Field(default_factory=dict)
    unsure: list[str] = Field(default_factory=list)
    """Paths that a job was about to write or remove. Listed first, so that a kill leaves no part unaccounted for."""


@dataclass(frozen=True)
class Inventory:
    present: set[str]
    standing: dict[str, Written]
    """The parts that are present, on record, and made by a model and with settings that still serve."""
    unsure: set[str]

    @property
    def pieces(self) -> list[Piece]:
        """They are scored and will not be read, so they must not be staged again for want of their copies."""
        return [restaged(Piece.model_validate(part.piece), None) for part in self.standing.values()]


@dataclass(frozen=True)
class OutputFolder:
    turn: Turn

    @property
    def url(self) -> str:
        return self.turn.folder

    def __str__(self) -> str:
        return redact(self.url)

    def path(self, name: str) -> str:
        return storage.join(self.url, name)

    def check_usable(self) -> None:
        """Refuse someone else's folder at its first file, before it is locked or walked."""
        if LEDGER not in storage.list_names(self.url) and (path := storage.first_file(self.url, is_hidden)):
            raise self._holds_foreign(path)

    def remove_partial_files(self) -> None:
        """For the holder of the lock. Hidden folders may be another job's."""
        storage.remove_partial_files(self.url, (name for name in storage.list_names(self.url) if not is_hidden(name)))

    def remove_staging(self) -> None:
        """Staged copies of the input are Parquet too, so they go when the job ends."""
        storage.remove([self.path(STAGING)])

    def inventory(self, stamping: Stamping) -> Inventory:
        """Anything that a reader would take for rows, and that is not in the ledger, is refused."""
        ledger = self._ledger()
        present = {path for path in storage.files_under(self.url) if not is_hidden(path)}
        if foreign := sorted(present - ledger.parts.keys() - set(ledger.unsure)):
            raise self._holds_foreign(foreign[0])
        parts = {path: part for path, part in ledger.parts.items() if path in present and stamping.accepts(part.stamp)}
        return Inventory(present, parts, set(ledger.unsure))

    def reusable(self, found: Inventory, wanted: dict[str, Piece], stamping: Stamping) -> dict[str, Stamp]:
        """The stamps of wanted parts that need no work: on record, or finished by a job that was then killed."""
        stamps = {path: part.stamp for path, part in found.standing.items()}
        unsure = found.unsure & found.present & wanted.keys()
        stamps |= compute({path: task(_stamp_in, self.path(path)) for path in unsure})
        return {
            path: stamp
            for path, stamp in stamps.items()
            if path in wanted and stamp.piece_key == wanted[path].key and stamping.accepts(stamp)
        }

    def record(self, pieces: dict[str, Piece], stamps: dict[str, Stamp], unsure: Iterable[str] = ()) -> None:
        parts = {
            path: Written(piece=pieces[path].model_dump(mode="json"), stamp=stamps[path]) for path in sorted(stamps)
        }
        self.turn.check()
        storage.write_bytes(self.path(LEDGER), Ledger(parts=parts, unsure=sorted(unsure)).to_bytes())

    def remove_parts(self, paths: set[str]) -> None:
        storage.remove(map(self.path, sorted(paths)))
        if root := storage.local_path(self.url):
            partitions = {folder for path in paths for folder in (root / path).parents if root in folder.parents}
            for folder in sorted(partitions, reverse=True):
                if folder.exists() and not any(folder.iterdir()):
                    folder.rmdir()

    def _holds_foreign(self, path: str) -> InputError:
        fix = "Move that away, or choose another --out."
        return InputError(f"{self} holds {path}, which transform did not write. {fix}")

    def _ledger(self) -> Ledger:
        try:
            return Ledger.model_validate_json(storage.read_bytes(self.path(LEDGER)))
        except (FileNotFoundError, NotADirectoryError):
            return Ledger()
        except ValidationError:
            raise InputError(f"{self}/{LEDGER} is damaged. Empty the folder, or choose another --out.") from None


def _stamp_in(url: str) -> Stamp:
    return Stamp.model_validate_json(open_rows(url).metadata.metadata[STAMP.encode()])
