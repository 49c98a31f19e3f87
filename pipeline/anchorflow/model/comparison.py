"""Compare numbers of topics on two halves of one sample: each half gives a model, and tests the other's."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.sparse import csr_array

from anchorflow.arrays import Integers
from anchorflow.errors import InputError
from anchorflow.methods.inference import completion_loss
from anchorflow.methods.learn import learn_from_sample
from anchorflow.methods.options import MethodOptions
from anchorflow.methods.sample import Sample, rows_between
from anchorflow.methods.topics import Topics
from anchorflow.model.metrics import TOP_WORDS, diversity, npmi, pair_counts
from anchorflow.model.words import Table, cosines, likeliest_words
from anchorflow.runtime.sharded import Documents, ShardedMatrix
from anchorflow.runtime.tasks import compute, shared

_MOST_COMPLETED_ENTRIES = 200_000
# Later passes gain a few tenths of a percent, which is far less than two numbers of topics differ by.
_MOST_PASSES = 4


@dataclass(frozen=True)
class Trial:
    topics: int
    perplexity: float
    coherence: float
    diversity: float
    stability: float


def split_in_two(sample: Sample) -> tuple[Sample, Sample]:
    """Partitions are in the order of a content hash, so their halves are fair, and copies stay together."""
    partitions, n_minibatches = sample.partitions, max(1, sample.n_minibatches // 2)
    sizes = partitions.n_rows // 2, partitions.n_columns, partitions.n_entries // 2
    first, second = (ShardedMatrix(partitions.map(_rows, start, start + 0.5), *sizes) for start in (0, 0.5))
    return Sample(first, n_minibatches, sample.n_tokens / 2), Sample(second, n_minibatches, sample.n_tokens / 2)


def try_count(documents: Documents, halves: tuple[Sample, Sample], n_topics: int, options: MethodOptions) -> Trial:
    models = [learn_from_sample(documents, half, n_topics, options, most_passes=_MOST_PASSES).topics for half in halves]
    words = [likeliest_words(model.table, TOP_WORDS) for model in models]
    share = min(1, _MOST_COMPLETED_ENTRIES / halves[0].partitions.n_entries)
    tests = zip(reversed(halves), models, words, strict=True)
    losses, tokens, pairs = zip(
        *compute([half.partitions.sum(_test, shared(model), shared(top), share) for half, model, top in tests]),
        strict=True,
    )
    if not sum(tokens):
        raise InputError("The documents are too few and too short to test a model on. Add documents.")
    return Trial(
        topics=n_topics,
        perplexity=math.exp(sum(losses) / sum(tokens)),
        coherence=float(np.mean([npmi(each) for each in pairs])),
        diversity=float(np.mean([diversity(top) for top in words])),
        stability=stability(models[0].table, models[1].table),
    )


def stability(first: Table, second: Table) -> float:
    """The mean cosine between two models' topics, matched one to one as well as can be."""
    alike = cosines(first, second)
    return min(1.0, float(alike[linear_sum_assignment(alike, maximize=True)].mean()))


def _rows(partition: csr_array, start: float, stop: float) -> csr_array:
    return rows_between(partition, math.ceil(start * partition.shape[0]), math.ceil(stop * partition.shape[0]))


def _test(partition: csr_array, topics: Topics, words: Integers, share: float) -> tuple[float, float, Integers]:
    return *completion_loss(topics, _rows(partition, 0, share)), pair_counts(partition, words)
