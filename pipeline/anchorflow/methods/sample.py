"""The documents that a fit learns from: a capped sample, shuffled into partitions that the workers hold in memory.

A hash of the document gives its partition and its place there. So any run of a partition's rows is a fair sample of the
corpus, however the corpus is sharded or sorted.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from operator import getitem
from typing import Any

import numpy as np
from dask.delayed import Delayed
from scipy.sparse import csr_array, vstack

from anchorflow.arrays import Array, Floats, Integers
from anchorflow.kernels.row_hashes import row_hashes
from anchorflow.methods.tuning import TUNING
from anchorflow.runtime.sharded import Documents, ShardedMatrix, mean_entries
from anchorflow.runtime.tasks import compute, evenly, persist, task

# The shuffle has a task for each partition and each group of blocks, so the groups are few.
_MOST_GROUPS = 64

Side = Callable[[float], list[Delayed]]
"""Given a share, an array for each block of `Documents.matrix(share)` with a row for each row: ids or vectors, say."""


@dataclass(frozen=True)
class Sample:
    partitions: ShardedMatrix
    n_minibatches: int
    """The number of model updates that one pass over the partitions can afford."""
    n_tokens: float
    side: list[Delayed] | None = None
    """For each partition, the side values of its rows, in the same order."""

    @cached_property
    def word_counts(self) -> Delayed:
        return self.partitions.sum(_word_counts)

    def first(self, n_entries: float) -> ShardedMatrix:
        """A smaller sample of about this size, from the first rows of each partition."""
        whole, share = self.partitions, n_entries / self.partitions.n_entries
        if share >= 1:
            return whole
        return ShardedMatrix(
            whole.map(_first_rows, share), round(share * whole.n_rows), whole.n_columns, round(n_entries)
        )


def sample_share(n_entries: int, n_words: int, n_topics: int) -> float:
    cap = np.clip(TUNING.sample_entries_per_parameter * n_words * n_topics, *TUNING.sample_entries)
    return min(1.0, float(cap / max(n_entries, 1)))


def is_short(documents: Documents) -> bool:
    return mean_entries(documents) < TUNING.short_text_words


def draw_sample(documents: Documents, n_topics: int, side: Side | None = None) -> Sample:
    n_entries, n_words = int(documents.document_frequency.sum()), len(documents.document_frequency)
    share = sample_share(n_entries, n_words, n_topics)
    task_entries = max(TUNING.task_entries_per_word * n_words, TUNING.fewest_task_entries)
    n_tasks = max(1, share * n_entries / task_entries)
    wanted = max(np.sqrt(n_tasks), n_tasks / TUNING.most_minibatches)
    n_partitions = int(np.clip(2 ** np.floor(np.log2(wanted)), *TUNING.partitions))
    n_minibatches = int(np.clip(n_tasks // n_partitions, 1, TUNING.most_minibatches))

    return sample_of(documents, share, n_partitions, n_minibatches, side)


def sample_of(
    documents: Documents, share: float, n_partitions: int, n_minibatches: int, side: Side | None = None
) -> Sample:
    n_words = len(documents.document_frequency)
    blocks = documents.matrix(share).blocks
    sides = side(share) if side else [None] * len(blocks)
    splits = [task(_split_by_hash, *pair, n_partitions) for pair in zip(blocks, sides, strict=True)]
    buckets = exchanged(splits, n_partitions)
    partitions, carried = persist(
        ([task(_shuffle, each) for each in buckets], [task(_shuffle_side, each) for each in buckets if side])
    )
    n_rows, n_entries, n_tokens = compute(ShardedMatrix(partitions, 0, n_words, 0).sum(_sizes))
    return Sample(ShardedMatrix(partitions, n_rows, n_words, n_entries), n_minibatches, n_tokens, carried or None)


def exchanged(splits: list[Delayed], n_places: int) -> list[list[Delayed]]:
    """Each split is a list with an item for each place. Returns each place's items, a tuple for each run of splits."""
    groups = [task(_by_partition, list(run)) for run in evenly(splits, _MOST_GROUPS)]
    return [[task(getitem, group, at) for group in groups] for at in range(n_places)]


