"""Which words stand for a topic."""

import numpy as np

from anchorflow.arrays import Floats, Integers

DEFAULT_RELEVANCE = 0.6

# Only a topic's likeliest words compete, or a word seen twice would be the most distinctive of all.
POOL_SIZE = 150


def ranked_words(components: Floats, shares: Floats, count: int, relevance: float = DEFAULT_RELEVANCE) -> Integers:
    """Topics x count: each topic's best words, best first.

    A relevance of 1 ranks by probability in the topic; 0 by how many times likelier the word is there than in
    the corpus. Values between blend the two (Sievert and Shirley's relevance).
    """
    pool = likeliest_words(components, max(count, POOL_SIZE))
    in_topic = np.take_along_axis(components, pool, axis=1)
    in_corpus = word_frequencies(components, shares)[pool]
    return np.take_along_axis(pool, relevance_order(in_topic, in_corpus, relevance)[:, :count], axis=1)


def likeliest_words(components: Floats, count: int) -> Integers:
    """Topics x count, likeliest first; fewer columns where the vocabulary is smaller."""
    count = min(count, components.shape[1])
    words = np.sort([np.argpartition(-topic, count - 1)[:count] for topic in components])
    order = np.argsort(-np.take_along_axis(components, words, axis=1), kind="stable")
    return np.take_along_axis(words, order, axis=1)


def word_frequencies(components: Floats, shares: Floats) -> Floats:
    """Each word's frequency in the corpus, as the topics see it."""
    frequencies: Floats = shares.astype(components.dtype) @ components
    return frequencies


def relevance_order(in_topic: Floats, in_corpus: Floats, relevance: float) -> Integers:
    """For each row of candidate words, their positions from most to least relevant."""
    return np.argsort(-in_topic * np.maximum(in_corpus, 1e-30) ** (relevance - 1), kind="stable")
