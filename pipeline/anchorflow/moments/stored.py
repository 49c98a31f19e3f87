"""The stored moments: bags of counts are reduced to a Dask array of `sparse.COO` chunks, which stays on the workers.

The operations of `sparse` are slow and compile anew in each process. So the functions that are mapped over the chunks
read a chunk's coordinates and values themselves.
"""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import dask.array as da
import dask.bag as db
import numpy as np
from dask.delayed import Delayed
from scipy.sparse import csr_array, vstack
from sparse import COO

from anchorflow.arrays import Array, Floats, Integers
from anchorflow.errors import InputError
from anchorflow.kernels.pairs import pair_rows, triple_rows
from anchorflow.kernels.products import times
from anchorflow.kernels.tensors import symmetrized
from anchorflow.moments.interface import (
    Moments,
    Weighting,
    document_weights,
    expected_entries,
    require_tuples,
    weighted,
)
from anchorflow.runtime.memory import require_of_cluster
from anchorflow.runtime.sharded import ShardedMatrix
from anchorflow.runtime.tasks import add, compute, evenly, persist, task, tree_sum

CHUNK_ENTRIES = 2_000_000
BATCH_ENTRIES = 4_000_000
_FEWEST_CHUNKS = 16
# Every chunk reads every batch. Taking a few batches at a time keeps memory flat in the number of documents.
_BATCHES_AT_ONCE = 2
_WORDS_AT_ONCE = 64
_FIX = "Use --moments factored, a smaller --max-words, or more workers."

Batch = tuple[csr_array, csr_array, Floats]
"""Some documents' counts, the same by word, and each document's weight."""


class StoredMoments(Moments):
    """Once the matrix or tensor is counted, the cost of a product does not grow with the documents."""

    form = "stored"

    @cached_property
    def conditional(self) -> da.Array:
        """Q with its rows normalized: row i is the distribution of the words that occur with word i."""
        pairs = count_cooccurrence(self.matrix, Counting(2, self.weighting, by_length=True), _FIX)
        sums = da.from_array(self.total * self.row_sums[:, None], (pairs.chunks[0], 1), name=False)
        return persisted(da.map_blocks(normalize_chunk, pairs, sums, meta=pairs._meta))

    @cached_property
    def triples(self) -> da.Array:
        return persisted(count_cooccurrence(self.matrix, Counting(3, self.weighting, by_length=True), _FIX))

    def times(self, thin: Delayed) -> Delayed:
        # The width of `thin` is not known until it is computed.
        chunks = (self.conditional.chunks[0], (np.nan,))
        product = self.conditional.map_blocks(multiply_chunk, thin, chunks=chunks, meta=np.empty((0, 0), np.float32))
        return task(_stack_rows, [chunk for _, chunk in row_chunks(product)], self.row_sums)

    def third(self, basis: Delayed) -> Delayed:
        projections = [task(project_chunk, chunk, rows.start, basis) for rows, chunk in row_chunks(self.triples)]
        return task(_finish_third, tree_sum(projections))


@dataclass(frozen=True)
class Counting:
    """What is counted: ordered pairs or triples of distinct tokens in one document."""

    order: int
    weighting: Weighting
    by_length: bool
    """Weigh documents as the moments do, in float32. Otherwise each tuple counts 1, exactly, in float64."""

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.float32 if self.by_length else np.float64)


