"""The pieces of the corpus that a version was made from."""

from collections.abc import Iterable

from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.reading.listing import find_shards
from anchorflow.corpus.reading.pieces import Layout, Piece
from anchorflow.errors import InputError
from anchorflow.jobs.settings.base import restored
from anchorflow.model.model import Model
from anchorflow.model.records import Part
from anchorflow.model.run import STAGED, RunFolder


def read_by(model: Model) -> list[Piece]:
    return pieces_of(model.run, model.run.parts(model.record.folder))


def readable_again(model: Model) -> list[Piece]:
    """The version's pieces, for a job that opens their shards, which therefore must be as they were."""
    pieces, corpus = read_by(model), model.record.corpus
    shards = [shard for piece in pieces for shard in piece.shards_in_place]
    if corpus is None or not shards:
        return pieces
    cause = f"This reads the shards that version {model.version} was fitted to"
    fix = "Run `anchorflow update` first, with --corpus if they have moved."
    try:
        present = {shard.fingerprint for shard in find_shards(corpus, restored(ReadOptions, model.record.settings))}
    except InputError as error:
        raise InputError(f"{cause}. {error} {fix}") from None
    for shard in shards:
        if shard.fingerprint not in present:
            raise InputError(f"{cause}, and {shard.url} has changed or gone since. {fix}")
    return pieces


def pieces_of(run: RunFolder, parts: Iterable[Part]) -> list[Piece]:
    """Staged copies are looked for where the run is now, since it may have been moved."""
    return [restaged(Piece.model_validate(part.piece), run.path(STAGED)) for part in parts]


def restaged(piece: Piece, staging_url: str | None) -> Piece:
    """The piece with its staged copies in another folder, or with none."""
    return piece.restaged(staging_url)


def shards_in(pieces: Iterable[Piece]) -> dict[str, str]:
    """Each shard's fingerprint, by name."""
    return {shard.name: shard.fingerprint for piece in pieces for shard in piece.shards}


def skipped_notes(layout: Layout) -> list[str]:
    return [f"Skipped {shard.reason}" for shard in layout.skipped]
