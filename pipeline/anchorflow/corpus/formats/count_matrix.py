"""Corpora that are already counted: UCI bag-of-words and Matrix Market. Each row becomes a list of tokens."""

import itertools
from collections.abc import Iterator
from typing import IO

import numpy as np
import pyarrow as pa
import scipy.io
from scipy import sparse

from anchorflow.corpus.columns import TEXT
from anchorflow.corpus.limits import check_document_size
from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.shards import Shard, chunks_of_lines, open_text, reading
from anchorflow.errors import InputError
from anchorflow.runtime import memory
from anchorflow.runtime.scratch import scratch_file

BATCH_TOKENS = 2**18
BYTES_PER_ENTRY = 48


def read_counts(shard: Shard, options: ReadOptions) -> Iterator[pa.RecordBatch]:
    """Ids are the file's own document numbers, from 1."""
    counts, words = _named(_load(shard, options.encoding), shard, options.encoding)
    lengths = counts.sum(axis=1)
    check_document_size(8 * lengths.max(initial=0))
    cuts = np.flatnonzero(np.diff(np.cumsum(lengths + 1) // BATCH_TOKENS)) + 1
    for start, stop in itertools.pairwise([0, *cuts, len(lengths)]):
        rows = counts[start:stop]
        tokens = words.take(np.repeat(rows.indices, rows.data.astype(np.int64)))
        offsets = np.append(0, np.cumsum(lengths[start:stop])).astype(np.int64)
        yield pa.record_batch(
            {"id": np.arange(start, stop) + 1, "text": pa.LargeListArray.from_arrays(offsets, tokens)}
        )


def _load(shard: Shard, encoding: str) -> sparse.csr_array:
    with scratch_file() as (copy, path):
        with open_text(shard, encoding) as text:
            if shard.format == "uci":
                copy.write(_matrix_market_header(text).encode())
            copy.writelines(chunk.encode() for chunk in chunks_of_lines(text))
        copy.flush()
        try:
            _check_size(*scipy.io.mminfo(path)[:3])
            counts = sparse.csr_array(scipy.io.mmread(path, spmatrix=False))
        except InputError:
            raise
        except (ValueError, OverflowError) as error:
            raise InputError(f"The matrix is malformed ({str(error).rstrip('.')}). Write it again.") from None
    whole = np.isreal(counts.data) & (counts.data.real >= 0) & (counts.data.real == np.floor(counts.data.real))
    if not whole.all():
        raise InputError(
            f"The matrix holds {counts.data[whole.argmin()]}, which is not a count. "
            "Give raw counts, or pass weights such as tf-idf to anchorflow.NMF."
        )
    return counts.astype(np.float64)


def _matrix_market_header(uci: IO[str]) -> str:
    """The two formats differ only in their headers."""
    sizes = [uci.readline(100).strip() for _ in range(3)]
    if not all(size.isdecimal() for size in sizes):
        raise InputError("A UCI file starts with three lines: its numbers of documents, words and entries. Add them.")
    return f"%%MatrixMarket matrix coordinate real general\n{' '.join(sizes)}\n"


def _check_size(n_rows: int, n_columns: int, n_entries: int) -> None:
    what = f"A matrix of {n_rows:,} by {n_columns:,} with {n_entries:,} entries"
    needed = BYTES_PER_ENTRY * (n_rows + n_columns + n_entries)
    memory.require(what, needed, memory.worker_bytes(), "Cut it into several files.")


def _named(counts: sparse.csr_array, shard: Shard, encoding: str) -> tuple[sparse.csr_array, pa.LargeStringArray]:
    """Documents as rows, and a word for each column: its number, if no word list stands beside the file."""
    if shard.word_list is None:
        return counts, pa.arange(1, counts.shape[1] + 1).cast(TEXT)
    with reading(shard.word_list), open_text(shard.word_list, encoding) as text:
        words = [line.strip() for line in text.read().rstrip().split("\n")]
    if len(words) not in counts.shape:
        raise InputError(
            f"The matrix is {counts.shape[0]:,} by {counts.shape[1]:,}, but {shard.word_list.name} has "
            f"{len(words):,} lines. Give it one word a line."
        )
    return counts if len(words) == counts.shape[1] else counts.T.tocsr(), pa.array(words, TEXT)
