"""Which files of a listing are the corpus, and in what format."""

import re
from contextlib import suppress

from anchorflow.corpus.formats.header import find_header
from anchorflow.corpus.options import Format, ReadOptions
from anchorflow.corpus.reading.columns import folded
from anchorflow.corpus.reading.shards import CODECS, Shard, describe, open_text
from anchorflow.errors import InputError
from anchorflow.runtime import storage
from anchorflow.runtime.progress import note
from anchorflow.runtime.retries import retried

_NAMES: dict[Format, str] = {
    "parquet": r".*\.(parquet|parq|pq)",
    "csv": r".*\.(csv|tsv|tab|psv)",
    "jsonl": r".*\.(jsonl|ndjson|json)",
    "uci": r"docword\b.*|.*\.uci",
    "mtx": r".*\.(mtx|mm)",
    "text": r".*\.(txt|text|md|rst|html?|eml)|[^.]*(\.\d+)*",
}
_FORMAT_BY_NAME = re.compile("|".join(f"(?P<{name}>{pattern})" for name, pattern in _NAMES.items()), re.IGNORECASE)
_ABOUT_THE_DATA = re.compile(r"(.*/)?(readme|licen[cs]e)(\.\w+)?", re.IGNORECASE)


def choose_shards(files: list[Shard], options: ReadOptions, alone: bool) -> list[Shard]:
    """`alone` says that the user named one file. Files that are passed over are named in a note."""
    files = files if alone else [file for file in files if not _ABOUT_THE_DATA.fullmatch(file.name)]
    formats = _formats(files, options, alone)
    wanted = _main_formats(list(formats.values()))
    shards = [_in_format(file, formats[file.name]) for file in files if formats.get(file.name) in wanted]
    used = {file.url for shard in shards for file in (shard, shard.word_list) if file}
    if shards and (others := [file.name for file in files if file.url not in used]):
        note(f"Not read, because their format differs from the shards' ({len(others):,}): {', '.join(others[:3])}")
    return shards


def _formats(files: list[Shard], options: ReadOptions, alone: bool) -> dict[str, Format]:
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


def _format_by_name(name: str) -> Format | None:
    match = _FORMAT_BY_NAME.fullmatch(_uncompressed(name.rpartition("/")[2]))
    return next((found for found in _NAMES if match and match[found]), None)


def _uncompressed(name: str) -> str:
    stem, _, suffix = name.rpartition(".")
    return stem if suffix.lower() in CODECS else name


def _main_formats(formats: list[Format]) -> set[Format]:
    """Folders of data also hold notes, labels and word lists, in plainer formats than the data's."""
    for family in ({"parquet"}, {"uci", "mtx"}):
        if found := {each for each in formats if each in family}:
            return found
    tables = [each for each in formats if each in ("csv", "jsonl")]
    return set(tables) if 2 * len(tables) >= len(formats) else set(formats) - set(tables)


@retried
def _starts_as_parquet(file: Shard) -> bool:
    with storage.open_bytes(file.url) as stream:
        return stream.read(4) == b"PAR1"


@retried
def _has_header(file: Shard, options: ReadOptions) -> bool:
    """Spreadsheets save tab-separated tables as .txt. Below the first line, commas are too likely to be prose."""
    with suppress(UnicodeError, InputError), open_text(file, options.encoding) as text:
        header = find_header(text, options)
        if header and (header.line == 0 or header.separator == "\t"):
            return folded(options.text_column[0]) in map(folded, header.names)
    return False


def _in_format(file: Shard, file_format: Format) -> Shard:
    if file_format == file.format:
        return file
    word_list = _word_list(file) if file_format in ("uci", "mtx") else None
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
