"""What the methods may ask of the moments, and the weights and sums that both forms share."""

from abc import ABC, abstractmethod
from typing import Literal, NamedTuple, Protocol

import numpy as np
from dask.delayed import Delayed
from scipy.sparse import csr_array

from anchorflow.arrays import Floats
from anchorflow.errors import InputError
from anchorflow.kernels.products import transposed_times
from anchorflow.runtime.sharded import ShardedMatrix
from anchorflow.runtime.tasks import compute

Weighting = Literal["presence", "counts"]
Form = Literal["stored", "factored"]

# Above this rank, the projected third moment is contracted without being formed.
MOST_FORMED_RANK = 256
_SIZE_GRID_POINTS = 32


class SecondMoment(Protocol):
    """Q is the words-by-words second moment, over distinct token positions; it sums to 1.

    Arguments and results are tasks, so that thin matrices move between workers and not through the client.
    """

    @property
    def row_sums(self) -> Floats:
        """Q's row sums: each word's probability. Zero for a word that never meets another."""

    @property
    def self_pairs(self) -> Floats:
        """The diagonal that was taken off Q. With it added back, Q is positive semidefinite."""

    def times(self, thin: Delayed) -> Delayed:
        """Q @ thin, for float32 words x r."""


class WordTotals(NamedTuple):
    """The sums from one pass over the counts, which both forms and the planner need."""

    row_sums: Floats
    self_pairs: Floats
    n_pairs: float
    """The ordered pairs of distinct words in each document, added up. `n_triples` counts sorted triples."""
    n_triples: float

    @classmethod
    def of(cls, matrix: ShardedMatrix, weighting: Weighting) -> "WordTotals":
        return cls(*compute(matrix.sum(_word_totals, weighting)))


class Moments(ABC):
    """A `SecondMoment` Q, with the third moment E3 of the same kind."""

    form: Form

    def __init__(self, matrix: ShardedMatrix, weighting: Weighting, totals: WordTotals | None = None) -> None:
        totals = totals or WordTotals.of(matrix, weighting)
        self.matrix, self.weighting = matrix, weighting
        self.total = float(totals.row_sums.sum())
        require_tuples(self.total, 2)
        self.row_sums: Floats = totals.row_sums / self.total
        self.self_pairs: Floats = totals.self_pairs / self.total

    @abstractmethod
    def times(self, thin: Delayed) -> Delayed:
        """Q @ thin, for float32 words x r."""

    @abstractmethod
    def third(self, basis: Delayed) -> Delayed:
        """E3 with each mode multiplied by the words x r basis: r x r x r."""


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


def expected_entries(tuples: Floats, order: int) -> Floats:
    """The size of each word's stored row, given the tuples that fall in it.

    It errs high: for pairs it supposes that words are independent, and for triples it is a bound.
    """
    if order == 3:
        later_words = np.arange(len(tuples), 0, -1, dtype=np.float64)
        bound: Floats = np.minimum(tuples, later_words * (later_words + 1) / 2)
        return bound
    shares = tuples / max(tuples.sum(), 1)
    grid = np.geomspace(1, tuples.max() + 2, _SIZE_GRID_POINTS)
    expected: Floats = np.interp(tuples, grid, [-np.expm1(-draws * shares).sum() for draws in grid], left=0)
    return expected


def _word_totals(block: csr_array, weighting: Weighting) -> tuple[Floats, Floats, float, float]:
    block = weighted(block, weighting)
    weights = document_weights(block, 2)
    row_sums, self_pairs = transposed_times(block, np.column_stack([weights > 0, weights])).T.astype(np.float64, "C")
    sizes = np.diff(block.indptr).astype(np.float64)
    return row_sums, self_pairs, float(np.sum(sizes**2)), float(np.sum(sizes * (sizes + 1) * (sizes + 2)) / 6)
