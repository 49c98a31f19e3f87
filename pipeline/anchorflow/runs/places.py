"""Refuse, before anything is written, an input that is not there or an output that would do harm."""

from glob import has_magic

from anchorflow.corpus.lakes.snapshots import is_iceberg
from anchorflow.corpus.reading.listing import may_list
from anchorflow.errors import InputError
from anchorflow.runtime import storage
from anchorflow.runtime.secrets import redact


def check_places(source: object, out: str) -> None:
    """For a job that reads a corpus and writes a folder."""
    _check_no_file_at(out)
    if not isinstance(source, str):
        return
    if not source:
        raise InputError("The path of the corpus is empty. Check the variable that should hold it.")
    if is_missing(source):
        raise InputError(f"There is no such file or folder: {location(source)}. Check the path.")
    check_outside(source, out, is_folder=True)


def is_missing(corpus: str) -> bool:
    """A glob, or a table in a catalog, is looked for only when it is read."""
    return not has_magic(corpus) and not is_iceberg(corpus) and not storage.exists(corpus)


def check_file_place(out: str) -> None:
    """For a job that writes one file."""
    if path := storage.local_path(out):
        if path.is_dir():
            raise InputError(f"{out} is a folder, and this job writes one file. Choose another --out.")
        _check_no_file_at(str(path.parent))


def check_outside(source: str | None, out: str, is_folder: bool = False) -> None:
    """Output within a corpus could replace a shard, and would be read as one by the next job."""
    if source is None:
        return
    corpus, written = (redact(storage.absolute(url)) for url in (source, out))
    if may_list(corpus, written, is_folder):
        raise InputError(
            f"{written} lies in the corpus {corpus} and could be read as part of it. "
            "Put it elsewhere, or start its name with an underscore."
        )


def location(source: object) -> str | None:
    """Where a corpus can be found again, without credentials; None for data in memory."""
    return redact(storage.absolute(source)) if isinstance(source, str) else None


def _check_no_file_at(folder: str) -> None:
    path = storage.local_path(folder)
    for place in (path, *path.parents) if path else ():
        if place.is_file():
            raise InputError(f"{place} is a file, where this job needs a folder. Choose another --out.")
