"""A count matrix as the `Documents` that the methods take."""

import numpy as np

from anchorflow.estimators.matrices import as_block
from anchorflow.methods.sample import MatrixDocuments
from anchorflow.runtime.sharded import ShardedMatrix
from anchorflow.runtime.tasks import shared


def documents_of(counts, n_blocks: int = 1) -> MatrixDocuments:
    whole = as_block(counts)
    blocks = [shared(whole[rows]) for rows in np.array_split(np.arange(whole.shape[0]), n_blocks)]
    return MatrixDocuments(ShardedMatrix(blocks, *whole.shape, whole.nnz))
