"""The separable start: find anchor columns, and write every other column as a nonnegative mix of them.

Topic anchors scale each word by its frequency. Here columns keep their sizes, because the loss does.
"""

import numpy as np
from dask.delayed import Delayed

from anchorflow.arrays import Floats
from anchorflow.kernels.simplex import furthest_rows, nonnegative_mixes
from anchorflow.methods.factorization.losses import Block, left_product, right_product
from anchorflow.moments.spectrum import Spectrum, leading_spectrum
from anchorflow.runtime.sharded import ShardedMatrix
from anchorflow.runtime.tasks import task

_PRODUCTS = 4
# Light columns are mostly noise once normalized, so only the heaviest compete to be anchors.
_CANDIDATES_PER_ANCHOR = 3


class _Gram:
    """X'X in the guise of a second moment that needs no scaling and has lost no diagonal."""

    def __init__(self, matrix: ShardedMatrix) -> None:
        self.matrix = matrix
        self.row_sums: Floats = np.ones(matrix.n_columns)
        self.self_pairs: Floats = np.zeros(matrix.n_columns)

    def times(self, thin: Delayed) -> Delayed:
        return self.matrix.sum(_gram_product, thin)


def separable_basis(matrix: ShardedMatrix, column_sums: Floats, rank: int, seed: int) -> Delayed:
    """Columns x rank, nonnegative, each of unit length."""
    spectrum = leading_spectrum(_Gram(matrix), min(rank, matrix.n_columns), seed, _PRODUCTS)
    return task(_mix_anchors, spectrum, column_sums, rank, seed)


def _gram_product(block: Block, thin: Floats) -> Floats:
    return left_product(block, right_product(block, thin)).astype(np.float32, copy=False)


def _mix_anchors(spectrum: Spectrum, column_sums: Floats, rank: int, seed: int) -> Floats:
    points = spectrum.vectors * np.sqrt(np.maximum(spectrum.values, 0))
    used = np.flatnonzero(column_sums)
    candidates = used[np.argsort(-np.square(points[used]).sum(axis=1), kind="stable")[: _CANDIDATES_PER_ANCHOR * rank]]
    normalized = points[candidates] / column_sums[candidates, None]
    anchors = candidates[furthest_rows(normalized, min(rank, len(candidates)))[0]]
    mixes = nonnegative_mixes(points, points[anchors])
    mixes[anchors] = np.eye(len(anchors))
    beyond_anchors = np.random.default_rng(seed).random((len(points), rank - len(anchors)))
    basis = np.hstack([mixes, beyond_anchors])
    unit: Floats = (basis / np.linalg.norm(basis, axis=0)).astype(np.float32)
    return unit
