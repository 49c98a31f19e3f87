"""Online EM on a sparse table. The E-step is cut by document, and its sums and the M-step by word.

Tokens are handed out in whole quanta, whose sums are exact. So the result depends on the sample and its minibatches
alone, and the work can be cut into any number of tasks.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from operator import getitem
from typing import Any

import numpy as np
from dask.delayed import Delayed
from scipy.sparse import csr_array, hstack, vstack
from scipy.special import digamma

from anchorflow.arrays import Floats, Integers
from anchorflow.kernels.products import csr_parts
from anchorflow.kernels.row_hashes import row_hashes
from anchorflow.kernels.sparse_mixes import NOISE_VALUES
from anchorflow.kernels.sparse_tables import add_tables, sparse_m_step
from anchorflow.methods.inference import halves
from anchorflow.methods.sample import Sample, exchanged, rows_between
from anchorflow.methods.sparse_inference import Quanta, SparseTopics, WordRows, shares_of
from anchorflow.methods.tuning import TUNING
from anchorflow.runtime.sharded import ShardedMatrix
from anchorflow.runtime.tasks import add, compute, evenly, persist, task, tree_sum

_MOST_QUANTA = 2**30
_MOST_SUMS = 64
_WHOLE = 2**16
"""Sums of fractions are taken in this many parts of one, which makes them exact too."""


@dataclass(frozen=True)
class Table:
    """Topics on the workers: runs of words for the M-step, and the same joined for the E-step."""

    runs: list[Delayed]
    whole: Delayed
    usage: Delayed | None = None
    """Some documents' tokens of each topic, if a pass has just made the table."""

    def persisted(self) -> "Table":
        return Table(*persist((self.runs, self.whole, self.usage)))


@dataclass(frozen=True)
class Step:
    """How one update is made."""

    iterations: int
    quantum: float
    """In tokens."""
    salt: int
    kept: float
    gained: float
    """The new cells are kept * the old + gained * the minibatch's tokens."""
    least_cell: float
    noted_share: float
    """The share of the documents whose counts are kept, to tell which topics occur together."""


@dataclass(frozen=True)
class Tally:
    """What an E-step tells about the topics as wholes."""

    sums: Integers
    """Two rows: each topic's documents, and its weight in them. A last column serves alpha."""
    noted: list[tuple[csr_array, Integers]]
    """The counts and the hashes of the noted documents."""

    @classmethod
    def total(cls, parts: Sequence["Tally"]) -> "Tally":
        return cls(add([part.sums for part in parts]), [each for part in parts for each in part.noted])


