"""Remove what no kept version needs: old versions, abandoned attempts and their cache."""

from collections.abc import Sequence

from anchorflow.corpus.reading.pieces import remove_unused_staging
from anchorflow.jobs.stages.sources import pieces_of
from anchorflow.model.records import Entry, Manifest
from anchorflow.model.run import STAGED, TOKENS, VERSIONS, RunFolder
from anchorflow.runtime import storage


def retained(entries: Sequence[Entry], count: int, first: Sequence[int | None]) -> list[Entry]:
    """The versions to keep: those in `first`, and then the newest."""
    ranked = sorted(entries, key=lambda each: (each.version not in first, -each.version))
    return sorted(ranked[:count], key=lambda each: each.version)


def commit_and_sweep(run: RunFolder, manifest: Manifest) -> None:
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
