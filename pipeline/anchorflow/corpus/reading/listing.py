"""From a file, folder, glob or URL to the shards that it holds."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Any

from fsspec.core import has_magic

from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.reading.recognizing import choose_shards
from anchorflow.corpus.shards import Shard, describe
from anchorflow.errors import InputError, RefusedError
from anchorflow.runtime import storage
from anchorflow.runtime.secrets import redact
from anchorflow.runtime.transfers import at_once

# Spark's rule: a partition folder may start with an underscore.
_HIDDEN = re.compile(r"(^|/)(\.|_[^/=]*(/|$))")
# Checksums, work in progress, and the placeholders that some tools leave for folders.
_NOT_DATA = re.compile(r"(^|/)~\$|(\.crc|\.tmp|\.inprogress|_COPYING_|\$folder\$|/)$")
# A lake table's folder keeps superseded files, and only its log says which are current.
_LOG = re.compile(
    r"(?P<table>|.*/)(?:(?P<Delta>_delta_log)|(?P<Hudi>\.hoodie)|(?P<Iceberg>metadata/.*\.metadata\.json))"
)
_WAYS_TO_READ = {
    "Delta": "Name the table's own folder, and choose rows with --filter.",
    "Iceberg": "Name it as iceberg://CATALOG/NAMESPACE.TABLE.",
    "Hudi": "Export its current rows to plain Parquet.",
}
_PARTITION_OR_DATA = re.compile(r".*=.*|data|\d+")


def find_shards(source: str, options: ReadOptions) -> list[Shard]:
    """The shards of a corpus, sorted by name. Only listings are read, and the first bytes of a file of unknown kind."""
    url = storage.absolute(source)
    try:
        shards = _list_source(url)
    except PermissionError as error:
        cause = f". {error}" if isinstance(error, RefusedError) else f" ({error}). Check its permissions."
        raise InputError(redact(f"Cannot list {source}{cause}")) from None
    alone = [shard.url for shard in shards] == [url]
    chosen = choose_shards(shards, options, alone)
    if not chosen:
        seen = f" It holds {', '.join(shard.name for shard in shards[:3])}." if shards and not alone else ""
        raise InputError(
            f"There are no shards in {redact(source)}.{seen} Give Parquet, CSV, JSON, Excel, mail or text "
            "files, or name the files' format with --input-format."
        )
    return chosen


def is_hidden(path: str) -> bool:
    """Whether readers of a Parquet folder pass over this path within it."""
    return _HIDDEN.search(path) is not None


def may_list(source: str, url: str, is_folder: bool) -> bool:
    """Whether a file written at this URL, or in this folder, could be taken for part of the corpus."""
    # A name with brackets or stars is taken as it is if it exists, and else as a pattern.
    for root, pattern in (source, []), _split_glob(source):
        below = url.removeprefix(root)
        names = [name for name in below.split("/") if name]
        if f"{url}/".startswith(f"{root}/") and not is_hidden(below) and _may_match(pattern, names, is_folder):
            return True
    return False


def _may_match(pattern: list[str], names: list[str], is_folder: bool) -> bool:
    if not pattern or not names:
        return not pattern or is_folder
    if pattern[0] == "**":
        return _may_match(pattern[1:], names, is_folder) or _may_match(pattern, names[1:], is_folder)
    return fnmatchcase(names[0], pattern[0]) and _may_match(pattern[1:], names[1:], is_folder)


def _split_glob(url: str) -> tuple[str, list[str]]:
    """The last folder before the first wildcard, and the levels of the pattern below it."""
    levels = url.split("/")
    first = next((place for place, level in enumerate(levels) if has_magic(level)), len(levels))
    return "/".join(levels[:first]), levels[first:]


def _list_source(url: str) -> list[Shard]:
    """Every file that may be data, named by its path below the corpus's root."""
    try:
        info = storage.on_store(url, lambda store, path: store.info(path))
    except (FileNotFoundError, NotADirectoryError):
        info = None
    if info is None:
        root, files = _list_glob(url)
    elif info["type"] == "directory":
        root, files = url, _list_folder(url)
    else:
        # The name reaches row ids and file names, where a signed URL's query must not.
        return [describe(url, redact(url).rpartition("/")[2], _of_target(url, info))]
    refuse_table_in(root, files)
    refuse_table_at(possible_tables_above(root))
    names = sorted(name for name in files if not is_hidden(name) and not _NOT_DATA.search(name))
    return [
        describe(storage.join(root, name), name, _of_target(storage.join(root, name), files[name])) for name in names
    ]


def _of_target(url: str, info: dict[str, Any]) -> dict[str, Any]:
    """fsspec gives a link's own modification time, which does not change with the file."""
    try:
        return storage.info(url) if info.get("islink") else info
    except FileNotFoundError:
        raise InputError(f"{redact(url)} is a link to a file that does not exist. Mend or remove it.") from None


def _list_glob(url: str) -> tuple[str, dict[str, Any]]:
    """A folder that matches is read whole."""
    root, pattern = _split_glob(url)
    if not pattern:
        raise InputError(f"There is no such file or folder: {redact(url)}. Check the path.")
    _, path = storage.filesystem(root)
    matches = storage.on_store(root, lambda store, path: store.glob("/".join([path, *pattern]), detail=True))
    files: dict[str, Any] = {}
    passed_through: set[PurePosixPath] = set()
    for found, info in matches.items():
        name = found[len(path) :].lstrip("/")
        passed_through.update(PurePosixPath(name).parents)
        if info["type"] != "directory":
            files[name] = info
        elif pattern[-1] != "**":
            files |= _list_folder(storage.join(root, name), f"{name}/")
    refuse_table_at(storage.join(root, *folder.parts) for folder in sorted(passed_through))
    return root, files


def _list_folder(url: str, prefix: str = "") -> dict[str, Any]:
    store, path = storage.filesystem(url)
    # Left to itself, fsspec passes silently over a local folder that it cannot list.
    strictly = {"on_error": "raise"} if storage.local_path(url) else {}
    files: dict[str, Any] = {}
    for found, info in storage.on_store(url, lambda store, path: store.find(path, detail=True, **strictly)).items():
        name = found[len(path) :].lstrip("/")
        if info.get("islink") and store.isdir(found):
            if not Path(found).parent.resolve().is_relative_to(Path(found).resolve()):
                files |= _list_folder(storage.join(url, name), f"{prefix}{name}/")
        elif name:
            files[prefix + name] = info
    return files


def refuse_table_in(folder: str, names: Iterable[str]) -> None:
    """`names` are paths below the folder."""
    for log in filter(None, map(_LOG.match, names)):
        raise InputError(
            f"{redact(storage.join(folder, log['table']))} is a table in {log.lastgroup} format, whose folder "
            f"also holds superseded rows. {_WAYS_TO_READ[log.lastgroup or '']}"
        )


def refuse_table_at(folders: Iterable[str]) -> None:
    def refuse(folder: str) -> None:
        # Access is often granted to the corpus's own prefix alone.
        with suppress(PermissionError):
            names = storage.list_names(folder)
            logs = storage.list_names(storage.join(folder, "metadata")) if "metadata" in names else []
            refuse_table_in(folder, [*names, *(f"metadata/{name}" for name in logs)])

    at_once(refuse, folders)


def possible_tables_above(folder: str) -> Iterator[str]:
    """The parents of a folder that is named like a part of a table."""
    parent, _, name = folder.rpartition("/")
    if _PARTITION_OR_DATA.fullmatch(name) and parent and not parent.endswith("/"):
        yield parent
        yield from possible_tables_above(parent)
