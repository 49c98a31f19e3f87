"""A few topics from points and words: start in two ways, and let held-out documents choose between them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from dask.delayed import Delayed
from scipy.sparse import csr_array

from anchorflow.arrays import Integers
from anchorflow.methods.embeddings.passes import Points, Rows, best_topics
from anchorflow.methods.embeddings.starts import from_anchors, from_neighbours
from anchorflow.methods.embeddings.view import Directions
from anchorflow.runtime.tasks import compute, persist, task

WORD_WEIGHT = 1.5

# More passes would undo what the neighbours found, since they pull the topics towards round clusters.
_PASSES_AFTER_NEIGHBOURS = 1
_PASSES_AFTER_ANCHORS = 8
_BACKGROUND_SHARE = 0.3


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
    gains = compute([_information(*rival, points, held_out) for rival in zip(rivals, weights, strict=True)])
    best = int(gains[1] > max(gains[0], 0))
    directions = persist(points.directions(rivals[best], weights[best], whiten=True))
    return Solved(directions, weights[best], passes[best], max(gains))


def _information(sums: Delayed, word_weight: float, points: Points, held_out: Points) -> Delayed:
    directions = points.directions(sums, word_weight, whiten=True)
    by_vector = held_out.sum(_word_shares, task(_without_words, directions))
    return task(_word_gain, points.sum(_word_shares, directions), by_vector)


def _without_words(directions: Directions) -> Directions:
    return replace(directions, of_words=None)


def _word_shares(rows: Rows, directions: Directions) -> csr_array:
    """Topics x words. Every document counts as one, or a few long ones would decide between the starts."""
    weights = best_topics(rows, directions)
    weights.data /= rows.counts.sum(axis=1)
    return csr_array(weights.T @ rows.counts)


def _word_gain(counts: csr_array, held_out: csr_array) -> float:
    """How much likelier held-out words are under the topic of their document's vector than under word frequencies."""
    seen = held_out.tocoo()
    if not seen.nnz:
        return 0.0
    frequencies = (counts.sum(axis=0) + 0.1) / (counts.sum() + 0.1 * counts.shape[1])
    lifts = counts[seen.row, seen.col] / counts.sum(axis=1).clip(1)[seen.row] / frequencies[seen.col]
    return float(seen.data @ np.log(_BACKGROUND_SHARE + (1 - _BACKGROUND_SHARE) * lifts))