def rows_between(partition: csr_array, start: int, stop: int) -> csr_array:
    """A run of rows that shares the partition's memory."""
    first, last = partition.indptr[start], partition.indptr[stop]
    rows = csr_array((stop - start, partition.shape[1]), dtype=np.float32)
    rows.data, rows.indices, rows.indptr = (
        partition.data[first:last],
        partition.indices[first:last],
        partition.indptr[start : stop + 1] - first,
    )
    return rows


def _first_rows(partition: csr_array, share: float) -> csr_array:
    return rows_between(partition, 0, round(share * partition.shape[0]))


_Bucket = tuple[csr_array, Integers, Array | None]
"""The rows of one block that go to one partition, their hashes and their side values."""


def _split_by_hash(block: csr_array, side: Array | None, n_partitions: int) -> list[_Bucket]:
    hashes, used = row_hashes(block), np.diff(block.indptr) > 0
    chosen = [np.flatnonzero(used & (hashes % np.uint64(n_partitions) == place)) for place in range(n_partitions)]
    return [(block[rows], hashes[rows], None if side is None else side[rows]) for rows in chosen]


def _by_partition(splits: list[list[Any]]) -> list[tuple[Any, ...]]:
    return list(zip(*splits, strict=True))


def _shuffle(groups: list[tuple[_Bucket, ...]]) -> csr_array:
    blocks, hashes, _ = zip(*(bucket for group in groups for bucket in group), strict=True)
    return vstack(blocks, format="csr")[np.argsort(np.concatenate(hashes), kind="stable")]


def _shuffle_side(groups: list[tuple[_Bucket, ...]]) -> Array:
    _, hashes, sides = zip(*(bucket for group in groups for bucket in group), strict=True)
    shuffled: Array = np.concatenate(sides)[np.argsort(np.concatenate(hashes), kind="stable")]
    return shuffled


def _word_counts(partition: csr_array) -> Floats:
    counts: Floats = partition.sum(axis=0)
    return counts


def _sizes(partition: csr_array) -> tuple[int, int, float]:
    return partition.shape[0], partition.nnz, float(partition.data.sum(dtype=np.float64))


@dataclass(frozen=True)
class MatrixDocuments:
    """Documents that are already counted."""

    counts: ShardedMatrix

    @cached_property
    def _totals(self) -> tuple[Integers, int]:
        totals: tuple[Integers, int] = compute(self.counts.sum(document_frequency))
        return totals

    @property
    def n_documents(self) -> int:
        return self._totals[1]

    @property
    def document_frequency(self) -> Integers:
        return self._totals[0]

    def matrix(self, share: float = 1.0) -> ShardedMatrix:
        n_rows, n_entries = round(share * self.n_documents), round(share * self.document_frequency.sum())
        blocks = self.counts.blocks if share == 1 else self.counts.map(_thin, share)
        return replace(self.counts, blocks=blocks, n_rows=n_rows, n_entries=n_entries)

    def side(self, values: list[Delayed], share: float) -> list[Delayed]:
        """`values` has an array for each block. With it bound, this is a `Side`."""
        return [task(_thin_side, *pair, share) for pair in zip(self.counts.blocks, values, strict=True)]


def document_frequency(block: csr_array) -> tuple[Integers, int]:
    """The number of rows that hold each column, and the number of rows."""
    return np.bincount(block.indices, minlength=block.shape[1]), block.shape[0]


def _thin(block: csr_array, share: float) -> csr_array:
    return block[np.flatnonzero(row_hashes(block) < share * 2.0**64)]


def _thin_side(block: csr_array, values: Array, share: float) -> Array:
    return values if share == 1 else values[row_hashes(block) < share * 2.0**64]
