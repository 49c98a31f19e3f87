"""Online EM, which turns a moment estimate into topics as good as a sampler's.

A pass goes through the sample one minibatch at a time: an E-step on each partition, a tree sum and an M-step. Nothing
is kept about a document between passes. That bounds memory, and no document is held to an early mistake.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from dask.delayed import Delayed
from scipy.sparse import csr_array

from anchorflow.arrays import Floats, Integers
from anchorflow.kernels.mixes import m_step
from anchorflow.kernels.vectors import padded, padded_zeros
from anchorflow.methods.inference import WordTopics, halves
from anchorflow.methods.merging import merge_topics
from anchorflow.methods.sample import Sample, rows_between
from anchorflow.methods.topics import Topics
from anchorflow.methods.tuning import TUNING
from anchorflow.runtime.tasks import add, compute, persist, shared, task, tree_sum, tree_top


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
    start_weight: float,
    n_pinned: int = 0,
    most_passes: int = TUNING.most_passes,
) -> Refined:
    """Refine for so many passes, or until held-out fit stops improving. Topics beyond `n_topics` are merged away.

    Each topic begins as `start_weight` of the start, and the rest is the corpus's word frequencies.
    The first `n_pinned` topics keep their places and their anchors.
    """
    topics, anchors, done = _started(start, sample, start_weight), start.anchors, 0
    if len(start) > n_topics and not n_pinned:
        # It borrows an anchor, and takes one of its own at the end like any topic that has drifted.
        topics, anchors = task(_with_background, topics, sample.word_counts), np.append(anchors, anchors[-1])

    rough_passes = math.ceil(TUNING.updates_before_merging / sample.n_minibatches)
    if passes is not None:
        rough_passes = min(rough_passes, passes // (2 * TUNING.merge_rounds))
    for size in _merge_sizes(len(anchors), n_topics):
        for _ in range(rough_passes):
            topics = online_pass(topics, sample, iterations=TUNING.surplus_iterations)
        topics, survivors = merge_topics(topics, sample, size, n_pinned)
        anchors, done = anchors[survivors], done + rough_passes

    topics, losses = _improve(topics, sample, n_topics, None if passes is None else passes - done - 1, most_passes)
    finished = compute(task(_finished_topics, last_pass(topics, sample), anchors, n_pinned))
    perplexity = math.exp(min(losses) if passes is None else losses[-1]) if any(losses) else None
    return Refined(finished, perplexity, done + len(losses) + 1)


def most_promising(starts: list[Topics], sample: Sample, *, start_weight: float) -> Topics:
    """The first start, unless another fits held-out documents clearly better after a few passes."""
    if len(starts) == 1:
        return starts[0]
    held_out, n_passes = held_out_halves(sample), math.ceil(TUNING.trial_updates / sample.n_minibatches)
    losses = np.array(
        [_round(_started(start, sample, start_weight), sample, held_out, range(n_passes))[-1][1] for start in starts]
    )
    losses[0] -= TUNING.clear_gain
    return starts[int(losses.argmin())]


def _started(start: Topics, sample: Sample, start_weight: float) -> Delayed:
    return task(_smoothed_start, shared(start), sample.word_counts, start_weight, Schedule.of(sample).largest_prior)


def _merge_sizes(n_found: int, n_topics: int) -> list[int]:
    return sorted(
        {int(size) for size in np.linspace(n_found, n_topics, TUNING.merge_rounds + 1)} - {n_found}, reverse=True
    )


def _improve(
    topics: Delayed, sample: Sample, n_topics: int, passes: int | None, most_passes: int
) -> tuple[Delayed, list[float]]:
    """The topics after so many passes or else the best on held-out documents, and the loss after each pass."""
    held_out, most = held_out_halves(sample), most_passes if passes is None else passes
    work = sample.partitions.n_entries * n_topics
    least_gain = np.clip(TUNING.least_gain[0] * (work / TUNING.cheap_pass_work) ** 2, *TUNING.least_gain)
    best, losses = topics, list[float]()
    while len(losses) < most:
        before = min(losses, default=math.inf)
        n_passes = min(math.ceil(TUNING.round_work / work), TUNING.most_round_passes, most - len(losses))
        outcomes = _round(topics, sample, held_out, range(len(losses), len(losses) + n_passes))
        for topics, loss in outcomes:
            losses.append(loss)
            if passes is not None or loss == min(losses):
                best = topics
        if passes is None and before - min(losses) < least_gain * n_passes:
            break
    return best, losses


def _round(topics: Delayed, sample: Sample, held_out: list[Delayed], passes: range) -> list[tuple[Delayed, float]]:
    """Each pass's topics and held-out loss, from one graph, so that the next pass need not wait for a loss."""
    candidates = [topics := online_pass(topics, sample, done) for done in passes]
    candidates, sums = persist((candidates, [held_out_loss(topics, held_out) for topics in candidates]))
    return list(zip(candidates, [loss / tokens if tokens else 0.0 for loss, tokens in compute(sums)], strict=True))


