"""How much each token and each document counts, and the margins that both forms of the moments share."""

import numpy as np
from scipy.sparse import csr_array

from anchorflow.arrays import Floats
from anchorflow.errors import InputError
from anchorflow.kernels.products import transposed_times
from anchorflow.moments.interface import Weighting
from anchorflow.runtime.sharded import ShardedMatrix
from anchorflow.runtime.tasks import compute


def weighted(block: csr_array, weighting: Weighting) -> csr_array:
    """The block as the moments see it."""
    if weighting == "counts":
        return block
    return csr_array((np.ones_like(block.data), block.indices, block.indptr), shape=block.shape)


def document_weights(block: csr_array, order: int) -> Floats:
    """1/(n - 1) for pairs and 1/((n - 1)(n - 2)) for triples, so that a document of length n weighs n in all."""
    lengths = block.sum(axis=1)
    tuples_per_token = lengths - 1 if order == 2 else (lengths - 1) * (lengths - 2)
    weights: Floats = np.divide(1, tuples_per_token, out=np.zeros(len(lengths), np.float32), where=lengths >= order)
    return weights


def require_tuples(total: float, order: int) -> None:
    if total == 0:
        count = "two" if order == 2 else "three"
        raise InputError(f"No document holds {count} vocabulary words, so none co-occur. Use longer documents.")


class Margins:
    """The sums of the second moment, from one pass over the counts."""

    def __init__(self, matrix: ShardedMatrix, weighting: Weighting) -> None:
        self.matrix = matrix
        self.weighting = weighting
        margins = compute(matrix.sum(_margins, weighting))
        self.total = float(margins[:, 0].sum())
        require_tuples(self.total, 2)
        self.row_sums: Floats = margins[:, 0] / self.total
        self.self_pairs: Floats = margins[:, 1] / self.total


def _margins(block: csr_array, weighting: Weighting) -> Floats:
    """Two columns: the row sums of the block's pairs, and the pairs of a token with itself."""
    block = weighted(block, weighting)
    weights = document_weights(block, 2)
    return transposed_times(block, np.column_stack([weights > 0, weights])).astype(np.float64)
