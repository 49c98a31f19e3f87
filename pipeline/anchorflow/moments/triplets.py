"""Write stored co-occurrences as Parquet rows of indices and a value, one file for each chunk."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel
from scipy.sparse import csr_array

from anchorflow.arrays import Array, Floats, Integers
from anchorflow.moments.cooccurrence import Cooccurrence, orderings
from anchorflow.moments.interface import Weighting
from anchorflow.moments.pmi import PMI_COLUMNS, Chances
from anchorflow.runtime import storage
from anchorflow.runtime.tasks import compute, shared, task

MANIFEST = "moments.json"
VOCABULARY = "vocabulary.parquet"
ENTRIES = "entries"
INDEX_COLUMNS = ("i", "j", "k")


class Part(BaseModel):
    """A file of the entries whose first index is from `start` up to `stop`."""

    name: str
    start: int
    stop: int
    n_entries: int


class ExportManifest(BaseModel):
    """Written last, so an export without it is unfinished."""

    format: Literal[1] = 1
    order: int
    weighting: Weighting
    n_words: int
    n_documents: int
    min_count: int
    values: list[str]
    parts: list[Part]


@dataclass(frozen=True)
class Columns:
    """What each entry's row holds: a count, with PMI if there are `chances`; or a share, if there is a `total`."""

    order: int
    min_count: int
    chances: Chances | None
    total: float | None

    @property
    def value_names(self) -> list[str]:
        return ["probability"] if self.total is not None else ["count", *(PMI_COLUMNS if self.chances else ())]

    def of(self, chunk: csr_array, span: range) -> dict[str, Array]:
        indices = _coordinates(chunk, span, self.order)
        if self.total is not None:
            values = [chunk.data / np.float64(self.total)]
        else:
            kept = chunk.data >= self.min_count
            indices, counts = [index[kept] for index in indices], chunk.data[kept]
            scores = self.chances.pmi(indices[0], indices[1], counts) if self.chances else []
            values = [counts.astype(np.int64), *scores]
        return dict(zip([*INDEX_COLUMNS[: self.order], *self.value_names], [*indices, *values], strict=True))


def total_weight(stored: Cooccurrence, order: int) -> float:
    """The sum of the whole matrix or symmetric tensor."""
    return float(sum(compute([task(_chunk_weight, chunk, span, order) for span, chunk in stored])))


def write_entries(stored: Cooccurrence, columns: Columns, folder: str, before_each: Callable[[], None]) -> list[Part]:
    held = shared(columns)
    writes = [
        task(_write_part, chunk, span, held, folder, f"{ENTRIES}/part-{number:05d}.parquet", before_each)
        for number, (span, chunk) in enumerate(stored)
    ]
    parts: list[Part] = compute(writes)
    return parts


def write_table(url: str, columns: Mapping[str, object]) -> None:
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table(dict(columns)), sink, compression="zstd", use_dictionary=[*INDEX_COLUMNS, "count"])
    storage.write_bytes(url, sink.getvalue())


def _write_part(
    chunk: csr_array, span: range, columns: Columns, folder: str, name: str, before: Callable[[], None]
) -> Part:
    table = columns.of(chunk, span)
    before()
    write_table(storage.join(folder, name), table)
    return Part(name=name, start=span.start, stop=span.stop, n_entries=len(table["i"]))


def _coordinates(chunk: csr_array, span: range, order: int) -> list[Integers]:
    first = np.repeat(np.arange(span.start, span.stop), np.diff(chunk.indptr))
    others = [chunk.indices] if order == 2 else np.divmod(chunk.indices, math.isqrt(chunk.shape[1]))
    return [index.astype(np.int64) for index in (first, *others)]


def _chunk_weight(chunk: csr_array, span: range, order: int) -> float:
    values: Floats = chunk.data if order == 2 else chunk.data * orderings(*_coordinates(chunk, span, order))
    return float(values.sum(dtype=np.float64))
