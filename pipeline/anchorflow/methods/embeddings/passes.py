"""The sample as points and words, and passes that assign its documents to topics. Every statistic is a sum."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from dask.delayed import Delayed
from scipy.sparse import csr_array, vstack

from anchorflow.arrays import Floats, Integers
from anchorflow.methods.embeddings.view import Directions, as_mixes, centered, compacted, tfidf, unit
from anchorflow.methods.sample import rows_between
from anchorflow.runtime.tasks import compute, persist, shared, task, tree_sum

_CHUNK_ROWS = 2048
_MOST_DIMENSIONS = 256
_HELD_OUT_SHARE = 0.1


class Rows(NamedTuple):
    """Documents as their counts, their tf-idf weights and their points, whose leading dimensions vary most."""

    counts: csr_array
    weighted: csr_array
    points: Floats

    def between(self, start: int, stop: int) -> "Rows":
        stop = min(stop, len(self.points))
        sparse = (rows_between(matrix, start, stop) for matrix in (self.counts, self.weighted))
        return Rows(next(sparse), next(sparse), self.points[start:stop])

    def chunks(self) -> Iterator["Rows"]:
        return (self.between(start, start + _CHUNK_ROWS) for start in range(0, max(len(self.points), 1), _CHUNK_ROWS))


Sums = tuple[Floats, Floats, csr_array]
"""For each topic: its documents, the sum of their points, and their word counts."""


@dataclass(frozen=True)
class Points:
    """Each partition computes to `Rows`. `covariance` is the mean outer product of the points."""

    partitions: list[Delayed]
    n_rows: int
    idf: Delayed
    covariance: Delayed

    def split(self) -> tuple["Points", "Points"]:
        """The rows to learn from, and those that are held out."""
        training, held_out = ([task(_part, each, side) for each in self.partitions] for side in (False, True))
        return replace(self, partitions=persist(training)), replace(self, partitions=held_out)

    def sum(self, function: Callable[..., Any], *arguments: Any) -> Delayed:
        return tree_sum([task(function, partition, *arguments) for partition in self.partitions])

    def assigned(self, directions: Delayed) -> Delayed:
        """The sums when each document goes to its best topic."""
        return self.sum(_assign, directions)

    def blended(self, directions: Delayed) -> Delayed:
        """The sums when each document is shared out by its mix."""
        return self.sum(_blend, directions)

    def directions(self, sums: Delayed, word_weight: float, whiten: bool) -> Delayed:
        return task(_directions, sums, self.idf, word_weight, self.covariance if whiten else None)

    def improved(self, sums: Delayed, n_passes: int, word_weight: float, whiten: bool) -> Delayed:
        for _ in range(n_passes):
            sums = self.assigned(self.directions(sums, word_weight, whiten))
        return sums


def reduced(partitions: list[Delayed], n_rows: int, idf: Delayed) -> tuple[Points, Floats, Floats]:
    """Partitions of (counts, vectors) as points along their principal axes, with the center and those axes."""
    mean = (compute(tree_sum([task(_vector_sum, each) for each in partitions])) / n_rows).astype(np.float32)
    center = shared(mean)
    products = tree_sum([task(_outer_products, each, center) for each in partitions])
    axes, covariance = compute(task(_principal_axes, products, n_rows))
    projection = shared(axes)
    rows = persist([task(_as_rows, each, center, projection, idf) for each in partitions])
    return Points(rows, n_rows, idf, shared(covariance)), mean, axes


def _vector_sum(partition: tuple[csr_array, Floats]) -> Floats:
    total: Floats = unit(partition[1]).sum(axis=0, dtype=np.float64)
    return total


def _outer_products(partition: tuple[csr_array, Floats], center: Floats) -> Floats:
    points = centered(partition[1], center)
    return points.T @ points


def _principal_axes(products: Floats, n_rows: int) -> tuple[Floats, Floats]:
    """The leading axes, scaled so that points have a mean length of 1, and the covariance along them."""
    values, vectors = np.linalg.eigh(products.astype(np.float64) / n_rows)
    values, vectors = values[::-1][:_MOST_DIMENSIONS], vectors[:, ::-1][:, :_MOST_DIMENSIONS]
    total = max(values.sum(), 1e-12)
    return np.ascontiguousarray(vectors / np.sqrt(total), np.float32), np.diag(values / total)


def _as_rows(partition: tuple[csr_array, Floats], center: Floats, axes: Floats, idf: Floats) -> Rows:
    counts, vectors = partition
    return Rows(counts, tfidf(counts, idf), centered(vectors, center) @ axes)


def _part(rows: Rows, held_out: bool) -> Rows:
    edge = int(_HELD_OUT_SHARE * len(rows.points))
    return rows.between(0, edge) if held_out else rows.between(edge, len(rows.points))


def one_hot(choices: Integers, n_choices: int) -> csr_array:
    return csr_array(
        (np.ones(len(choices), np.float32), choices, np.arange(len(choices) + 1)), (len(choices), n_choices)
    )


def sums_of(rows: Rows, weights: csr_array) -> Sums:
    by_topic = weights.T.tocsr()
    return by_topic.sum(axis=1), by_topic @ rows.points, by_topic @ rows.counts


def joined(sums: Sums, groups: csr_array) -> Sums:
    """`groups` is topics x groups."""
    return groups.T @ sums[0], groups.T @ sums[1], csr_array(groups.T @ sums[2])


def mean_points(sums: Sums) -> Floats:
    means: Floats = sums[1] / np.maximum(sums[0], 1e-9)[:, None]
    return means


def best_topics(rows: Rows, directions: Directions) -> csr_array:
    best = [directions.scores(chunk.points, chunk.weighted).argmax(axis=1) for chunk in rows.chunks()]
    return one_hot(np.concatenate(best), directions.of_points.shape[1])


def _assign(rows: Rows, directions: Directions) -> Sums:
    return sums_of(rows, best_topics(rows, directions))


def mixes_of(rows: Rows, directions: Directions) -> csr_array:
    mixes = (as_mixes(directions.scores(chunk.points, chunk.weighted)) for chunk in rows.chunks())
    return vstack([compacted(each) for each in mixes], "csr")


def _blend(rows: Rows, directions: Directions) -> Sums:
    return sums_of(rows, mixes_of(rows, directions))


def whitening(sums: Sums, covariance: Floats) -> Floats:
    """Axes that shrink the directions in which documents of one topic differ, such as their style."""
    sizes, totals, _ = sums
    within = covariance - (totals.T / np.maximum(sizes, 1e-9)) @ totals / sizes.sum()
    values, vectors = np.linalg.eigh(within)
    # The mean keeps directions that hardly vary from being blown up.
    axes = vectors / np.sqrt(np.maximum(values, 0) + max(values.mean(), 1e-6))
    scaled: Floats = axes / np.sqrt(max(np.vdot(axes, covariance @ axes), 1e-12))
    return scaled.astype(np.float32)


def _directions(sums: Sums, idf: Floats, word_weight: float, covariance: Floats | None) -> Directions:
    _, totals, words = sums
    if covariance is None:
        of_points = unit(totals).T
    else:
        axes = whitening(sums, covariance)
        of_points = axes @ unit(totals @ axes).T
    return Directions.of(of_points, words, idf, word_weight) if word_weight else Directions(of_points)
