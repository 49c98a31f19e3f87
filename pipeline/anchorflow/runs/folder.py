"""A run folder: its manifests, its versions and its cache. docs/run-folder.md describes the layout."""

import stat
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from anchorflow.errors import InputError, OutOfRoomError
from anchorflow.runs.guard import Guard
from anchorflow.runs.records import FORMAT, Entry, Manifest, Marker, Part, Parts, Record, Version, checksum
from anchorflow.runtime import storage
from anchorflow.runtime.options import ClusterOptions
from anchorflow.runtime.secrets import redact

MARKER = "anchorflow.json"
MANIFESTS = "manifests"
VERSIONS = "versions"
CACHE = "cache"
TOKENS = f"{CACHE}/tokens"
STAGED = f"{CACHE}/staged"
SCRATCH = f"{CACHE}/scratch"
SHOWN_MARKER = f"{CACHE}/shown"
VERSION_FILE = "version.json"
ARRAYS_FILE = "model.npz"
WORDS_FILE = "words.json"
LEXICON_FILE = "lexicon.bin"
ORIGINS_FILE = "origins.npz"
PARTS_FILE = "parts.json"
REPORT_FILE = "report.html"
PREVALENCE_FILE = "prevalence.parquet"
LEVELS_FILE = "level-prevalence.parquet"
SHOWN = (REPORT_FILE, PREVALENCE_FILE, LEVELS_FILE)
# Folders within a version's.
SUMS = "digests"
INDEX = "index"

_REMAKE = "`anchorflow update --rescore` makes it again, as does a new fit with --overwrite."
_MODEL_FILES = (VERSION_FILE, ARRAYS_FILE, WORDS_FILE, LEXICON_FILE, ORIGINS_FILE)

AnyRecord = TypeVar("AnyRecord", bound=Record)


class DamagedFileError(InputError):
    """A file of a run is missing, or is not as it was written."""


class _Shown(Record):
    folder: str
    checksums: dict[str, int]


