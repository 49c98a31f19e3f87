"""From a file, folder, glob or URL to the shards that it holds, each with its format."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Any

from fsspec.core import has_magic

from anchorflow.corpus.columns import folded
from anchorflow.corpus.formats.delimited import find_header, top_lines
from anchorflow.corpus.options import FORMATS, ReadOptions
from anchorflow.corpus.shards import CODECS, Shard, describe, open_text
from anchorflow.errors import InputError
from anchorflow.runtime import storage
from anchorflow.runtime.progress import note
from anchorflow.runtime.retries import retried
from anchorflow.runtime.secrets import redact

# Spark's rule: a partition folder may start with an underscore.
_HIDDEN = re.compile(r"(^|/)(\.|_[^/=]*(/|$))")
# Checksums, work in progress, and the placeholders that some tools leave for folders.
_NOT_DATA = re.compile(r"(^|/)~\$|(\.crc|\.tmp|\.inprogress|_COPYING_|\$folder\$|/)$")
_ABOUT_THE_DATA = re.compile(r"(.*/)?(readme|licen[cs]e)(\.\w+)?", re.IGNORECASE)
_FORMAT_BY_NAME = re.compile(
    "|".join(f"(?P<{name}>{each.file_names})" for name, each in FORMATS.items()), re.IGNORECASE
)
# A lake table's folder keeps superseded files, and only its log says which are current.
_LOG = re.compile(
    r"(?P<table>|.*/)(?:(?P<Delta>_delta_log)|(?P<Hudi>\.hoodie)|(?P<Iceberg>metadata/.*\.metadata\.json))"
)
_PARTITION_OR_DATA = re.compile(r".*=.*|data|\d+")


def find_shards(source: str, options: ReadOptions) -> list[Shard]:
    """The shards of a corpus, sorted by name. Only listings are read, and the first bytes of a file of unknown kind."""
    url = storage.absolute(source)
    try:
        shards = _list_source(url)
    except PermissionError as error:
        raise InputError(redact(f"Cannot list {source} ({error}). Check its permissions.")) from None
    alone = [shard.url for shard in shards] == [url]
    chosen = _choose_shards(shards, options, alone)
    if not chosen:
        seen = f" It holds {', '.join(shard.name for shard in shards[:3])}." if shards and not alone else ""
        raise InputError(
            f"There are no shards in {redact(source)}.{seen} Give Parquet, CSV, TSV, JSON Lines or text "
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


@retried
def _list_source(url: str) -> list[Shard]:
    """Every file that may be data, named by its path below the corpus's root."""
    store, path = storage.filesystem(url)
    if not storage.exists(url):
        root, files = _list_glob(url)
    elif (info := store.info(path))["type"] == "directory":
        root, files = url, _list_folder(url)
    else:
        # The name reaches row ids and file names, where a signed URL's query must not.
        return [describe(url, redact(url).rpartition("/")[2], info)]
    refuse_table_in(root, files)
    refuse_table_at(possible_tables_above(root))
    names = sorted(name for name in files if not is_hidden(name) and not _NOT_DATA.search(name))
    return [describe(storage.join(root, name), name, files[name]) for name in names]


def _list_glob(url: str) -> tuple[str, dict[str, Any]]:
    """A folder that matches is read whole."""
    root, pattern = _split_glob(url)
    if not pattern:
        raise InputError(f"There is no such file or folder: {redact(url)}. Check the path.")
    store, path = storage.filesystem(root)
    files: dict[str, Any] = {}
    passed_through: set[PurePosixPath] = set()
    for found, info in store.glob("/".join([path, *pattern]), detail=True).items():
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
    for found, info in store.find(path, detail=True, **strictly).items():
        name = found[len(path) :].lstrip("/")
        if info.get("islink") and store.isdir(found):
            if not Path(found).parent.resolve().is_relative_to(Path(found).resolve()):
                files |= _list_folder(storage.join(url, name), f"{prefix}{name}/")
        elif name:
            files[prefix + name] = info
    return files


def _choose_shards(files: list[Shard], options: ReadOptions, alone: bool) -> list[Shard]:
    """`alone` says that the user named one file. Files that are passed over are named in a note."""
    files = files if alone else [file for file in files if not _ABOUT_THE_DATA.fullmatch(file.name)]
    formats = _formats(files, options, alone)
    wanted = _main_formats(list(formats.values()))
    shards = [_in_format(file, formats[file.name]) for file in files if formats.get(file.name) in wanted]
    used = {file.url for shard in shards for file in (shard, shard.word_list) if file}
    if shards and (others := [file.name for file in files if file.url not in used]):
        note(f"Not read, because their format differs from the shards' ({len(others):,}): {', '.join(others[:3])}")
    return shards


