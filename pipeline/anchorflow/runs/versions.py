"""The life of a version: the checkpoint that it is built in, its commit, the pieces that it read, and its removal."""

import uuid
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.reading.listing import find_shards
from anchorflow.corpus.reading.pieces import Piece, remove_unused_staging
from anchorflow.errors import InputError
from anchorflow.options import restored
from anchorflow.runs.folder import STAGED, TOKENS, VERSION_FILE, VERSIONS, RunFolder
from anchorflow.runs.records import Entry, Manifest, Part, Version
from anchorflow.runtime import storage


@dataclass(frozen=True)
class Checkpoint:
    """The folder of the next version, which nothing refers to until a manifest does.

    Its name starts with a fingerprint of what goes into it, so a job that was killed finds its work again.
    """

    run: RunFolder
    folder: str
    has_model: bool

    @classmethod
    def find(cls, run: RunFolder, manifest: Manifest, fingerprint: str) -> "Checkpoint":
        prefix = f"{manifest.sequence + 1:08d}-{fingerprint[:12]}-"
        for name in storage.list_names(run.path(VERSIONS)):
            if name.startswith(prefix) and storage.exists(run.path(VERSIONS, name, VERSION_FILE)):
                return cls(run, f"{VERSIONS}/{name}", has_model=True)
        return cls(run, f"{VERSIONS}/{prefix}{uuid.uuid4().hex[:8]}", has_model=False)

    def save_model(self, record: Version, files: Mapping[str, bytes]) -> None:
        # The record comes last, and so tells a later attempt that the model is whole.
        self.run.write(self.folder, files)
        self.run.write(self.folder, {VERSION_FILE: record.to_bytes()})


def with_version(manifest: Manifest, record: Version) -> Manifest:
    """The manifest that makes this version current. One with no parent starts the run afresh."""
    if record.parent is None:
        manifest = Manifest(sequence=manifest.sequence)
    entry = Entry(version=record.number, folder=record.folder, published=f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}")
    return manifest.model_copy(
        update={
            "current": record.number,
            "versions": retained([*manifest.versions, entry], manifest.retain, [record.number, record.parent]),
            "names": {**record.given_names, **manifest.names},
            "next_topic_id": max(manifest.next_topic_id, max(record.topic_ids) + 1),
        }
    )


def retained(entries: Sequence[Entry], count: int, first: Sequence[int | None]) -> list[Entry]:
    """The versions to keep: those in `first`, and then the newest."""
    ranked = sorted(entries, key=lambda each: (each.version not in first, -each.version))
    return sorted(ranked[:count], key=lambda each: each.version)


def commit_and_prune(run: RunFolder, manifest: Manifest) -> None:
    """Commit, and remove what no kept version needs: old versions, abandoned attempts and their cache."""
    # On an object store another job may start right after the commit, so only what was there before it may go.
    cached = {f"{TOKENS}/{name}" for name in storage.list_names(run.path(TOKENS))}
    attempts = {f"{VERSIONS}/{name}" for name in storage.list_names(run.path(VERSIONS))}
    staged = storage.list_names(run.path(STAGED))
    run.commit(manifest)
    whole = {entry.folder for entry in manifest.versions}
    parts = {part.rows: part for folder in whole for part in run.parts(folder)}.values()
    needed = {path for part in parts for path in (part.rows, part.digest, *part.cached)}
    unneeded = [path for folder in attempts - whole for path in _unneeded_in(run, folder, needed)]
    storage.remove(map(run.path, [*unneeded, *(cached - needed)]))
    remove_unused_staging(run.path(STAGED), staged, pieces_of(run, parts))


def _unneeded_in(run: RunFolder, folder: str, needed: set[str]) -> list[str]:
    """A version that is gone may still hold rows that later versions have not scored again."""
    files = {f"{folder}/{path}" for path in storage.files_under(run.path(folder))}
    return sorted(files - needed) if files & needed else [folder]


def readable_again(run: RunFolder, record: Version) -> list[Piece]:
    """The version's pieces, for a job that opens their shards, which therefore must be as they were."""
    pieces, corpus = pieces_of(run, run.parts(record.folder)), record.corpus
    shards = [shard for piece in pieces for shard in piece.shards_in_place]
    if corpus is None or not shards:
        return pieces
    cause = f"This reads the shards that version {record.number} was fitted to"
    fix = "Run `anchorflow update` first, with --corpus if they have moved."
    try:
        present = {shard.fingerprint for shard in find_shards(corpus, restored(ReadOptions, record.settings))}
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
