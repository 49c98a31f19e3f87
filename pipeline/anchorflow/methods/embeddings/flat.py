"""A few topics from points and words: start in two ways, and let held-out documents choose between them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from dask.delayed import Delayed
from scipy.sparse import csr_array, diags_array

from anchorflow.arrays import Floats, Integers
from anchorflow.methods.embeddings.passes import Points, Rows, best_topics
from anchorflow.methods.embeddings.starts import from_anchors, from_neighbours, split_and_merged
from anchorflow.methods.embeddings.view import Directions, tfidf
from anchorflow.runtime.tasks import compute, persist, task

WORD_WEIGHT = 1.5

# More passes would undo what the neighbours found, since they pull the topics towards round clusters.
_PASSES_AFTER_NEIGHBOURS = 1
_PASSES_AFTER_ANCHORS = 4
# A document's own words hold it in its topic. Sharing it out by its mix lets it go where it belongs.
_BLENDED_PASSES = 7
_BACKGROUND_SHARE = 0.3
# The trials hide words, which only one rival would use. So that one wins a near tie.
_HANDICAP = 0.985


class Solved(NamedTuple):
    directions: Delayed
    word_weight: float
    passes: int
    gain: float
    """Below zero, a document's vector says nothing about its words."""
    branches: Integers | None = None


def solve_flat(everything: Points, n_topics: int, seed: int) -> Solved:
    points, held_out = everything.split()
    starts = from_neighbours(points, n_topics, seed), from_anchors(points, n_topics, WORD_WEIGHT)
    weights, passes = (0.0, WORD_WEIGHT), (_PASSES_AFTER_NEIGHBOURS, _PASSES_AFTER_ANCHORS)
    rivals = persist([points.improved(*each, whiten=True) for each in zip(starts, passes, weights, strict=True)])
    plain, steered = compute([_judged(*rival, points, held_out) for rival in zip(rivals, weights, strict=True)])
    gain = max(plain[0], steered[0])
    if sum(steered) <= max(_HANDICAP * sum(plain), 0):
        return Solved(persist(points.directions(rivals[0], 0, whiten=True)), 0.0, passes[0], gain)
    sums = split_and_merged(points, rivals[1], n_topics, WORD_WEIGHT)
    for _ in range(_BLENDED_PASSES):
        sums = points.blended(points.directions(sums, WORD_WEIGHT, whiten=True))
    directions = persist(points.directions(sums, WORD_WEIGHT, whiten=True))
    return Solved(directions, WORD_WEIGHT, passes[1] + _BLENDED_PASSES, gain)


def _judged(sums: Delayed, word_weight: float, points: Points, held_out: Points) -> Delayed:
    """The gains on held-out words, when a document's topic is chosen by its vector, and by that and its other words."""
    directions = points.directions(sums, word_weight, whiten=True)
    return task(_gains, points.sum(_word_shares, directions), held_out.sum(_guesses, directions, points.idf))


def _shares(rows: Rows) -> csr_array:
    """Every document counts as one, or a few long ones would decide between the starts."""
    return csr_array(diags_array(1 / rows.counts.sum(axis=1)) @ rows.counts)


def _word_shares(rows: Rows, directions: Directions) -> csr_array:
    return csr_array(best_topics(rows, directions).T @ _shares(rows))


def _guesses(rows: Rows, directions: Directions, idf: Floats) -> tuple[csr_array, csr_array]:
    """Topics x hidden words, for each of the two trials."""
    shares, hidden = _shares(rows).sorted_indices(), []
    for side in 0, 1:
        seen = rows._replace(weighted=tfidf(_half(rows.counts.sorted_indices(), side), idf))
        hidden.append(best_topics(seen, directions).T @ _half(shares, 1 - side))
    return _word_shares(rows, replace(directions, of_words=None)), csr_array(hidden[0] + hidden[1])


def _half(words: csr_array, side: int) -> csr_array:
    half = words.copy()
    half.data[side::2] = 0
    half.eliminate_zeros()
    return half


def _gains(words: csr_array, guesses: tuple[csr_array, csr_array]) -> list[float]:
    return [_word_gain(words, hidden) for hidden in guesses]


def _word_gain(counts: csr_array, held_out: csr_array) -> float:
    """How much likelier held-out words are under their topics than under word frequencies."""
    seen = held_out.tocoo()
    if not seen.nnz:
        return 0.0
    frequencies = (counts.sum(axis=0) + 0.1) / (counts.sum() + 0.1 * counts.shape[1])
    lifts = counts[seen.row, seen.col] / counts.sum(axis=1).clip(1)[seen.row] / frequencies[seen.col]
    return float(seen.data @ np.log(_BACKGROUND_SHARE + (1 - _BACKGROUND_SHARE) * lifts))