def _smoothed_start(start: Topics, word_counts: Floats, start_weight: float, prior: float) -> WordTopics:
    total = word_counts.sum()
    chances = np.float32(start_weight) * start.components.T + ((1 - start_weight) * word_counts / total)[:, None]
    cells = chances * (total * start.shares).astype(np.float32) + np.float32(TUNING.word_prior)
    return WordTopics(padded(cells), cells.sum(axis=0), np.full(len(start), prior / len(start)))


def _with_background(topics: WordTopics, word_counts: Floats) -> WordTopics:
    """One more topic, of the corpus's word frequencies. It draws common words away from the others."""
    kept, background = (
        np.float32(1 - TUNING.background_share),
        (TUNING.background_share * word_counts).astype(np.float32),
    )
    cells = np.column_stack([kept * topics.cells[:, : len(topics)], background + np.float32(TUNING.word_prior)])
    return WordTopics(
        padded(cells), cells.sum(axis=0), np.append(kept * topics.alpha, TUNING.background_share * topics.alpha.sum())
    )


def _finished_topics(outcome: tuple[WordTopics, Floats], anchors: Integers, n_pinned: int) -> Topics:
    topics, moments = outcome
    counts = np.ascontiguousarray(topics.cells[:, : len(topics)].T)
    anchors = np.concatenate([anchors[:n_pinned], true_anchors(counts, anchors)[n_pinned:]])
    counts /= counts.sum(axis=1, keepdims=True)
    return Topics(counts, topics.alpha, moments, anchors)


def true_anchors(counts: Floats, anchors: Integers) -> Integers:
    """A topic that has moved away from its anchor, and holds under half its tokens, takes the word most its own."""
    totals = counts.sum(axis=0)
    drifted = (anchors >= 0) & (counts[np.arange(len(counts)), anchors] < totals[anchors] / 2)
    return np.where(drifted, (counts / (totals + TUNING.anchor_prior)).argmax(axis=1), anchors)


@dataclass(frozen=True)
class Schedule:
    """How a pass goes over a sample. A partition's first rows are held out, and the rest make equal minibatches."""

    held_out_share: float
    n_minibatches: int
    largest_prior: float
    is_short: bool

    @classmethod
    def of(cls, sample: Sample) -> "Schedule":
        held_out_share = min(TUNING.held_out_share, TUNING.most_held_out_entries / sample.partitions.n_entries)
        is_short = sample.partitions.n_entries < TUNING.short_text_words * sample.partitions.n_rows
        share = TUNING.short_text_alpha_share if is_short else TUNING.alpha_share
        largest_prior = min(share * sample.n_tokens / sample.partitions.n_rows, TUNING.most_alpha)
        return cls(held_out_share, sample.n_minibatches, largest_prior, is_short)

    def learning_rate(self, n_passes_done: int) -> float:
        """Large steps first. Later the topics remember more minibatches, and so more of their noise cancels."""
        falling = TUNING.learning_rate / (1 + TUNING.learning_rate_decay * n_passes_done)
        return max(falling, min(TUNING.least_updates_a_pass / self.n_minibatches, 1.0))

    def held_out(self, partition: csr_array) -> csr_array:
        return rows_between(partition, 0, self._edge(partition, 0))

    def minibatch(self, partition: csr_array, minibatch: int) -> csr_array:
        return rows_between(partition, self._edge(partition, minibatch), self._edge(partition, minibatch + 1))

    def _edge(self, partition: csr_array, minibatch: int) -> int:
        # The tasks of an update wait for each other, so minibatches are equal in entries and not in rows.
        held_out = int(partition.indptr[int(partition.shape[0] * self.held_out_share)])
        entry = held_out + (partition.nnz - held_out) * minibatch // self.n_minibatches
        return int(partition.indptr.searchsorted(np.int32(entry)))


def online_pass(topics: Delayed, sample: Sample, done: int = 0, iterations: int = TUNING.iterations) -> Delayed:
    """The topics after an update for each minibatch, when `done` passes came before. Held-out rows stay out."""
    schedule = Schedule.of(sample)
    for minibatch in range(schedule.n_minibatches):
        sums = tree_top(add, sample.partitions.map(minibatch_e_step, schedule, minibatch, topics, iterations))
        topics = task(minibatch_m_step, topics, sums, schedule, schedule.learning_rate(done))
    return topics


