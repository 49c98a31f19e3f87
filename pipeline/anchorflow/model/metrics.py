"""Measures of topic quality. Those that read documents are a sum over blocks and a final step."""

import numpy as np
from scipy.sparse import csr_array

from anchorflow.arrays import Floats, Integers

# Coherence and diversity are quoted for each topic's ten likeliest words.
TOP_WORDS = 10


def pair_counts(counts: csr_array, words: Integers) -> Integers:
    """Count a block's documents for each pair of a topic's `words` (topics x count).

    The result is 3 x topics x words x words, and adds over blocks: the documents with both words, those with
    the first, and all that were counted.
    """
    # Numba is slow to import, and showing a model does not need it.
    from anchorflow.kernels.products import csr_parts
    from anchorflow.kernels.redundancy import count_meetings

    distinct = np.unique(words)
    places = np.full(counts.shape[1], len(distinct), np.uint32)
    places[distinct] = np.arange(len(distinct))
    both = np.zeros((*words.shape, words.shape[1]), np.int64)
    count_meetings(csr_parts(counts), places, np.ascontiguousarray(places[words]), both)
    both = np.maximum(both, both.transpose(0, 2, 1))
    first = np.broadcast_to(np.diagonal(both, axis1=1, axis2=2)[:, :, None], both.shape)
    return np.stack([both, first, np.full_like(both, counts.shape[0])])


def npmi(pairs: Integers) -> Floats:
    """Each topic's coherence from summed `pair_counts`: -1 if its words never meet, 0 by chance, 1 if never apart.

    Where some pairs were counted in fewer documents than others, they weigh less.
    """
    both, by_chance, counted = _each_pair(pairs)
    with np.errstate(divide="ignore", invalid="ignore"):
        scores = np.log(both / by_chance) / np.log(counted / both)
    scores = np.select([both == 0, both == counted], [-1.0, 1.0], scores)
    coherence: Floats = (scores * counted).sum(axis=1) / np.maximum(counted.sum(axis=1), 1)
    return coherence


def pair_lift(pairs: Integers) -> Floats:
    """For each topic, how many times more often its words meet than they would by chance."""
    both, by_chance, _ = _each_pair(pairs)
    lift: Floats = both.sum(axis=1) / np.maximum(by_chance.sum(axis=1), 1e-30)
    return lift


def _each_pair(pairs: Integers) -> tuple[Floats, Floats, Floats]:
    """Topics x distinct pairs: the documents with both words, those expected by chance, and those counted."""
    first, second = np.triu_indices(pairs.shape[2], 1)
    both, with_first, counted = pairs[:, :, first, second].astype(float)
    return both, with_first * pairs[1][:, second, first] / np.maximum(counted, 1), counted


def diversity(words: Integers) -> float:
    """The share of the topics' `words` (topics x count) that are distinct."""
    return len(np.unique(words)) / words.size


def nmi(table: Integers) -> float:
    """Normalized mutual information of a table of document counts, such as labels x main topics.

    It is divided by the mean of the two entropies. Tables add over blocks.
    """
    entropies = _entropy(table.sum(axis=0)) + _entropy(table.sum(axis=1))
    return max(0.0, 2 * (entropies - _entropy(table)) / entropies) if entropies > 0 else 1.0


def _entropy(counts: Integers) -> float:
    shares = counts[counts > 0] / counts.sum()
    return float(-(shares * np.log(shares)).sum())
