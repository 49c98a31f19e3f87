"""Open an export of the `moments` job as a Dask array of `sparse.COO`."""

import itertools
from os import PathLike
from typing import NamedTuple

import dask.array as da
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import sparse
from pydantic import ValidationError

from anchorflow.arrays import Array, Integers
from anchorflow.errors import InputError
from anchorflow.moments.triplets import INDEX_COLUMNS, MANIFEST, VOCABULARY, ExportManifest, Part
from anchorflow.runtime import storage
from anchorflow.runtime.secrets import redact


class ExportedMoments(NamedTuple):
    array: da.Array
    """Words x words, or words x words x words, in chunks of rows. It is whole: symmetric entries are all there."""
    words: list[str]


def open_moments(folder: str | PathLike[str], value: str | None = None) -> ExportedMoments:
    """Open an export lazily. `value` is the column that fills the array, such as "pmi"; by default the first."""
    url = storage.absolute(str(folder))
    manifest = _read_manifest(url)
    value = value or manifest.values[0]
    if value not in manifest.values:
        raise InputError(f"{redact(url)} has no value {value!r}. Choose from: {', '.join(manifest.values)}.")
    others = (manifest.n_words,) * (manifest.order - 1)
    meta = sparse.COO(np.zeros((0,) * manifest.order, np.int64 if value == "count" else np.float64))
    chunks = (tuple(part.stop - part.start for part in manifest.parts), *others)
    array = da.map_blocks(_ChunkReader(url, manifest, value), chunks=chunks, meta=meta, token="moments")
    return ExportedMoments(array, _read_table(storage.join(url, VOCABULARY), ["word"])["word"].to_pylist())


class _ChunkReader(NamedTuple):
    url: str
    manifest: ExportManifest
    value: str

    def __call__(self, block_id: tuple[int, ...]) -> sparse.COO:
        order, parts = self.manifest.order, self.manifest.parts
        part = parts[block_id[0]]
        if order == 2:
            coordinates, values = self._entries(part)
        else:
            # A triple is filed under its smallest word, so any earlier part may hold some of this chunk.
            found = [_reordered(*self._entries(source), part) for source in parts[: block_id[0] + 1]]
            coordinates, values = (np.hstack(pieces) for pieces in zip(*found, strict=True))
        coordinates[0] -= part.start
        shape = (part.stop - part.start, *(self.manifest.n_words,) * (order - 1))
        return sparse.COO(coordinates, values, shape, has_duplicates=False, sorted=order == 2, prune=True)

    def _entries(self, part: Part) -> tuple[Integers, Array]:
        indices = INDEX_COLUMNS[: self.manifest.order]
        table = _read_table(storage.join(self.url, part.name), [*indices, self.value])
        return np.array([table[index].to_numpy() for index in indices]), table[self.value].to_numpy().copy()


def _reordered(triples: Integers, values: Array, part: Part) -> tuple[Integers, Array]:
    """Every distinct order of these sorted triples whose first word is in the part."""
    inside = (part.start <= triples) & (triples < part.stop)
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


def _read_manifest(url: str) -> ExportManifest:
    try:
        return ExportManifest.model_validate_json(storage.read_bytes(storage.join(url, MANIFEST)))
    except (FileNotFoundError, NotADirectoryError, ValidationError):
        raise InputError(
            f"{redact(url)} has no valid {MANIFEST}, so it is not a finished export. "
            "Write one with `anchorflow moments`."
        ) from None


def _read_table(url: str, columns: list[str]) -> pa.Table:
    return pq.ParquetFile(pa.BufferReader(storage.read_buffer(url))).read(columns)