@dataclass(frozen=True)
class RunFolder:
    url: str

    @classmethod
    def at(cls, url: str) -> "RunFolder":
        return cls(storage.absolute(url))

    def __str__(self) -> str:
        return redact(self.url)

    @cached_property
    def guard(self) -> Guard:
        return Guard(self.url)

    def path(self, *parts: str) -> str:
        return storage.join(self.url, *parts)

    def read(self, record: Version, name: str) -> bytes:
        """A file of a version's folder, checked."""
        path = f"{record.folder}/{name}"
        data = self._read(path)
        if name in record.checksums and checksum(data) not in record.checksums[name]:
            raise self.damaged(path)
        return data

    def save(self, record: Version, files: Mapping[str, bytes]) -> Version:
        """Add files to a version that is not yet published. Its record comes last, and so vouches for them."""
        record = _with_checksums(record, {name: [checksum(data)] for name, data in files.items()})
        storage.write_many({self.path(record.folder, name): data for name, data in files.items()})
        storage.write_bytes(self.path(record.folder, VERSION_FILE), record.to_bytes())
        return record

    def rewrite(self, record: Version, files: Mapping[str, bytes]) -> Version:
        """Replace files of a version in order, so that it can be read at every moment."""
        both = {name: [*record.checksums.get(name, ()), checksum(data)] for name, data in files.items()}
        record = _with_checksums(record, both) if record.checksums else record
        for name, data in {VERSION_FILE: record.to_bytes(), **files}.items():
            storage.write_bytes(self.path(record.folder, name), data)
        return record

    def damaged(self, path: str, how: str = "is damaged") -> DamagedFileError:
        """The error for a file, with a fix that suits its kind."""
        folder, _, name = path.rpartition("/")
        if folder == MANIFESTS:
            fix = "`anchorflow rollback` restores the run from its other files."
        elif name not in _MODEL_FILES:
            fix = _REMAKE
        elif others := [entry.version for entry in self.latest().versions if entry.folder != folder]:
            fix = f"Restore it from a backup, or go to another version: `anchorflow rollback --version {others[-1]}`."
        else:
            fix = "Restore it from a backup, or fit again with --overwrite."
        return DamagedFileError(f"{self}/{path} {how}. {fix}")

    def check_usable(self) -> None:
        """Refuse a folder that holds anything but a run, finished or not. Hidden files are let be."""
        names = [name for name in storage.list_names(self.url) if not name.startswith(".")]
        if names and MARKER not in names and not {MANIFESTS, VERSIONS} <= set(names):
            raise InputError(f"{self} holds {names[0]!r} and is not a run. Choose a new or empty folder.")

    def restrict_to(self, urls: Iterable[str]) -> None:
        """Make a local run no more readable than these files or folders of its corpus."""
        folder, paths = storage.local_path(self.url), {path for url in urls if (path := storage.local_path(url))}
        if folder is None:
            return
        own = folder.stat()
        mode = stat.S_IMODE(own.st_mode)
        for path in paths.union(*(path.resolve().parents for path in paths)):
            with suppress(FileNotFoundError):
                found = path.stat()
                group, others = (stat.S_IXGRP, stat.S_IXOTH) if path.is_dir() else (stat.S_IRGRP, stat.S_IROTH)
                if not found.st_mode & others:
                    is_shared = found.st_mode & group and found.st_gid == own.st_gid
                    mode &= ~(stat.S_IRWXO if is_shared else stat.S_IRWXO | stat.S_IRWXG)
        # Only its owner can change a folder's mode, and a team may share a run.
        with suppress(PermissionError):
            if mode != stat.S_IMODE(own.st_mode):
                folder.chmod(mode)

    def last_sequence(self) -> int:
        marker = Marker(format=FORMAT)
        # The manifests say all that matters, and the next commit writes the marker again.
        with suppress(FileNotFoundError, NotADirectoryError, ValueError):
            marker = Marker.from_bytes(storage.read_bytes(self.path(MARKER)))
        if marker.format > FORMAT:
            raise InputError(f"{self} has format {marker.format}, from a later release. Upgrade anchorflow.")
        stems = (name.removesuffix(".json") for name in storage.list_names(self.path(MANIFESTS)))
        return max([marker.sequence, *map(int, filter(str.isdigit, stems))])

    def manifest(self, sequence: int) -> Manifest:
        return self._record(Manifest, f"{MANIFESTS}/{sequence:08d}.json") if sequence else Manifest()

    def latest(self) -> Manifest:
        """The last manifest, or an empty one if nothing has been published."""
        return self.manifest(self.last_sequence())

    def published(self) -> Manifest:
        manifest = self.latest()
        if manifest.versions:
            return manifest
        if storage.exists(self.path(MARKER)):
            raise InputError(f"The run in {self} has no model yet. Run the job that began it again, to finish it.")
        raise InputError(f"There is no run in {self}. Give the folder that was the --out of `anchorflow fit`.")

    @contextmanager
    def building(self, cluster: ClusterOptions) -> Iterator[None]:
        """Be the writer of a run, which may be a new one, with workers. Bad input takes a new run away again."""
        is_new = is_refused = False

        def clear_up() -> None:
            if is_new and is_refused and not self.last_sequence():
                storage.remove(map(self.path, (CACHE, VERSIONS)))
                storage.remove([self.path(MARKER)])

        with self.guard.working(cluster, clear_up):
            # An `evaluate` may be writing in its scratch folder, since it takes no lock.
            storage.remove_partial_files(self.url, (MANIFESTS, VERSIONS, TOKENS, STAGED))
            if is_new := not storage.exists(self.path(MARKER)):
                storage.write_bytes(self.path(MARKER), Marker(format=FORMAT).to_bytes())
            try:
                yield
            except InputError as error:
                is_refused = not isinstance(error, OutOfRoomError)
                raise

    @contextmanager
    def scratch(self, name: str) -> Iterator[str]:
        """A folder that workers reach, for a job that only reads the run. A killed job's rerun clears it too."""
        url = self.path(SCRATCH, name)
        try:
            yield url
        finally:
            if storage.exists(url):
                storage.remove([url])

    def commit(self, manifest: Manifest) -> Manifest:
        """Write a changed manifest as the next one."""
        following = manifest.model_copy(update={"sequence": manifest.sequence + 1, "attempt": uuid.uuid4().hex})
        self.guard.create(self.path(MANIFESTS, f"{following.sequence:08d}.json"), following.to_bytes())
        storage.write_bytes(self.path(MARKER), Marker(format=FORMAT, sequence=following.sequence).to_bytes())
        return following

    def entry(self, manifest: Manifest, number: int | None = None) -> Entry:
        """A kept version; by default the current one."""
        wanted = manifest.current if number is None else number
        for entry in manifest.versions:
            if entry.version == wanted:
                return entry
        kept = ", ".join(str(entry.version) for entry in manifest.versions)
        raise InputError(f"{self} has no version {wanted}. It keeps: {kept}.")

    def shows(self, folder: str) -> bool:
        """Whether the report at the top of the run is this version's, and whole."""
        with suppress(FileNotFoundError, ValueError):
            shown = _Shown.from_bytes(storage.read_bytes(self.path(SHOWN_MARKER)))
            found = {name: checksum(storage.read_bytes(self.path(name))) for name in shown.checksums}
            return (shown.folder, shown.checksums) == (folder, found)
        return False

    def show(self, folder: str, files: Mapping[str, bytes]) -> None:
        """Put a version's report and prevalence at the top of the run, where links and dashboards find them."""
        shown = {name: files[name] for name in SHOWN if name in files}
        storage.remove_files(self.path(name) for name in SHOWN if name not in shown)
        storage.write_many({self.path(name): data for name, data in shown.items()})
        marker = _Shown(folder=folder, checksums={name: checksum(data) for name, data in shown.items()})
        storage.write_bytes(self.path(SHOWN_MARKER), marker.to_bytes())

    def version(self, folder: str) -> Version:
        return self._record(Version, f"{folder}/{VERSION_FILE}")

    def parts(self, folder: str) -> list[Part]:
        return self._record(Parts, f"{folder}/{PARTS_FILE}").parts

    def _read(self, path: str) -> bytes:
        try:
            # The list of parts never changes, and a night asks for that of each version several times.
            return storage.read_bytes(self.path(path), keep=path.endswith(PARTS_FILE))
        except FileNotFoundError:
            raise self.damaged(path, "is missing") from None

    def _record(self, kind: type[AnyRecord], path: str) -> AnyRecord:
        data = self._read(path)
        try:
            return kind.from_bytes(data)
        except ValueError:
            raise self.damaged(path) from None


def _with_checksums(record: Version, checksums: Mapping[str, list[int]]) -> Version:
    return record.model_copy(update={"checksums": {**record.checksums, **checksums}})
