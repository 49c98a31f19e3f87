"""Reduce the count blocks to a sparse co-occurrence matrix or tensor, in chunks that stay on the workers."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from dask.delayed import Delayed
from scipy.sparse import csr_array, vstack

from anchorflow.arrays import Floats, Integers
from anchorflow.kernels.pairs import pair_rows, triple_rows
from anchorflow.moments.interface import Weighting
from anchorflow.moments.weights import document_weights, weighted
from anchorflow.runtime.memory import cluster_bytes, require
from anchorflow.runtime.sharded import ShardedMatrix
from anchorflow.runtime.tasks import compute, evenly, persist, task

CHUNK_ENTRIES = 2_000_000
BATCH_ENTRIES = 4_000_000
_FEWEST_CHUNKS = 16
_SIZE_GRID_POINTS = 32


@dataclass(frozen=True)
class Counting:
    """What is counted: ordered pairs or triples of distinct tokens in one document."""

    order: int
    weighting: Weighting
    by_length: bool
    """Weigh documents as the moments do, in float32. Otherwise each tuple counts 1, exactly, in float64."""

    @property
    def entry_bytes(self) -> int:
        return (4 if self.by_length else 8) + (4 if self.order == 2 else 8)


@dataclass(frozen=True)
class Cooccurrence:
    """Each chunk is a `csr_array` with a row for each word of its span.

    A row of the matrix is whole. The tensor is symmetric, so its row i holds only i <= j <= k, at column j * words + k.
    """

    spans: list[range]
    chunks: list[Delayed]

    def __iter__(self) -> Iterator[tuple[range, Delayed]]:
        return zip(self.spans, self.chunks, strict=True)


def count_cooccurrence(matrix: ShardedMatrix, counting: Counting, fix: str) -> Cooccurrence:
    """Add one batch of documents at a time to every chunk. `fix` is the advice given if the result would not fit."""
    tuples = compute(matrix.sum(_tuples_by_word, counting.order))
    entries = _expected_entries(tuples, counting.order)
    shape = " x ".join([f"{matrix.n_columns:,}"] * counting.order)
    what = f"Storing up to {entries.sum():,.0f} co-occurrences of {shape} words"
    require(what, entries.sum() * counting.entry_bytes, cluster_bytes(), fix)

    spans = _cut(np.maximum(entries / CHUNK_ENTRIES, tuples * _FEWEST_CHUNKS / max(tuples.sum(), 1)))
    chunks: list[Delayed] = []
    for blocks in evenly(matrix.blocks, matrix.n_entries // BATCH_ENTRIES + 1):
        batch = task(_index_batch, list(blocks), counting)
        earlier = itertools.zip_longest(spans, chunks)
        chunks = persist([task(reduce_cooccurrence, chunk, batch, span, counting) for span, chunk in earlier])
    return Cooccurrence(spans, chunks)


def orderings(first: Integers | int, second: Integers, third: Integers) -> Integers:
    """How many entries of the symmetric tensor each sorted triple stands for."""
    return np.array([6, 3, 1])[np.equal(first, second).astype(np.intp) + np.equal(second, third)]


def _tuples_by_word(block: csr_array, order: int) -> Floats:
    """For each word, the most entries that the block can add to its row."""
    lengths = np.diff(block.indptr)
    if order == 2:
        return np.bincount(block.indices, np.repeat(lengths, lengths), block.shape[1]).astype(np.float64)
    later = np.repeat(block.indptr[1:], lengths) - np.arange(block.nnz, dtype=np.float64)
    return np.bincount(block.sorted_indices().indices, later * (later + 1) / 2, block.shape[1]).astype(np.float64)


def _expected_entries(tuples: Floats, order: int) -> Floats:
    """Each row's size, erring high: for pairs it supposes that words are independent; for triples it is a bound."""
    if order == 3:
        later_words = np.arange(len(tuples), 0, -1, dtype=np.float64)
        bound: Floats = np.minimum(tuples, later_words * (later_words + 1) / 2)
        return bound
    shares = tuples / max(tuples.sum(), 1)
    grid = np.geomspace(1, tuples.max() + 2, _SIZE_GRID_POINTS)
    expected: Floats = np.interp(tuples, grid, [-np.expm1(-draws * shares).sum() for draws in grid], left=0)
    return expected


def _cut(loads: Floats) -> list[range]:
    """Runs of words whose loads add up to about 1."""
    edges = np.flatnonzero(np.diff(np.cumsum(loads).astype(np.int64))) + 1
    return [range(start, stop) for start, stop in itertools.pairwise([0, *edges.tolist(), len(loads)])]


def _index_batch(blocks: list[csr_array], counting: Counting) -> tuple[csr_array, csr_array, Floats]:
    counts = weighted(vstack(blocks, format="csr"), counting.weighting)
    weights = document_weights(counts, counting.order) if counting.by_length else np.ones(counts.shape[0])
    return counts, counts.T.tocsr(), weights.astype(np.float64)


def reduce_cooccurrence(
    chunk: csr_array | None, batch: tuple[csr_array, csr_array, Floats], span: range, counting: Counting
) -> csr_array:
    added = pair_rows(*batch, span) if counting.order == 2 else triple_rows(*batch, span)
    if counting.by_length:
        added.data = added.data.astype(np.float32)
    return added if chunk is None else chunk + added
