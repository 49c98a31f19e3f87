"""One file of a corpus: its identity, how it is opened, and how trouble with it is reported."""

import codecs
import hashlib
import importlib
import io
import re
import sys
import uuid
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime
from typing import IO, Any, cast
from urllib.parse import quote, unquote

import numpy as np
import pyarrow as pa
from fsspec.compression import compr
from pydantic import BaseModel, ConfigDict, field_serializer

from anchorflow.arrays import Integers
from anchorflow.corpus.limits import MOST_DOCUMENT_BYTES, check_document_size
from anchorflow.corpus.options import FORMATS
from anchorflow.errors import InputError, RunError, UnopenedError
from anchorflow.runtime import storage
from anchorflow.runtime.secrets import redact
from anchorflow.runtime.transfers import at_once, copies

CODECS = {"gz": "gzip", "bz2": "bz2", "zst": "zstd", "zstd": "zstd", "lz4": "lz4", "xz": "xz"}
CHUNK_CHARACTERS = 2**20
SMALL_BYTES = 8 * 2**20
"""A distant file up to this size is fetched whole, since a few more requests would take as long. Larger ones stream."""
HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_ASCII = re.compile(r"[\x00-\x7f]+")
# What stores call a file's version, the most telling first.
_VERSION_KEYS = ("ETag", "etag", "mtime", "LastModified", "last_modified", "Last-Modified", "modify", "created")


class Stored(BaseModel):
    """Describes a part of a corpus, and goes into a run's files as JSON."""

    model_config = ConfigDict(frozen=True, defer_build=True, ser_json_bytes="base64", val_json_bytes="base64")


class Shard(Stored):
    url: str
    name: str
    """The path below the corpus's root."""
    size: int
    version: str
    """The ETag or modification time."""
    format: str = "parquet"
    word_list: "Shard | None" = None
    """The file that names the columns of a count matrix."""
    partition_values: tuple[tuple[str, str | None], ...] | None = None
    """Columns that a table's log gives to every row of the file. Without them, its Hive folders do."""
    deleted: bytes = b""
    """The positions of the rows to leave out, from `pack_rows`."""
    pinned: bool = False
    """Whether the file belongs to a table's snapshot, and so never changes."""
    columns: bytes = b""
    """For a file of a lake table, the table's columns: see `lakes.data_files`."""
    is_whole_corpus: bool = False
    """Whether the user named this one file."""

    @property
    def holds(self) -> str:
        return FORMATS[self.format].holds

    @property
    def deleted_rows(self) -> Integers:
        return np.cumsum(np.frombuffer(self.deleted and zlib.decompress(self.deleted), "<i8"))

    @property
    def fingerprint(self) -> str:
        word_list = self.word_list and self.word_list.fingerprint
        of_table = filter(None, [self.partition_values, self.deleted])
        return fingerprint_of(redact(self.url), self.name, self.size, self.version, self.format, word_list, *of_table)

    @property
    def partition(self) -> str:
        """Its Hive folders, such as `year=2020/month=1`, or ""."""
        if self.partition_values is not None:
            return "/".join(hive_folder(column, value) for column, value in self.partition_values)
        return "/".join(folder for folder in self.name.split("/")[:-1] if "=" in folder)

    @property
    def partition_columns(self) -> tuple[str, ...]:
        return tuple(unquote(folder.partition("=")[0]) for folder in self.partition.split("/") if folder)

    @property
    def path_values(self) -> dict[str, str | None]:
        """The columns that its partition and folder give to every row."""
        pairs = (folder.split("=", 1) for folder in self.partition.split("/") if folder)
        values = {unquote(column): None if value == HIVE_NULL else unquote(value) for column, value in pairs}
        return {"folder": self.name.rpartition("/")[0]} | values if self.holds == "document" else values

    @field_serializer("url", when_used="json")
    def _without_credentials(self, url: str) -> str:
        return redact(url)


