"""Write a stored matrix or tensor as Parquet, one file for each chunk, and open those files as such an array again."""

import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from os import PathLike
from typing import Literal, NamedTuple

import dask.array as da
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel, ValidationError
from scipy.sparse import csr_array
from sparse import COO

from anchorflow.arrays import Array, Floats, Integers
from anchorflow.errors import InputError
from anchorflow.moments.interface import Weighting
from anchorflow.moments.stored import orderings, row_chunks, sparse_array
from anchorflow.runtime import storage
from anchorflow.runtime.secrets import redact
from anchorflow.runtime.sharded import ShardedMatrix
from anchorflow.runtime.tasks import compute, shared, task

MANIFEST = "moments.json"
VOCABULARY = "vocabulary.parquet"
ENTRIES = "entries"
INDEX_COLUMNS = ("i", "j", "k")


class ChunkFile(BaseModel):
    """A file of the entries whose first index is from `start` up to `stop`."""

    name: str
    start: int
    stop: int
    n_entries: int


class ExportManifest(BaseModel):
    """It is written last, so an export without it is unfinished."""

    format: Literal[1] = 1
    order: int
    weighting: Weighting
    n_words: int
    n_documents: int
    min_count: int
    values: list[str]
    parts: list[ChunkFile]


@dataclass(frozen=True)
class Pmi:
    """Pointwise mutual information. Events are documents under presence, and ordered pairs of tokens under counts."""

    by_word: Floats
    """The events that hold each word, or that start with it."""
    n_events: float

    @classmethod
    def of(cls, matrix: ShardedMatrix, weighting: Weighting, frequency: Integers, n_documents: int) -> "Pmi":
        if weighting == "presence":
            return cls(frequency.astype(np.float64), n_documents)
        by_word = compute(matrix.sum(_pairs_by_word))
        return cls(by_word, by_word.sum())

    def scores(self, first: Integers, second: Integers, counts: Floats) -> list[Floats]:
        """Plain, positive and normalized PMI, in natural logarithms, of pairs that were seen."""
        plain = np.log(counts * self.n_events / (self.by_word[first] * self.by_word[second]))
        surprise = np.log(self.n_events / counts)
        # A pair that is in every event has 0/0, whose limit is 1.
        normalized = np.divide(plain, surprise, out=np.ones_like(plain), where=surprise > 0)
        return [plain, np.maximum(plain, 0), normalized]


@dataclass(frozen=True)
class EntryValues:
    """What is written for each entry: its count, with `pmi` if given, or else its share of a given `total`."""

    min_count: int
    pmi: Pmi | None
    total: float | None

    @property
    def names(self) -> list[str]:
        return ["probability"] if self.total is not None else ["count", *(("pmi", "ppmi", "npmi") if self.pmi else ())]

    def table(self, chunk: COO, first_word: int) -> dict[str, Array]:
        if self.total is not None:
            indices, values = _indices(chunk, first_word), [chunk.data / np.float64(self.total)]
        else:
            kept = chunk.data >= self.min_count if self.min_count > 1 else slice(None)
            indices, counts = _indices(chunk, first_word, kept), chunk.data[kept]
            values = [counts.astype(np.int64), *(self.pmi.scores(indices[0], indices[1], counts) if self.pmi else ())]
        return dict(zip([*INDEX_COLUMNS[: chunk.ndim], *self.names], [*indices, *values], strict=True))


def total_weight(stored: da.Array) -> float:
    """The sum of the whole matrix or symmetric tensor."""
    return float(sum(compute([task(_chunk_weight, chunk, rows.start) for rows, chunk in row_chunks(stored)])))


def write_entries(
    stored: da.Array, values: EntryValues, folder: str, before_each: Callable[[], None]
) -> list[ChunkFile]:
    held = shared(values)
    writes = [
        task(_write_chunk, chunk, rows, held, folder, f"{ENTRIES}/part-{number:05d}.parquet", before_each)
        for number, (rows, chunk) in enumerate(row_chunks(stored))
    ]
    files: list[ChunkFile] = compute(writes)
    return files


def write_table(url: str, columns: Mapping[str, object]) -> None:
    sink = pa.BufferOutputStream()
    # Indices rise in small steps and counts are small, so differences are quicker to write than a dictionary.
    encodings = {name: "DELTA_BINARY_PACKED" for name in (*INDEX_COLUMNS, "count") if name in columns}
    pq.write_table(pa.table(dict(columns)), sink, compression="zstd", use_dictionary=False, column_encoding=encodings)
    storage.write_bytes(url, sink.getvalue())


