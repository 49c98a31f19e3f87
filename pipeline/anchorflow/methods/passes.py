"""One likelihood pass over a sample: a map over its lanes and a tree sum, once for each step.

Nothing is kept about a document between passes. That bounds memory, and no document is held to an early mistake.
"""

from dataclasses import dataclass

import numpy as np
from dask.delayed import Delayed
from scipy.sparse import csr_array
from scipy.special import digamma

from anchorflow.arrays import Floats
from anchorflow.kernels.mixes import blend
from anchorflow.kernels.padding import padded_zeros
from anchorflow.methods.inference import Table, halves
from anchorflow.methods.sample import Sample, rows_between
from anchorflow.runtime.tasks import add, persist, task, tree_sum, tree_top

WORD_PRIOR = 0.01
SWEEPS = 8
_LAST_SWEEPS = 12
_HELD_OUT_SHARE = 0.05
_MOST_HELD_OUT_ENTRIES = 150_000
_STEP_SIZE = 0.6
# Alpha, in tokens, sums to at most this share of a mean document and at most this many.
_PRIOR_SHARE = 0.1
_MOST_PRIOR = 8.0
# Documents x topics of each lane that alpha is learnt from.
_PRIOR_VALUES = 30_000


@dataclass(frozen=True)
class Plan:
    """How a pass goes over a sample. A lane's first rows are held out, and the rest make equal steps."""

    held_out_share: float
    n_steps: int
    largest_prior: float

    @classmethod
    def of(cls, sample: Sample) -> "Plan":
        held_out_share = min(_HELD_OUT_SHARE, _MOST_HELD_OUT_ENTRIES / sample.lanes.n_entries)
        largest_prior = min(_PRIOR_SHARE * sample.n_tokens / sample.lanes.n_rows, _MOST_PRIOR)
        return cls(held_out_share, sample.n_steps, largest_prior)

    def held_out(self, lane: csr_array) -> csr_array:
        return rows_between(lane, 0, self._edge(lane, 0))

    def step(self, lane: csr_array, step: int) -> csr_array:
        return rows_between(lane, self._edge(lane, step), self._edge(lane, step + 1))

    def _edge(self, lane: csr_array, step: int) -> int:
        held_out = int(lane.shape[0] * self.held_out_share)
        return int(held_out + (lane.shape[0] - held_out) * step // self.n_steps)


def stepped_pass(table: Delayed, sample: Sample, sweeps: int = SWEEPS) -> Delayed:
    """The table after a move for each step. The held-out documents stay out."""
    plan = Plan.of(sample)
    for step in range(plan.n_steps):
        table = task(
            update_topics, table, tree_top(add, sample.lanes.map(refine_step, plan, step, table, sweeps)), plan
        )
    return table


def refine_step(lane: csr_array, plan: Plan, step: int, table: Table, sweeps: int) -> tuple[Floats, Floats]:
    """For each cell of the table, the step's expected count over that cell; and in the last step, evidence on alpha."""
    gains = padded_zeros(*table.cells.shape)
    evidence: Floats = np.zeros(len(table) + 1)
    for strip in table.share_out(plan.step(lane, step), sweeps):
        strip.add_to(gains)
        if step == plan.n_steps - 1 and not evidence.any():
            evidence = _prior_evidence(strip.counts[: _PRIOR_VALUES // len(table) + 1], table.alpha)
    return gains, evidence


def update_topics(table: Table, sums: list[tuple[Floats, Floats]], plan: Plan) -> Table:
    gains, evidence = add(sums)
    alpha = _improved_prior(table.alpha, evidence, plan.largest_prior) if evidence.any() else table.alpha
    return _moved(table, gains, _STEP_SIZE if plan.n_steps > 1 else 1.0, plan.n_steps, alpha)


def _moved(table: Table, gains: Floats, size: float, n_steps: int, alpha: Floats) -> Table:
    """Move the word-topic counts by `size` of the way to those that one step stands for."""
    cells, sums = padded_zeros(*table.cells.shape), padded_zeros(1, len(table))
    # Arrays that crossed the network may be read-only, which Numba would compile for again.
    inputs = np.require(table.cells, requirements="W"), np.require(gains, requirements="W")
    blend(*inputs, 1 - size, size * n_steps, size * WORD_PRIOR, cells, sums)
    return Table(cells, sums[0, : len(table)], alpha)


def _prior_evidence(counts: Floats, alpha: Floats) -> Floats:
    """The sums of Minka's fixed point: one for each topic, and last the one for all topics together.

    An expected count of 0.1 stands for one token in a tenth of the cases. Taken as it is, it would inflate alpha.
    """
    counts = np.maximum(counts, 1e-9, dtype=np.float64)
    is_used = -np.expm1(-counts)
    each = is_used * (digamma(counts / is_used + alpha) - digamma(alpha))
    together = digamma(counts.sum(axis=1) + alpha.sum()) - digamma(alpha.sum())
    return np.append(each.sum(axis=0), together.sum())


def _improved_prior(alpha: Floats, evidence: Floats, largest: float) -> Floats:
    """Smooth mixes raise alpha and alpha smooths them, hence the cap. The floor keeps topics alive."""
    alpha = alpha * evidence[:-1] / evidence[-1]
    alpha = np.maximum(alpha, 0.05 * alpha.mean() + 1e-6)
    capped: Floats = alpha * min(1, largest / alpha.sum())
    return capped


def held_out_halves(sample: Sample) -> list[Delayed]:
    return persist(sample.lanes.map(_split_held_out, Plan.of(sample)))


def _split_held_out(lane: csr_array, plan: Plan) -> tuple[csr_array, csr_array]:
    return halves(plan.held_out(lane))


def held_out_loss(table: Delayed, held_out: list[Delayed]) -> Delayed:
    """The negative log likelihood, and the number of tokens that it is over."""
    return tree_sum([task(_held_out_loss, part, table) for part in held_out])


def _held_out_loss(part: tuple[csr_array, csr_array], table: Table) -> tuple[float, float]:
    return table.completion_loss(*part, SWEEPS)


def whole_pass(table: Delayed, sample: Sample) -> Delayed:
    """The table that all documents give together, the held-out ones too, and their mixes' second moment."""
    return task(_finish, table, sample.lanes.sum(refine_lane, table))


def refine_lane(lane: csr_array, table: Table) -> tuple[Floats, Floats]:
    gains, moments = padded_zeros(*table.cells.shape), np.zeros((len(table), len(table)))
    for strip in table.share_out(lane, _LAST_SWEEPS):
        strip.add_to(gains)
        mixes = np.maximum(strip.counts / strip.counts.sum(axis=1, keepdims=True), np.float32(1e-9))
        moments += mixes.T @ mixes
    return gains, moments


def _finish(table: Table, sums: tuple[Floats, Floats]) -> tuple[Table, Floats]:
    gains, moments = sums
    return _moved(table, gains, 1.0, 1, table.alpha), moments / moments.sum()
