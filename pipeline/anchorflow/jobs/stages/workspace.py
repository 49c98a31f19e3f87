"""What jobs do around their work: check where they write, take the lock and open the cluster."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from glob import has_magic
from posixpath import basename

from anchorflow.corpus.reading.pieces import Layout, Piece
from anchorflow.errors import InputError
from anchorflow.model.model import Model
from anchorflow.model.records import Manifest, Part
from anchorflow.model.run import STAGED, RunFolder
from anchorflow.runtime import storage
from anchorflow.runtime.cluster import open_cluster
from anchorflow.runtime.options import ClusterOptions


@contextmanager
def working_in(run: RunFolder, cluster: ClusterOptions, is_new: bool = False) -> Iterator[Manifest]:
    with run.changing(must_exist=not is_new) as manifest, open_cluster(cluster):
        storage.check_workers_reach(run.url)
        run.claim()
        yield manifest


def check_places(source: object, out: str) -> None:
    """Refuse, before anything is written, a corpus that is not there or that would take the output for shards."""
    if (path := storage.local_path(out)) and path.is_file():
        raise InputError(f"{out} is a file, and this job writes a folder. Choose another --out.")
    if not isinstance(source, str):
        return
    if not source:
        raise InputError("The path of the corpus is empty. Check the variable that should hold it.")
    if not has_magic(source) and not storage.exists(source):
        raise InputError(f"There is no such file or folder: {location(source)}. Check the path.")
    corpus, written = storage.absolute(source), storage.absolute(out)
    if f"{written}/".startswith(f"{corpus}/") and not is_hidden(written.removeprefix(corpus)):
        raise InputError(
            storage.redact(f"{written} lies in the corpus {corpus} and would be read as part of it. Put it elsewhere.")
        )


def is_hidden(path: str) -> bool:
    """Whether readers of a Parquet folder pass over this path within it."""
    return any(name.startswith(("_", ".")) and "=" not in name for name in path.split("/"))


def location(source: object) -> str | None:
    """Where a corpus can be found again, without credentials; None for data in memory."""
    return storage.redact(storage.absolute(source)) if isinstance(source, str) else None


def pieces_of(run: RunFolder, parts: Iterable[Part]) -> list[Piece]:
    """Staged copies are looked for where the run is now, since it may have been moved."""
    return [restaged(Piece.model_validate(part.piece), run.path(STAGED)) for part in parts]


def restaged(piece: Piece, staging_url: str | None) -> Piece:
    """The piece with its staged copies in another folder, or with none."""
    spans = []
    for span in piece.spans:
        url = storage.join(staging_url, basename(span.staged_url)) if staging_url and span.staged_url else None
        spans.append(span.model_copy(update={"staged_url": url}))
    return piece.model_copy(update={"spans": tuple(spans)})


def read_by(model: Model) -> list[Piece]:
    return pieces_of(model.run, model.run.parts(model.record.folder))


def shards_in(pieces: Iterable[Piece]) -> dict[str, str]:
    """Each shard's fingerprint, by name."""
    return {shard.name: shard.fingerprint for piece in pieces for shard in piece.shards}


def skipped_notes(layout: Layout) -> list[str]:
    return [f"Skipped {shard.reason}" for shard in layout.skipped]