def hive_folder(column: str, value: str | None) -> str:
    """Only ASCII is escaped, because Spark decodes each escaped byte as a letter of its own."""
    escaped = (_ASCII.sub(lambda run: quote(run[0], safe=""), text) for text in (column, value or HIVE_NULL))
    return "=".join(escaped)


def pack_rows(positions: Integers) -> bytes:
    """Row positions in little room, since they travel with every slice of their shard."""
    gaps = np.diff(np.unique(positions), prepend=0).astype("<i8")
    return zlib.compress(gaps.tobytes()) if len(gaps) else b""


def fingerprint_of(*values: object) -> str:
    return hashlib.blake2b(repr(values).encode(), digest_size=16).hexdigest()


def describe(url: str, name: str, info: Mapping[str, Any]) -> Shard:
    """A shard from fsspec's description of a file."""
    size, version = info["size"] or 0, _version(info)
    if not version and url.startswith(("http://", "https://")):
        # The server will not say whether the file has changed, so each job takes it for new.
        return Shard(url=url, name=name, size=size, version=uuid.uuid4().hex, pinned=True)
    return Shard(url=url, name=name, size=size, version=version)


def _version(info: Mapping[str, Any]) -> str:
    version = next((info[key] for key in _VERSION_KEYS if info.get(key) not in (None, "")), "")
    # Some stores give a time as a number in listings, and as a date when asked about one file.
    return str(version.timestamp() if isinstance(version, datetime) else version)


def open_shard(shard: Shard) -> IO[bytes]:
    if _is_fetched_whole(shard):
        return cast(IO[bytes], pa.BufferReader(_fetch(shard)))
    return storage.open_bytes(shard.url, shard.size, shard.version)


def prefetch(shards: Iterable[Shard]) -> None:
    """Fetch the small distant shards together, before they are read one by one."""

    def fetch(shard: Shard) -> None:
        # The read that follows reports a missing file.
        with suppress(FileNotFoundError):
            _fetch(shard)

    small = list(filter(_is_fetched_whole, shards))
    if len(small) > 1 and copies.has_room(sum(shard.size for shard in small)):
        at_once(fetch, small)


def _is_fetched_whole(shard: Shard) -> bool:
    return shard.size <= SMALL_BYTES and "://" in shard.url and not storage.local_path(shard.url)


def _fetch(shard: Shard) -> bytes:
    def read() -> bytes:
        data = storage.read_bytes(shard.url)
        if not shard.pinned:
            _check_unchanged(shard)
        return data

    return copies.fetch((shard.url, shard.version), read)


@contextmanager
def open_decompressed(shard: Shard) -> Iterator[IO[bytes]]:
    codec = CODECS.get(shard.name.rpartition(".")[2].lower())
    path = storage.local_path(shard.url)
    with path.open("rb") if path else open_shard(shard) as stored:
        file: IO[bytes] = io.BufferedReader(stored, 2 * SMALL_BYTES) if isinstance(stored, io.RawIOBase) else stored
        if codec == "zstd":
            yield _zstd_stream(file)
        else:
            yield pa.CompressedInputStream(file, codec) if codec == "lz4" else compr[codec](file, mode="r")


def _zstd_stream(file: IO[bytes]) -> IO[bytes]:
    """Large dumps are packed with `--long=31`, whose window of 2 GiB a decoder must be told to allow."""
    zstd = importlib.import_module("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd")
    stream: IO[bytes] = zstd.open(file, options={zstd.DecompressionParameter.window_log_max: 31})
    return stream


@contextmanager
def open_text(shard: Shard, encoding: str) -> Iterator[IO[str]]:
    with open_decompressed(shard) as file:
        yield decoded(file, encoding)


def decoded(file: IO[bytes], encoding: str) -> IO[str]:
    """With every line end as \\n."""
    return io.TextIOWrapper(file, "utf-8-sig" if encoding == "utf-8" else encoding)


