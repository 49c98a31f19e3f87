"""Fit a few topics to the tokens of one branch. Large fits, growing and splitting all come through here."""

import hashlib
import io
from dataclasses import replace
from typing import Protocol

import numpy as np
from scipy.sparse import csr_array

from anchorflow.arrays import Integers
from anchorflow.kernels.row_hashes import row_hashes
from anchorflow.methods.flat import fit_flat
from anchorflow.methods.options import METHODS, MethodOptions
from anchorflow.methods.sample import MatrixDocuments, Sample
from anchorflow.methods.seeding import Seeds
from anchorflow.methods.topics import Topics
from anchorflow.methods.tuning import TUNING
from anchorflow.runtime.cluster import in_this_thread
from anchorflow.runtime.sharded import ShardedMatrix
from anchorflow.runtime.tasks import shared


class BranchStore(Protocol):
    """Where finished branches outlive a killed fit. Workers call it. A key hashes all that a branch depends on."""

    def load(self, key: str) -> bytes | None: ...

    def save(self, key: str, data: bytes) -> None: ...


def fit_branch(
    counts: csr_array, n_topics: int, options: MethodOptions, seeds: Seeds = (), with_surplus: bool = True
) -> Topics:
    """Topics of these documents, as a sparse table over the same columns. All of the work is done in this thread.

    Seeded topics come first. Fewer topics come back if the documents or their words are too few, but never none.
    """
    words = _branch_words(counts, n_topics, seeds)
    own = counts[:, words].astype(np.float32)
    # One word alone meets no other, so it tells nothing about topics.
    own = own[np.flatnonzero(np.diff(own.indptr) > 1)]
    n_topics = min(n_topics, own.shape[0], len(np.unique(own.indices)) // 2)
    if n_topics <= max(len(seeds), 1):
        return _without_a_fit(counts, seeds)
    if METHODS[options.method].order == 3 and not (own.sum(axis=1) >= 3).any():
        options = MethodOptions.applicable({"refine": options.refine, "seed": options.seed})
    own = own[np.argsort(row_hashes(own), kind="stable")]
    n_minibatches = own.nnz // max(TUNING.task_entries_per_word * len(words), TUNING.fewest_task_entries)
    with in_this_thread():
        matrix = ShardedMatrix([shared(own)], own.shape[0], len(words), own.nnz)
        sample = Sample(matrix, int(np.clip(n_minibatches, 1, TUNING.most_minibatches)), float(own.data.sum()))
        own_seeds = [np.searchsorted(words, group).tolist() for group in seeds]
        topics = fit_flat(
            MatrixDocuments(matrix), sample, n_topics, options, own_seeds, with_surplus=with_surplus
        ).topics
    return in_columns(topics, words, counts.shape[1], sample.n_tokens)


def in_columns(topics: Topics, words: Integers, n_columns: int, n_tokens: float) -> Topics:
    """Dense topics over these words, as sparse ones over all columns. They were learnt from so many tokens."""
    components = topics.components
    least = np.minimum(TUNING.least_cell / np.maximum(n_tokens * topics.shares, 1e-9), components.max(axis=1) / 100)
    # A topic's smallest value is the prior that all its words have, which says nothing about them.
    least = np.minimum(least + components.min(axis=1), components.max(axis=1))
    kept = csr_array(np.where(components >= least[:, None], components, 0))
    chances = kept.data / np.repeat(kept.sum(axis=1), np.diff(kept.indptr))
    table = csr_array((chances, words[kept.indices].astype(np.int32), kept.indptr), (len(topics), n_columns))
    return replace(topics, table=table, anchors=np.where(topics.anchors < 0, -1, words[topics.anchors]))


def stored_branch(
    counts: csr_array, n_topics: int, options: MethodOptions, seeds: Seeds, store: BranchStore | None
) -> Topics:
    """A branch of a large fit, unless the store already holds it. Its surplus is merged later, among all branches."""
    if store is None:
        return fit_branch(counts, n_topics, options, seeds, False)
    settings = counts.shape, n_topics, options.model_dump_json(), seeds, TUNING.model_dump_json()
    key = hashlib.sha256(repr(settings).encode() + np.sort(row_hashes(counts)).tobytes()).hexdigest()[:32]
    if saved := store.load(key):
        return Topics.from_arrays(np.load(io.BytesIO(saved)), stored_format=2)
    topics, file = fit_branch(counts, n_topics, options, seeds, False), io.BytesIO()
    np.savez(file, allow_pickle=False, **topics.arrays())
    store.save(key, file.getvalue())
    return topics


def _branch_words(counts: csr_array, n_topics: int, seeds: Seeds) -> Integers:
    """The branch's commonest words and its seeds. A word of one document is left out, unless there are few others."""
    frequency = np.bincount(counts.indices, minlength=counts.shape[1])
    most = max(TUNING.branch_words_per_topic * n_topics, TUNING.fewest_branch_words)
    repeated = max(int(np.count_nonzero(frequency > 1)), TUNING.anchor_candidates_per_topic * n_topics)
    words = np.argsort(-frequency, kind="stable")[: min(most, repeated, int(np.count_nonzero(frequency)))]
    return np.union1d(words, np.array([word for group in seeds for word in group], int))


def _without_a_fit(counts: csr_array, seeds: Seeds) -> Topics:
    """The branch's word frequencies as one topic, or as one for each group of seeds, with half its weight on them."""
    totals = counts.sum(axis=0) if counts.nnz else np.ones(counts.shape[1])
    components = np.tile(totals / totals.sum(), (max(len(seeds), 1), 1))
    for topic, group in zip(components, seeds, strict=False):
        topic /= 2
        np.add.at(topic, list(group), 0.5 / len(group))
    count = len(components)
    anchors = np.array([group[0] for group in seeds] or [int(totals.argmax())])
    return Topics(csr_array(components.astype(np.float32)), np.full(count, 0.1), np.eye(count) / count, anchors)
