"""The corpus's most common words, exactly, however many one-off words it has.

Words are split by hash into as many buckets as it takes for each to fit in memory, and each is reduced on its own.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from dask.bag import Bag
from dask.delayed import Delayed

from anchorflow.arrays import Integers
from anchorflow.corpus.tokenizing.cache import CachedPiece
from anchorflow.corpus.tokenizing.words import Words, WordTable
from anchorflow.runtime.tasks import task

WORDS_PER_BUCKET = 2_000_000

_SKETCH_SIZE = 256


@dataclass(frozen=True, eq=False)
class WordCounts:
    """Distinct words, and the number of rows that hold each."""

    words: Words
    frequency: Integers


def sketch(parts: Iterable[Integers]) -> Integers:
    """The smallest distinct hashes of some arrays, from which their number is estimated. It also merges sketches."""
    ordered = np.sort(np.concatenate(list(parts)))
    return np.append(ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]][: _SKETCH_SIZE - 1])


def estimate_distinct(smallest: Integers) -> int:
    return len(smallest) if len(smallest) < _SKETCH_SIZE else int(_SKETCH_SIZE * 2.0**64 / float(smallest[-1]))


def common_words(pieces: Bag, n_distinct: int, least: int, most: int) -> Delayed:
    """From a bag of CachedPiece, up to `most` words that `least` or more rows hold, the most common first."""
    n_buckets = n_distinct // WORDS_PER_BUCKET + 1
    leaders: list[Delayed] = []
    for bucket in range(n_buckets):
        counts = pieces.reduction(partial(_count_bucket, bucket, n_buckets), merge_counts, name="word-counts")
        leaders = [task(_leading_words, [*leaders, counts.to_delayed()], least, most)]
    return leaders[0]


def merge_counts(counts: Iterable[WordCounts]) -> WordCounts:
    parts = list(counts)
    if len(parts) == 1:
        return parts[0]
    table = WordTable(max(len(part.words) for part in parts))
    ids = [table.add(part.words) for part in parts]
    frequency = np.zeros(len(table), np.int64)
    for part_ids, part in zip(ids, parts, strict=True):
        frequency[part_ids] += part.frequency
    return WordCounts(table.words, frequency)


def by_frequency(words: Words, frequency: Integers) -> Integers:
    """The order of falling frequency. Ties go by hash, which no sharding can change."""
    return np.lexsort((words.hashes, -frequency))


def _count_bucket(bucket: int, n_buckets: int, partition: Iterable[CachedPiece]) -> WordCounts:
    (summary,) = (piece.summary() for piece in partition)
    if n_buckets == 1:
        return WordCounts(summary.words, summary.frequency)
    # High bits, since the low ones choose a word's slot in a table.
    is_ours = (summary.words.hashes >> np.uint64(32)) % np.uint64(n_buckets) == bucket
    return WordCounts(summary.words.take(is_ours), summary.frequency[is_ours])


def _leading_words(parts: Sequence[WordCounts], least: int, most: int) -> WordCounts:
    counts = merge_counts(parts)
    if len(counts.words) > most:
        least = max(least, int(np.partition(counts.frequency, -most)[-most]))
    common = np.flatnonzero(counts.frequency >= least)
    chosen = common[by_frequency(counts.words.take(common), counts.frequency[common])[:most]]
    return WordCounts(counts.words.take(chosen), counts.frequency[chosen].astype(np.int64))
