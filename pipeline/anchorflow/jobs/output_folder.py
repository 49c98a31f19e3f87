"""The folder that `transform` keeps in step with a corpus, and its ledger of the parts that it wrote."""

from dataclasses import dataclass
from typing import Any

from pydantic import Field, ValidationError

from anchorflow.errors import InputError
from anchorflow.jobs.retention import files_under
from anchorflow.model.records import Record
from anchorflow.model.rows import open_rows
from anchorflow.runtime import storage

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


class Written(Record):
    piece: dict[str, Any]
    stamp: Stamp


class Ledger(Record):
    parts: dict[str, Written] = Field(default_factory=dict)
    unsure: list[str] = Field(default_factory=list)
    """Paths that a job was about to write or remove. Listed first, so that a kill leaves no part unaccounted for."""


@dataclass(frozen=True)
class OutputFolder:
    url: str

    def __str__(self) -> str:
        return storage.redact(self.url)

    def path(self, name: str) -> str:
        return storage.join(self.url, name)

    def survey(self) -> tuple[Ledger, set[str]]:
        """The ledger, and the parts that are there. Anything else that a reader would take for rows is refused."""
        if (local := storage.local_path(self.url)) and local.is_file():
            raise InputError(f"{self} is a file, and transform writes a folder of parts. Choose another --out.")
        ledger = self._ledger()
        present = {path for path in files_under(self.url) if not _is_hidden(path)}
        if foreign := sorted(present - ledger.parts.keys() - set(ledger.unsure)):
            raise InputError(
                f"{self} holds {foreign[0]}, which transform did not write. Move that away, or choose another --out."
            )
        return ledger, present

    def record(self, ledger: Ledger) -> None:
        storage.write_bytes(self.path(LEDGER), ledger.to_bytes())

    def remove_parts(self, paths: set[str]) -> None:
        storage.remove(map(self.path, sorted(paths)))
        if root := storage.local_path(self.url):
            partitions = {folder for path in paths for folder in (root / path).parents if root in folder.parents}
            for folder in sorted(partitions, reverse=True):
                if folder.exists() and not any(folder.iterdir()):
                    folder.rmdir()

    def stamp_in(self, path: str) -> Stamp:
        return Stamp.model_validate_json(open_rows(self.path(path)).metadata.metadata[STAMP.encode()])

    def _ledger(self) -> Ledger:
        try:
            return Ledger.model_validate_json(storage.read_bytes(self.path(LEDGER)))
        except FileNotFoundError:
            return Ledger()
        except ValidationError:
            raise InputError(f"{self}/{LEDGER} is damaged. Empty the folder, or choose another --out.") from None


def _is_hidden(path: str) -> bool:
    return any(name.startswith(("_", ".")) and "=" not in name for name in path.split("/"))