def utf8_chunks(shard: Shard, encoding: str) -> Iterator[bytes]:
    """The file in UTF-8 with every line end as \\n. What is UTF-8 already is not decoded, and so not checked."""
    with open_decompressed(shard) as file:
        if encoding != "utf-8":
            yield from (chunk.encode() for chunk in chunks_of_lines(decoded(file, encoding)))
            return
        chunk = file.read(CHUNK_CHARACTERS).removeprefix(codecs.BOM_UTF8)
        while chunk:
            yield chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in chunk else chunk
            split_end, chunk = chunk.endswith(b"\r"), file.read(CHUNK_CHARACTERS)
            chunk = chunk.removeprefix(b"\n") if split_end else chunk


def chunks_of_lines(file: IO[str]) -> Iterator[str]:
    """The rest of a file in chunks that end at line ends."""
    while chunk := file.read(CHUNK_CHARACTERS):
        yield chunk + next(lines_of(file), "")


def lines_of(file: IO[str]) -> Iterator[str]:
    """An endless line is refused before it fills memory."""
    while line := file.readline(MOST_DOCUMENT_BYTES + 1):
        check_document_size(len(line))
        yield line


@contextmanager
def reading(shard: Shard) -> Iterator[None]:
    """Put the shard's name on whatever is wrong with it, and make sure that it was still the file that was listed."""
    try:
        yield
    except Exception as error:
        complaint = _complaint(error, shard)
        if complaint is None:
            raise
        _check_unchanged(shard)
        kind = type(error) if isinstance(error, InputError) else InputError
        kind = UnopenedError if isinstance(error, PermissionError | FileNotFoundError) else kind
        raise kind(f"{redact(shard.url)}: {complaint}") from None
    if not shard.pinned and not _is_fetched_whole(shard):
        _check_unchanged(shard)


def _complaint(error: Exception, shard: Shard) -> str | None:
    """What to tell the user, or None if the fault is not the file's."""
    if isinstance(error, RunError | UnopenedError):
        return None
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, UnicodeError):
        return (
            f"The text does not decode ({error}). Name its encoding with --encoding: "
            "Windows programs mostly write cp1252 or utf-16."
        )
    if isinstance(error, PermissionError | FileNotFoundError):
        return f"Cannot open a file ({redact(str(error))}). Check that it exists, and its permissions."
    if _is_damage(error):
        return (
            f"The file is damaged or is not {shard.format} ({' '.join(str(error).split()).rstrip('.')!s:.200}). "
            "Replace it, or pass --skip-bad-shards."
        )
    return None


def may_be_damage(error: Exception) -> bool:
    """Whether reading a damaged or missing Parquet file could end in this error. A failing store's could not."""
    return _is_damage(error) or isinstance(error, ValueError | LookupError | FileNotFoundError)


def _is_damage(error: Exception) -> bool:
    # Arrow and bz2 report corrupt data as a bare OSError; a failing disk gives an error number.
    if type(error) is OSError:
        return error.errno is None and "Out of Memory" not in str(error)
    from_decompressor = type(error).__module__ in ("gzip", "zlib", "_lzma") or type(error).__name__ == "ZstdError"
    return from_decompressor or (isinstance(error, pa.ArrowException | EOFError) and not isinstance(error, MemoryError))


def _check_unchanged(shard: Shard) -> None:
    try:
        info = storage.info(shard.url)
    except FileNotFoundError:
        raise RunError(
            f"{redact(shard.url)} vanished during the run, or a worker cannot reach it. "
            "Run the job again, on files that every worker can read."
        ) from None
    # Some releases of adlfs quote an ETag when asked about one file, and not in a listing.
    is_same_version = shard.pinned or _version(info).strip('"') == shard.version.strip('"')
    # A table's file never changes, so one of another size is damaged.
    if not shard.columns and ((info["size"] or 0) != shard.size or not is_same_version):
        raise RunError(f"{redact(shard.url)} changed during the run. Run the job again once its writer has finished.")
