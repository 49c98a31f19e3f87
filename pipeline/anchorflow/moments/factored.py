"""The moments as products taken straight from the count blocks, for any size of vocabulary."""

import numpy as np
from dask.delayed import Delayed
from scipy.sparse import csr_array

from anchorflow.arrays import Floats
from anchorflow.errors import InputError
from anchorflow.kernels.products import gram_times, transposed_times
from anchorflow.moments.interface import Form, Weighting
from anchorflow.runtime.sharded import ShardedMatrix
from anchorflow.runtime.tasks import compute, shared, task


def weighted(block: csr_array, weighting: Weighting) -> csr_array:
    """The block as the moments see it."""
    if weighting == "counts":
        return block
    return csr_array((np.ones_like(block.data), block.indices, block.indptr), shape=block.shape)


def pair_weights(lengths: Floats) -> Floats:
    """1/(n - 1) for a document of length n, whose n(n - 1) pairs then weigh n together."""
    return np.divide(1, lengths - 1, out=np.zeros(len(lengths), np.float32), where=lengths >= 2)


def _margins(block: csr_array, weighting: Weighting) -> Floats:
    """Two columns: the row sums of the block's pairs, and the pairs of a token with itself."""
    block = weighted(block, weighting)
    weights = pair_weights(block.sum(axis=1))
    return transposed_times(block, np.column_stack([weights > 0, weights])).astype(np.float64)


def _multiply_pairs(block: csr_array, weighting: Weighting, thin: Floats) -> Floats:
    block = weighted(block, weighting)
    return gram_times(block, pair_weights(block.sum(axis=1)), thin)


def _finish_product(product: Floats, thin: Floats, self_pairs: Floats, total: float) -> Floats:
    finished: Floats = product / np.float32(total) - self_pairs[:, None].astype(np.float32) * thin
    return finished


class FactoredMoments:
    form: Form = "factored"

    def __init__(self, matrix: ShardedMatrix, weighting: Weighting) -> None:
        self.matrix = matrix
        self.weighting = weighting
        margins = compute(matrix.sum(_margins, weighting))
        self.total = float(margins[:, 0].sum())
        if not self.total:
            raise InputError("No document holds two vocabulary words, so none co-occur. Use longer documents.")
        self.row_sums: Floats = margins[:, 0] / self.total
        self.self_pairs: Floats = margins[:, 1] / self.total

    def times(self, thin: Delayed) -> Delayed:
        product = self.matrix.sum(_multiply_pairs, self.weighting, thin)
        return task(_finish_product, product, thin, shared(self.self_pairs), self.total)
