"""One likelihood pass over a sample: a map over its lanes and a tree sum, once for each step.

Nothing is kept about a document between passes. That bounds memory, and no document is held to an early mistake.
"""

from dataclasses import dataclass, replace

import numpy as np
from dask.delayed import Delayed
from scipy.sparse import csr_array
from scipy.special import digamma

from anchorflow.arrays import Floats
from anchorflow.kernels.mixes import blend
from anchorflow.kernels.padding import padded, padded_zeros
from anchorflow.methods.inference import Table
from anchorflow.methods.sample import Sample, rows_between
from anchorflow.runtime.tasks import task

WORD_PRIOR = 0.01
_HELD_OUT_SHARE = 0.05
_MOST_HELD_OUT_ENTRIES = 150_000
_SWEEPS = 8
_LAST_SWEEPS = 12
_STEP_SIZE = 0.6
# Alpha, in tokens, sums to at most this share of a mean document and at most this many.
_PRIOR_SHARE = 0.1
_MOST_PRIOR = 8.0
_USAGE_VALUES = 60_000
_FEWEST_USAGE_ROWS = 500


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


def stepped_pass(table: Delayed, sample: Sample, sweeps: int = _SWEEPS) -> Delayed:
    """The table after a move for each step. The held-out documents stay out."""
    cut = Cut.of(sample)
    size = _STEP_SIZE if cut.n_steps > 1 else 1.0
    for step in range(cut.n_steps):
        gains = sample.lanes.sum(refine_step, cut, step, table, sweeps)
        table = task(update_topics, table, gains, size, cut.n_steps)
    return task(_update_prior, table, task(usage, sample.lanes.blocks[0], table))


def whole_pass(table: Delayed, sample: Sample) -> Delayed:
    """The table that all documents give together, the held-out ones too, and their mixes' second moment."""
    return task(_finish, table, sample.lanes.sum(refine_lane, table))


def held_out_loss(table: Delayed, sample: Sample) -> Delayed:
    """The negative log likelihood, and the number of tokens that it is over."""
    return sample.lanes.sum(_held_out_loss, Cut.of(sample), table)


def _held_out_loss(lane: csr_array, cut: Cut, table: Table) -> tuple[float, float]:
    return table.completion_loss(cut.held_out(lane), _SWEEPS)


def refine_step(lane: csr_array, cut: Cut, step: int, table: Table, sweeps: int) -> Floats:
    """For each cell of the table, the step's expected count over that cell."""
    gains = padded_zeros(*table.cells.shape)
    for strip in table.share_out(cut.step(lane, step), sweeps):
        strip.add_to(gains)
    return gains


def refine_lane(lane: csr_array, table: Table) -> tuple[Floats, Floats]:
    """The same for a whole lane, and the sum of xx' over its mixes."""
    gains, moments = padded_zeros(*table.cells.shape), np.zeros((len(table), len(table)))
    for strip in table.share_out(lane, _LAST_SWEEPS):
        strip.add_to(gains)
        mixes = np.maximum(strip.counts / strip.counts.sum(axis=1, keepdims=True), np.float32(1e-9))
        moments += mixes.T @ mixes
    return gains, moments


def update_topics(table: Table, gains: Floats, size: float, n_steps: int) -> Table:
    """Move the word-topic counts by `size` of the way to those that one step stands for."""
    cells, sums = padded_zeros(*table.cells.shape), padded_zeros(1, len(table))
    blend(padded(table.cells), padded(gains), 1 - size, size * n_steps, size * WORD_PRIOR, cells, sums)
    return Table(cells, sums[0, : len(table)], table.alpha)


def _finish(table: Table, sums: tuple[Floats, Floats]) -> tuple[Table, Floats]:
    gains, moments = sums
    return update_topics(table, gains, 1.0, 1), moments / moments.sum()


def usage(lane: csr_array, table: Table) -> Floats:
    """The topic counts of the lane's last few documents."""
    n_rows = min(max(_USAGE_VALUES // len(table), _FEWEST_USAGE_ROWS), lane.shape[0])
    return table.topic_counts(rows_between(lane, lane.shape[0] - n_rows, lane.shape[0]), _SWEEPS)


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
