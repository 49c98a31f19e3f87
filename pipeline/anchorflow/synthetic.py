"""Sample corpora from a known topic model, to test a method or to size a cluster."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from os import PathLike
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from anchorflow.arrays import Floats, Integers
from anchorflow.errors import InputError

if TYPE_CHECKING:
    import pyarrow as pa

SYLLABLES = [consonant + vowel for consonant in "bdfghjklmnprstvz" for vowel in "aeiou"]
ANCHOR_POPULARITY = 4.0
SHARE_OF_FAVOURED_PAIR = 0.9
CHUNK_DOCUMENTS = 10_000
# For everyone's list, a group's and a topic's: its share of the topic, its length, and the offset of its Zipf law.
TREE_LISTS = ((0.2, 1000, 20), (0.3, 300, 5), (0.5, 100, 3))
TREE_MIX = (2.0, 0.6, 0.3)


@dataclass(frozen=True)
class PlantedModel:
    """A seed gives the same documents as counts, as texts and as files, however they are sharded."""

    components: Floats  # topics x words; each row sums to one
    alpha: Floats  # the mean mix is alpha / alpha.sum()
    words: list[str]
    anchors: Integers  # topics x anchor words of each
    correlated: bool = False

    def counts(self, n_documents: int, length: int, seed: int = 0) -> tuple[sparse.csr_array, Floats]:
        """Word counts (documents x words) and the true mixes (documents x topics)."""
        blocks, mixes = [], []
        for tokens, chunk_mixes in self._chunks(n_documents, length, seed):
            blocks.append(_rows_of(tokens, np.ones(tokens.size), len(self.words)))
            mixes.append(chunk_mixes)
        return sparse.vstack(blocks, format="csr"), np.concatenate(mixes)

    def tables(self, n_documents: int, length: int, seed: int = 0, first_id: int = 0) -> Iterator["pa.Table"]:
        """The documents, some thousands at a time, with columns `id`, `text` and `label` (the main topic)."""
        import pyarrow as pa
        import pyarrow.compute as pc

        words = pa.array(self.words)
        for tokens, mixes in self._chunks(n_documents, length, seed):
            starts = np.arange(0, tokens.size + 1, length, dtype=np.int32)
            texts = pc.binary_join(pa.ListArray.from_arrays(starts, words.take(tokens.ravel())), " ")
            yield pa.table({"id": first_id + np.arange(len(tokens)), "text": texts, "label": mixes.argmax(axis=1)})
            first_id += len(tokens)

    def write(
        self,
        folder: str | PathLike[str],
        n_documents: int,
        length: int,
        shards: int = 1,
        seed: int = 0,
        first_id: int = 0,
    ) -> None:
        """Stream Parquet shards into a folder or URL. Each is named after its first id, so a corpus can be extended."""
        import fsspec
        import pyarrow.parquet as pq

        if not 1 <= shards <= n_documents:
            raise InputError(f"{n_documents} documents cannot fill {shards} shards. Ask for fewer shards.")
        tables = self.tables(n_documents, length, seed, first_id)
        waiting = next(tables)
        for start, stop in itertools.pairwise(n_documents * shard // shards for shard in range(shards + 1)):
            url = f"{folder}/part-{first_id + start:09d}.parquet"
            with fsspec.open(url, "wb") as file, pq.ParquetWriter(file, waiting.schema) as writer:
                missing = stop - start
                while missing:
                    waiting = waiting if len(waiting) else next(tables)
                    taken = min(missing, len(waiting))
                    writer.write_table(waiting.slice(0, taken))
                    waiting, missing = waiting.slice(taken), missing - taken

    def _chunks(self, n_documents: int, length: int, seed: int) -> Iterator[tuple[Integers, Floats]]:
        """Word ids (documents x length) with the mixes that they were drawn from."""
        random = np.random.default_rng(seed)
        cumulative = self.components.cumsum(axis=1)
        for start in range(0, n_documents, CHUNK_DOCUMENTS):
            mixes = self._draw_mixes(min(CHUNK_DOCUMENTS, n_documents - start), random)
            yield _draw_words(_draw_topics(mixes, length, random), cumulative, random), mixes

    def _draw_mixes(self, n_documents: int, random: np.random.Generator) -> Floats:
        if not self.correlated:
            return random.dirichlet(self.alpha, n_documents)
        # Each document favours one pair of neighbouring topics: 0 and 1, or 2 and 3, and so on.
        pair_of_topic = np.arange(len(self.alpha)) // 2
        pair_shares = np.bincount(pair_of_topic, self.alpha) / self.alpha.sum()
        favoured = random.choice(len(pair_shares), size=(n_documents, 1), p=pair_shares)
        boost = SHARE_OF_FAVOURED_PAIR * (pair_of_topic == favoured) / pair_shares[favoured]
        weights = random.standard_gamma(self.alpha * (1 - SHARE_OF_FAVOURED_PAIR + boost)) + np.finfo(float).tiny
        mixes: Floats = weights / weights.sum(axis=1, keepdims=True)
        return mixes


def plant(
    n_words: int,
    n_topics: int,
    *,
    anchors: int = 1,
    concentration: float = 1.0,
    correlated: bool = False,
    seed: int = 0,
) -> PlantedModel:
    """A random model in which each topic has `anchors` words to itself, and every other word is clearly shared.

    `concentration` is the sum of the Dirichlet's alpha: the smaller, the fewer topics in a document.
    """
    if n_topics < 2 or n_words < n_topics * (anchors + 1):
        raise InputError(
            f"Cannot plant {n_topics} topics in {n_words} words. "
            f"Ask for two topics or more, and at least {anchors + 1} words for each."
        )
    random = np.random.default_rng(seed)
    weights = _shared_words(n_words, n_topics, random)
    anchor_words = random.choice(n_words, size=(n_topics, int(anchors)), replace=False)
    weights[:, anchor_words.ravel()] = 0
    np.put_along_axis(weights, anchor_words, ANCHOR_POPULARITY, axis=1)
    shares = random.uniform(0.7, 1.3, n_topics)
    return PlantedModel(
        components=weights / weights.sum(axis=1, keepdims=True),
        alpha=concentration * shares / shares.sum(),
        words=made_up_words(n_words),
        anchors=anchor_words,
        correlated=correlated,
    )


@dataclass(frozen=True)
class PlantedTree:
    """Topics of uneven size in groups. A topic blends three lists of words: everyone's, its group's and its own.

    The lists are drawn at random from one vocabulary, so they overlap, and a topic need have no anchor.
    """

    lists: Integers  # topics x places: word ids
    weights: Floats  # each place's probability, the same in every topic
    groups: Integers  # each topic's group, in rising order
    shares: Floats
    words: list[str]

    @property
    def table(self) -> sparse.csr_array:
        """Topics x words; each row sums to one."""
        return _rows_of(self.lists, np.tile(self.weights, len(self.lists)), len(self.words))

    def counts(self, n_documents: int, length: int, seed: int = 0) -> tuple[sparse.csr_array, Integers]:
        """Word counts (documents x words) and each document's main topic."""
        tokens, main = self.tokens(n_documents, length, seed)
        return _rows_of(tokens, np.ones(tokens.size), len(self.words)), main

    def tokens(self, n_documents: int, length: int, seed: int = 0) -> tuple[Integers, Integers]:
        """Word ids (documents x length) and main topics. A document has two topics of one group, and any third."""
        random, ends = np.random.default_rng(seed), self.shares.cumsum()
        first, third = np.searchsorted(ends, random.random((2, n_documents)) * ends[-1])
        bounds = np.append(0, np.bincount(self.groups, self.shares).cumsum())
        second = np.searchsorted(ends, random.uniform(bounds[self.groups[first]], bounds[self.groups[first] + 1]))
        topics = np.column_stack([first, second.clip(max=len(ends) - 1), third]).astype(np.int32)
        mixes = random.dirichlet(TREE_MIX, n_documents)
        edges, lots = mixes.cumsum(axis=1).astype(np.float32), random.random((n_documents, length), np.float32)
        drawn = np.where(
            lots < edges[:, :1], topics[:, :1], np.where(lots < edges[:, 1:2], topics[:, 1:2], topics[:, 2:])
        )
        # A table of quantiles is many times quicker than a search for each token.
        quantiles = np.searchsorted(self.weights.cumsum(), (np.arange(2**16) + 0.5) / 2**16).astype(np.int32)
        places = quantiles.take(random.integers(2**16, size=drawn.shape, dtype=np.uint16))
        return self.lists.take(drawn * self.lists.shape[1] + places), topics[
            np.arange(n_documents), mixes.argmax(axis=1)
        ]


