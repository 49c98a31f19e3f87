"""The documents that a fit learns from: a capped sample, shuffled into lanes that stay in the workers' memory.

Lane and place follow from a hash of the document, so any run of a lane's rows is a fair sample of the corpus, however
the corpus is sharded or sorted.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from dask.delayed import Delayed
from scipy.sparse import csr_array, vstack

from anchorflow.arrays import Floats, Integers
from anchorflow.kernels.row_hashes import row_hashes
from anchorflow.runtime.sharded import Documents, ShardedMatrix
from anchorflow.runtime.tasks import compute, evenly, persist, task

# A model needs a few entries for each of its numbers; more buy little, and cost time and memory in proportion.
_ENTRIES_PER_PARAMETER = 3
_CAP_RANGE = (16_000_000, 64_000_000)
# A task returns a words x topics sum, so it should read many entries for each word.
_ENTRIES_PER_WORD = 24
_FEWEST_TASK_ENTRIES = 100_000
_LANE_RANGE = (2, 32)
_MOST_STEPS = 8
_MOST_DEALERS = 64


@dataclass(frozen=True)
class Sample:
    lanes: ShardedMatrix
    n_steps: int
    """The number of model updates that one pass over the lanes can afford."""
    n_tokens: float

    @cached_property
    def word_counts(self) -> Delayed:
        return self.lanes.sum(_word_counts)


def sample_share(n_entries: int, n_words: int, n_topics: int) -> float:
    cap = np.clip(_ENTRIES_PER_PARAMETER * n_words * n_topics, *_CAP_RANGE)
    return min(1.0, float(cap / max(n_entries, 1)))


def draw_sample(documents: Documents, n_topics: int) -> Sample:
    n_entries, n_words = int(documents.document_frequency.sum()), len(documents.document_frequency)
    share = sample_share(n_entries, n_words, n_topics)
    n_tasks = max(1, share * n_entries / max(_ENTRIES_PER_WORD * n_words, _FEWEST_TASK_ENTRIES))
    n_lanes = int(np.clip(2 ** np.floor(np.log2(max(np.sqrt(n_tasks), n_tasks / _MOST_STEPS))), *_LANE_RANGE))
    n_steps = int(np.clip(n_tasks // n_lanes, 1, _MOST_STEPS))

    dealt = documents.matrix(share).map(_deal, n_lanes)
    hands = [task(_gather_hands, list(run)) for run in evenly(dealt, _MOST_DEALERS)]
    lanes = persist([task(_shuffle, [task(_hand, hand, lane) for hand in hands]) for lane in range(n_lanes)])
    n_rows, n_entries, n_tokens = compute(ShardedMatrix(lanes, 0, n_words, 0).sum(_sizes))
    return Sample(ShardedMatrix(lanes, n_rows, n_words, n_entries), n_steps, n_tokens)


def rows_between(lane: csr_array, start: int, stop: int) -> csr_array:
    """A run of rows that shares the lane's memory."""
    first, last = lane.indptr[start], lane.indptr[stop]
    rows = csr_array((stop - start, lane.shape[1]), dtype=np.float32)
    rows.data, rows.indices, rows.indptr = (
        lane.data[first:last],
        lane.indices[first:last],
        lane.indptr[start : stop + 1] - first,
    )
    return rows


Hand = list[tuple[csr_array, Integers]]
"""Pieces of one lane, each with the hashes of its rows."""


def _deal(block: csr_array, n_lanes: int) -> list[Hand]:
    hashes, used = row_hashes(block), np.diff(block.indptr) > 0
    chosen = [np.flatnonzero(used & (hashes % np.uint64(n_lanes) == lane)) for lane in range(n_lanes)]
    return [[(block[rows], hashes[rows])] for rows in chosen]


def _gather_hands(dealt: list[list[Hand]]) -> list[Hand]:
    return [[piece for hand in hands for piece in hand] for hands in zip(*dealt, strict=True)]


def _hand(hands: list[Hand], lane: int) -> Hand:
    return hands[lane]


def _shuffle(hands: list[Hand]) -> csr_array:
    blocks, hashes = zip(*(piece for hand in hands for piece in hand), strict=True)
    return vstack(blocks, format="csr")[np.argsort(np.concatenate(hashes), kind="stable")]


def _word_counts(lane: csr_array) -> Floats:
    counts: Floats = lane.sum(axis=0)
    return counts


def _sizes(lane: csr_array) -> tuple[int, int, float]:
    return lane.shape[0], lane.nnz, float(lane.data.sum(dtype=np.float64))


@dataclass(frozen=True)
class MatrixDocuments:
    """Documents that are already counted."""

    counts: ShardedMatrix

    @cached_property
    def _totals(self) -> tuple[int, Integers]:
        totals: tuple[int, Integers] = compute(self.counts.sum(_frequencies))
        return totals

    @property
    def n_documents(self) -> int:
        return self._totals[0]

    @property
    def document_frequency(self) -> Integers:
        return self._totals[1]

    def matrix(self, share: float = 1.0) -> ShardedMatrix:
        n_rows, n_entries = round(share * self.n_documents), round(share * self.document_frequency.sum())
        blocks = self.counts.blocks if share == 1 else self.counts.map(_thin, share)
        return replace(self.counts, blocks=blocks, n_rows=n_rows, n_entries=n_entries)


def _frequencies(block: csr_array) -> tuple[int, Integers]:
    return block.shape[0], np.bincount(block.indices, minlength=block.shape[1])


def _thin(block: csr_array, share: float) -> csr_array:
    return block[np.flatnonzero(row_hashes(block) < share * 2.0**64)]
