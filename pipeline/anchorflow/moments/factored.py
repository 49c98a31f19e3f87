"""The moments as products taken straight from the count blocks, for any size of vocabulary."""

import numpy as np
from dask.delayed import Delayed
from scipy.sparse import csr_array

from anchorflow.arrays import Floats
from anchorflow.kernels.products import gram_times, times, transposed_times
from anchorflow.kernels.tensors import Cubes, Squares, symmetrized
from anchorflow.moments.interface import Moments, Weighting, document_weights, require_tuples, weighted
from anchorflow.runtime.tasks import compute, persist, shared, task, tree_sum

_WORDS_PER_TASK = 4096


class FactoredMoments(Moments):
    form = "factored"

    def times(self, thin: Delayed) -> Delayed:
        product = self.matrix.sum(_multiply_pairs, self.weighting, thin)
        return task(_finish_product, product, thin, shared(self.self_pairs), self.total)

    def third(self, basis: Delayed) -> Delayed:
        return task(symmetrized, tree_sum([task(_form_triples, terms) for terms in self.third_terms(basis)]))

    def third_terms(self, basis: Delayed) -> list[Delayed]:
        """The projected third moment as a sum that can be contracted without being formed.

        Each document adds the cube of its projection. That also counts triples which use a token twice or three
        times, and a term for each word takes those off again.
        """
        sums, tokens = self._repeat_sums(basis)
        starts = range(0, self.matrix.n_columns, _WORDS_PER_TASK)
        words = persist([task(_word_terms, basis, sums, slice(at, at + _WORDS_PER_TASK), tokens) for at in starts])
        return [*self.matrix.map(_document_terms, self.weighting, basis, tokens), *words]

    def _repeat_sums(self, basis: Delayed) -> tuple[Delayed, float]:
        sums = persist(self.matrix.sum(_sum_repeats, self.weighting, basis))
        tokens: float = compute(task(_count_tokens, sums))
        require_tuples(tokens, 3)
        return sums, tokens


def _multiply_pairs(block: csr_array, weighting: Weighting, thin: Floats) -> Floats:
    block = weighted(block, weighting)
    return gram_times(block, document_weights(block, 2), thin)


def _finish_product(product: Floats, thin: Floats, self_pairs: Floats, total: float) -> Floats:
    finished: Floats = product / np.float32(total) - self_pairs[:, None].astype(np.float32) * thin
    return finished


def _sum_repeats(block: csr_array, weighting: Weighting, basis: Floats) -> tuple[Floats, Floats]:
    """For each word, the weighted projections of its documents; then their weights, and its tokens in them."""
    block = weighted(block, weighting)
    weights = document_weights(block, 3)
    totals = transposed_times(block, np.column_stack([weights, weights > 0])).astype(np.float64)
    return gram_times(block, weights, basis), totals


def _count_tokens(sums: tuple[Floats, Floats]) -> float:
    return float(sums[1][:, 1].sum())


def _word_terms(basis: Floats, sums: tuple[Floats, Floats], words: slice, tokens: float) -> Squares:
    projections, totals = sums
    partners = (2 / 3 * totals[words, :1] * basis[words] - projections[words]) / tokens
    return Squares(basis[words].copy(), partners.astype(np.float32))


def _document_terms(block: csr_array, weighting: Weighting, basis: Floats, tokens: float) -> Cubes:
    block = weighted(block, weighting)
    return Cubes(times(block, basis), document_weights(block, 3) / np.float32(tokens))


def _form_triples(terms: Cubes | Squares) -> Floats:
    return terms.half_dense()