def plant_tree(n_words: int, n_groups: int, n_topics: int, seed: int = 0) -> PlantedTree:
    random = np.random.default_rng(seed)
    sizes = random.lognormal(sigma=0.5, size=n_groups)
    groups = np.sort(
        np.append(np.arange(n_groups), random.choice(n_groups, n_topics - n_groups, p=sizes / sizes.sum()))
    )
    owners = np.zeros(n_topics, int), groups, np.arange(n_topics)
    lists, weights = [], []
    for owner, (share, length, offset) in zip(owners, TREE_LISTS, strict=True):
        lists.append(random.integers(n_words, size=(owner.max() + 1, length), dtype=np.int32)[owner])
        by_rank = 1 / (offset + np.arange(length))
        weights.append(share * by_rank / by_rank.sum())
    shares = random.lognormal(sigma=0.8, size=n_topics)
    return PlantedTree(np.hstack(lists), np.concatenate(weights), groups, shares / shares.sum(), made_up_words(n_words))


def _rows_of(words: Integers, values: Floats, n_words: int) -> sparse.csr_array:
    starts = np.arange(0, words.size + 1, words.shape[1], dtype=np.int32)
    rows = sparse.csr_array((values.astype(np.float32), words.flatten(), starts), shape=(len(words), n_words))
    rows.sum_duplicates()
    return rows


