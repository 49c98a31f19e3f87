"""A folder of Parquet parts, with the corpus's Hive partitions."""

import json
from contextlib import suppress

import pyarrow as pa
import pyarrow.parquet as pq

from anchorflow.corpus.reading.listing import is_hidden
from anchorflow.corpus.reading.pieces import Piece
from anchorflow.corpus.shards import hive_folder
from anchorflow.errors import InputError
from anchorflow.runs.guard import Guard
from anchorflow.runs.rows import PART_NAME, part_path
from anchorflow.runs.sinks.parts import (
    STAMP,
    TOPICS_SUFFIX,
    File,
    Finished,
    Ledger,
    PartWriter,
    Plan,
    Stock,
    Written,
    examine,
    from_text,
    list_files,
    read_if_there,
    topics_file,
    undamaged,
)
from anchorflow.runtime import storage
from anchorflow.runtime.secrets import redact

LEDGER = "_anchorflow.json"


class ParquetFolder:
    """A file is ours if the ledger lists it, or if it has a part's name and our stamp in its footer."""

    is_table = False

    def __init__(self, url: str) -> None:
        self.url, self.guard = url, Guard(url)
        self._ledger = Ledger()
        self._present: dict[str, File] = {}
        self._unlisted: dict[str, Finished | None] = {}

    def check_usable(self) -> None:
        if not storage.exists(self._path(LEDGER)):
            path = storage.first_file(self.url, is_hidden)
            if path and not PART_NAME.fullmatch(path):
                raise foreign_file(self.url, path)

    def stock(self, verify: bool = False) -> Stock:
        saved = read_if_there(self._path(LEDGER))
        ledger = self._ledger = Ledger.read(saved)
        self._present = {path: file for path, file in list_files(self.url).items() if not is_hidden(path)}
        listed = {path for part in ledger.parts for path in part.files} or _paths_in_first_format(saved)
        if foreign := [path for path in self._present if path not in listed and not PART_NAME.fullmatch(path)]:
            raise foreign_file(self.url, min(foreign))
        parts = undamaged(ledger.parts, self.url, self._present, verify)
        self._unlisted = examine(self.url, self._present.keys() - {path for part in parts for path in part.files})
        if foreign := [path for path, found in self._unlisted.items() if not found and path not in listed]:
            raise foreign_file(self.url, min(foreign))
        if ledger.parts:
            # A killed job's file has a new stamp. One with the stamp on record has failed its checksum.
            recorded = {path: file.made_from for part in ledger.parts for path, file in part.files.items()}
            self._unlisted = {
                path: found
                for path, found in self._unlisted.items()
                if found and found.stamp.made_from != recorded.get(path)
            }
            return Stock(ledger, parts, sum(part.n_rows for part in ledger.parts))
        return Stock(ledger, [], sum(found.footer.num_rows for found in self._unlisted.values() if found))

    def write(self, plan: Plan) -> Written:
        columns = plan.header.partition_columns
        paths = {piece.key: part_path(_partition(piece, columns), piece.name) for piece in plan.missing}
        writer = PartWriter(self.guard, plan, from_text(plan.header.columns), paths)
        writer.adopt(self._unlisted)
        stale = self._present.keys() - paths.values() - {path for part in plan.standing for path in part.files}
        self.guard.check()
        # Hidden folders may be another job's.
        storage.remove_partial_files(self.url, {path.partition("/")[0] for path in [*paths.values(), *stale]})
        # Files whose rows may now be in another go first: a reader may miss rows, but never sees one twice.
        self._remove(stale | self._regrouped(plan, writer))
        written = writer.write(len(stale))
        if (ledger := writer.ledger()).parts != self._ledger.parts or ledger.header != self._ledger.header:
            self.guard.check()
            storage.write_bytes(self._path(LEDGER), ledger.to_bytes())
        return written

    def write_topics(self, topics: pa.Table) -> str:
        url, data = f"{self.url}{TOPICS_SUFFIX}.parquet", topics_file(topics)
        if (found := read_if_there(url)) != data.to_pybytes():
            with suppress(OSError, pa.ArrowException):
                if STAMP not in (pq.read_metadata(pa.BufferReader(found)).metadata or {}):
                    raise InputError(f"{redact(url)} is a file that transform did not write. Move it away.")
            self.guard.check()
            storage.write_bytes(url, data)
        return url

    def _path(self, name: str) -> str:
        return storage.join(self.url, name)

    def _regrouped(self, plan: Plan, writer: PartWriter) -> set[str]:
        """The files to be written again that are not known to hold the same shards as before."""
        before = {path: _shard_names(part.known[0]) for part in self._ledger.parts for path in part.files}
        again = {writer.paths[piece.key]: _shard_names(piece) for piece in plan.missing}
        changed = {path for path, names in again.items() if before.get(path) != names}
        return (changed & self._present.keys()) - writer.finished.keys()

    def _remove(self, paths: set[str]) -> None:
        storage.remove_files(map(self._path, sorted(paths)))
        if root := storage.local_path(self.url):
            partitions = {folder for path in paths for folder in (root / path).parents if root in folder.parents}
            for folder in sorted(partitions, reverse=True):
                if folder.exists() and not any(folder.iterdir()):
                    folder.rmdir()


def foreign_file(url: str, path: str) -> InputError:
    fix = "Move that away, or choose another --out."
    return InputError(f"{redact(url)} holds {path}, which transform did not write. {fix}")


def _shard_names(piece: Piece) -> list[tuple[str, int, int]]:
    return [(each.shard.name, each.first_row + each.start, each.n_parts) for each in piece.slices]


def _partition(piece: Piece, columns: list[str]) -> str:
    """Every part lies under the same columns in the same order, or Spark refuses the folder."""
    shard = piece.shards[0]
    if list(shard.partition_columns) == columns:
        return piece.partition
    return "/".join(hive_folder(name, shard.path_values.get(name)) for name in columns)


def _paths_in_first_format(saved: bytes) -> set[str]:
    """The first release's ledger has the paths as keys. Its parts are ours, and are all scored again."""
    with suppress(ValueError, KeyError, TypeError):
        return set(json.loads(saved)["parts"])
    return set()
