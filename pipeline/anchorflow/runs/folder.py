"""A run folder: its manifests, its versions and its cache. docs/run-folder.md describes the layout."""

import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from pydantic import ValidationError

from anchorflow.errors import InputError, OutOfRoomError
from anchorflow.runs.guard import Guard
from anchorflow.runs.records import FORMAT, Entry, Manifest, Marker, Part, Parts, Record, Version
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
PARTS_FILE = "parts.json"
REPORT_FILE = "report.html"
PREVALENCE_FILE = "prevalence.parquet"
SHOWN = {REPORT_FILE, PREVALENCE_FILE}

AnyRecord = TypeVar("AnyRecord", bound=Record)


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

    def read(self, *parts: str) -> bytes:
        try:
            return storage.read_bytes(self.path(*parts))
        except FileNotFoundError:
            raise self.damaged("/".join(parts), "is missing") from None

    def write(self, folder: str, files: Mapping[str, bytes]) -> None:
        for name, data in files.items():
            storage.write_bytes(self.path(folder, name), data)

    def damaged(self, name: str, how: str) -> InputError:
        return InputError(f"{self}/{name} {how}. Restore it, roll back, or fit again into another folder.")

    def check_usable(self) -> None:
        """Refuse a folder that holds anything but a run, finished or not. Hidden files are let be."""
        names = [name for name in storage.list_names(self.url) if not name.startswith(".")]
        if names and MARKER not in names:
            raise InputError(f"{self} holds {names[0]!r} and is not a run. Choose a new or empty folder.")

    def latest(self) -> Manifest:
        """The last manifest, or an empty one if nothing has been published."""
        if not storage.exists(self.path(MARKER)):
            return Manifest()
        if (found := self._record(Marker, MARKER).format) > FORMAT:
            raise InputError(f"{self} has format {found}, from a later release. Upgrade anchorflow.")
        names = [name for name in storage.list_names(self.path(MANIFESTS)) if name.removesuffix(".json").isdigit()]
        return self._record(Manifest, MANIFESTS, names[-1]) if names else Manifest()

    def published(self) -> Manifest:
        manifest = self.latest()
        if manifest.versions:
            return manifest
        if storage.exists(self.path(MARKER)):
            raise InputError(f"The run in {self} has no model yet. Run the job that began it again, to finish it.")
        raise InputError(f"There is no run in {self}. Give the folder that was the --out of `anchorflow fit`.")

    @contextmanager
    def changing(self) -> Iterator[Manifest]:
        """Be the writer of a published run, and yield the manifest that a change starts from."""
        self.published()
        with self.guard.held():
            yield self.latest()

    @contextmanager
    def building(self, cluster: ClusterOptions) -> Iterator[Manifest]:
        """Be the writer of a run, which may be a new one, with workers. Bad input takes a new run away again."""
        is_new = is_refused = False

        def clear_up() -> None:
            if is_new and is_refused and not self.latest().versions:
                storage.remove(map(self.path, (CACHE, VERSIONS)))
                storage.remove([self.path(MARKER)])

        with self.guard.working(cluster, clear_up):
            manifest = self.latest()
            # Scratch folders are left alone, since `evaluate` is no writer of the run.
            storage.remove_partial_files(self.url, (MANIFESTS, VERSIONS, TOKENS, STAGED))
            if is_new := not manifest.versions and not storage.exists(self.path(MARKER)):
                storage.write_bytes(self.path(MARKER), Marker(format=FORMAT).to_bytes())
            try:
                yield manifest
            except InputError as error:
                is_refused = not isinstance(error, OutOfRoomError)
                raise

    @contextmanager
    def scratch(self) -> Iterator[str]:
        """A folder for files that a reader of the run needs only while it runs, in a place that workers reach."""
        url = self.path(SCRATCH, uuid.uuid4().hex)
        try:
            yield url
        finally:
            if storage.exists(url):
                storage.remove([url])

    def commit(self, manifest: Manifest) -> Manifest:
        """Write a changed manifest as the next one."""
        following = manifest.model_copy(update={"sequence": manifest.sequence + 1, "attempt": uuid.uuid4().hex})
        self.guard.create(self.path(MANIFESTS, f"{following.sequence:08d}.json"), following.to_bytes())
        return following

    def entry(self, manifest: Manifest, number: int | None = None) -> Entry:
        """A kept version; by default the current one."""
        wanted = manifest.current if number is None else number
        for entry in manifest.versions:
            if entry.version == wanted:
                return entry
        kept = ", ".join(str(entry.version) for entry in manifest.versions)
        raise InputError(f"{self} has no version {wanted}. It keeps: {kept}.")

    def show(self, folder: str) -> None:
        """Copy a version's report and prevalence to the top of the run, where links and dashboards find them.

        This is done once for a version, so a page that `anchorflow report` wrote there stays.
        """
        marker = self.path(SHOWN_MARKER)
        if storage.exists(marker) and storage.read_bytes(marker) == folder.encode():
            return
        held = SHOWN.intersection(storage.list_names(self.path(folder)))
        storage.remove(map(self.path, SHOWN - held))
        for name in held:
            storage.write_bytes(self.path(name), self.read(folder, name))
        storage.write_bytes(marker, folder.encode())

    def version(self, folder: str) -> Version:
        return self._record(Version, folder, VERSION_FILE)

    def parts(self, folder: str) -> list[Part]:
        return self._record(Parts, folder, PARTS_FILE).parts

    def _record(self, kind: type[AnyRecord], *parts: str) -> AnyRecord:
        try:
            return kind.model_validate_json(self.read(*parts))
        except ValidationError:
            raise self.damaged("/".join(parts), "is damaged") from None
