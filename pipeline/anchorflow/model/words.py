"""Which words stand for a topic. A sparse table is read a row at a time, and never made dense."""

from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from anchorflow.arrays import Floats, Integers

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Table: TypeAlias = "Floats | csr_array"
"""Topics x words."""

DEFAULT_RELEVANCE = 0.6

# Only a topic's likeliest words compete, or a word seen twice would be the most distinctive of all.
POOL_SIZE = 150


def ranked_words(
    table: Table, shares: Floats, count: int, relevance: float = DEFAULT_RELEVANCE, frequencies: Floats | None = None
) -> Integers:
    """Topics x count: each topic's best words, best first. Give `frequencies` if the topics are not the whole corpus.

    A relevance of 1 ranks by probability in the topic; 0 by how many times likelier the word is there than in
    the corpus. Values between blend the two (Sievert and Shirley's relevance).
    """
    pool, in_topic = top_words(table, max(count, POOL_SIZE))
    in_corpus = (word_frequencies(table, shares) if frequencies is None else frequencies)[pool]
    return np.take_along_axis(pool, relevance_order(in_topic, in_corpus, relevance)[:, :count], axis=1)


def likeliest_words(table: Table, count: int) -> Integers:
    return top_words(table, count)[0]


def top_words(table: Table, count: int) -> tuple[Integers, Floats]:
    """Topics x count, likeliest first: the words' columns, and their chances. A small vocabulary gives fewer."""
    count = min(count, table.shape[1])
    columns, chances = np.empty((table.shape[0], count), np.intp), np.empty((table.shape[0], count), table.dtype)
    for row in range(table.shape[0]):
        words, values = _entries(table, row, count)
        best = np.argpartition(-values, count - 1)[:count]
        best = best[np.lexsort((words[best], -values[best]))]
        columns[row], chances[row] = words[best], values[best]
    return columns, chances


def word_frequencies(table: Table, shares: Floats) -> Floats:
    """Each word's frequency in the corpus, as the topics see it."""
    frequencies: Floats = shares.astype(table.dtype) @ table
    return frequencies


def products(first: Table, second: Table) -> Floats:
    """Rows of the first x rows of the second, dense."""
    found = first @ second.T
    return found if isinstance(found, np.ndarray) else found.toarray()


def cosines(first: Table, second: Table) -> Floats:
    lengths = [np.sqrt((table * table).sum(axis=1)) for table in (first, second)]
    found: Floats = products(first, second) / np.maximum(np.outer(*lengths), 1e-30)
    return found


def pooled(table: Table, shares: Floats, owners: Integers) -> tuple[Table, Floats]:
    """The words and shares of groups of topics, given the number of each topic's group."""
    shares = np.maximum(shares, 1e-30)
    totals = np.bincount(owners, shares).astype(np.float64)
    weights = (shares / totals[owners]).astype(table.dtype)
    if isinstance(table, np.ndarray):
        return np.where(owners == np.arange(len(totals))[:, None], weights, 0) @ table, totals
    places = owners.astype(np.int32), np.arange(len(owners), dtype=np.int32)
    return type(table)((weights, places)) @ table, totals


def relevance_order(in_topic: Floats, in_corpus: Floats, relevance: float) -> Integers:
    """For each row of candidate words, their positions from most to least relevant."""
    return np.argsort(-in_topic * np.maximum(in_corpus, 1e-30) ** (relevance - 1), kind="stable")


def _entries(table: Table, row: int, fewest: int) -> tuple[Integers, Floats]:
    """A row's columns and values. One that stores too few is filled up with words that it does not use."""
    if isinstance(table, np.ndarray):
        return np.arange(table.shape[1]), table[row]
    stored = slice(*table.indptr[row : row + 2])
    words, values = table.indices[stored], table.data[stored]
    if len(words) >= fewest:
        return words, values
    unused = np.setdiff1d(np.arange(fewest), words)
    return np.append(words, unused), np.pad(values, (0, len(unused)))
