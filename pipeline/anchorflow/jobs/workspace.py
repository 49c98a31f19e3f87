"""What jobs do around their work: check where they write, take the lock and open the cluster."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from anchorflow.corpus.pieces import Layout, Piece
from anchorflow.errors import InputError
from anchorflow.model.records import Manifest, Part
from anchorflow.model.run import RunFolder
from anchorflow.runtime import storage
from anchorflow.runtime.cluster import open_cluster
from anchorflow.runtime.options import ClusterOptions


@contextmanager
def working_in(run: RunFolder, cluster: ClusterOptions, is_new: bool = False) -> Iterator[Manifest]:
    with run.changing(must_exist=not is_new) as manifest, open_cluster(cluster):
        storage.check_workers_reach(run.url)
        run.claim()
        yield manifest


def check_apart(source: object, out: str) -> None:
    """Output inside the corpus would be read as shards the next time, unless its folder's name hides it."""
    corpus, written = location(source), storage.redact(storage.absolute(out))
    if corpus is None or not f"{written}/".startswith(f"{corpus}/"):
        return
    if not any(name.startswith(("_", ".")) for name in written.removeprefix(corpus).split("/")):
        raise InputError(f"{written} lies in the corpus {corpus}, and would be read as part of it. Put it elsewhere.")


def location(source: object) -> str | None:
    """Where a corpus can be found again, without credentials; None for data in memory."""
    return storage.redact(storage.absolute(source)) if isinstance(source, str) else None


def pieces_of(parts: Iterable[Part]) -> list[Piece]:
    return [Piece.model_validate(part.piece) for part in parts]


def skipped_notes(layout: Layout) -> list[str]:
    return [f"Skipped {shard.reason}" for shard in layout.skipped]
