"""From a file, folder, glob or URL to the shards that it holds."""

import re
from collections.abc import Mapping
from typing import Any

from fsspec.core import has_magic
from fsspec.utils import glob_translate

from anchorflow.corpus.formats.recognize import choose_shards
from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.shards import Shard, describe
from anchorflow.errors import InputError
from anchorflow.runtime import storage

# Markers, checksums, work in progress, and the placeholders that some tools leave for folders.
_NOT_DATA = re.compile(r"(^|/)(\.|~\$|_[^/=]*(/|$))|(\.crc|\.tmp|\.inprogress|_COPYING_|\$folder\$|/)$")
_TABLE_MARKER = re.compile(
    r"(?P<table>^|.*/)(?:(?P<Delta>_delta_log)(/|$)|(?P<Hudi>\.hoodie)(/|$)|(?P<Iceberg>metadata)/.*\.metadata\.json)"
)
_INSIDE_TABLE = re.compile(r".*=.*|data|\d+")


def find_shards(source: str, options: ReadOptions | None = None) -> list[Shard]:
    """The shards of a corpus, sorted by name. Only listings are read, and the first bytes of a file of unknown kind."""
    options = options or ReadOptions()
    url = storage.absolute(source)
    try:
        root, files = _list_source(url)
    except PermissionError as error:
        raise InputError(storage.redact(f"Cannot list {source} ({error}). Check its permissions.")) from None
    shards = [describe(storage.join(root, name), name, files[name]) for name in sorted(files)]
    chosen = choose_shards(shards, options, alone=[shard.url for shard in shards] == [url])
    if not chosen:
        seen = f" It holds {', '.join(sorted(files)[:3])}." if files else ""
        raise InputError(
            f"There are no shards in {storage.redact(source)}.{seen} Give Parquet, CSV, TSV, JSON Lines or text "
            "files, or name the files' format with --input-format."
        )
    return chosen


@storage.retried
def _list_source(url: str) -> tuple[str, dict[str, Any]]:
    """The corpus's root, and fsspec's description of each data file by its path below the root."""
    store, path = storage.filesystem(url)
    if storage.exists(url):
        info = store.info(path)
        if info["type"] != "directory":
            root, _, name = url.rpartition("/")
            return root, {name: info}
        root, pattern = url, "**"
    else:
        root, pattern = _split_glob(url)
    # Two levels more than the pattern needs, to see the log of a table that it reaches into.
    listing = _list_folder(root, depth=None if "**" in pattern else pattern.count("/") + 2)
    matches = re.compile(glob_translate(pattern)).match
    files = {name: info for name, info in listing.items() if matches(name) and not _NOT_DATA.search(name)}
    _refuse_tables(root, listing, files)
    return root, files


def _split_glob(url: str) -> tuple[str, str]:
    parts = url.split("/")
    first = next((place for place, part in enumerate(parts) if has_magic(part)), None)
    if first is None:
        raise InputError(f"There is no such file or folder: {storage.redact(url)}. Check the path.")
    return "/".join(parts[:first]), "/".join(parts[first:])


def _list_folder(root: str, depth: int | None) -> dict[str, Any]:
    store, path = storage.filesystem(root)
    files = {}
    # Left to itself, fsspec passes silently over a folder that it cannot list.
    strictly = {"on_error": "raise"} if storage.local_path(root) and storage.exists(root) else {}
    for found, info in store.find(path, maxdepth=depth, detail=True, **strictly).items():
        name = found[len(path) :].lstrip("/")
        if info.get("islink") and store.isdir(found):
            below = _list_folder(storage.join(root, name), depth)
            files |= {f"{name}/{inner}": inner_info for inner, inner_info in below.items()}
        elif name:
            files[name] = info
    return files


def _refuse_tables(root: str, listing: Mapping[str, Any], files: Mapping[str, Any]) -> None:
    """A table's folder keeps superseded files, and only its log says which rows are current."""
    markers = {match["table"]: match for match in map(_TABLE_MARKER.match, listing) if match}
    for table, marker in markers.items():
        if any(name.startswith(table) for name in files):
            raise _table_error(storage.join(root, table), marker)
    folder = root
    while _INSIDE_TABLE.fullmatch(folder.rpartition("/")[2]) and not folder.rpartition("/")[0].endswith("/"):
        folder = folder.rpartition("/")[0]
        for marker in filter(None, map(_TABLE_MARKER.match, _marker_candidates(folder))):
            raise _table_error(folder, marker)


def _marker_candidates(folder: str) -> list[str]:
    try:
        names = storage.list_names(folder or "/")
        logs = storage.list_names(f"{folder}/metadata") if "metadata" in names else []
    except PermissionError:
        return []  # Access is often granted to the corpus's own prefix alone.
    return names + [f"metadata/{name}" for name in logs]


def _table_error(url: str, marker: re.Match[str]) -> InputError:
    kind = next(kind for kind in ("Delta", "Hudi", "Iceberg") if marker[kind])
    return InputError(
        f"{storage.redact(url)} is a table in {kind} format, whose folder also holds superseded rows. Export its "
        f"current rows to plain Parquet, or load them with a {kind} library and pass the table to anchorflow.fit."
    )
