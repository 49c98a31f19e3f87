"""Start a topic from each list of seed words, in place of the found topic that is most like it."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from anchorflow.arrays import Floats, Integers
from anchorflow.errors import InputError
from anchorflow.methods.options import MethodOptions
from anchorflow.methods.topics import Topics
from anchorflow.runtime.sharded import Documents, ShardedMatrix
from anchorflow.runtime.tasks import compute, shared

Seeds = Sequence[Sequence[int]]
"""For each seeded topic, the columns of its words."""

_SMOOTH = 0.5
_POWER = 1.0


def check_seeds(seeds: Seeds, n_topics: int | str, options: MethodOptions, documents: Documents) -> None:
    if isinstance(n_topics, int) and len(seeds) > n_topics:
        raise InputError(f"There are seeds for {len(seeds)} topics, but only {n_topics} topics. Ask for more topics.")
    if seeds and options.refine == 0:
        raise InputError("Seed words start topics that refinement completes. Leave out --refine 0, or the seeds.")
    for number, group in enumerate(seeds, 1):
        if not documents.document_frequency[list(group)].any():
            raise InputError(f"No document holds a seed word of seeded topic number {number}. Choose other words.")


def with_seeds(found: Topics, seeds: Seeds, matrix: ShardedMatrix) -> Topics:
    """As many topics as were found, with the seeded ones first."""
    words = np.concatenate([np.asarray(group) for group in seeds])
    company = compute(matrix.sum(_company, shared(words)))
    groups = np.split(company, np.cumsum([len(group) for group in seeds])[:-1])
    frequencies = found.shares @ found.components + 1e-12
    seeded = np.array([_multi_word_anchor(rows, frequencies) for rows in groups], np.float32)
    replaced = _closest(seeded, found.components, frequencies)
    topics = found.take(np.concatenate([replaced, np.setdiff1d(np.arange(len(found)), replaced)]))
    topics.components[: len(seeds)] = seeded
    topics.anchors[: len(seeds)] = [group[0] for group in seeds]
    return topics


def _company(block: csr_array, words: Integers) -> Floats:
    """Seed words x words: the word shares of the documents, summed over each token of the seed."""
    shares = block[:, words].T / np.maximum(block.sum(axis=1), 1)
    company: Floats = (shares @ block).toarray()
    return company


def _multi_word_anchor(company: Floats, frequencies: Floats) -> Floats:
    """The harmonic mean keeps the company that all the seeds have, and so drops their other senses."""
    rows = company / np.maximum(company.sum(axis=1, keepdims=True), 1e-30) + _SMOOTH * frequencies
    common: Floats = 1 / (1 / rows).mean(axis=0)
    common = common * (common / frequencies) ** _POWER
    return common / common.sum()


def _closest(seeded: Floats, found: Floats, frequencies: Floats) -> Integers:
    """A different found topic for each seeded one, the closest pairs first."""
    overlaps = np.sqrt(seeded) @ np.sqrt(found).T
    closest = np.zeros(len(seeded), int)
    for _ in seeded:
        seed, topic = np.unravel_index(overlaps.argmax(), overlaps.shape)
        closest[seed] = topic
        overlaps[seed] = overlaps[:, topic] = -1
    return closest
