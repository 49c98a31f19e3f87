"""Choose the number of topics from the spectrum of the second moment.

Documents mixed from k topics give k eigenvalues above a flat floor of noise. Real text has themes at every scale, so
its eigenvalues only slope, and then the size of the corpus decides.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from anchorflow.arrays import Floats, Integers
from anchorflow.moments.planner import plan_moments
from anchorflow.moments.spectrum import leading_spectrum
from anchorflow.runtime.sharded import Documents, ShardedMatrix
from anchorflow.runtime.tasks import compute, shared, task

_RANKS = (72, 144, 288)
_MOST_WORDS = 3000
_PRODUCTS = 4
_SPARE = 8
# A cliff is a drop by this factor that is also more than the next so many drops together.
_LEAST_DROP = 1.1
_FLOOR_WIDTH = 8
# While the last eigenvalue is this share of the second, a cliff may still lie ahead.
_PLATEAU = 1 / 3
_MOST_BY_SIZE = 100


@dataclass(frozen=True)
class Choice:
    n_topics: int
    is_clear: bool
    remark: str

    def with_room_for(self, n_seeded: int) -> "Choice":
        """Seeded topics need a free one beside them, or they must take in all that the corpus is about."""
        if n_seeded < self.n_topics + self.is_clear:
            return self
        return Choice(n_seeded + 1, False, f"Chose {n_seeded + 1} topics: the seeded ones, and one for the rest.")


def choose_count(documents: Documents, matrix: ShardedMatrix, seed: int) -> Choice:
    """`matrix` is the documents' counts, or a sample of them."""
    values = _eigenvalues(_common_words(documents, matrix), seed)
    if (n_topics := find_cliff(values)) and n_topics <= documents.n_documents:
        return Choice(n_topics, True, f"Chose {n_topics} topics: that many eigenvalues stand clear of the noise.")
    n_topics = count_by_size(documents)
    remark = (
        f"The data shows no clear number of topics, so the size of the corpus decided: {n_topics}. "
        "Set --topics, or compare several with `anchorflow sweep`."
    )
    return Choice(n_topics, False, remark)


def count_by_size(documents: Documents) -> int:
    """The cube root of the number of documents, held back where there are few words."""
    n_words = np.count_nonzero(documents.document_frequency)
    return max(1, round(min(documents.n_documents ** (1 / 3), n_words**0.5, _MOST_BY_SIZE)))


def find_cliff(values: Floats) -> int | None:
    """How many of these falling eigenvalues come before the last cliff. The first is always 1, and does not count.

    >>> find_cliff(np.array([1, 0.3, 0.2] + [0.01] * 10)), find_cliff(1 / np.arange(1, 30))
    (3, None)
    """
    heights = np.log(values[values > 1e-6])
    width = min(_FLOOR_WIDTH, len(heights) // 2)
    counts = np.arange(2, len(heights) - width)
    drops, falls = heights[counts - 1] - heights[counts], heights[counts] - heights[counts + width]
    cliffs = np.where(drops > np.maximum(falls, np.log(_LEAST_DROP)), drops, 0)
    # Correlated topics come down in several steps, and stray noise adds small ones.
    return int(counts[cliffs > cliffs.max() / 3][-1]) if cliffs.any() else None


def _common_words(documents: Documents, matrix: ShardedMatrix) -> ShardedMatrix:
    """Rare words only raise the floor."""
    frequency = documents.document_frequency
    words = np.sort(np.argsort(-frequency, kind="stable")[:_MOST_WORDS])
    n_entries = int(matrix.n_entries * frequency[words].sum() / max(frequency.sum(), 1))
    return ShardedMatrix(matrix.map(_columns, shared(words)), matrix.n_rows, len(words), n_entries)


def _columns(block: csr_array, words: Integers) -> csr_array:
    """Weights such as tf-idf are rounded up, since the moment takes its entries for numbers of tokens."""
    return block[:, words].ceil()


def _eigenvalues(matrix: ShardedMatrix, seed: int) -> Floats:
    # Only counts give a moment of rank k: presence saturates in long documents.
    moments = plan_moments(matrix.persisted(), "counts", "auto", 2, _RANKS[0])
    for rank in _RANKS:
        spectrum = leading_spectrum(moments, rank, seed, _PRODUCTS, spare=_SPARE)
        values: Floats = compute(task(getattr, spectrum, "values"))
        if values[-1] <= _PLATEAU * max(values[1], 1e-6) or find_cliff(values):
            break
    return values
