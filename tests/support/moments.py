"""Co-occurrences by enumerating every tuple of token positions, and count matrices to try them on."""

import itertools

import numpy as np
from scipy.sparse import csr_array

from anchorflow.runtime.sharded import ShardedMatrix
from anchorflow.runtime.tasks import shared


def enumerated(documents, n_words, order, weighting, *, by_length=False):
    """Documents are lists of word indices. With `by_length` the result is the moment, which sums to 1."""
    counts = np.zeros((n_words,) * order)
    for document in documents:
        tokens = document if weighting == "counts" else set(document)
        tuples = list(itertools.permutations(tokens, order))
        for words in tuples:
            counts[words] += len(tokens) / len(tuples) if by_length else 1
    return counts / counts.sum() if by_length else counts


def count_matrix(documents, n_words):
    return np.array([np.bincount(np.array(document, int), minlength=n_words) for document in documents])


def in_blocks(counts, n_blocks=3):
    """Words within a row are out of order, as the tokenizer leaves them."""
    counts = csr_array(counts, dtype=np.float32)
    rows = np.repeat(np.arange(counts.shape[0]), np.diff(counts.indptr))
    shuffle = np.lexsort([np.random.default_rng(0).random(counts.shape[1])[counts.indices], rows])
    counts = csr_array((counts.data[shuffle], counts.indices[shuffle], counts.indptr), shape=counts.shape)
    edges = np.linspace(0, counts.shape[0], n_blocks + 1).astype(int)
    blocks = [shared(counts[start:stop]) for start, stop in itertools.pairwise(edges)]
    return ShardedMatrix(blocks, *counts.shape, counts.nnz)