def count_cooccurrence(matrix: ShardedMatrix, counting: Counting, fix: str) -> da.Array:
    """The matrix or tensor in chunks of rows, to be persisted. The tensor is symmetric, so it holds only i <= j <= k.

    `fix` is the advice given if the result would not fit.
    """
    order, n_words = counting.order, matrix.n_columns
    tuples = compute(matrix.sum(_tuples_by_word, order))
    entries = expected_entries(tuples, order)
    what = f"Storing up to {entries.sum():,.0f} co-occurrences of {' x '.join([f'{n_words:,}'] * order)} words"
    # An entry's place is one wide index while it is counted, and a narrow coordinate for each mode afterwards.
    place_bytes = max(4 * (order - 1), order * np.min_scalar_type(n_words).itemsize)
    require_of_cluster(what, entries.sum() * (place_bytes + counting.dtype.itemsize), fix)

    ranges = _cut(np.maximum(entries / CHUNK_ENTRIES, tuples * _FEWEST_CHUNKS / max(tuples.sum(), 1)))
    batches = evenly(matrix.blocks, matrix.n_entries // BATCH_ENTRIES + 1)
    sums: list[list[Delayed]] = [[] for _ in ranges]
    for start in range(0, len(batches), _BATCHES_AT_ONCE):
        indexed = [task(_index_batch, list(blocks), counting) for blocks in batches[start : start + _BATCHES_AT_ONCE]]
        # Counting is one group of tasks, which Dask spreads. As steps of many small bags they would share one worker.
        sums = [
            [_reduce([*earlier, *(task(count_rows, batch, rows, counting) for batch in indexed)])]
            for rows, earlier in zip(ranges, persist(sums), strict=True)
        ]
    chunks = [task(_finish_chunk, total, n_words, counting) for [total] in sums]
    return sparse_array(chunks, ranges, order, counting.dtype)


def sparse_array(chunks: Sequence[Delayed], ranges: Sequence[range], order: int, dtype: np.dtype) -> da.Array:
    """The square matrix or cubic tensor whose ranges of rows are these chunks."""
    meta = COO(np.empty((order, 0), np.intp), np.empty(0, dtype), (0,) * order, has_duplicates=False, sorted=True)
    others = (ranges[-1].stop,) * (order - 1)
    return da.concatenate(
        [da.from_delayed(chunk, (len(rows), *others), meta=meta) for chunk, rows in zip(chunks, ranges, strict=True)]
    )


def row_chunks(array: da.Array) -> list[tuple[range, Delayed]]:
    """Each chunk with its range of rows."""
    ranges = itertools.starmap(range, itertools.pairwise(itertools.accumulate(array.chunks[0], initial=0)))
    return list(zip(ranges, array.to_delayed(optimize_graph=False).ravel(), strict=True))


def persisted(array: da.Array) -> da.Array:
    """Persisting the array itself would fuse counting, reduction and normalization, and hide them in the stream."""
    chunks = persist([chunk for _, chunk in row_chunks(array)])
    graph = {chunk.key: chunk.dask[chunk.key] for chunk in chunks}
    return da.Array(graph, array.name, array.chunks, meta=array._meta)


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


def _cut(loads: Floats) -> list[range]:
    """Ranges of words whose loads add up to about 1."""
    edges = np.flatnonzero(np.diff(np.cumsum(loads).astype(np.int64))) + 1
    return [range(start, stop) for start, stop in itertools.pairwise([0, *edges.tolist(), len(loads)])]


def _index_batch(blocks: list[csr_array], counting: Counting) -> Batch:
    counts = weighted(vstack(blocks, format="csr"), counting.weighting)
    if not counting.by_length:
        _require_exact(counts.data, "One document repeats a word")
    weights = document_weights(counts, counting.order) if counting.by_length else np.ones(counts.shape[0])
    return counts, counts.T.tocsr(), weights.astype(np.float64)


def count_rows(batch: Batch, rows: range, counting: Counting) -> csr_array:
    """Sums are kept as SciPy matrices, which add quickly. A triple is at row i, column j * words + k."""
    return (pair_rows if counting.order == 2 else triple_rows)(*batch, rows, counting.dtype)


def _reduce(counts: list[Delayed]) -> Delayed:
    """Sum the counts of one range of rows, as a bag with a partition for each."""
    bag = db.from_delayed([task(list, (part,)) for part in counts])
    reduced = bag.reduction(_add_counts, _add_counts, name="reduce_cooccurrence")
    total: Delayed = reduced.to_delayed(optimize_graph=False)
    return total


def _add_counts(counts: Iterable[csr_array]) -> csr_array:
    return add(list(counts))


def _finish_chunk(counts: csr_array, n_words: int, counting: Counting) -> COO:
    if not counting.by_length:
        _require_exact(counts.data, f"A {'pair' if counting.order == 2 else 'triple'} of words occurs")
    coordinates = np.empty((counting.order, counts.nnz), np.min_scalar_type(n_words))
    coordinates[0] = np.repeat(np.arange(counts.shape[0], dtype=coordinates.dtype), np.diff(counts.indptr))
    coordinates[1:] = counts.indices if counting.order == 2 else np.divmod(counts.indices, n_words)
    shape = (counts.shape[0], *(n_words,) * (counting.order - 1))
    return COO(coordinates, counts.data, shape, has_duplicates=False, sorted=True)


def _require_exact(counts: Floats, what: str) -> None:
    """Counts only grow as they are summed, so a total that its type holds exactly was never rounded."""
    limit = 2 ** (np.finfo(counts.dtype).nmant + 1)
    if (most := counts.max(initial=0)) >= limit:
        raise InputError(
            f"{what} about {most:.2g} times, and counts are exact only below {limit:,}. "
            "Use --weighting presence or --probabilities, or split the longest documents."
        )


def _row_starts(chunk: COO) -> Array:
    return np.searchsorted(chunk.coords[0], np.arange(chunk.shape[0] + 1, dtype=chunk.coords.dtype))


def normalize_chunk(chunk: COO, row_sums: Floats) -> COO:
    divisors = np.repeat(row_sums.astype(np.float32), np.diff(_row_starts(chunk)))
    shares = np.divide(chunk.data, divisors, out=divisors)
    return COO(chunk.coords, shares, chunk.shape, has_duplicates=False, sorted=True)


def multiply_chunk(chunk: COO, thin: Floats) -> Floats:
    parts = chunk.data, chunk.coords[1].astype(np.int32), _row_starts(chunk).astype(np.int32)
    return times(csr_array(parts, shape=chunk.shape), thin)


def _stack_rows(products: list[Floats], row_sums: Floats) -> Floats:
    return np.vstack(products) * row_sums.astype(np.float32)[:, None]


def project_chunk(chunk: COO, first_word: int, basis: Floats) -> tuple[Floats, float]:
    """The chunk's share of the projected tensor, before it is made symmetric, and its total weight."""
    projected, total = np.zeros((basis.shape[1],) * 3, np.float32), 0.0
    starts = _row_starts(chunk)
    filled = np.flatnonzero(np.diff(starts))
    for at in range(0, len(filled), _WORDS_AT_ONCE):
        rows = filled[at : at + _WORDS_AT_ONCE]
        slices = [_project_slice(chunk, slice(*starts[row : row + 2]), first_word + row, basis) for row in rows]
        projected += np.tensordot(basis[first_word + rows], np.array([matrix for matrix, _ in slices]), (0, 0))
        total += sum(weight for _, weight in slices)
    return projected, total


def _project_slice(chunk: COO, entries: slice, word: int, basis: Floats) -> tuple[Floats, float]:
    second, third = chunk.coords[1:, entries].astype(np.intp)
    values = chunk.data[entries] * orderings(word, second, third).astype(np.float32)
    starts = np.flatnonzero(np.diff(second, prepend=-1, append=-1))
    fibres = csr_array((values, third, starts), shape=(len(starts) - 1, len(basis)))
    return basis[second[starts[:-1]]].T @ (fibres @ basis), float(values.sum(dtype=np.float64))


def _finish_third(sums: tuple[Floats, float]) -> Floats:
    projected, total = sums
    require_tuples(total, 3)
    return symmetrized(projected) / np.float32(6 * total)
