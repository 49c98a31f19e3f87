"""Likelihood passes that turn a moment estimate into topics as good as a sampler's."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from anchorflow.arrays import Floats, Integers
from anchorflow.kernels.padding import padded
from anchorflow.methods.inference import Table
from anchorflow.methods.merging import cheapest_merges
from anchorflow.methods.passes import (
    WORD_PRIOR,
    Counts,
    Cut,
    State,
    held_out_loss,
    largest_prior,
    stepped_pass,
    usage,
    whole_pass,
)
from anchorflow.methods.sample import Sample
from anchorflow.methods.topics import Topics
from anchorflow.runtime.tasks import compute, persist, shared, task

_SURPLUS_UPDATES = 12
_MOST_PASSES = 100
_FEWEST_UPDATES = 8
_LEAST_GAIN = 1e-4
_PATIENCE = 2
_WHOLE = 1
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
    word_counts = sample.lanes.sum(_word_counts)
    prior = largest_prior(sample.n_tokens / sample.lanes.n_rows)
    state = State.fresh(task(_starting_table, shared(start), word_counts, trust, prior), sample)
    anchors, done = start.anchors, 0
    if len(start) > n_topics:
        surplus_passes = max(2, math.ceil(_SURPLUS_UPDATES / sample.n_steps))
        for done in range(1, 1 + (surplus_passes if passes is None else min(surplus_passes, max(1, passes // 3)))):
            state = _kept(stepped_pass(state, sample, len(start), relax=done > 1))
        state, survivors = _merged(state, sample, n_topics, n_pinned)
        anchors = anchors[survivors]

    losses: list[float] = []
    while done + 1 < passes if passes else not _settled(losses, sample, n_topics):
        state = _kept(stepped_pass(state, sample, n_topics, relax=bool(losses)))
        loss, tokens = compute(held_out_loss(state.table, sample))
        losses.append(loss / tokens if tokens else 0.0)
        done += 1
    if _DEBUG:
        print(np.exp(losses).round(1))

    table, moments = compute(whole_pass(state, sample))
    components = np.ascontiguousarray((table.cells[:, :n_topics] / table.sums).T)
    perplexity = math.exp(losses[-1]) if losses and losses[-1] else None
    return Refined(Topics(components, table.alpha, moments, anchors), perplexity, done + 1)


def _settled(losses: list[float], sample: Sample, n_topics: int) -> bool:
    if len(losses) <= _PATIENCE or len(losses) * sample.n_steps < _FEWEST_UPDATES:
        return False
    # A dear pass must earn more than a cheap one.
    least = _LEAST_GAIN * np.clip(sample.lanes.n_entries * n_topics / 5e7, 1, 10)
    gain = min(losses[:-_PATIENCE]) - min(losses[-_PATIENCE:])
    return bool(gain < least * _PATIENCE or len(losses) >= _MOST_PASSES)


def _kept(state: State) -> State:
    return State(*persist((state.table, state.counts)))


def _word_counts(lane: csr_array) -> Floats:
    counts: Floats = lane.sum(axis=0)
    return counts


def _starting_table(start: Topics, word_counts: Floats, trust: float, prior: float) -> Table:
    total = word_counts.sum()
    chances = np.float32(trust) * start.components.T + ((1 - trust) * word_counts / total)[:, None]
    cells = chances * (total * start.shares).astype(np.float32) + np.float32(WORD_PRIOR)
    return Table(padded(cells), cells.sum(axis=0), np.full(len(start), prior / len(start)))


def _merged(state: State, sample: Sample, n_topics: int, n_pinned: int) -> tuple[State, Integers]:
    cut = Cut.of(sample)
    usages = [
        task(usage, lane, cut, state.table, counts)
        for lane, counts in zip(sample.lanes.blocks, state.counts[-1], strict=True)
    ]
    owners = compute(task(_choose_merges, state.table, usages, n_topics, n_pinned))
    survivors = np.unique(owners)
    joins = shared((owners[:, None] == survivors).astype(np.float32))
    counts = [[None if part is None else task(_merge_counts, part, joins) for part in step] for step in state.counts]
    return State(task(_merge_table, state.table, joins), counts), survivors


def _choose_merges(table: Table, usages: list[Floats], n_topics: int, n_pinned: int) -> Integers:
    return cheapest_merges(table.cells[:, : len(table)], np.vstack(usages), n_topics, n_pinned)


def _merge_counts(counts: Counts, joins: Floats) -> Counts:
    return None if counts is None else counts @ joins


def _merge_table(table: Table, joins: Floats) -> Table:
    return Table(padded(table.cells[:, : len(table)] @ joins), table.sums @ joins, table.alpha @ joins)
