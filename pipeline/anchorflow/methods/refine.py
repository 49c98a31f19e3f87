"""Likelihood passes that turn a moment estimate into topics as good as a sampler's."""

import math
from dataclasses import dataclass

import numpy as np
from dask.delayed import Delayed

from anchorflow.arrays import Floats, Integers
from anchorflow.kernels.padding import padded
from anchorflow.methods.inference import Table
from anchorflow.methods.merging import merge_topics
from anchorflow.methods.passes import WORD_PRIOR, Plan, held_out_halves, held_out_loss, stepped_pass, whole_pass
from anchorflow.methods.sample import Sample
from anchorflow.methods.topics import Topics
from anchorflow.runtime.tasks import compute, persist, shared, task

_TRIAL_UPDATES = 2
_CLEAR_GAIN = 0.01
_MERGE_ROUNDS = 2
_UPDATES_BEFORE_MERGING = 6
# Surplus topics need only be good enough to show which of them are alike.
_ROUGH_SWEEPS = 4
# The share of the tokens and of alpha that the background topic starts with.
_BACKGROUND = 0.1
MOST_PASSES = 100
# The held-out loss must fall by this much a pass; by more, in proportion, where entries x topics exceed a cheap pass.
_LEAST_GAINS = (5e-5, 1.2e-3)
_CHEAP_PASS = 1.5e7
# Cheap passes are judged together, since the loss can stall for a few and then fall again.
_ROUND_WORK = 2e8
_MOST_ROUND_PASSES = 8
# Expected tokens added to every word, so that a rare word does not pass for a topic's own by chance.
_ANCHOR_DOUBT = 50


@dataclass(frozen=True)
class Refined:
    topics: Topics
    held_out_perplexity: float | None
    """None where nothing was held out: without refinement, or with too few documents."""
    passes: int


