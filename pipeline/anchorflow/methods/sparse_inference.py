"""The sparse table of a large model, and the E-step on it, whose cost hardly grows with the number of topics."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from scipy.sparse import csr_array, vstack

from anchorflow.arrays import Floats, Integers
from anchorflow.kernels.products import csr_parts
from anchorflow.kernels.sparse_mixes import LEADERS, MOST_ACTIVE, NOISE_VALUES, Layout, sparse_chances, sparse_e_step
from anchorflow.kernels.sparse_tables import group_by_word, lead_rows, spread_rows, tag_cells
from anchorflow.kernels.vectors import WIDTH, padded
from anchorflow.methods.inference import Scorer, discounts
from anchorflow.methods.tuning import TUNING

if TYPE_CHECKING:
    from anchorflow.methods.topics import Topics

# A row with more cells than this is quicker to look up in a dense copy than to read through.
_LONGEST_PLAIN_ROW = 32
# The copies have at most this many places for each cell of the table, and so take no more memory than it does.
_DENSE_PLACES = 4
_CHUNK_ROWS = 8192
_LISTED_PER_ENTRY = 4
_LEAST_CHANCE = 1e-12
# A smaller share of a document is what alpha gives to any topic, and says nothing about the document.
_LEAST_WEIGHT = 1e-3


@dataclass(frozen=True)
class WordRows:
    """A run of the words x topics table, with the topics that each word votes for."""

    cells: csr_array
    leaders: Floats

    @classmethod
    def of(cls, cells: csr_array) -> "WordRows":
        n_words, n_topics = cells.shape
        leaders, leads = np.empty((n_words, LEADERS), np.int32), np.empty((n_words, LEADERS), np.float32)
        lead_rows(csr_parts(cells), n_topics, leaders, leads)
        return cls(cells, _tagged(leads.ravel(), leaders.ravel(), n_topics).reshape(leads.shape))


@dataclass(frozen=True)
class Quanta:
    """The E-step's sums: whole parts of tokens, so that they add up to the same bits in any order and any cut."""

    listed: csr_array
    """Words x topics. A cell may stand more than once."""
    unlisted: Integers
    """For each word, what alpha gave to all its topics, in `NOISE_VALUES` parts of a quantum."""


