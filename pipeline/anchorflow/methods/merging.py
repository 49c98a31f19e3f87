"""Merge the topics that are cheapest to merge, until as many are left as were asked for."""

from dataclasses import dataclass

import numpy as np
from dask.delayed import Delayed
from scipy.sparse import csr_array

from anchorflow.arrays import Flags, Floats, Integers
from anchorflow.kernels.products import csr_parts
from anchorflow.kernels.redundancy import foretell
from anchorflow.kernels.vectors import padded
from anchorflow.methods.inference import WordTopics
from anchorflow.methods.sample import Sample, rows_between
from anchorflow.methods.tuning import TUNING
from anchorflow.runtime.tasks import compute, persist, task

_LEAST_COUNT = 0.1


def merge_topics(topics: Delayed, sample: Sample, n_topics: int, n_pinned: int) -> tuple[Delayed, Integers]:
    """The merged topics, and the places that they had before."""
    topics = persist(topics)
    usages = sample.partitions.map(_usage, topics)[: TUNING.merge_partitions]
    owners = compute(task(_choose_merges, topics, usages, n_topics, n_pinned))
    survivors = np.unique(owners)
    return task(_merge_columns, topics, (owners[:, None] == survivors).astype(np.float32)), survivors


def _usage(partition: csr_array, topics: WordTopics) -> Floats:
    """The topic counts of the partition's last documents."""
    n_rows = partition.shape[0]
    first = max(
        n_rows - TUNING.merge_documents, int(partition.indptr.searchsorted(partition.nnz - TUNING.merge_entries))
    )
    return topics.topic_counts(rows_between(partition, first, n_rows), TUNING.iterations)


def _choose_merges(topics: WordTopics, usages: list[Floats], n_topics: int, n_pinned: int) -> Integers:
    return cheapest_merges(topics.cells[:, : len(topics)], np.vstack(usages), n_topics, n_pinned)


def _merge_columns(topics: WordTopics, joins: Floats) -> WordTopics:
    cells = padded(topics.cells[:, : len(topics)] @ joins)
    return WordTopics(cells, topics.sums @ joins, topics.alpha @ joins, topics.word_prior)


def cheapest_merges(word_counts: Floats, usage: Floats, n_topics: int, n_pinned: int) -> Integers:
    """For each topic, the topic that takes it in, or itself. The first `n_pinned` topics stay apart.

    `word_counts` is words x topics and `usage` documents x topics. Two topics are cheap to merge if one is small, if
    they have the same words, or if the same documents use them.
    """
    sizes = word_counts.sum(axis=0, dtype=np.float64)
    views = [_Overlaps(word_counts), _Overlaps(usage)]
    owners = np.arange(len(sizes))
    costs = np.array([_costs(topic, sizes, views) for topic in range(len(sizes))])
    costs[:n_pinned, :n_pinned] = np.inf
    for _ in range(len(sizes) - n_topics):
        pair = np.unravel_index((_sparing_pinned(costs, sizes, n_pinned) if n_pinned else costs).argmin(), costs.shape)
        kept, gone = sorted(map(int, pair), key=lambda topic: (topic >= n_pinned, -sizes[topic]))
        owners[owners == gone] = kept
        sizes[kept] += sizes[gone]
        for view in views:
            view.merge(kept, gone)
        costs[gone] = costs[:, gone] = np.inf
        costs[kept] = costs[:, kept] = np.where(np.isinf(costs[kept]), np.inf, _costs(kept, sizes, views))
    return owners


def _sparing_pinned(costs: Floats, sizes: Floats, n_pinned: int) -> Floats:
    """A pinned topic that took in a far larger one would become that topic, so such a merge is the last resort."""
    swamps = np.zeros(costs.shape, bool)
    swamps[:n_pinned] = sizes > TUNING.most_pinned_growth * sizes[:n_pinned, None]
    spared: Floats = costs + (swamps | swamps.T) * sizes.sum()
    return spared


class _Overlaps:
    """The Bhattacharyya coefficient of every two columns of counts."""

    def __init__(self, counts: Floats) -> None:
        self.roots = np.sqrt(np.maximum(counts.T, np.float32(1e-12)), order="C")
        self.products = self.roots @ self.roots.T

    def merge(self, kept: int, gone: int) -> None:
        self.roots[kept] = np.hypot(self.roots[kept], self.roots[gone])
        self.products[kept] = self.products[:, kept] = self.roots @ self.roots[kept]

    def distances(self, topic: int) -> Floats:
        norms = np.sqrt(self.products.diagonal()) + 1e-15
        distances: Floats = np.maximum(1 - self.products[topic] / (norms * norms[topic]), 0)
        return distances


def _costs(topic: int, sizes: Floats, views: list[_Overlaps]) -> Floats:
    costs = merge_costs(sizes[topic], sizes, *(view.distances(topic) for view in views))
    costs[topic] = np.inf
    return costs


@dataclass(frozen=True)
class Usage:
    """Some documents' tokens of each topic."""

    by_document: csr_array
    by_topic: csr_array
    roots: csr_array
    """Documents x topics: the roots of each topic's shares."""

    @classmethod
    def of(cls, counts: csr_array) -> "Usage":
        counts = csr_array(counts, copy=True)
        counts.data[counts.data < _LEAST_COUNT] = 0
        counts.eliminate_zeros()
        by_topic = counts.T.tocsr()
        return cls(counts, by_topic, (counts / np.maximum(by_topic.sum(axis=1), 1e-9)).tocsr().sqrt())

    def distances(self, topics: Integers) -> Floats:
        own = self.by_topic[topics]
        own = (own / np.maximum(own.sum(axis=1), 1e-9)[:, None]).tocsr().sqrt()
        distances: Floats = np.maximum(1 - (own @ self.roots).toarray(), 0)
        return distances

    def surprise(self, topics: Integers) -> tuple[Floats, Flags]:
        """For these topics, how surprising their tokens are given the other topics, in nats a document that has any.

        Also whether a topic is spread over many others, and does not mostly go with one.
        """
        lengths, totals = (np.asarray(each.sum(axis=1), np.float64) for each in (self.by_document, self.by_topic))
        out = np.zeros((len(topics), 3))
        foretell(csr_parts(self.by_topic), csr_parts(self.by_document), lengths, totals, np.array(topics), out)
        # A topic that these few documents do not use may still be a true one.
        surprise = (np.maximum(out[:, 0], 0) + 2 * TUNING.chance_surprise) / (out[:, 1] + 1)
        return surprise, out[:, 2] < 0.5


def merge_costs(size: Floats, other_sizes: Floats, by_words: Floats, by_documents: Floats) -> Floats:
    """Roughly the log likelihood lost by merging two topics, from their tokens and two distances between them."""
    together = other_sizes + size
    entropy = other_sizes * np.log(together / other_sizes) + size * np.log(together / size)
    # The documents are only a sample, so they have less say.
    costs: Floats = entropy * by_words * np.sqrt(by_documents)
    return costs
