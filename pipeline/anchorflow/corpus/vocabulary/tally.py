"""The corpus's most common words, exactly, however many one-off words it has.

Words are split by hash into as many buckets as it takes for each to fit in memory, and each is reduced on its own.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from dask.delayed import Delayed

from anchorflow.arrays import Integers
from anchorflow.corpus.tokenizing.block_cache import BlockCache
from anchorflow.corpus.tokenizing.words import Words, WordTable
from anchorflow.runtime.tasks import evenly, task, tree_reduce

WORDS_PER_BUCKET = 2_000_000

_MOST_BUNDLES = 256
_SKETCH_SIZE = 256


@dataclass(frozen=True, eq=False)
class Tally:
    """Distinct words, and the number of rows that hold each."""

    words: Words
    frequency: Integers


def sketch(hashes: Integers) -> Integers:
    """The smallest distinct hashes. Sketches merge by sketching them together."""
    ordered = np.sort(hashes)
    return np.append(ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]][: _SKETCH_SIZE - 1])


def estimate_distinct(smallest: Integers) -> int:
    return len(smallest) if len(smallest) < _SKETCH_SIZE else int(_SKETCH_SIZE * 2.0**64 / float(smallest[-1]))


def common_words(cache: BlockCache, keys: Sequence[str], n_distinct: int, least: int, most: int) -> Delayed:
    """A tally of up to `most` words that `least` or more rows hold, the most common first."""
    n_buckets = n_distinct // WORDS_PER_BUCKET + 1
    leaders = []
    for bucket in range(n_buckets):
        bundles = [task(_tally_bundle, cache, bundle, bucket, n_buckets) for bundle in evenly(keys, _MOST_BUNDLES)]
        leaders.append(task(_leading_words, tree_reduce(merge_tallies, bundles), least, most))

    def merge_leaders(parts: Sequence[Tally]) -> Tally:
        return _leading_words(merge_tallies(parts), least, most)

    return tree_reduce(merge_leaders, leaders)


def merge_tallies(parts: Sequence[Tally]) -> Tally:
    table = WordTable(max(len(part.words) for part in parts))
    ids = [table.add(part.words) for part in parts]
    frequency = np.zeros(len(table), np.int64)
    for part_ids, part in zip(ids, parts, strict=True):
        frequency[part_ids] += part.frequency
    return Tally(table.words, frequency)


def by_frequency(words: Words, frequency: Integers) -> Integers:
    """The order of falling frequency. Ties go by hash, which no sharding can change."""
    return np.lexsort((words.hashes, -frequency))


def _tally_bundle(cache: BlockCache, keys: Sequence[str], bucket: int, n_buckets: int) -> Tally:
    held: list[Tally] = []
    for key in keys:
        outline = cache.outline(key)
        tally = Tally(outline.words, outline.frequency)
        if n_buckets > 1:
            # High bits, since the low ones choose a word's slot in a table.
            is_ours = (outline.words.hashes >> np.uint64(32)) % np.uint64(n_buckets) == bucket
            tally = Tally(outline.words.take(is_ours), outline.frequency[is_ours])
        held.append(tally)
        if len(held) > 8:
            held = [merge_tallies(held)]
    return held[0] if len(held) == 1 else merge_tallies(held)


def _leading_words(tally: Tally, least: int, most: int) -> Tally:
    if len(tally.words) > most:
        least = max(least, int(np.partition(tally.frequency, -most)[-most]))
    common = np.flatnonzero(tally.frequency >= least)
    chosen = common[by_frequency(tally.words.take(common), tally.frequency[common])[:most]]
    return Tally(tally.words.take(chosen), tally.frequency[chosen].astype(np.int64))