@dataclass(frozen=True)
class SparseTopics(Scorer):
    """Topics laid out for the sparse kernels. A column of the table is in proportion to its topic's probabilities."""

    is_sparse: ClassVar[bool] = True

    rows: WordRows
    sums: Floats
    alpha: Floats
    word_priors: Floats
    """Two columns: a word's chance through alpha, and the floor that every topic gives it."""
    floor_share: float

    @classmethod
    def of(cls, topics: "Topics") -> "SparseTopics":
        cells = (csr_array(topics.table).T * topics.shares.clip(1e-12).astype(np.float32)).tocsr()
        cells.sort_indices()
        return cls.joined([WordRows.of(cells)], topics.alpha, cells.sum(axis=1), TUNING.scoring_floor_share)

    @classmethod
    def joined(cls, runs: Sequence[WordRows], alpha: Floats, word_counts: Floats, floor_share: float) -> "SparseTopics":
        table = vstack([run.cells for run in runs], "csr", np.float32)
        sums = np.maximum(table.T @ np.ones(table.shape[0], np.float32), np.float32(1e-20))
        floors = floor_share * word_counts / word_counts.sum() + _LEAST_CHANCE
        through_alpha = table @ ((1 - floor_share) * alpha / sums).astype(np.float32)
        leaders = np.concatenate([run.leaders for run in runs])
        priors = np.column_stack([through_alpha + _LEAST_CHANCE, floors]).astype(np.float32)
        return cls(WordRows(table, leaders), sums, alpha, priors, floor_share)

    def __len__(self) -> int:
        return len(self.alpha)

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        # The layout is quicker to make than to send.
        return SparseTopics, (self.rows, self.sums, self.alpha, self.word_priors, self.floor_share)

    @property
    def cells(self) -> csr_array:
        return self.rows.cells

    def sparse_counts(self, block: csr_array, iterations: int = TUNING.scoring_iterations) -> csr_array:
        """Documents x topics: the expected number of tokens."""
        return self._e_step(block, iterations)[0]

    def quanta(self, block: csr_array, iterations: int, per_token: float, salt: int) -> tuple[csr_array, Quanta]:
        """The documents' counts, and their tokens by word and topic. Another `salt` rounds them another way."""
        unlisted = np.zeros(block.shape[1], np.int64)
        counts, listed = self._e_step(block, iterations, per_token, salt, unlisted)
        starts = np.zeros(block.shape[1] + 1, np.int32)
        topics, quanta = np.empty(len(listed), np.int32), np.empty(len(listed), np.int32)
        group_by_word(listed, starts, topics, quanta)
        return counts, Quanta(csr_array((quanta, topics, starts), (block.shape[1], len(self))), unlisted)

    def drawn_topics(self, block: csr_array, iterations: int) -> Integers:
        """A topic for each entry, drawn from its posterior."""
        drawn = np.zeros(block.nnz, np.int32)
        self._e_step(block, iterations, drawn=drawn)
        return drawn

    def compact_mixes(self, block: csr_array) -> csr_array:
        return shares_of(self.sparse_counts(block))

    def mixes(self, block: csr_array) -> Floats:
        mixes: Floats = self.compact_mixes(block).toarray()
        return mixes

    def chances(self, block: csr_array, mixes: Floats | csr_array) -> Floats:
        mixes = csr_array(mixes)
        starts, columns, _ = csr_parts(block)
        chances: Floats = self.word_priors[columns, 1] * np.repeat(mixes.sum(axis=1), np.diff(starts))
        chances = chances.astype(np.float32)
        sparse_chances(starts, columns, csr_parts(mixes), self._layout, self._scales, chances)
        return chances

    def completion_loss(
        self, seen: csr_array, hidden: csr_array, iterations: int = TUNING.scoring_iterations
    ) -> tuple[float, float]:
        counts = self.sparse_counts(seen, iterations)
        lengths = np.repeat(counts.sum(axis=1) + self.alpha.sum(), np.diff(hidden.indptr))
        through_alpha = self.word_priors[hidden.indices] @ np.array([1, self.alpha.sum()])
        chances = (self.chances(hidden, counts) + through_alpha) / lengths
        return -float(hidden.data @ np.log(chances)), float(hidden.data.sum(dtype=np.float64))

    @property
    def _scales(self) -> Floats:
        return ((1 - self.floor_share) / self.sums).astype(np.float32)

    @cached_property
    def _layout(self) -> Layout:
        starts, topics, cells = parts = csr_parts(self.cells)
        lengths = np.diff(starts)
        longest = np.argsort(-lengths, kind="stable")[: _DENSE_PLACES * len(cells) // len(self)]
        longest = longest[lengths[longest] > _LONGEST_PLAIN_ROW]
        dense_rows, dense = np.full(len(lengths), -1, np.int32), np.zeros((len(longest), len(self)), np.uint16)
        dense_rows[longest] = np.arange(len(longest))
        spread_rows(parts, longest, dense)
        rarity = padded(np.append(np.minimum(self.sums.sum() / self.sums, 1e9), np.zeros(LEADERS))[None])
        tagged, leaders = _tagged(cells, topics, len(self))[None], padded(self.rows.leaders)
        return Layout(starts, tagged, dense_rows, dense, leaders, rarity, _topic_bits(len(self)))

    def _e_step(
        self,
        block: csr_array,
        iterations: int,
        per_token: float = 0,
        salt: int = 0,
        unlisted: Integers | None = None,
        drawn: Integers | None = None,
    ) -> tuple[csr_array, Integers]:
        starts, columns, values = csr_parts(block)
        sizes, lengths = np.diff(starts), np.asarray(block.sum(axis=1), np.float32)
        wanted = -(-sizes // (TUNING.entries_per_active_topic * WIDTH)) * WIDTH
        wanted, discount = (
            wanted.clip(*TUNING.active_topics),
            discounts(lengths, len(self)),
        )
        priors = np.require(self.word_priors, requirements="W"), np.column_stack([self.alpha, self._scales]).astype("f")
        table, rule = self._layout, (iterations, TUNING.tolerance, TUNING.over_relaxation)
        spare = int(sizes.max(initial=0)) * MOST_ACTIVE
        listed = np.empty((_LISTED_PER_ENTRY * block.nnz + spare if per_token else 0, 3), np.int32)
        outputs = (
            np.empty(0, np.int64) if unlisted is None else unlisted,
            np.empty(0, np.int32) if drawn is None else drawn,
        )
        n_topics, chosen_runs, count_runs = [np.zeros(1, np.int64)], [np.empty(0, np.int32)], [np.empty(0, np.float32)]
        first = n_listed = 0
        while first < len(sizes):
            if per_token and len(listed) - n_listed < spare:
                listed = np.concatenate([listed[:n_listed], np.empty((n_listed // 2 + spare, 3), np.int32)])
            rows = slice(first, first + _CHUNK_ROWS)
            chosen = np.zeros((len(sizes[rows]), MOST_ACTIVE), np.int32)
            counts = np.zeros(chosen.shape, np.float32)
            edges = starts[first : first + _CHUNK_ROWS + 1]
            out = np.float32(per_token), salt, _noise(), listed[n_listed:], *outputs
            n_done, n_new = sparse_e_step(
                edges, columns, values, table, *priors, discount[rows], wanted[rows], rule, chosen, counts, out
            )
            is_kept = counts[:n_done] > _LEAST_WEIGHT * lengths[first : first + n_done, None]
            n_topics.append(is_kept.sum(axis=1))
            chosen_runs.append(chosen[:n_done][is_kept])
            count_runs.append(counts[:n_done][is_kept])
            first, n_listed = first + n_done, n_listed + n_new
        parts = np.concatenate(count_runs), np.concatenate(chosen_runs), np.concatenate(n_topics).cumsum(dtype=np.int32)
        return csr_array(parts, (len(sizes), len(self))), listed[:n_listed]


def shares_of(counts: csr_array) -> csr_array:
    """Each row divided by its sum."""
    sums = np.repeat(counts.sum(axis=1), np.diff(counts.indptr))
    return csr_array((counts.data / sums, counts.indices, counts.indptr), counts.shape)


def _topic_bits(n_topics: int) -> np.uint32:
    return np.uint32((1 << (n_topics + LEADERS).bit_length()) - 1)


def _tagged(cells: Floats, topics: Integers, n_topics: int) -> Floats:
    tagged = np.empty_like(cells)
    tag_cells(cells, topics, _topic_bits(n_topics), tagged)
    return tagged


@cache
def _noise() -> Floats:
    """Uniform numbers, and the inverses of exponential ones. Evenly spaced values keep their means exact."""
    size = NOISE_VALUES + MOST_ACTIVE
    uniform = (np.random.default_rng(0).permutation(NOISE_VALUES) + 0.5) / NOISE_VALUES
    return np.array([np.resize(uniform, size), np.resize(-1 / np.log(uniform), size)], np.float32)
