"""Each document's mix of fixed topics, and how well the topics predict text that they have not seen."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from scipy.sparse import csr_array

from anchorflow.arrays import Floats, Integers
from anchorflow.kernels.mixes import collapsed_e_step, e_step, pack_table
from anchorflow.kernels.products import CHUNK_ROWS, csr_parts, entry_products, scatter
from anchorflow.kernels.row_hashes import entry_coins
from anchorflow.kernels.vectors import padded, padded_zeros
from anchorflow.methods.tuning import TUNING

if TYPE_CHECKING:
    from anchorflow.methods.topics import Topics

# A word that no topic holds must still go somewhere.
_LEAST_CHANCE = 1e-12


class Scorer(ABC):
    """Fixed topics, ready to score documents. `Topics.scorer` gives the dense or the sparse kind."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def mixes(self, block: csr_array) -> Floats:
        """Documents x topics: the share of each document's tokens. An empty document has a row of zeros."""

    @abstractmethod
    def compact_mixes(self, block: csr_array) -> Floats | csr_array:
        """The same in the model's own form. That is sparse for a large model, and does not grow with its topics."""

    def sparse_mixes(self, block: csr_array) -> csr_array:
        return csr_array(self.compact_mixes(block))

    @abstractmethod
    def chances(self, block: csr_array, mixes: Floats | csr_array) -> Floats:
        """For each entry of the block, its word's probability under its document's mix."""

    @abstractmethod
    def completion_loss(self, seen: csr_array, hidden: csr_array, iterations: int = ...) -> tuple[float, float]:
        """The seen tokens give each document's mix. Returns the hidden tokens' negative log likelihood and number."""


@dataclass(frozen=True)
class Expectations:
    """The E-step's result for a chunk of documents.

    Entry e of document d gives topic t this many tokens: ratios[e] * weights[d, t] * cells[columns[e], t].
    `starts` index the entries of the whole block, and `counts` is documents x topics.
    """

    rows: slice
    starts: Integers
    columns: Integers
    ratios: Floats
    weights: Floats
    counts: Floats