def made_up_words(count: int) -> list[str]:
    """Words in alphabetical order. The final q keeps them out of stop lists and out of a stemmer's reach."""
    n_syllables = next(n for n in itertools.count(2) if len(SYLLABLES) ** n >= count)
    stride = len(SYLLABLES) ** n_syllables // count
    spellings = itertools.islice(itertools.product(SYLLABLES, repeat=n_syllables), 0, stride * count, stride)
    return ["".join(syllables) + "q" for syllables in spellings]


def _shared_words(n_words: int, n_topics: int, random: np.random.Generator) -> Floats:
    """Weights (topics x words) under which no topic owns more than three quarters of a word."""
    owners = random.dirichlet(np.full(n_topics, 1 / n_topics), n_words)
    partner = (owners.argmax(axis=1) + random.integers(1, n_topics, n_words)) % n_topics
    lent = random.uniform(0.25, 0.5, n_words)
    owners *= 1 - lent[:, None]
    owners[np.arange(n_words), partner] += lent
    return np.ascontiguousarray(owners.T * random.lognormal(sigma=0.7, size=n_words))


def _draw_topics(mixes: Floats, length: int, random: np.random.Generator) -> Integers:
    """A topic for each token. Mixes sum to one, so one running sum holds every document's distribution."""
    n_documents, n_topics = mixes.shape
    rows = np.arange(n_documents)[:, None]
    places = np.searchsorted(mixes.cumsum(), rows + random.random((n_documents, length)))
    topics: Integers = np.clip(places - rows * n_topics, 0, n_topics - 1).astype(np.min_scalar_type(n_topics))
    return topics


def _draw_words(topics: Integers, cumulative: Floats, random: np.random.Generator) -> Integers:
    """A word for each token, drawn one topic at a time so that its distribution stays in the CPU's cache."""
    words = np.empty(topics.size, dtype=np.int32)
    ends = np.bincount(topics.ravel()).cumsum()
    for topic, places in enumerate(np.split(np.argsort(topics.ravel(), kind="stable"), ends[:-1])):
        words[places] = np.searchsorted(cumulative[topic], random.random(len(places)) * cumulative[topic, -1])
    return words.reshape(topics.shape)
