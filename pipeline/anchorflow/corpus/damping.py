"""Keep a few long, repetitive documents, such as a pasted log, from taking a topic."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array, vstack

from anchorflow.arrays import Flags, Floats

LONG_DOCUMENT = 4
"""A document is long at this many times the usual length."""
MOST_GIANTS = 2000
"""A long document is a giant if this many like it would make up the corpus. So there are never more than that."""

# A long document is learnt from as if it used its words at most this often on average.
_MOST_USES = 8
# A repetition that this many giants share is a trait of the corpus, and new documents will have it too.
_FEWEST_SHARING = 5


def is_repetitive(counts: csr_array) -> Flags:
    flags: Flags = counts.sum(axis=1, dtype=np.float64) > _MOST_USES * np.diff(counts.indptr)
    return flags


def shared_uses(repetitive: Sequence[csr_array]) -> Floats:
    """For each word, the number of uses that several of these documents reach.

    >>> shared_uses([csr_array(np.array([[90, 0], [80, 0], [70, 0], [60, 900], [50, 0], [40, 0]]))])
    array([50.,  0.], dtype=float32)
    """
    by_word = vstack(repetitive, "csc")
    uses = np.zeros(by_word.shape[1], np.float32)
    for word in np.flatnonzero(np.diff(by_word.indptr) >= _FEWEST_SHARING):
        uses[word] = np.sort(by_word.data[by_word.indptr[word] : by_word.indptr[word + 1]])[-_FEWEST_SHARING]
    return uses


def damp(counts: csr_array, is_long: Flags, shared: Floats) -> None:
    """Scale down the long, repetitive rows in place. A word keeps as many uses as are `shared`."""
    for row in np.flatnonzero(is_long & is_repetitive(counts)):
        entries = slice(counts.indptr[row], counts.indptr[row + 1])
        uses = counts.data[entries].astype(np.float64)
        damped = np.ceil(uses * (_MOST_USES * len(uses)) / uses.sum())
        counts.data[entries] = np.clip(shared[counts.indices[entries]], damped, uses)