def refine(
    start: Topics,
    sample: Sample,
    n_topics: int,
    passes: int | None,
    *,
    trust: float,
    n_pinned: int = 0,
    most_passes: int = MOST_PASSES,
) -> Refined:
    """Refine for so many passes, or until held-out fit stops improving. Topics beyond `n_topics` are merged away.

    Zeros are slow to recover, so each topic begins as `trust` of the start and the rest the corpus's word frequencies.
    The first `n_pinned` topics keep their places and their anchors.
    """
    table, anchors, done = _first_table(start, sample, trust), start.anchors, 0
    if len(start) > n_topics and not n_pinned:
        # It borrows an anchor, and takes one of its own at the end like any topic that has drifted.
        table, anchors = task(_with_background, table, sample.word_counts), np.append(anchors, anchors[-1])

    rough_passes = math.ceil(_UPDATES_BEFORE_MERGING / sample.n_steps)
    if passes is not None:
        rough_passes = min(rough_passes, passes // (2 * _MERGE_ROUNDS))
    for size in _merge_sizes(len(anchors), n_topics):
        for _ in range(rough_passes):
            table = stepped_pass(table, sample, _ROUGH_SWEEPS)
        table, survivors = merge_topics(table, sample, size, n_pinned)
        anchors, done = anchors[survivors], done + rough_passes

    table, losses = _improve(table, sample, n_topics, None if passes is None else passes - done - 1, most_passes)
    topics = compute(task(_finished_topics, whole_pass(table, sample), anchors, n_pinned))
    perplexity = math.exp(min(losses) if passes is None else losses[-1]) if any(losses) else None
    return Refined(topics, perplexity, done + len(losses) + 1)


def most_promising(starts: list[Topics], sample: Sample, *, trust: float) -> Topics:
    """The first start, unless another fits held-out documents clearly better after a few passes."""
    if len(starts) == 1:
        return starts[0]
    held_out, n_passes = held_out_halves(sample), math.ceil(_TRIAL_UPDATES / sample.n_steps)
    losses = np.array(
        [_round(_first_table(start, sample, trust), sample, held_out, n_passes)[-1][1] for start in starts]
    )
    losses[0] -= _CLEAR_GAIN
    return starts[int(losses.argmin())]


def _first_table(start: Topics, sample: Sample, trust: float) -> Delayed:
    return task(_starting_table, shared(start), sample.word_counts, trust, Plan.of(sample).largest_prior)


def _merge_sizes(n_found: int, n_topics: int) -> list[int]:
    return sorted({int(size) for size in np.linspace(n_found, n_topics, _MERGE_ROUNDS + 1)} - {n_found}, reverse=True)


def _improve(
    table: Delayed, sample: Sample, n_topics: int, passes: int | None, most_passes: int
) -> tuple[Delayed, list[float]]:
    """The table after so many passes or else the best on held-out documents, and the loss after each pass."""
    held_out, most = held_out_halves(sample), most_passes if passes is None else passes
    work = sample.lanes.n_entries * n_topics
    least_gain = np.clip(_LEAST_GAINS[0] * work / _CHEAP_PASS, *_LEAST_GAINS)
    best, losses = table, list[float]()
    while len(losses) < most:
        before = min(losses, default=math.inf)
        n_passes = min(math.ceil(_ROUND_WORK / work), _MOST_ROUND_PASSES, most - len(losses))
        outcomes = _round(table, sample, held_out, n_passes)
        for table, loss in outcomes:
            losses.append(loss)
            if passes is not None or loss == min(losses):
                best = table
        if passes is None and before - min(losses) < least_gain * n_passes:
            break
    return best, losses


def _round(table: Delayed, sample: Sample, held_out: list[Delayed], n_passes: int) -> list[tuple[Delayed, float]]:
    """Each pass's table and held-out loss, from one graph, so that the next pass need not wait for a loss."""
    tables = [table := stepped_pass(table, sample) for _ in range(n_passes)]
    tables, sums = persist((tables, [held_out_loss(table, held_out) for table in tables]))
    return list(zip(tables, [loss / tokens if tokens else 0.0 for loss, tokens in compute(sums)], strict=True))


def _starting_table(start: Topics, word_counts: Floats, trust: float, prior: float) -> Table:
    total = word_counts.sum()
    chances = np.float32(trust) * start.components.T + ((1 - trust) * word_counts / total)[:, None]
    cells = chances * (total * start.shares).astype(np.float32) + np.float32(WORD_PRIOR)
    return Table(padded(cells), cells.sum(axis=0), np.full(len(start), prior / len(start)))


def _with_background(table: Table, word_counts: Floats) -> Table:
    """One more topic, of the corpus's word frequencies. It draws common words away from the others."""
    kept, background = np.float32(1 - _BACKGROUND), (_BACKGROUND * word_counts).astype(np.float32)
    cells = np.column_stack([kept * table.cells[:, : len(table)], background + np.float32(WORD_PRIOR)])
    return Table(padded(cells), cells.sum(axis=0), np.append(kept * table.alpha, _BACKGROUND * table.alpha.sum()))


def _finished_topics(last_pass: tuple[Table, Floats], anchors: Integers, n_pinned: int) -> Topics:
    table, moments = last_pass
    counts = np.ascontiguousarray(table.cells[:, : len(table)].T)
    anchors = np.concatenate([anchors[:n_pinned], _true_anchors(counts, anchors)[n_pinned:]])
    counts /= counts.sum(axis=1, keepdims=True)
    return Topics(counts, table.alpha, moments, anchors)


def _true_anchors(counts: Floats, anchors: Integers) -> Integers:
    """A topic that has moved away from its anchor, and holds under half its tokens, takes the word most its own."""
    totals = counts.sum(axis=0)
    drifted = (anchors >= 0) & (counts[np.arange(len(counts)), anchors] < totals[anchors] / 2)
    return np.where(drifted, (counts / (totals + _ANCHOR_DOUBT)).argmax(axis=1), anchors)