def _pairs_by_word(block: csr_array) -> Floats:
    pairs: Floats = (block.sum(axis=1, dtype=np.float64) - 1) @ block
    return pairs


def _indices(chunk: COO, first_word: int, kept: Array | slice = slice(None)) -> list[Integers]:
    indices = [coordinates[kept].astype(np.int64) for coordinates in chunk.coords]
    indices[0] += first_word
    return indices


def _chunk_weight(chunk: COO, first_word: int) -> float:
    values: Floats = chunk.data if chunk.ndim == 2 else chunk.data * orderings(*_indices(chunk, first_word))
    return float(values.sum(dtype=np.float64))


def _write_chunk(
    chunk: COO, rows: range, values: EntryValues, folder: str, name: str, before: Callable[[], None]
) -> ChunkFile:
    table = values.table(chunk, rows.start)
    before()
    write_table(storage.join(folder, name), table)
    return ChunkFile(name=name, start=rows.start, stop=rows.stop, n_entries=len(table["i"]))


class ExportedMoments(NamedTuple):
    array: da.Array
    """Words x words, or words x words x words, in chunks of rows. It is whole: symmetric entries are all there."""
    words: list[str]


def open_moments(folder: str | PathLike[str], value: str | None = None) -> ExportedMoments:
    """Open an export lazily. `value` is the column that fills the array, such as "pmi"; by default the first."""
    url = storage.absolute(str(folder))
    try:
        manifest = ExportManifest.model_validate_json(storage.read_bytes(storage.join(url, MANIFEST)))
    except (FileNotFoundError, NotADirectoryError, ValidationError):
        raise InputError(
            f"{redact(url)} has no valid {MANIFEST}, so it is not a finished export. "
            "Write one with `anchorflow moments`."
        ) from None
    value = value or manifest.values[0]
    if value not in manifest.values:
        raise InputError(f"{redact(url)} has no value {value!r}. Choose from: {', '.join(manifest.values)}.")
    held, ranges = shared(manifest), [range(file.start, file.stop) for file in manifest.parts]
    chunks = [task(_read_chunk, url, held, number, value) for number in range(len(ranges))]
    array = sparse_array(chunks, ranges, manifest.order, np.dtype(np.int64 if value == "count" else np.float64))
    return ExportedMoments(array, _read_table(storage.join(url, VOCABULARY), ["word"])["word"].to_pylist())


def _read_chunk(url: str, manifest: ExportManifest, number: int, value: str) -> COO:
    order, own = manifest.order, manifest.parts[number]

    def entries(file: ChunkFile) -> tuple[Integers, Array]:
        table = _read_table(storage.join(url, file.name), [*INDEX_COLUMNS[:order], value])
        return np.array([table[index].to_numpy() for index in INDEX_COLUMNS[:order]]), table[value].to_numpy().copy()

    if order == 2:
        coordinates, values = entries(own)
    else:
        # A triple is filed under its smallest word, so any earlier file may hold some of this chunk.
        found = [_reordered(*entries(file), own) for file in manifest.parts[: number + 1]]
        coordinates, values = (np.hstack(pieces) for pieces in zip(*found, strict=True))
    coordinates[0] -= own.start
    shape = (own.stop - own.start, *(manifest.n_words,) * (order - 1))
    return COO(coordinates, values, shape, has_duplicates=False, sorted=order == 2, prune=True)


def _reordered(triples: Integers, values: Array, file: ChunkFile) -> tuple[Integers, Array]:
    """Every distinct order of these sorted triples whose first word is in the file's range."""
    inside = (file.start <= triples) & (triples < file.stop)
    coordinates, repeated = [], []
    for order in itertools.permutations(range(3)):
        kept = inside[order[0]].copy()
        # Swapping two equal words gives nothing new.
        for earlier, later in itertools.combinations(order, 2):
            if earlier > later:
                kept &= triples[earlier] != triples[later]
        coordinates.append(triples[:, kept][list(order)])
        repeated.append(values[kept])
    return np.hstack(coordinates), np.hstack(repeated)


def _read_table(url: str, columns: list[str]) -> pa.Table:
    return pq.ParquetFile(pa.BufferReader(storage.read_buffer(url))).read(columns)
