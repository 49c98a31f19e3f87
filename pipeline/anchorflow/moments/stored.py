"""The moments from a stored co-occurrence matrix and tensor, whose cost of use does not grow with the documents."""

from functools import cached_property

import numpy as np
from dask.delayed import Delayed
from scipy.sparse import csr_array

from anchorflow.arrays import Floats
from anchorflow.kernels.products import times
from anchorflow.kernels.tensors import symmetrized
from anchorflow.moments.cooccurrence import Cooccurrence, Counting, count_cooccurrence, orderings
from anchorflow.moments.interface import Form
from anchorflow.moments.weights import Margins, require_tuples
from anchorflow.runtime.tasks import task, tree_sum

_FIX = "Use --moments factored, a smaller --max-words, or more workers."
_WORDS_AT_ONCE = 64


class StoredMoments(Margins):
    form: Form = "stored"

    @cached_property
    def pairs(self) -> Cooccurrence:
        return count_cooccurrence(self.matrix, Counting(2, self.weighting, by_length=True), _FIX)

    @cached_property
    def triples(self) -> Cooccurrence:
        return count_cooccurrence(self.matrix, Counting(3, self.weighting, by_length=True), _FIX)

    def times(self, thin: Delayed) -> Delayed:
        return task(_stack_rows, [task(times, chunk, thin) for chunk in self.pairs.chunks], self.total)

    def third(self, basis: Delayed) -> Delayed:
        parts = [task(_project_triples, chunk, span, basis) for span, chunk in self.triples]
        return task(_finish_third, tree_sum(parts))


def _stack_rows(parts: list[Floats], total: float) -> Floats:
    return np.vstack(parts) / np.float32(total)


def _project_triples(chunk: csr_array, span: range, basis: Floats) -> tuple[Floats, float]:
    """The chunk's part of the projection, before it is made symmetric, and its total weight."""
    projected, total = np.zeros((basis.shape[1],) * 3, np.float32), 0.0
    words = span.start + np.flatnonzero(np.diff(chunk.indptr))
    for start in range(0, len(words), _WORDS_AT_ONCE):
        run = words[start : start + _WORDS_AT_ONCE]
        slices, weights = zip(*(_project_slice(chunk, word - span.start, word, basis) for word in run), strict=True)
        projected += np.tensordot(basis[run], np.array(slices), (0, 0))
        total += sum(weights)
    return projected, total


def _project_slice(chunk: csr_array, row: int, word: int, basis: Floats) -> tuple[Floats, float]:
    entries = slice(chunk.indptr[row], chunk.indptr[row + 1])
    second, third = np.divmod(chunk.indices[entries], len(basis))
    values = chunk.data[entries] * orderings(word, second, third).astype(np.float32)
    starts = np.flatnonzero(np.diff(second, prepend=-1, append=-1))
    fibres = csr_array((values, third, starts), shape=(len(starts) - 1, len(basis)))
    return basis[second[starts[:-1]]].T @ (fibres @ basis), float(values.sum(dtype=np.float64))


def _finish_third(sums: tuple[Floats, float]) -> Floats:
    projected, total = sums
    require_tuples(total, 3)
    return symmetrized(projected) / np.float32(6 * total)
