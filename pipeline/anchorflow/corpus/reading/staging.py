"""Parquet copies of what cannot be read in parallel where it lies: other formats, and huge row groups."""

import json
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq

from anchorflow.corpus.filters import columns_compared_with
from anchorflow.corpus.lakes.data_files import DataFile
from anchorflow.corpus.limits import PIECE_BYTES
from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.shards import Shard, fingerprint_of, open_shard
from anchorflow.runtime import storage

BATCH_BYTES = 4 * 2**20
MOST_BATCH_ROWS = 8192
READERS_VERSION = 3
"""Raised when a reader gives other rows for the same file, so that older copies are not reused."""
COMPRESSING_THREADS = 2
"""Enough to keep up with the one thread that parses a file."""


@contextmanager
def open_parquet(shard: Shard, staged_url: str | None = None, as_stored: bool = False) -> Iterator[pq.ParquetFile]:
    """The shard or a part of its copy. Pages are streamed, so a row group of any size takes little memory.

    Spark's INT96 dates are read as microseconds, since nanoseconds reach only from 1677 to 2262. A file of a lake
    table shows the table's columns, unless it is asked for `as_stored`.
    """
    reader = partial(DataFile, shard=shard) if shard.columns and not as_stored else pq.ParquetFile
    with pa.BufferReader(storage.read_buffer(staged_url, keep=True)) if staged_url else open_shard(shard) as file:
        yield reader(
            file,
            buffer_size=BATCH_BYTES,
            pre_buffer=False,
            page_checksum_verification=True,
            coerce_int96_timestamp_unit="us",
        )


def batch_rows(n_rows: int, n_bytes: int) -> int:
    return max(1, min(MOST_BATCH_ROWS, BATCH_BYTES * n_rows // max(n_bytes, 1)))


def staged_copy(shard: Shard, options: ReadOptions, staging_url: str) -> list[str] | None:
    """The URLs of the parts of the shard's copy, if a receipt shows that one was finished."""
    try:
        names = json.loads(bytes(storage.read_buffer(storage.join(staging_url, f"{_key(shard, options)}.json"))))
        return [storage.join(staging_url, name) for name in names]
    except (FileNotFoundError, ValueError):
        return None


def stage(shard: Shard, batches: Iterable[pa.RecordBatch], options: ReadOptions, staging_url: str) -> list[str]:
    """Write the shard's copy, in parts of a task's size, and return their URLs."""
    key, names = _key(shard, options), list[str]()
    for part in parquet_parts(batches, checksums=True):
        names.append(f"{key}.{len(names):05d}.parquet")
        storage.write_bytes(storage.join(staging_url, names[-1]), part, keep=True, durable=False)
    storage.write_bytes(storage.join(staging_url, f"{key}.json"), json.dumps(names).encode(), durable=False)
    return [storage.join(staging_url, name) for name in names]


def _key(shard: Shard, options: ReadOptions) -> str:
    read_as = options.text_column, options.id_column, options.encoding, options.items, shard.is_whole_corpus
    return fingerprint_of(READERS_VERSION, shard.fingerprint, read_as, columns_compared_with("NA", options.filter))


def parquet_parts(batches: Iterable[pa.RecordBatch], checksums: bool = False) -> Iterator[pa.Buffer]:
    """Unlike the pool's own `map`, this takes only a few parts ahead, so memory stays flat."""
    started: deque[Future[pa.Buffer]] = deque()
    with ThreadPoolExecutor(COMPRESSING_THREADS) as pool:
        for part in _in_parts(batches):
            if not started and part.nbytes < PIECE_BYTES:
                # A small file's only part is not worth a thread.
                yield as_parquet(part, checksums)
                continue
            started.append(pool.submit(as_parquet, part, checksums))
            if len(started) > COMPRESSING_THREADS:
                yield started.popleft().result()
        yield from (future.result() for future in started)


def _in_parts(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    waiting: list[pa.RecordBatch] = []
    n_bytes = 0
    for batch in filter(len, batches):
        waiting.append(batch)
        n_bytes += batch.nbytes
        if n_bytes >= PIECE_BYTES:
            yield pa.Table.from_batches(waiting)
            waiting, n_bytes = [], 0
    if waiting:
        yield pa.Table.from_batches(waiting)


def as_parquet(table: pa.Table, checksums: bool = False) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    # Without dictionaries the footer gives the text's true size; the rest is chosen for speed.
    pq.write_table(
        table, sink, compression="lz4", use_dictionary=False, write_statistics=False, write_page_checksum=checksums
    )
    return sink.getvalue()


def remove_other_copies(staging_url: str, names: Iterable[str], urls_in_use: Iterable[str]) -> None:
    """Of the named files, delete those of copies that none of these URLs belongs to."""
    keys = {url.rpartition("/")[2].partition(".")[0] for url in urls_in_use}
    unused = [storage.join(staging_url, name) for name in names if name.partition(".")[0] not in keys]
    # Receipts go first, so that a kill leaves none that vouches for missing parts.
    storage.remove_files(url for url in unused if url.endswith(".json"))
    storage.remove_files(url for url in unused if not url.endswith(".json"))