@dataclass(frozen=True)
class Passes:
    """A sample, cut for sparse passes. A document's hash gives its minibatch, or holds it out."""

    minibatches: list[list[Delayed]]
    held_out: list[Delayed]
    held_out_halves: list[Delayed]
    word_counts: Delayed
    word_edges: list[int]
    n_rows: int
    n_entries: int
    n_tokens: float
    held_out_share: float

    @classmethod
    def of(cls, sample: Sample, n_runs: int) -> "Passes":
        matrix = sample.partitions
        held_out_share = min(TUNING.held_out_share, TUNING.most_held_out_entries / matrix.n_entries)
        edges = np.append(0, np.linspace(held_out_share, 1, sample.n_minibatches + 1))
        cuts = matrix.map(_cut_by_hash, edges)
        held_out, *minibatches = ([task(getitem, cut, at) for cut in cuts] for at in range(len(edges) - 1))
        halved = [task(halves, part) for part in held_out]
        held_out, minibatches, halved, word_counts = persist((held_out, minibatches, halved, sample.word_counts))
        # A word's cells grow about as the root of its count.
        cells = np.sqrt(compute(word_counts) + 1.0).cumsum()
        inner = np.searchsorted(cells, np.linspace(0, cells[-1], n_runs + 1)[1:-1])
        word_edges = sorted({0, *inner.tolist(), matrix.n_columns})
        sizes = matrix.n_rows, matrix.n_entries, sample.n_tokens, held_out_share
        return cls(minibatches, held_out, halved, word_counts, word_edges, *sizes)

    @property
    def blocks(self) -> list[Delayed]:
        return [block for blocks in (*self.minibatches, self.held_out) for block in blocks]

    @property
    def most_alpha(self) -> float:
        return min(TUNING.alpha_share * self.n_tokens / self.n_rows, TUNING.most_alpha)

    def table(self, parts: Sequence[Delayed], alpha: Delayed, floor_share: float = TUNING.floor_share) -> Table:
        """From tokens by word and topic, in parts that each hold some of the topics."""
        cut = exchanged([task(_cut_cells, part, self.word_edges) for part in parts], len(self.word_edges) - 1)
        return self.joined([task(_side_by_side, each) for each in cut], alpha, floor_share)

    def extended(self, table: Table, parts: Sequence[Delayed], alpha: Delayed, floor_share: float) -> Table:
        """The table's topics, followed by those of the parts."""
        cut = exchanged([task(_cut_cells, part, self.word_edges) for part in parts], len(self.word_edges) - 1)
        runs = [
            task(_side_by_side, [(task(getattr, run, "cells"),), *new])
            for run, new in zip(table.runs, cut, strict=True)
        ]
        return self.joined(runs, alpha, floor_share)

    def joined(self, runs: list[Delayed], alpha: Delayed, floor_share: float = TUNING.floor_share) -> Table:
        return Table(runs, task(join_table, runs, alpha, self.word_counts, floor_share))

    def online_pass(
        self, table: Table, number: int, n_noted: int = 0, floor_share: float = TUNING.floor_share
    ) -> Table:
        """The topics after an update for each minibatch. The held-out documents stay out."""
        count, entry = len(self.minibatches), self.n_tokens / self.n_entries
        rate = TUNING.sparse_learning_rate if count > 1 else 1.0
        quantum = entry / TUNING.quanta_per_entry
        rule, tallies = (1 - rate, rate * count, TUNING.least_cell * entry, n_noted / self.n_rows), list[Delayed]()
        for blocks in self.minibatches:
            runs, tally = self._update(table, blocks, Step(TUNING.sparse_iterations, quantum, number, *rule))
            table = self.joined(runs, task(_next_alpha, tally, self.most_alpha), floor_share)
            runs, whole, tally = persist((table.runs, table.whole, tally))
            table, tallies = Table(runs, whole), [*tallies, tally]
        return replace(table, usage=task(_usage, tallies))

    def last_pass(self, table: Table, matrix: ShardedMatrix, n_noted: int) -> tuple[list[Delayed], Delayed, Delayed]:
        """The cells that these documents give together, in runs of words; the mean mix; and the usage."""
        entry = self.n_tokens / self.n_entries
        per_entry = TUNING.last_quanta_per_entry * min(1, self.n_entries / matrix.n_entries)
        quantum = entry / min(per_entry, _MOST_QUANTA / matrix.n_entries)
        # A trace of the old cells stays, so that a topic which no document has elected still has words.
        step = Step(TUNING.iterations, quantum, 0, 1e-6, 1.0, TUNING.least_cell * entry, n_noted / matrix.n_rows)
        runs, tally = self._update(table, matrix.blocks, step)
        return runs, task(_mean_mix, tally), task(_usage, [tally])

    def held_out_loss(self, table: Table) -> float:
        loss, tokens = compute(tree_sum([task(_held_out_loss, part, table.whole) for part in self.held_out_halves]))
        return float(loss / tokens) if tokens else 0.0

    def _update(self, table: Table, blocks: list[Delayed], step: Step) -> tuple[list[Delayed], Delayed]:
        if len(blocks) <= _MOST_SUMS:
            cuts = [task(cut_e_step, block, table.whole, step, self.word_edges) for block in blocks]
        else:
            # The sums of a whole corpus would not fit in memory side by side.
            sums = [task(sparse_e_step, block, table.whole, step) for block in blocks]
            while len(sums) > _MOST_SUMS // 4:
                sums = [task(_add_sums, list(run)) for run in evenly(sums, -(-len(sums) // 4))]
            cuts = [task(_cut_sums, each, self.word_edges) for each in sums]
        *by_run, tallies = ([task(getitem, cut, at) for cut in cuts] for at in range(len(self.word_edges)))
        pulls = task(_pulls, table.whole)
        runs = [task(sparse_update, *each, pulls, step) for each in zip(table.runs, by_run, strict=True)]
        return runs, task(Tally.total, tallies)


def lots(hashes: Integers) -> Floats:
    """A number from 0 to 1 for each row's hash. The high bits chose its minibatch, so the low ones serve here."""
    return (hashes >> np.uint64(8) & np.uint64(0xFFFFFF)) / 2.0**24


def _cut_by_hash(partition: csr_array, edges: Floats) -> list[csr_array]:
    """A partition is in the order of its rows' hashes."""
    places = np.searchsorted(row_hashes(partition) / 2.0**64, edges[:-1]).tolist()
    return [rows_between(partition, *run) for run in pairwise([*places, partition.shape[0]])]


def _cut_cells(cells: csr_array, edges: list[int]) -> list[csr_array]:
    return [cells[start:stop] for start, stop in pairwise(edges)]


def _side_by_side(groups: list[tuple[csr_array, ...]]) -> WordRows:
    return WordRows.of(hstack([part for group in groups for part in group], "csr", np.float32).sorted_indices())


def join_table(runs: list[WordRows], alpha: Floats, word_counts: Floats, floor_share: float) -> SparseTopics:
    return SparseTopics.joined(runs, alpha, word_counts, floor_share)


def sparse_e_step(block: csr_array, topics: SparseTopics, step: Step) -> tuple[Quanta, Tally]:
    counts, quanta = topics.quanta(block, step.iterations, 1 / step.quantum, step.salt)
    sums, prior = np.zeros((2, len(topics) + 1), np.int64), topics.alpha.sum()
    for row, values in enumerate([-np.expm1(-counts.data), shares_of(counts).data]):
        sums[row, :-1] = np.bincount(counts.indices, np.rint(values * _WHOLE), len(topics))
    sums[0, -1] = np.rint(_WHOLE * (digamma(block.sum(axis=1) + prior) - digamma(prior))).sum()
    hashes = row_hashes(block) if step.noted_share else np.empty(0, np.uint64)
    rows = np.flatnonzero(lots(hashes) < step.noted_share)
    return quanta, Tally(sums, [(counts[rows], hashes[rows])])


def cut_e_step(block: csr_array, topics: SparseTopics, step: Step, edges: list[int]) -> list[Any]:
    return _cut_sums(sparse_e_step(block, topics, step), edges)


def _next_alpha(tally: Tally, largest: float) -> Floats:
    """Minka's fixed point, in the limit where each topic's alpha is small."""
    alpha = (tally.sums[0, :-1] + 1) / max(tally.sums[0, -1], 1)
    alpha = np.maximum(alpha, TUNING.least_alpha_share * alpha.mean())
    capped: Floats = alpha * min(1, largest / alpha.sum())
    return capped


def _mean_mix(tally: Tally) -> Floats:
    shares: Floats = (tally.sums[1, :-1] + 1) / (tally.sums[1, :-1] + 1).sum()
    return shares


def _usage(tallies: list[Tally]) -> csr_array:
    counts, hashes = zip(*Tally.total(tallies).noted, strict=True)
    return vstack(counts, "csr")[np.argsort(np.concatenate(hashes), kind="stable")]


def _pulls(topics: SparseTopics) -> Floats:
    return (topics.alpha / topics.sums).astype(np.float32)


def _stacked(parts: Sequence[Quanta]) -> tuple[Integers, Integers, Integers]:
    offsets = np.cumsum([0, *(part.listed.nnz for part in parts)])
    starts = np.array([part.listed.indptr for part in parts], np.int64) + offsets[:-1, None]
    topics, quanta = (np.concatenate([getattr(part.listed, name) for part in parts]) for name in ("indices", "data"))
    return starts, topics.astype(np.int32, copy=False), quanta


def _room(shape: tuple[int, int], most_cells: int, kind: Any) -> tuple[Any, ...]:
    size = min(most_cells, shape[0] * shape[1]) + 1
    return np.zeros(shape[0] + 1, np.int32), np.empty(size, np.int32), np.empty(size, kind)


def _filled(out: tuple[Any, ...], shape: tuple[int, int]) -> csr_array:
    starts, topics, cells = out
    return csr_array((cells[: starts[-1]].copy(), topics[: starts[-1]].copy(), starts), shape)


def _add_sums(sums: list[tuple[Quanta, Tally]]) -> tuple[Quanta, Tally]:
    parts, tallies = zip(*sums, strict=True)
    stacked, shape = _stacked(parts), parts[0].listed.shape
    out = _room(shape, len(stacked[1]), np.int32)
    add_tables(stacked, shape[1], out)
    return Quanta(_filled(out, shape), add([part.unlisted for part in parts])), Tally.total(tallies)


def _cut_sums(sums: tuple[Quanta, Tally], edges: list[int]) -> list[Any]:
    quanta, tally = sums
    return [
        *(Quanta(rows_between(quanta.listed, *run), quanta.unlisted[slice(*run)]) for run in pairwise(edges)),
        tally,
    ]


def sparse_update(old: WordRows, parts: list[Quanta], pulls: Floats, step: Step) -> WordRows:
    shape = old.cells.shape
    stacked, unlisted = _stacked(parts), add([part.unlisted for part in parts]) / NOISE_VALUES
    out = _room(shape, len(stacked[1]) + old.cells.nnz, np.float32)
    rule = step.kept, step.gained * step.quantum, step.least_cell
    sparse_m_step(csr_parts(old.cells), stacked, unlisted, np.require(pulls, requirements="W"), *rule, out)
    return WordRows.of(_filled(out, shape))


def _held_out_loss(part: tuple[csr_array, csr_array], topics: SparseTopics) -> tuple[float, float]:
    return topics.completion_loss(*part, TUNING.sparse_iterations)