@dataclass(frozen=True)
class WordTopics(Scorer):
    """Topics laid out for the kernels."""

    cells: Floats
    """Words x topics, padded and positive. A column is in proportion to its topic's word probabilities."""
    sums: Floats
    alpha: Floats
    word_prior: float = TUNING.word_prior
    """The tokens that refinement has added to each cell."""

    @classmethod
    def of(cls, topics: "Topics") -> "WordTopics":
        cells = padded(np.maximum(topics.components.T, np.float32(_LEAST_CHANCE)))
        return cls(cells, topics.components.sum(axis=1), topics.alpha)

    def __len__(self) -> int:
        return len(self.alpha)

    def __reduce__(self) -> tuple[type, tuple[Floats, Floats, Floats, float]]:
        # The packed cells are quicker to make than to send.
        return WordTopics, (self.cells, self.sums, self.alpha, self.word_prior)

    @cached_property
    def _packed(self) -> Floats:
        packed = padded_zeros(len(self.cells), -(-len(self) // 2))
        pack_table(padded(self.cells), packed)
        return packed

    def e_step(self, block: csr_array, iterations: int = TUNING.scoring_iterations) -> Iterator[Expectations]:
        """Go through the block in chunks of rows. Each document starts with all topics alike."""
        starts, columns, values = csr_parts(block)
        packed, ratios, width = self._packed, np.empty_like(values), 2 * self._packed.shape[1]
        priors, gains = padded_zeros(2, width), padded_zeros(1, width)
        priors[:, : len(self)] = self.alpha, 1 / self.sums
        lengths = np.asarray(block.sum(axis=1), np.float32)
        discount = discounts(lengths, len(self))
        stopping = iterations, TUNING.tolerance, TUNING.over_relaxation
        for first in range(0, block.shape[0], CHUNK_ROWS):
            rows = slice(first, first + CHUNK_ROWS)
            edges = starts[first : first + CHUNK_ROWS + 1]
            counts, weights = padded_zeros(len(edges) - 1, width), padded_zeros(len(edges) - 1, width)
            counts[:, : len(self)] = lengths[rows, None] / len(self)
            e_step(edges, columns, values, packed, priors, discount[rows], *stopping, counts, weights, ratios, gains)
            yield Expectations(rows, edges, columns, ratios, weights, counts[:, : len(self)])

    def add_gains(self, block: csr_array, gains: Floats, iterations: int, is_short: bool) -> Iterator[Floats]:
        """Add each word's expected tokens over their cells to `gains`. Yields each chunk of rows' topic counts."""
        if not is_short:
            for chunk in self.e_step(block, iterations):
                scatter(chunk.starts, chunk.columns, chunk.ratios, chunk.weights, gains)
                yield chunk.counts
            return
        (starts, columns, values), cells, priors = csr_parts(block), padded(self.cells), padded_zeros(2, len(self))
        priors[:, : len(self)] = self.alpha, 1 / self.sums
        # A sweep uses each word's result at once, so it does the work of nearly two iterations.
        stopping = iterations // 2 + 1, TUNING.short_text_discount
        for first in range(0, block.shape[0], CHUNK_ROWS):
            edges = starts[first : first + CHUNK_ROWS + 1]
            counts = padded_zeros(len(edges) - 1, len(self))
            collapsed_e_step(edges, columns, values, cells, priors, *stopping, counts, gains)
            yield counts[:, : len(self)]

    def topic_counts(self, block: csr_array, iterations: int = TUNING.scoring_iterations) -> Floats:
        """Documents x topics: the expected number of tokens."""
        counts = np.empty((block.shape[0], len(self)), np.float32)
        for chunk in self.e_step(block, iterations):
            counts[chunk.rows] = chunk.counts
        return counts

    def mixes(self, block: csr_array) -> Floats:
        mixes = self.topic_counts(block)
        mixes /= np.maximum(mixes.sum(axis=1, keepdims=True), np.float32(1e-30))
        return mixes

    def compact_mixes(self, block: csr_array) -> Floats:
        return self.mixes(block)

    def chances(self, block: csr_array, mixes: Floats | csr_array) -> Floats:
        starts, columns, values = csr_parts(block)
        weights = np.divide(mixes if isinstance(mixes, np.ndarray) else mixes.toarray(), self.sums, dtype=np.float32)
        chances = np.empty_like(values)
        entry_products(starts, columns, padded(weights), padded(self.cells), chances)
        return chances

    def completion_loss(
        self, seen: csr_array, hidden: csr_array, iterations: int = TUNING.scoring_iterations
    ) -> tuple[float, float]:
        mixes = self.topic_counts(seen, iterations) + self.alpha.astype(np.float32)
        mixes /= mixes.sum(axis=1, keepdims=True)
        values, chances = csr_parts(hidden)[2], self.chances(hidden, mixes)
        return -float(values @ np.log(chances, dtype=np.float64)), float(values.sum(dtype=np.float64))


def discounts(lengths: Floats, n_topics: int) -> Floats:
    """How much of a small count to take for a token's own vote: more among many topics, and in a short document."""
    among_topics = min((n_topics / TUNING.discount_topics) ** 2, TUNING.most_topic_discount)
    discount: Floats = (among_topics + np.square(TUNING.discount_length / np.maximum(lengths, 3))).astype(np.float32)
    return discount


def halves(block: csr_array) -> tuple[csr_array, csr_array]:
    """Split each document's tokens by coins that depend on that document alone."""
    seen = entry_coins(block)
    parts = [
        csr_array((part, block.indices.copy(), block.indptr.copy()), block.shape) for part in (seen, block.data - seen)
    ]
    for part in parts:
        part.eliminate_zeros()
    return parts[0], parts[1]


def infer_mixes(topics: "Topics", counts: csr_array) -> Floats:
    return topics.scorer().mixes(counts)


def completion_loss(topics: "Topics", counts: csr_array) -> tuple[float, float]:
    """How well half of each document's tokens predict the other half."""
    return topics.scorer().completion_loss(*halves(counts))
