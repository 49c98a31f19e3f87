"""Which files of a listing are the corpus, and in what format."""

import io
import re
from contextlib import suppress

import pyarrow as pa

from anchorflow.corpus.columns import folded
from anchorflow.corpus.formats.delimited import find_header
from anchorflow.corpus.formats.plain_text import is_mail
from anchorflow.corpus.formats.tables import LINES_TO_FIND_HEADER, wanted_names
from anchorflow.corpus.options import FORMATS, ReadOptions
from anchorflow.corpus.reading.selection import Selection
from anchorflow.corpus.reading.slices import shard_batches
from anchorflow.corpus.shards import CODECS, Shard, describe, open_decompressed, open_shard, reading
from anchorflow.errors import InputError
from anchorflow.runtime import storage
from anchorflow.runtime.progress import note
from anchorflow.runtime.retries import retried

START_BYTES = 2**18
LARGEST_SIDE_FILE = 16 * 2**20

_JSON_RECORD = re.compile(r"""\s*\[?\s*\{\s*"[^"\n]+"\s*:""")
_ABOUT_THE_DATA = re.compile(r"(.*/)?(readme|licen[cs]e)(\.\w+)?", re.IGNORECASE)
_FORMAT_BY_NAME = re.compile(
    "|".join(f"(?P<{name}>{each.file_names})" for name, each in FORMATS.items()), re.IGNORECASE
)


def choose_shards(files: list[Shard], options: ReadOptions, alone: bool) -> list[Shard]:
    """`alone` says that the user named one file. Files that are passed over are named in a note."""
    files = files if alone else [file for file in files if not _ABOUT_THE_DATA.fullmatch(file.name)]
    formats = _formats(files, options, alone)
    wanted = _main_formats(list(formats.values()))
    shards = [_in_format(file, formats[file.name]) for file in files if formats.get(file.name) in wanted]
    used = {file.url for shard in shards for file in (shard, shard.word_list) if file}
    if shards and (others := [file for file in files if file.url not in used]):
        _refuse_rival_tables(
            shards, [_in_format(file, formats[file.name]) for file in others if file.name in formats], options
        )
        names = ", ".join(file.name for file in others[:3])
        note(f"Not read, because their format differs from the shards' ({len(others):,}): {names}")
    return [shard.model_copy(update={"is_whole_corpus": True}) for shard in shards] if alone else shards


def _formats(files: list[Shard], options: ReadOptions, alone: bool) -> dict[str, str]:
    formats = {file.name: found for file in files if (found := _format_by_name(file.name))}
    if chosen := options.input_format:
        fitting = [name for name, found in formats.items() if found == chosen.replace("lines", "text")]
        return dict.fromkeys(fitting or [file.name for file in files], chosen)
    # Hive, Impala and Athena write Parquet under names that do not say so.
    unsure = [file for file in files if file.name not in formats or "." not in file.name.rpartition("/")[2]]
    if unsure and _starts_as_parquet(max(unsure, key=lambda file: file.size)):
        formats |= dict.fromkeys((file.name for file in unsure), "parquet")
    # Exports and dumps are often named as plain text, or have a name that says nothing.
    vague = [file for file in files if formats.get(file.name) == "text" or (alone and file.name not in formats)]
    if vague and (alone or "text" in _main_formats(list(formats.values()))):
        largest = max(vague, key=lambda file: file.size)
        witnesses = {file.name: file for file in (largest, vague[len(vague) // 2]) if file.size}
        verdicts = {_format_by_content(file, options, alone) for file in witnesses.values()}
        if len(verdicts) == 1 and (shown := verdicts.pop()):
            formats |= dict.fromkeys((file.name for file in vague), shown)
        elif alone and formats:
            return dict.fromkeys(formats, "lines")
    return formats


def _format_by_name(name: str) -> str | None:
    match = _FORMAT_BY_NAME.fullmatch(_uncompressed(name.rpartition("/")[2]))
    return next((found for found in FORMATS if match and match[found]), None)


def _uncompressed(name: str) -> str:
    stem, _, suffix = name.rpartition(".")
    return stem if suffix.lower() in CODECS else name


def _main_formats(formats: list[str]) -> set[str]:
    """Folders of data also hold notes, labels and word lists, in plainer formats than the data's."""
    best = min((FORMATS[each].rank for each in formats), default=0)
    formats = [each for each in formats if FORMATS[each].rank == best or best > 1]
    tables = [each for each in formats if FORMATS[each].holds == "table"]
    if 2 * len(tables) < len(formats):
        return set(formats) - set(tables)
    best = min((FORMATS[each].rank for each in tables), default=0)
    return {each for each in tables if FORMATS[each].rank == best}


def _refuse_rival_tables(shards: list[Shard], others: list[Shard], options: ReadOptions) -> None:
    """One stray file must not push a corpus of another format aside. A side file or a shard's twin may be left out."""
    stems = {_uncompressed(shard.name).rpartition(".")[0] for shard in shards}
    rivals = [
        file for file in others if file.holds == "table" and _uncompressed(file.name).rpartition(".")[0] not in stems
    ]
    if options.input_format or shards[0].holds != "table" or 10 * _size(rivals) <= _size(shards):
        return
    if _has_text(rival := max(rivals, key=lambda file: file.size), options):
        raise InputError(
            f"The corpus holds documents in two formats: {shards[0].name} and {rival.name}. Move one kind away, or "
            f"choose with a glob or with --input-format {shards[0].format} or --input-format {rival.format}."
        )


def _size(files: list[Shard]) -> int:
    return sum(file.size for file in files)


@retried
def _has_text(file: Shard, options: ReadOptions) -> bool:
    with suppress(InputError), reading(file):
        if file.size > LARGEST_SIDE_FILE:
            return re.split(r"[.\[]", folded(options.text_column[0]))[0] in folded(
                _start(file).decode(options.encoding, "replace")
            )
        for batch in shard_batches(file, options):
            return bool(Selection(file, batch.schema, options).types().field("text").type != pa.null())
    return False


def _start(file: Shard) -> bytes:
    with open_decompressed(file) as stream:
        return stream.read(START_BYTES)


@retried
def _starts_as_parquet(file: Shard) -> bool:
    with open_shard(file) as stream:
        return stream.read(4) == b"PAR1"


@retried
def _format_by_content(file: Shard, options: ReadOptions, alone: bool) -> str | None:
    """None for plain text. What is wrong with a file is left for its reader to report."""
    with suppress(InputError), reading(file):
        start = _start(file)
        if is_mail(file, start):
            return "mbox" if start.startswith(b"From ") and b"\n\nFrom " in start.replace(b"\r", b"") else "text"
        text = start.decode(options.encoding, "replace").removeprefix("\ufeff")
        if _JSON_RECORD.match(text):
            return "jsonl"
        lines = io.StringIO(text, newline=None).readlines()[:LINES_TO_FIND_HEADER]
        header = find_header(lines, options)
        # Below the first line, commas are too likely to be prose.
        if header and (header.line == 0 or header.separator == "\t") and (alone or len(header.names) > 1):
            has_text = (
                not wanted_names(options)
                .difference([folded(options.id_column or "id")])
                .isdisjoint(map(folded, header.names))
            )
            # A table without the column that was named is still a table, whose columns the error will list.
            is_named = options.text_column != ("text",) or options.id_column
            is_tabular = header.separator == "\t" and all("\t" in line for line in lines[header.line : header.line + 3])
            return "csv" if has_text or (is_named and is_tabular) else None
    return None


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