def minibatch_e_step(
    partition: csr_array, schedule: Schedule, minibatch: int, topics: WordTopics, iterations: int
) -> tuple[Floats, Floats]:
    """The expected counts, each divided by its cell. The last minibatch also gives evidence on alpha."""
    gains = padded_zeros(*topics.cells.shape)
    evidence: Floats = np.zeros(len(topics) + 1)
    for counts in topics.add_gains(schedule.minibatch(partition, minibatch), gains, iterations, schedule.is_short):
        if minibatch == schedule.n_minibatches - 1 and not evidence.any():
            evidence = _prior_evidence(counts[: TUNING.alpha_values // len(topics) + 1], topics.alpha)
    return gains, evidence


def minibatch_m_step(
    topics: WordTopics, sums: list[tuple[Floats, Floats]], schedule: Schedule, size: float
) -> WordTopics:
    gains, evidence = add(sums)
    if not evidence.any():
        return _moved(topics, gains, size, schedule.n_minibatches, topics.word_prior)
    # A step keeps part of each cell, and so part of the old word prior.
    word_prior = max(_improved_word_prior(topics), (1 - size) * topics.word_prior)
    moved = _moved(topics, gains, size, schedule.n_minibatches, word_prior)
    return replace(moved, alpha=_improved_prior(topics.alpha, evidence, schedule))


def _moved(topics: WordTopics, gains: Floats, size: float, n_minibatches: int, word_prior: float) -> WordTopics:
    """Move the word-topic counts by `size` of the way to those that one minibatch stands for."""
    cells, sums = padded_zeros(*topics.cells.shape), padded_zeros(1, len(topics))
    # Arrays that crossed the network may be read-only, which Numba would compile for again.
    inputs = np.require(topics.cells, requirements="W"), np.require(gains, requirements="W")
    m_step(*inputs, 1 - size, size * n_minibatches, word_prior - (1 - size) * topics.word_prior, cells, sums)
    return WordTopics(cells, sums[0, : len(topics)], topics.alpha, word_prior)


def _prior_evidence(counts: Floats, alpha: Floats) -> Floats:
    """The sums of Minka's fixed point: one for each topic, and last the one for all topics together.

    An expected count of 0.1 stands for one token in a tenth of the cases. Taken as it is, it would inflate alpha.
    """
    from scipy.special import digamma

    counts = np.maximum(counts, 1e-9, dtype=np.float64)
    is_used = -np.expm1(-counts)
    each = is_used * (digamma(counts / is_used + alpha) - digamma(alpha))
    together = digamma(counts.sum(axis=1) + alpha.sum()) - digamma(alpha.sum())
    return np.append(each.sum(axis=0), together.sum())


def _improved_word_prior(topics: WordTopics) -> float:
    """One round of the same fixed point for the word prior, on a sample of the words."""
    counts = topics.cells[:: topics.cells.size // TUNING.alpha_values + 1, : len(topics)].T - topics.word_prior
    evidence = _prior_evidence(counts, np.full(counts.shape[1], topics.word_prior))
    prior = topics.word_prior * evidence[:-1].mean() / evidence[-1]
    most = min(TUNING.most_word_prior, TUNING.word_prior_share * topics.sums.mean() / len(topics.cells))
    return float(max(min(prior, most), TUNING.word_prior))


def _improved_prior(alpha: Floats, evidence: Floats, schedule: Schedule) -> Floats:
    """One round of Minka's fixed point, kept within bounds."""
    alpha = alpha * evidence[:-1] / evidence[-1]
    alpha = np.maximum(alpha, TUNING.least_alpha_share * alpha.mean() + 1e-6)
    least = TUNING.short_text_least_alpha * schedule.largest_prior if schedule.is_short else 0
    capped: Floats = alpha * np.clip(alpha.sum(), least, schedule.largest_prior) / alpha.sum()
    return capped


def held_out_halves(sample: Sample) -> list[Delayed]:
    return persist(sample.partitions.map(_split_held_out, Schedule.of(sample)))


def _split_held_out(partition: csr_array, schedule: Schedule) -> tuple[csr_array, csr_array]:
    return halves(schedule.held_out(partition))


def held_out_loss(topics: Delayed, held_out: list[Delayed], iterations: int = TUNING.iterations) -> Delayed:
    """The negative log likelihood, and the number of tokens that it is over."""
    return tree_sum([task(_held_out_loss, part, topics, iterations) for part in held_out])


def _held_out_loss(part: tuple[csr_array, csr_array], topics: WordTopics, iterations: int) -> tuple[float, float]:
    return topics.completion_loss(*part, iterations)


def last_pass(topics: Delayed, sample: Sample) -> Delayed:
    """The topics that all documents give together, the held-out ones too, and their mixes' second moment."""
    return task(_finish, topics, sample.partitions.sum(last_e_step, topics, Schedule.of(sample)))


def last_e_step(partition: csr_array, topics: WordTopics, schedule: Schedule) -> tuple[Floats, Floats]:
    gains, moments = padded_zeros(*topics.cells.shape), np.zeros((len(topics), len(topics)))
    for counts in topics.add_gains(partition, gains, TUNING.last_pass_iterations, schedule.is_short):
        mixes = np.maximum(counts / counts.sum(axis=1, keepdims=True), np.float32(1e-9))
        moments += mixes.T @ mixes
    return gains, moments


def _finish(topics: WordTopics, sums: tuple[Floats, Floats]) -> tuple[WordTopics, Floats]:
    gains, moments = sums
    return _moved(topics, gains, 1.0, 1, topics.word_prior), moments / moments.sum()
