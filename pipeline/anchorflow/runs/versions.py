"""The life of a version: the checkpoint that it is built in, its commit, the pieces that it read, and its removal."""

import uuid
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.reading.pieces import Piece, remove_unused_staging
from anchorflow.corpus.reading.sources import open_source
from anchorflow.errors import InputError
from anchorflow.options import restored
from anchorflow.runs.folder import INDEX, STAGED, TOKENS, VERSIONS, DamagedFileError, RunFolder
from anchorflow.runs.records import Entry, Manifest, Part, Version, sealed, unsealed
from anchorflow.runtime import storage
from anchorflow.runtime.transfers import at_once


def checkpoints(run: RunFolder, manifest: Manifest, fingerprint: str) -> tuple[list[str], str]:
    """The folders of earlier attempts at the next version, and a new one. Only a manifest makes a folder count.

    Their names start with a fingerprint of what goes into the version, so a job that was killed finds its work again.
    """
    prefix = f"{manifest.sequence + 1:08d}-{fingerprint[:12]}-"
    earlier = [f"{VERSIONS}/{name}" for name in storage.list_names(run.path(VERSIONS)) if name.startswith(prefix)]
    return earlier, f"{VERSIONS}/{prefix}{uuid.uuid4().hex[:8]}"


@dataclass(frozen=True)
class FinishedBranches:
    """Where workers keep the branches of a large fit, for its next attempt. Publishing a version removes them."""

    run: RunFolder

    def load(self, key: str) -> bytes | None:
        with suppress(FileNotFoundError, ValueError):
            return unsealed(storage.read_bytes(self._path(key)))
        return None

    def save(self, key: str, data: bytes) -> None:
        storage.write_bytes(self._path(key), sealed(data))

    def _path(self, key: str) -> str:
        return self.run.path(VERSIONS, "branches", f"{key}.bin")


def with_version(manifest: Manifest, record: Version) -> Manifest:
    """The manifest that makes this version current. One with no parent starts the run afresh."""
    if record.parent is None:
        manifest = Manifest(sequence=manifest.sequence)
    # New groups follow the new topics. Those that came from format 1 have far higher ids, which do not count.
    next_id = max(manifest.next_topic_id, *(topic_id + 1 for topic_id in (*record.topic_ids, *record.dropped)))
    groups = set((record.groups or {}).values())
    while next_id in groups:
        next_id += 1
    entry = Entry(version=record.number, folder=record.folder, published=f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}")
    return manifest.model_copy(
        update={
            "current": record.number,
            "last_version": record.number,
            "versions": retained([*manifest.versions, entry], manifest.retain, [record.number, record.parent]),
            "names": record.given_names | _inherited(manifest.names, record),
            "suggested_by": _inherited(manifest.suggested_by, record),
            "next_topic_id": next_id,
        }
    )


def _inherited(by_id: dict[int, str], record: Version) -> dict[int, str]:
    return {heir: by_id[node] for node, heir in record.changes.heirs.items() if node in by_id} | by_id


def retained(entries: Sequence[Entry], count: int, first: Sequence[int | None]) -> list[Entry]:
    """The versions to keep: those in `first`, and then the newest."""
    ranked = sorted(entries, key=lambda each: (each.version not in first, -each.version))
    return sorted(ranked[:count], key=lambda each: each.version)


def recovered(run: RunFolder) -> Manifest:
    """The last manifest. If it is damaged, the last one that is not, with the versions that were published since."""
    last = run.last_sequence()
    for sequence in range(last, -1, -1):
        with suppress(DamagedFileError):
            manifest = run.manifest(sequence)
            break
    if sequence == last:
        return manifest
    folders = [f"{VERSIONS}/{name}" for name in storage.list_names(run.path(VERSIONS))]
    for folder in folders:
        if f"{VERSIONS}/{sequence + 1:08d}" <= folder < f"{VERSIONS}/{last + 1:08d}":
            with suppress(DamagedFileError):
                manifest = with_version(manifest, run.version(folder))
    present = [entry for entry in manifest.versions if entry.folder in folders]
    return manifest.model_copy(update={"sequence": last, "versions": present})


