"""One likelihood pass over a sample: a map over its lanes and a tree sum, once for each step."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from dask.delayed import Delayed
from scipy.sparse import csr_array
from scipy.special import digamma

from anchorflow.arrays import Floats
from anchorflow.kernels.mixes import blend
from anchorflow.kernels.padding import padded, padded_zeros
from anchorflow.kernels.products import csr_parts, scatter
from anchorflow.methods.inference import Table
from anchorflow.methods.sample import Sample, rows_between
from anchorflow.runtime.tasks import task, tree_sum

WORD_PRIOR = 0.01
_HELD_OUT_SHARE = 0.05
_MOST_HELD_OUT_ENTRIES = 150_000
_SWEEPS = 3
_FRESH_SWEEPS = 8
_TOLERANCE = 0.02
_STEP_SIZE = 0.6
_RELAXATION = 0.6
_PRIOR_SHARE = 0.05
_MOST_KEPT_VALUES = 32_000_000
_PRIOR_VALUES = 60_000

Counts = Floats | None
"""Documents x topics of one step of one lane, if they were kept from the pass before."""


@dataclass(frozen=True)
class Cut:
    """Which rows of a lane a task reads. The lane's first rows are held out, and the rest make equal steps."""

    held_out_share: float
    n_steps: int

    @classmethod
    def of(cls, sample: Sample) -> "Cut":
        return cls(min(_HELD_OUT_SHARE, _MOST_HELD_OUT_ENTRIES / sample.lanes.n_entries), sample.n_steps)

    def held_out(self, lane: csr_array) -> csr_array:
        return rows_between(lane, 0, self._edge(lane, 0))

    def step(self, lane: csr_array, step: int) -> csr_array:
        return rows_between(lane, self._edge(lane, step), self._edge(lane, step + 1))

    def _edge(self, lane: csr_array, step: int) -> int:
        held_out = int(lane.shape[0] * self.held_out_share)
        return int(held_out + (lane.shape[0] - held_out) * step // self.n_steps)


@dataclass(frozen=True)
class State:
    """Tasks for all that one pass hands to the next."""

    table: Delayed
    counts: list[list[Delayed | None]]
    """For each step and lane."""

    @classmethod
    def fresh(cls, table: Delayed, sample: Sample) -> "State":
        return cls(table, [[None] * len(sample.lanes.blocks) for _ in range(sample.n_steps)])


def stepped_pass(state: State, sample: Sample, n_topics: int, relax: bool) -> State:
    """Move the topics after each step, while the held-out documents stay out."""
    cut, table, counts = Cut.of(sample), state.table, []
    keep = sample.lanes.n_rows * n_topics <= _MOST_KEPT_VALUES
    size = _STEP_SIZE if cut.n_steps > 1 else 1.0
    for step, starts in enumerate(state.counts):
        lanes = zip(sample.lanes.blocks, starts, strict=True)
        results = [task(refine_step, lane, cut, step, table, start, keep) for lane, start in lanes]
        gains = tree_sum([task(_gains, result) for result in results])
        table = task(update_topics, table, gains, size, cut.n_steps, relax and cut.n_steps == 1)
        counts.append([task(_counts, result) if keep else None for result in results])
    table = task(_update_prior, table, task(usage, sample.lanes.blocks[0], cut, table, counts[-1][0]))
    return State(table, counts)


def whole_pass(state: State, sample: Sample) -> Delayed:
    """The table that all documents give together, the held-out ones too, and their mixes' second moment."""
    cut = Cut.of(sample)
    lanes = zip(sample.lanes.blocks, zip(*state.counts, strict=True), strict=True)
    return task(
        _finish,
        state.table,
        tree_sum([task(refine_lane, lane, cut, state.table, list(starts)) for lane, starts in lanes]),
    )


def held_out_loss(table: Delayed, sample: Sample) -> Delayed:
    """The negative log likelihood, and the number of tokens that it is over."""
    return sample.lanes.sum(_held_out_loss, Cut.of(sample), table)


def _held_out_loss(lane: csr_array, cut: Cut, table: Table) -> tuple[float, float]:
    return table.completion_loss(cut.held_out(lane), _FRESH_SWEEPS)


def _expect(block: csr_array, table: Table, start: Counts, gains: Floats) -> Iterator[Floats]:
    """Add what the block asks of each cell of the table to `gains`, and yield its documents' topic counts."""
    columns = csr_parts(block)[1]
    for strip in table.share_out(block, _FRESH_SWEEPS if start is None else _SWEEPS, _TOLERANCE, start):
        scatter(strip.starts, columns, strip.ratios, strip.weights, gains)
        yield strip.counts


def refine_step(lane: csr_array, cut: Cut, step: int, table: Table, start: Counts, keep: bool) -> tuple[Floats, Counts]:
    gains = padded_zeros(*table.cells.shape)
    strips = [counts for counts in _expect(cut.step(lane, step), table, start, gains) if keep]
    return gains, np.vstack(strips) if strips else None


def refine_lane(lane: csr_array, cut: Cut, table: Table, starts: list[Counts]) -> tuple[Floats, Floats]:
    gains, moments = padded_zeros(*table.cells.shape), np.zeros((len(table), len(table)))
    parts = [(cut.held_out(lane), None), *((cut.step(lane, step), start) for step, start in enumerate(starts))]
    for block, start in parts:
        for counts in _expect(block, table, start, gains):
            mixes = np.maximum(counts / counts.sum(axis=1, keepdims=True), np.float32(1e-9))
            moments += mixes.T @ mixes
    return gains, moments


def _gains(result: tuple[Floats, Counts]) -> Floats:
    return result[0]


def _counts(result: tuple[Floats, Counts]) -> Counts:
    return result[1]


def update_topics(table: Table, gains: Floats, size: float, n_steps: int, relax: bool) -> Table:
    """Move the word-topic counts by `size` of the way to those that one step stands for."""
    cells, sums = padded_zeros(*table.cells.shape), padded_zeros(1, len(table))
    blend(padded(table.cells), padded(gains), 1 - size, size * n_steps, size * WORD_PRIOR, cells, sums)
    if relax:
        # Whole passes creep, so go further the way that this one went.
        real = slice(0, len(table))
        growth = cells[:, real] / table.cells[:, real] * (table.sums / sums[0, real]).astype(np.float32)
        cells[:, real] *= growth ** np.float32(_RELAXATION)
        sums = cells.sum(axis=0, keepdims=True)
    return Table(cells, sums[0, : len(table)], table.alpha)


def _finish(table: Table, sums: tuple[Floats, Floats]) -> tuple[Table, Floats]:
    gains, moments = sums
    return update_topics(table, gains, 1.0, 1, relax=False), moments / moments.sum()


def usage(lane: csr_array, cut: Cut, table: Table, counts: Counts) -> Floats:
    """The topic counts of a few documents."""
    n_rows = max(_PRIOR_VALUES // len(table), 500)
    if counts is not None:
        return counts[:n_rows]
    block = cut.step(lane, 0)
    return table.topic_counts(rows_between(block, 0, min(n_rows, block.shape[0])), _FRESH_SWEEPS)


def _update_prior(table: Table, counts: Floats) -> Table:
    """Minka's fixed point for alpha. Expected counts are smoother than real ones and inflate it, hence the cap."""
    if not len(counts):
        return table
    lengths, alpha = counts.sum(axis=1), table.alpha
    alpha = alpha * (digamma(counts + alpha) - digamma(alpha)).sum(axis=0)
    alpha /= (digamma(lengths + table.alpha.sum()) - digamma(table.alpha.sum())).sum()
    alpha = np.maximum(alpha, 0.05 * alpha.mean() + 1e-6)
    return replace(table, alpha=alpha * min(1, largest_prior(lengths.mean()) / alpha.sum()))


def largest_prior(mean_length: float) -> float:
    return min(_PRIOR_SHARE * mean_length, _MOST_PRIOR)


_MOST_PRIOR = 10.0
