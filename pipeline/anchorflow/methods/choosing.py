"""Choose the number of topics from the spectrum of the second moment.

Documents mixed from k topics give k eigenvalues above a flat floor of noise. Real text has themes at every scale, so
its eigenvalues slope. Then a marked gap in the slope decides, or else the size of the corpus.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from anchorflow.arrays import Floats, Integers
from anchorflow.moments.interface import SecondMoment
from anchorflow.moments.planner import plan_moments
from anchorflow.moments.spectrum import leading_spectrum
from anchorflow.runtime.sharded import Documents, ShardedMatrix
from anchorflow.runtime.tasks import compute, shared, task

_RANKS = (72, 144, 288)
_WORD_RANGE = (300, 3000)
_LEAST_DOCUMENTS = 10
_PRODUCTS = 4
_SPARE = 8
# A cliff is a drop by this factor that is also more than the next so many drops together. A gap need only be this share
# of them. The first few drops are large in any text, so a gap must give this share of the number that the size gives.
_LEAST_DROP = 1.08
_FLOOR_WIDTH = 8
_GAP_STEEPNESS = 0.5
_GAP_SHARE = 1 / 3
# Cliques of rare words fill the gaps between broad themes, unless the spectrum is damped.
_GAP_DAMPING = 1
# While the last eigenvalue is this share of the second, a cliff may still lie ahead.
_PLATEAU = 1 / 3
# A large vocabulary supports a topic for this many words.
_WORDS_PER_TOPIC = 50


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
    # Only counts give a moment of rank k: presence saturates in long documents.
    moments = plan_moments(_common_words(documents, matrix).persisted(), "counts", "auto", 2, _RANKS[0])
    if (n_topics := _search_for_cliff(moments, seed)) and n_topics <= documents.n_documents:
        return Choice(n_topics, True, f"Chose {n_topics} topics: that many eigenvalues stand clear of the noise.")
    by_size = count_by_size(documents)
    damped = _eigenvalues(moments, _RANKS[0], seed, _GAP_DAMPING)[: documents.n_documents]
    by_gap = find_cliff(damped, _GAP_STEEPNESS, round(_GAP_SHARE * by_size))
    n_topics, reason = (by_gap, "a gap in its eigenvalues") if by_gap else (by_size, "the size of the corpus")
    remark = (
        f"The data shows no clear number of topics, so {reason} decided: {n_topics}. "
        "Set --topics, or compare several with `anchorflow sweep`."
    )
    return Choice(n_topics, False, remark)


def count_by_size(documents: Documents) -> int:
    return likely_count(documents.n_documents, int(np.count_nonzero(documents.document_frequency)))


def likely_count(n_documents: int, n_words: int) -> int:
    """The cube root of the number of documents, held back where there are few words."""
    return max(1, round(min(n_documents ** (1 / 3), max(n_words**0.5, n_words / _WORDS_PER_TOPIC))))


def find_cliff(values: Floats, steepness: float = 1, fewest: int = 2) -> int | None:
    """How many of these falling eigenvalues come before the last cliff. The first is always 1, and does not count.

    >>> find_cliff(np.array([1, 0.3, 0.2] + [0.01] * 10)), find_cliff(1 / np.arange(1, 30))
    (3, None)
    """
    heights = np.log(values[values > 1e-6])
    width = min(_FLOOR_WIDTH, len(heights) // 4)
    counts = np.arange(max(fewest, 2), len(heights) - width)
    drops, falls = heights[counts - 1] - heights[counts], heights[counts] - heights[counts + width]
    cliffs = np.where(drops > np.maximum(steepness * falls, np.log(_LEAST_DROP)), drops, 0)
    # Correlated topics come down in several steps, and stray noise adds small ones.
    return int(counts[cliffs > cliffs.max() / 3][-1]) if cliffs.any() else None


def _common_words(documents: Documents, matrix: ShardedMatrix) -> ShardedMatrix:
    """Rare words only raise the floor."""
    frequency = documents.document_frequency
    n_words = np.clip(np.count_nonzero(frequency >= _LEAST_DOCUMENTS), *_WORD_RANGE)
    words = np.sort(np.argsort(-frequency, kind="stable")[:n_words])
    n_entries = int(matrix.n_entries * frequency[words].sum() / max(frequency.sum(), 1))
    return ShardedMatrix(matrix.map(_columns, shared(words)), matrix.n_rows, len(words), n_entries)


def _columns(block: csr_array, words: Integers) -> csr_array:
    """Weights such as tf-idf are rounded up, since the moment takes its entries for numbers of tokens."""
    return block[:, words].ceil()


def _search_for_cliff(moments: SecondMoment, seed: int) -> int | None:
    for rank in _RANKS:
        values = _eigenvalues(moments, rank, seed)
        if (cliff := find_cliff(values)) or values[-1] <= _PLATEAU * max(values[1], 1e-6):
            return cliff
    return None


def _eigenvalues(moments: SecondMoment, rank: int, seed: int, damping: float = 0) -> Floats:
    spectrum = leading_spectrum(moments, rank, seed, _PRODUCTS, damping=damping, spare=_SPARE)
    values: Floats = compute(task(getattr, spectrum, "values"))
    return values
