"""Topics by nonnegative matrix factorization of the counts, weighted by tf-idf."""

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from anchorflow.arrays import Floats, Integers
from anchorflow.methods.factorization.losses import Loss, choose_loss
from anchorflow.methods.factorization.solve import factorize
from anchorflow.methods.options import MethodOptions
from anchorflow.methods.topics import Topics, dirichlet_prior
from anchorflow.runtime.sharded import ShardedMatrix
from anchorflow.runtime.tasks import compute, shared

# NMF leaves most weights at exactly zero, where one stray word would rule a topic out of a document.
_BACKGROUND_SHARE = 0.01
# The topics' shares and correlations are averages, for which this many documents are plenty.
_MIX_DOCUMENTS = 20_000


def nmf_topics(matrix: ShardedMatrix, n_topics: int, options: MethodOptions) -> Topics:
    loss = choose_loss(options.loss, options.solver)
    document_frequency, n_documents = compute(matrix.sum(_document_frequency))
    if options.tfidf:
        rarity = 1 + np.log((1 + n_documents) / (1 + document_frequency))
        matrix = replace(matrix, blocks=matrix.map(_tfidf, shared(rarity.astype(np.float32)))).persisted()
    components = factorize(matrix, n_topics, loss, options.seed).components

    totals = components.sum(axis=1)
    stride = max(1, n_documents // _MIX_DOCUMENTS)
    moments = compute(matrix.sum(_mix_products, loss, shared(components.T), totals, stride)) + 1e-6 * np.eye(n_topics)
    moments /= moments.sum()
    background = document_frequency / document_frequency.sum()
    words = components / np.maximum(totals, 1e-30)[:, None] + _BACKGROUND_SHARE * background
    words /= words.sum(axis=1, keepdims=True)
    return Topics(words.astype(np.float32), dirichlet_prior(moments), moments, np.full(n_topics, -1))


def _document_frequency(block: csr_array) -> tuple[Integers, int]:
    return np.bincount(block.indices, minlength=block.shape[1]), block.shape[0]


def _tfidf(block: csr_array, rarity: Floats) -> csr_array:
    """Counts times idf, with each document scaled to unit length."""
    values = block.data * rarity[block.indices]
    squares = csr_array((values**2, block.indices, block.indptr), shape=block.shape)
    values /= np.repeat(np.sqrt(squares.sum(axis=1)), np.diff(block.indptr))
    return csr_array((values, block.indices, block.indptr), shape=block.shape)


def _mix_products(block: csr_array, loss: Loss, basis: Floats, totals: Floats, stride: int) -> Floats:
    masses = loss.best_rows(block[::stride], basis) * totals
    mixes = masses / np.maximum(masses.sum(axis=1, keepdims=True), 1e-30)
    products: Floats = mixes.T @ mixes
    return products
