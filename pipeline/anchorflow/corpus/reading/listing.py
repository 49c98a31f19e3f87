"""From a file, folder, glob or URL to the shards that it holds."""

import re
from pathlib import Path, PurePosixPath
from typing import Any

from fsspec.core import has_magic

from anchorflow.corpus.formats.recognize import choose_shards
from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.reading.lake_tables import possible_tables_above, refuse_table_at, refuse_table_in
from anchorflow.corpus.reading.shards import Shard, describe
from anchorflow.errors import InputError
from anchorflow.runtime import storage
from anchorflow.runtime.retries import retried
from anchorflow.runtime.secrets import redact

# Markers, checksums, work in progress, and the placeholders that some tools leave for folders.
_NOT_DATA = re.compile(r"(^|/)(\.|~\$|_[^/=]*(/|$))|(\.crc|\.tmp|\.inprogress|_COPYING_|\$folder\$|/)$")


def find_shards(source: str, options: ReadOptions) -> list[Shard]:
    """The shards of a corpus, sorted by name. Only listings are read, and the first bytes of a file of unknown kind."""
    url = storage.absolute(source)
    try:
        root, files = _list_source(url)
    except PermissionError as error:
        raise InputError(redact(f"Cannot list {source} ({error}). Check its permissions.")) from None
    shards = [describe(storage.join(root, name), name, files[name]) for name in sorted(files)]
    alone = [shard.url for shard in shards] == [url]
    chosen = choose_shards(shards, options, alone)
    if not chosen:
        seen = f" It holds {', '.join(sorted(files)[:3])}." if files and not alone else ""
        raise InputError(
            f"There are no shards in {redact(source)}.{seen} Give Parquet, CSV, TSV, JSON Lines or text "
            "files, or name the files' format with --input-format."
        )
    return chosen


@retried
def _list_source(url: str) -> tuple[str, dict[str, Any]]:
    """The corpus's root, and fsspec's description of each data file by its path below the root."""
    store, path = storage.filesystem(url)
    if not storage.exists(url):
        root, files = _list_glob(url)
    elif (info := store.info(path))["type"] == "directory":
        root, files = url, _list_folder(url)
    else:
        root, _, name = url.rpartition("/")
        return root, {name: info}
    refuse_table_in(root, files)
    refuse_table_at(possible_tables_above(root))
    return root, {name: info for name, info in files.items() if not _NOT_DATA.search(name)}


def _list_glob(url: str) -> tuple[str, dict[str, Any]]:
    """The root is the last folder before the first wildcard. A folder that matches is read whole."""
    parts = url.split("/")
    first = next((place for place, part in enumerate(parts) if has_magic(part)), None)
    if first is None:
        raise InputError(f"There is no such file or folder: {redact(url)}. Check the path.")
    root = "/".join(parts[:first])
    store, path = storage.filesystem(root)
    files: dict[str, Any] = {}
    passed_through: set[PurePosixPath] = set()
    for found, info in store.glob("/".join([path, *parts[first:]]), detail=True).items():
        name = found[len(path) :].lstrip("/")
        passed_through.update(PurePosixPath(name).parents)
        if info["type"] != "directory":
            files[name] = info
        elif parts[-1] != "**":
            files |= _list_folder(storage.join(root, name), f"{name}/")
    refuse_table_at(storage.join(root, *folder.parts) for folder in sorted(passed_through))
    return root, files


def _list_folder(url: str, prefix: str = "") -> dict[str, Any]:
    store, path = storage.filesystem(url)
    # Left to itself, fsspec passes silently over a local folder that it cannot list.
    strictly = {"on_error": "raise"} if storage.local_path(url) else {}
    files: dict[str, Any] = {}
    for found, info in store.find(path, detail=True, **strictly).items():
        name = found[len(path) :].lstrip("/")
        if info.get("islink") and store.isdir(found):
            if not Path(found).parent.resolve().is_relative_to(Path(found).resolve()):
                files |= _list_folder(storage.join(url, name), f"{prefix}{name}/")
        elif name:
            files[prefix + name] = info
    return files