def _formats(files: list[Shard], options: ReadOptions, alone: bool) -> dict[str, str]:
    formats = {file.name: found for file in files if (found := _format_by_name(file.name))}
    if chosen := options.input_format:
        fitting = [name for name, found in formats.items() if found == chosen.replace("lines", "text")]
        return dict.fromkeys(fitting or [file.name for file in files], chosen)
    # Hive, Impala and Athena write Parquet under names that do not say so.
    unsure = [file for file in files if file.name not in formats or "." not in file.name.rpartition("/")[2]]
    if unsure and _starts_as_parquet(max(unsure, key=lambda file: file.size)):
        formats |= dict.fromkeys((file.name for file in unsure), "parquet")
    if alone and list(formats.values()) == ["text"]:
        return dict.fromkeys(formats, "csv" if _has_header(files[0], options) else "lines")
    return formats


def _format_by_name(name: str) -> str | None:
    match = _FORMAT_BY_NAME.fullmatch(_uncompressed(name.rpartition("/")[2]))
    return next((found for found in FORMATS if match and match[found]), None)


def _uncompressed(name: str) -> str:
    stem, _, suffix = name.rpartition(".")
    return stem if suffix.lower() in CODECS else name


def _main_formats(formats: list[str]) -> set[str]:
    """Folders of data also hold notes, labels and word lists, in plainer formats than the data's."""
    for family in ({"parquet"}, {name for name, each in FORMATS.items() if each.holds == "counts"}):
        if found := {each for each in formats if each in family}:
            return found
    tables = [each for each in formats if FORMATS[each].holds == "table"]
    return set(tables) if 2 * len(tables) >= len(formats) else set(formats) - set(tables)


@retried
def _starts_as_parquet(file: Shard) -> bool:
    with storage.open_bytes(file.url) as stream:
        return stream.read(4) == b"PAR1"


@retried
def _has_header(file: Shard, options: ReadOptions) -> bool:
    """Spreadsheets save tab-separated tables as .txt. Below the first line, commas are too likely to be prose."""
    with suppress(UnicodeError, InputError), open_text(file, options.encoding) as text:
        header = find_header(top_lines(text), options)
        if header and (header.line == 0 or header.separator == "\t"):
            return folded(options.text_column[0]) in map(folded, header.names)
    return False


def _in_format(file: Shard, file_format: str) -> Shard:
    if file_format == file.format:
        return file
    word_list = _word_list(file) if FORMATS[file_format].holds == "counts" else None
    return file.model_copy(update={"format": file_format, "word_list": word_list})


@retried
def _word_list(matrix: Shard) -> Shard | None:
    """The vocabulary file beside a count matrix, under the names that UCI, gensim and others give it."""
    folder, _, name = matrix.url.rpartition("/")
    name = _uncompressed(name)
    stem = name.rpartition(".")[0]
    usual = [name.replace("docword", "vocab"), f"{name}.vocab", f"{stem}.vocab", f"{stem}.terms", f"{stem}.vocab.txt"]
    neighbours = {_uncompressed(found): found for found in storage.list_names(folder)}
    for candidate in [*usual, "vocab.txt", "vocabulary.txt", "words.txt"]:
        if candidate != name and candidate in neighbours:
            url = storage.join(folder, neighbours[candidate])
            return _in_format(describe(url, neighbours[candidate], storage.info(url)), "lines")
    return None


def refuse_table_in(folder: str, names: Iterable[str]) -> None:
    """`names` are paths below the folder."""
    for log in filter(None, map(_LOG.match, names)):
        raise InputError(
            f"{redact(storage.join(folder, log['table']))} is a table in {log.lastgroup} format, whose folder "
            "also holds superseded rows. Export its current rows to plain Parquet, or load them with the format's "
            "own library and pass the table to anchorflow.fit."
        )


def refuse_table_at(folders: Iterable[str]) -> None:
    for folder in folders:
        try:
            names = storage.list_names(folder)
            logs = storage.list_names(storage.join(folder, "metadata")) if "metadata" in names else []
        except PermissionError:
            continue  # Access is often granted to the corpus's own prefix alone.
        refuse_table_in(folder, [*names, *(f"metadata/{name}" for name in logs)])


def possible_tables_above(folder: str) -> Iterator[str]:
    """The parents of a folder that is named like a part of a table."""
    parent, _, name = folder.rpartition("/")
    if _PARTITION_OR_DATA.fullmatch(name) and parent and not parent.endswith("/"):
        yield parent
        yield from possible_tables_above(parent)
