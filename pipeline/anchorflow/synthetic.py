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
            starts = np.arange(0, tokens.size + 1, length, dtype=np.int32)
            ones = np.ones(tokens.size, dtype=np.float32)
            block = sparse.csr_array((ones, tokens.ravel(), starts), shape=(len(tokens), len(self.words)))
            block.sum_duplicates()
            blocks.append(block)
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
