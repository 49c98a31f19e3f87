"""Steer topics with seed words: each list of seeds starts a topic, and weighs more while the topics take shape."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from anchorflow.arrays import Floats, Integers
from anchorflow.errors import InputError
from anchorflow.methods.options import MethodOptions
from anchorflow.methods.refine import Refined, Schedule, refine
from anchorflow.methods.sample import Sample, rows_between
from anchorflow.methods.topics import Topics
from anchorflow.methods.tuning import TUNING
from anchorflow.runtime.sharded import Documents, ShardedMatrix
from anchorflow.runtime.tasks import compute, shared

Seeds = Sequence[Sequence[int]]
"""For each seeded topic, the columns of its words."""

# Seeds are repeated until they are this many times as heavy as their starting topic, so rare ones gain most.
# Past the cap, a passing mention of a seed would decide a document's topic.
_SEED_MASS = 2
_MOST_SEED_WEIGHT = 20
_STEERED_PASSES = 12
# Given longer, the likelihood would put a small seeded topic to other use.
_MOST_PLAIN_PASSES = 5
_MOST_LIFT = 30


def check_seeds(seeds: Seeds, n_topics: int | str, options: MethodOptions, documents: Documents) -> None:
    if isinstance(n_topics, int) and len(seeds) > n_topics:
        raise InputError(f"There are seeds for {len(seeds)} topics, but only {n_topics} topics. Ask for more topics.")
    if seeds and options.refine == 0:
        raise InputError("Seed words start topics that refinement completes. Leave out --refine 0, or the seeds.")
    for number, group in enumerate(seeds, 1):
        if not documents.document_frequency[list(group)].any():
            raise InputError(f"No document holds a seed word of seeded topic number {number}. Choose other words.")


def refine_with_seeds(
    found: Topics, sample: Sample, n_topics: int, passes: int | None, seeds: Seeds, *, start_weight: float
) -> Refined:
    """Like `refine`. The later passes read the true counts, so the seeds' weight is not in the result."""
    topics = _with_seeds(found, seeds, sample.partitions)
    n_steered = _STEERED_PASSES if passes is None else max(2 * passes // 3, passes - _MOST_PLAIN_PASSES)
    if n_steered:
        stressed = _stressing_seeds(sample, seeds, topics)
        topics = refine(topics, stressed, n_topics, n_steered, start_weight=start_weight, n_pinned=len(seeds)).topics
        start_weight = TUNING.warm_start_weight
    plain = None if passes is None else passes - n_steered
    refined = refine(
        topics, sample, n_topics, plain, start_weight=start_weight, n_pinned=len(seeds), most_passes=_MOST_PLAIN_PASSES
    )
    return replace(refined, passes=n_steered + refined.passes)


def _with_seeds(found: Topics, seeds: Seeds, matrix: ShardedMatrix) -> Topics:
    """The seeded topics first, each in place of the found topic that is most like it."""
    company = compute(matrix.sum(_company, shared(np.concatenate(seeds))))
    groups = np.split(company, np.cumsum([len(group) for group in seeds])[:-1])
    frequencies = found.shares @ found.components + 1e-12
    seeded = np.array([_multi_word_anchor(rows, frequencies) for rows in groups])
    replaced = _closest(seeded, found.components)
    topics = found.take(np.concatenate([replaced, np.setdiff1d(np.arange(len(found)), replaced)]))
    topics.components[: len(seeds)] = seeded
    topics.anchors[: len(seeds)] = [group[0] for group in seeds]
    return topics


def _stressing_seeds(sample: Sample, seeds: Seeds, topics: Topics) -> Sample:
    """The documents with their seeds repeated, which draws those that hold one to its topic."""
    weights = np.ones(sample.partitions.n_columns, np.float32)
    for group, topic in zip(map(list, seeds), topics.components, strict=False):
        weights[group] = np.clip(_SEED_MASS / topic[group].sum(), 1, _MOST_SEED_WEIGHT).round()
    blocks = sample.partitions.map(_stressed, Schedule.of(sample), shared(weights))
    return replace(sample, partitions=replace(sample.partitions, blocks=blocks).persisted())


def _stressed(partition: csr_array, schedule: Schedule, weights: Floats) -> csr_array:
    """Held-out documents are dropped, so that they are still unseen when the plain passes begin."""
    rows = rows_between(partition, schedule.held_out(partition).shape[0], partition.shape[0])
    return csr_array((rows.data * weights[rows.indices], rows.indices, rows.indptr), rows.shape)


def _company(block: csr_array, words: Integers) -> Floats:
    """Seeds x words: the word shares of a document, summed over every token of the seed."""
    shares = block[:, words].T / np.maximum(block.sum(axis=1), 1)
    company: Floats = (shares @ block).toarray()
    return company


def _multi_word_anchor(company: Floats, frequencies: Floats) -> Floats:
    """The seeds' mean row of co-occurrences, tilted towards the words that are rarer elsewhere."""
    # The frequencies stand in for a seed that is too rare to be in the sample.
    rows = company + 1e-6 * frequencies
    mean = (rows / rows.sum(axis=1, keepdims=True)).mean(axis=0)
    tilted: Floats = mean * np.sqrt(np.minimum(mean / frequencies, _MOST_LIFT))
    tilted /= tilted.sum()
    return tilted


def _closest(seeded: Floats, found: Floats) -> Integers:
    """A different found topic for each seeded one, the closest pairs first."""
    overlaps = np.sqrt(seeded) @ np.sqrt(found).T
    closest = np.zeros(len(seeded), int)
    for _ in seeded:
        seed, topic = np.unravel_index(overlaps.argmax(), overlaps.shape)
        closest[seed] = topic
        overlaps[seed] = overlaps[:, topic] = -1
    return closest
