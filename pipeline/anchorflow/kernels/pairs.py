"""Count the pairs of tokens that share a document, one row of the result at a time."""

import numpy as np
from numpy.typing import DTypeLike
from scipy.sparse import csr_array

from anchorflow.arrays import Floats, Integers
from anchorflow.kernels.compiler import kernel
from anchorflow.kernels.masks import MASK_BYTES, bytes_above, lowest_bit
from anchorflow.kernels.products import csr_parts

Parts = tuple[Integers, Integers, Floats]


def pair_rows(
    counts: csr_array, by_word: csr_array, weights: Floats, rows: range, dtype: DTypeLike, *, upper: bool = False
) -> csr_array:
    """These rows of the sum over documents of weight * (c c' - diag(c)). `by_word` is `counts` transposed.

    Sums are made in float64 and rounded once to `dtype`. With `upper`, entries left of the diagonal are left out.
    """
    n_words = counts.shape[1]
    edges = by_word.indptr[rows.start : rows.stop + 1]
    documents = by_word.indices[edges[0] : edges[-1]]
    reach = np.concatenate([[0], np.cumsum(counts.indptr[documents + 1] - counts.indptr[documents])])
    capacity = int(np.minimum(np.diff(reach[edges - edges[0]]), n_words).sum()) + 1
    starts, columns, values = np.zeros(len(rows) + 1, np.int64), np.empty(capacity, np.int32), np.empty(capacity, dtype)
    scratch = np.zeros(n_words), np.zeros(n_words + MASK_BYTES, np.uint8)
    weights = np.require(weights, np.float64, ("C", "W"))
    _fill_rows(csr_parts(counts), csr_parts(by_word), weights, rows.start, upper, scratch, (starts, columns, values))
    size = starts[-1]
    # In place, which gives the unused room back without a copy.
    columns.resize(size, refcheck=False)
    values.resize(size, refcheck=False)
    narrow = starts.astype(np.int32) if size < 2**31 else starts
    return csr_array((values, columns, narrow), shape=(len(rows), n_words))


@kernel
def _fill_rows(
    counts: Parts,
    by_word: Parts,
    weights: Floats,
    first: int,
    upper: bool,
    scratch: tuple[Floats, Integers],
    out: Parts,
) -> None:
    document_starts, words, word_counts = counts
    word_starts, documents, document_counts = by_word
    sums, touched = scratch
    starts, columns, values = out
    size = 0
    for word in range(first, first + len(starts) - 1):
        repeats = 0.0
        for place in range(word_starts[word], word_starts[word + 1]):
            document, count = documents[place], document_counts[place]
            weight = weights[document] * count
            repeats += weight * (count - 1.0)
            # Unsigned indices spare the check for negative ones, in the loop where the time goes.
            for entry in range(np.uint32(document_starts[document]), np.uint32(document_starts[document + 1])):
                other = np.uint32(words[entry])
                sums[other] += weight * word_counts[entry]
                touched[other] = 1
        if word_starts[word] < word_starts[word + 1]:
            sums[word] = repeats
            lowest = word if upper else 0
            # Reading the flags finds a row's entries in order, with no sort.
            for run in range(0, len(sums), MASK_BYTES):
                flags = bytes_above(touched, run, 0)
                while flags:
                    column, flags = np.uint32(run + lowest_bit(flags)), flags & flags - np.uint64(1)
                    columns[np.uint64(size)], values[np.uint64(size)] = column, sums[column]
                    size += (sums[column] != 0) & (column >= lowest)
                    sums[column] = touched[column] = 0
        starts[word - first + 1] = size


def triple_rows(counts: csr_array, by_word: csr_array, weights: Floats, rows: range, dtype: DTypeLike) -> csr_array:
    """The weighted triples of distinct tokens with words i <= j <= k: row i, column j * words + k.

    A word's triples are the pairs among the other tokens of its documents.
    """
    n_words = counts.shape[1]
    columns, values = [np.empty(0, np.int64)], [np.empty(0, dtype)]
    sizes = np.zeros(len(rows) + 1, np.int64)
    for word in np.flatnonzero(np.diff(by_word.indptr[rows.start : rows.stop + 1])) + rows.start:
        places = slice(by_word.indptr[word], by_word.indptr[word + 1])
        documents = by_word.indices[places]
        others = counts[documents][:, word:]
        others.data[others.indices == 0] -= 1
        each_token = weights[documents] * by_word.data[places]
        pairs = pair_rows(others, others.T.tocsr(), each_token, range(n_words - word), dtype, upper=True).tocoo()
        columns.append((pairs.row.astype(np.int64) + word) * n_words + pairs.col + word)
        values.append(pairs.data)
        sizes[word - rows.start + 1] = pairs.nnz
    return csr_array((np.concatenate(values), np.concatenate(columns), sizes.cumsum()), shape=(len(rows), n_words**2))
