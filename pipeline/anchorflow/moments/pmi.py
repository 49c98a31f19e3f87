"""Pointwise mutual information of word pairs."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from anchorflow.arrays import Floats, Integers
from anchorflow.moments.interface import Weighting
from anchorflow.runtime.sharded import ShardedMatrix
from anchorflow.runtime.tasks import compute

PMI_COLUMNS = ("pmi", "ppmi", "npmi")


@dataclass(frozen=True)
class Chances:
    """Events are documents under presence, and ordered pairs of tokens under counts."""

    by_word: Floats
    """The events that hold each word, or that start with it."""
    n_events: float

    @classmethod
    def of(cls, matrix: ShardedMatrix, weighting: Weighting, n_documents: int) -> "Chances":
        by_word = compute(matrix.sum(_events_by_word, weighting))
        return cls(by_word, n_documents if weighting == "presence" else by_word.sum())

    def pmi(self, first: Integers, second: Integers, counts: Floats) -> list[Floats]:
        """Plain, positive and normalized PMI, in natural logarithms, of pairs that were seen."""
        plain = np.log(counts * self.n_events / (self.by_word[first] * self.by_word[second]))
        surprise = np.log(self.n_events / counts)
        # A pair that is in every event has 0/0, whose limit is 1.
        normalized = np.divide(plain, surprise, out=np.ones_like(plain), where=surprise > 0)
        return [plain, np.maximum(plain, 0), normalized]


def _events_by_word(block: csr_array, weighting: Weighting) -> Floats:
    if weighting == "presence":
        return np.bincount(block.indices, minlength=block.shape[1]).astype(np.float64)
    pairs: Floats = (block.sum(axis=1, dtype=np.float64) - 1) @ block
    return pairs
