"""Likelihood passes that turn a moment estimate into topics as good as a sampler's."""

import math
from dataclasses import dataclass

import numpy as np
from dask.delayed import Delayed
from scipy.sparse import csr_array

from anchorflow.arrays import Floats, Integers
from anchorflow.kernels.padding import padded
from anchorflow.methods.inference import Table
from anchorflow.methods.merging import cheapest_merges
from anchorflow.methods.passes import WORD_PRIOR, held_out_loss, largest_prior, stepped_pass, usage, whole_pass
from anchorflow.methods.sample import Sample
from anchorflow.methods.topics import Topics
from anchorflow.runtime.tasks import compute, persist, shared, task

_SURPLUS_UPDATES = 12
_SURPLUS_SWEEPS = 4
_MERGES = 2
_MOST_PASSES = 100
_LEAST_GAIN = 1e-4
_PATIENCE = 2
_DEBUG = False


@dataclass(frozen=True)
class Refined:
    topics: Topics
    held_out_perplexity: float | None
    passes: int


def refine(
    start: Topics, sample: Sample, n_topics: int, passes: int | None, *, trust: float, n_pinned: int = 0
) -> Refined:
    """Refine for so many passes, or until held-out fit stops improving. Surplus topics are merged on the way.

    Zeros are slow to recover, so each topic begins as `trust` of the start and the rest the corpus's word frequencies.
    """
    prior = largest_prior(sample.n_tokens / sample.lanes.n_rows)
    table = task(_starting_table, shared(start), sample.lanes.sum(_word_counts), trust, prior)
    anchors, done = start.anchors, 0
    if len(start) > n_topics:
        between = math.ceil(_SURPLUS_UPDATES / _MERGES / sample.n_steps)
        for size in np.linspace(len(start), n_topics, _MERGES + 1).astype(int)[1:]:
            for _ in range(between if passes is None else min(between, passes // (2 * _MERGES))):
                table = persist(stepped_pass(table, sample, _SURPLUS_SWEEPS))
                done += 1
            table, survivors = _merged(table, sample, size, n_pinned)
            anchors = anchors[survivors]

    losses: list[float] = []
    best = table
    while done + 1 < passes if passes else not _settled(losses, sample, n_topics):
        table = persist(stepped_pass(table, sample))
        loss, tokens = compute(held_out_loss(table, sample))
        losses.append(loss / tokens if tokens else 0.0)
        done += 1
        if passes or losses[-1] == min(losses):
            best = table
    if _DEBUG:
        print(np.exp(losses).round(1))

    final, moments = compute(whole_pass(best, sample))
    components = np.ascontiguousarray((final.cells[:, :n_topics] / final.sums).T)
    perplexity = math.exp(losses[-1] if passes else min(losses)) if losses and losses[-1] else None
    return Refined(Topics(components, final.alpha, moments, anchors), perplexity, done + 1)


def _settled(losses: list[float], sample: Sample, n_topics: int) -> bool:
    if len(losses) <= _PATIENCE:
        return False
    # A dear pass must earn more than a cheap one.
    least = _LEAST_GAIN * np.clip(sample.lanes.n_entries * n_topics / 3e7, 1, 20)
    gain = min(losses[:-_PATIENCE]) - min(losses[-_PATIENCE:])
    return bool(gain < least * _PATIENCE or len(losses) >= _MOST_PASSES)


def _word_counts(lane: csr_array) -> Floats:
    counts: Floats = lane.sum(axis=0)
    return counts


def _starting_table(start: Topics, word_counts: Floats, trust: float, prior: float) -> Table:
    total = word_counts.sum()
    chances = np.float32(trust) * start.components.T + ((1 - trust) * word_counts / total)[:, None]
    cells = chances * (total * start.shares).astype(np.float32) + np.float32(WORD_PRIOR)
    return Table(padded(cells), cells.sum(axis=0), np.full(len(start), prior / len(start)))


def _merged(table: Delayed, sample: Sample, n_topics: int, n_pinned: int) -> tuple[Delayed, Integers]:
    table = persist(table)
    owners = compute(task(_choose_merges, table, sample.lanes.map(usage, table)[:4], n_topics, n_pinned))
    survivors = np.unique(owners)
    return task(_merge_table, table, (owners[:, None] == survivors).astype(np.float32)), survivors


def _choose_merges(table: Table, usages: list[Floats], n_topics: int, n_pinned: int) -> Integers:
    return cheapest_merges(table.cells[:, : len(table)], np.vstack(usages), n_topics, n_pinned)


def _merge_table(table: Table, joins: Floats) -> Table:
    return Table(padded(table.cells[:, : len(table)] @ joins), table.sums @ joins, table.alpha @ joins)