def other_parts(run: RunFolder, manifest: Manifest, current: Version) -> dict[str, list[Part] | None]:
    """By folder, the parts of the kept versions that may have others than the current one. None if they are damaged."""

    def parts(folder: str) -> list[Part] | None:
        with suppress(DamagedFileError):
            return run.parts(folder)
        return None

    folders = [entry.folder for entry in manifest.versions if entry.folder not in (current.folder, *current.includes)]
    return dict(zip(folders, at_once(parts, folders), strict=True))


def prune(
    run: RunFolder,
    manifest: Manifest,
    current: Sequence[Part],
    others: Mapping[str, Sequence[Part] | None],
    commit: bool = True,
) -> None:
    """Commit the manifest, and remove what it does not need: old versions, abandoned attempts, and their cache.

    Only the current version keeps a cache and an index, so no token of a removed row stays behind.
    """
    # On an object store another job may start right after the commit, so only what was there before it may go.
    cached = [f"{TOKENS}/{name}" for name in storage.list_names(run.path(TOKENS))]
    files = [f"{VERSIONS}/{path}" for path in storage.files_under(run.path(VERSIONS))]
    staged = storage.list_names(run.path(STAGED))
    if commit:
        run.commit(manifest)
    else:
        run.guard.check()
    kept = {entry.folder for entry in manifest.versions}
    # A version that is gone may still hold rows that later versions have not scored again.
    needed = {path for part in current for path in (part.rows, part.digest, part.index, *part.cached)}
    for folder in kept & others.keys():
        needed.update(path for part in others[folder] or () for path in (part.rows, part.digest))
    needed.update(path for path in files if _folder_of(path) in kept and f"/{INDEX}/" not in path)
    unused = set(map(_folder_of, files)) - {_folder_of(path) for path in files if path in needed}
    storage.remove_files(run.path(path) for path in (*files, *cached) if path not in needed)
    if storage.local_path(run.url):
        storage.remove(map(run.path, unused))
    remove_unused_staging(run.path(STAGED), staged, pieces_of(run, current))


def _folder_of(path: str) -> str:
    return "/".join(path.split("/")[:2])


def readable_again(run: RunFolder, record: Version) -> list[Piece]:
    """The version's pieces, for a job that opens their shards, which therefore must be as they were."""
    pieces, corpus = pieces_of(run, run.parts(record.folder)), record.corpus
    shards = [shard for piece in pieces for shard in piece.shards_in_place]
    # Only the current version is sure to have its staged copies.
    if any(each.staged_url for piece in pieces for each in piece.slices):
        staged = {None, *(run.path(STAGED, name) for name in storage.list_names(run.path(STAGED)))}
        shards += [each.shard for piece in pieces for each in piece.slices if each.staged_url not in staged]
    if corpus is None or not shards:
        return pieces
    cause = f"This reads the shards that version {record.number} was fitted to"
    fix = "Run `anchorflow update`, with --corpus if they have moved, and use the version that it publishes."
    try:
        source = open_source(corpus)
        if shards[0].columns:
            # A table keeps the files of the version's snapshot until it is vacuumed.
            return pieces
        present = {shard.fingerprint for shard in source.shards(restored(ReadOptions, record.settings), "")}
    except InputError as error:
        raise InputError(f"{cause}. {error} {fix}") from None
    for shard in shards:
        if shard.fingerprint not in present:
            raise InputError(f"{cause}, and {shard.url} has changed or gone since. {fix}")
    return pieces


def pieces_of(run: RunFolder, parts: Iterable[Part]) -> list[Piece]:
    """Staged copies are looked for where the run is now, since it may have been moved."""
    return [Piece.model_validate(part.piece).restaged(run.path(STAGED)) for part in parts]


def shards_in(pieces: Iterable[Piece]) -> dict[str, str]:
    """Each shard's fingerprint, by name."""
    return {shard.name: shard.fingerprint for piece in pieces for shard in piece.shards}
