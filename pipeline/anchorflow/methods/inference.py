"""Each document's mix of fixed topics, and how well the topics predict text that they have not seen."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from anchorflow.arrays import Floats, Integers
from anchorflow.kernels.mixes import pack_table, share_out
from anchorflow.kernels.padding import padded, padded_zeros
from anchorflow.kernels.products import STRIP_ROWS, csr_parts, entry_products, scatter
from anchorflow.kernels.row_hashes import entry_coins
from anchorflow.methods.topics import Topics

_MOST_SWEEPS = 30
# A word that no topic holds must still go somewhere.
_LEAST_CHANCE = 1e-12
_MANY_TOPICS = 30
_MOST_TOPIC_SOFTNESS = 3.0
_SHORT_LENGTH = 15


@dataclass(frozen=True)
class Strip:
    """Some documents after their tokens were shared out; the kernel `share_out` explains the arrays."""

    rows: slice
    starts: Integers
    columns: Integers
    ratios: Floats
    weights: Floats
    counts: Floats

    def add_to(self, gains: Floats) -> None:
        """Add, for each cell of the table, these documents' expected count over that cell."""
        scatter(self.starts, self.columns, self.ratios, self.weights, gains)


@dataclass(frozen=True)
class Table:
    """Topics laid out for the kernels."""

    cells: Floats
    """Words x topics, padded and positive. A column is in proportion to its topic's word probabilities."""
    sums: Floats
    alpha: Floats

    @classmethod
    def of(cls, topics: Topics) -> "Table":
        cells = padded(np.maximum(topics.components.T, np.float32(_LEAST_CHANCE)))
        return cls(cells, topics.components.sum(axis=1), topics.alpha)

    def __len__(self) -> int:
        return len(self.alpha)

    def __reduce__(self) -> tuple[type, tuple[Floats, ...]]:
        # The packed cells are quicker to make than to send.
        return Table, (self.cells, self.sums, self.alpha)

    @cached_property
    def _packed(self) -> Floats:
        packed = padded_zeros(len(self.cells), -(-len(self) // 2))
        pack_table(padded(self.cells), packed)
        return packed

    def share_out(self, block: csr_array, sweeps: int = _MOST_SWEEPS) -> Iterator[Strip]:
        """Go through the block in strips. Each document starts with all topics alike."""
        starts, columns, values = csr_parts(block)
        packed, ratios, width = self._packed, np.empty_like(values), 2 * self._packed.shape[1]
        priors, gains = padded_zeros(2, width), padded_zeros(1, width)
        priors[:, : len(self)] = self.alpha, 1 / self.sums
        lengths = np.asarray(block.sum(axis=1), np.float32)
        softness = _softness(lengths, len(self))
        for first in range(0, block.shape[0], STRIP_ROWS):
            rows = slice(first, first + STRIP_ROWS)
            edges = starts[first : first + STRIP_ROWS + 1]
            counts, weights = padded_zeros(len(edges) - 1, width), padded_zeros(len(edges) - 1, width)
            counts[:, : len(self)] = lengths[rows, None] / len(self)
            share_out(edges, columns, values, packed, priors, softness[rows], sweeps, counts, weights, ratios, gains)
            yield Strip(rows, edges, columns, ratios, weights, counts[:, : len(self)])

    def topic_counts(self, block: csr_array, sweeps: int = _MOST_SWEEPS) -> Floats:
        """Documents x topics: the expected number of tokens."""
        counts = np.empty((block.shape[0], len(self)), np.float32)
        for strip in self.share_out(block, sweeps):
            counts[strip.rows] = strip.counts
        return counts

    def mixes(self, block: csr_array) -> Floats:
        """Documents x topics: the share of each document's tokens. An empty document has a row of zeros."""
        mixes = self.topic_counts(block)
        mixes /= np.maximum(mixes.sum(axis=1, keepdims=True), np.float32(1e-30))
        return mixes

    def completion_loss(self, seen: csr_array, hidden: csr_array, sweeps: int = _MOST_SWEEPS) -> tuple[float, float]:
        """The seen tokens give each document's mix. Returns the hidden tokens' negative log likelihood and number."""
        mixes = self.topic_counts(seen, sweeps) + self.alpha.astype(np.float32)
        mixes /= mixes.sum(axis=1, keepdims=True)
        starts, columns, values = csr_parts(hidden)
        weights, chances = np.divide(mixes, self.sums, dtype=np.float32), np.empty_like(values)
        entry_products(starts, columns, padded(weights), padded(self.cells), chances)
        return -float(values @ np.log(chances, dtype=np.float64)), float(values.sum(dtype=np.float64))


def _softness(lengths: Floats, n_topics: int) -> Floats:
    """How much of a small count to take for a token's own vote: more among many topics, and in a short document."""
    among_topics = min((n_topics / _MANY_TOPICS) ** 2, _MOST_TOPIC_SOFTNESS)
    softness: Floats = (among_topics + np.square(_SHORT_LENGTH / np.maximum(lengths, 3))).astype(np.float32)
    return softness


def halves(block: csr_array) -> tuple[csr_array, csr_array]:
    """Split each document's tokens by coins that depend on that document alone."""
    seen = entry_coins(block)
    parts = [
        csr_array((part, block.indices.copy(), block.indptr.copy()), block.shape) for part in (seen, block.data - seen)
    ]
    for part in parts:
        part.eliminate_zeros()
    return parts[0], parts[1]


def infer_mixes(topics: Topics, counts: csr_array) -> Floats:
    return Table.of(topics).mixes(counts)


def completion_loss(topics: Topics, counts: csr_array) -> tuple[float, float]:
    """How well half of each document's tokens predict the other half."""
    return Table.of(topics).completion_loss(*halves(counts))
