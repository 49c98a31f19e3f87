"""Two rival ways to a first set of topics.

Where keywords mark the topics, anchors of the cross moment of words and vectors find them, though the vectors alone
would group the documents by something else. Where topics are many and close, or spread along curves, they are better
found by joining small clusters that border on each other.
"""

from collections.abc import Callable

import numpy as np
from dask.delayed import Delayed
from scipy.sparse import csr_array, hstack, vstack

from anchorflow.arrays import Floats, Integers
from anchorflow.kernels.products import transposed_times
from anchorflow.kernels.simplex import furthest_rows
from anchorflow.methods.embeddings.passes import Points, Rows, Sums, best_topics, joined, mean_points, one_hot, sums_of
from anchorflow.methods.embeddings.view import Directions, unit, word_directions
from anchorflow.runtime.tasks import persist, task, tree_sum

_SURPLUS = 1.5
_SURPLUS_PASSES = 6
_SPLIT_PASSES = 3
# A word's point is shrunk as if it had this many more documents at the center.
_PRIOR_DOCUMENTS = 10
_CANDIDATES_PER_ANCHOR = 20
# Mean points are shorter than 1, so the words' directions are scaled down to match.
_WORD_SCALE = 0.7

# Small clusters are drawn several times, so that the borders of one set lie inside clusters of the others.
_CLUSTERINGS = 3
_CLUSTERS_PER_TOPIC = 8
_CLUSTERS = (100, 1000)
_CLUSTER_PASSES = 2
# Neighbours are told by the leading dimensions, at least this many. The others mostly blur them.
_FEWEST_DIMENSIONS = 64
_NEIGHBOURS = 6
_NEIGHBOUR_SHARPNESS = 10
# Over 1, this power joins small groups first, so that no stray cluster is left to become a topic.
_SIZE_POWER = 1.3


def from_anchors(points: Points, n_topics: int, word_weight: float) -> Delayed:
    """The sums of topics that grow from surplus anchors, which Ward's rule then merges."""
    anchors = task(_anchor_directions, points.sum(_cross_moment), int(_SURPLUS * n_topics))
    sums = points.improved(points.assigned(anchors), _SURPLUS_PASSES, word_weight, whiten=False)
    return task(_without_surplus, sums, points.idf, n_topics)


def split_and_merged(points: Points, sums: Delayed, n_topics: int, word_weight: float) -> Delayed:
    """Cut every topic in two and merge back to as many. That parts two themes whose vectors gave one anchor."""
    halves = points.sum(_halves, points.directions(sums, word_weight, whiten=True))
    # The vectors go first, since a document's own words would hold it in the half that it was dealt to.
    for weight in 0, word_weight:
        halves = points.improved(halves, _SPLIT_PASSES, weight, whiten=True)
    return task(_without_surplus, halves, points.idf, n_topics)


def _halves(rows: Rows, directions: Directions) -> Sums:
    topics = best_topics(rows, directions)
    return sums_of(rows, one_hot(2 * topics.indices + np.arange(topics.shape[0]) % 2, 2 * topics.shape[1]))


def _cross_moment(rows: Rows) -> tuple[Floats, Floats]:
    """For each word, the sum of the points of the documents that hold it, and their number."""
    present = csr_array((np.ones_like(rows.counts.data), rows.counts.indices, rows.counts.indptr), rows.counts.shape)
    return transposed_times(present, rows.points), present.sum(axis=0)


def _anchor_directions(moment: tuple[Floats, Floats], count: int) -> Directions:
    words = moment[0] / (moment[1] + _PRIOR_DOCUMENTS)[:, None]
    words = words[np.argsort(-np.vecdot(words, words), kind="stable")[: _CANDIDATES_PER_ANCHOR * count]]
    chosen, left = list[Floats](), np.arange(len(words))
    # A search can span only as many anchors as there are dimensions, so many topics take several.
    while len(chosen) < count and len(left):
        found = furthest_rows(words[left], min(count - len(chosen), len(left), -(-words.shape[1] // 2)))[0]
        chosen, left = [*chosen, *words[left[found]]], np.delete(left, found)
    return Directions(unit(np.resize(chosen, (count, words.shape[1]))).T)


def _without_surplus(sums: Sums, idf: Floats, n_topics: int) -> Sums:
    """Topics are compared by their mean points and by their words, so that two keywords stay apart."""
    words = _WORD_SCALE * word_directions(sums[2], idf)
    # These rows have the same distances as the words' directions, in far fewer columns.
    values, vectors = np.linalg.eigh((words @ words.T).toarray().astype(np.float64))
    places = np.hstack([mean_points(sums), vectors * np.sqrt(values.clip(0))])
    return joined(sums, ward_groups(places, sums[0], n_topics))


def ward_groups(places: Floats, weights: Floats, n_groups: int) -> csr_array:
    """Items x groups, by Ward's rule."""
    means, sizes, squares = places.copy(), weights + 1e-6, np.vecdot(places, places)

    def closeness(group: int) -> Floats:
        distances = squares + squares[group] - 2 * (means @ means[group])
        close: Floats = -distances * sizes * sizes[group] / (sizes + sizes[group])
        return close

    def join(kept: int, gone: int) -> None:
        means[kept] = sizes[[kept, gone]] @ means[[kept, gone]] / (sizes[kept] + sizes[gone])
        sizes[kept] += sizes[gone]
        squares[kept] = means[kept] @ means[kept]

    return _agglomerate(len(sizes), n_groups, closeness, join)


def from_neighbours(points: Points, n_topics: int, seed: int) -> Delayed:
    """The sums of topics that are made of small clusters which share many documents along their borders."""
    wanted = int(np.clip(_CLUSTERS_PER_TOPIC * n_topics, *_CLUSTERS))
    n_clusters = max(min(wanted, points.n_rows // 8), n_topics)
    n_dimensions, n_each = (
        max(_FEWEST_DIMENSIONS, n_topics // 2),
        -(-_CLUSTERINGS * n_clusters // len(points.partitions)),
    )
    drawn = [task(_draw, partition, 2 * n_each, n_dimensions, seed) for partition in points.partitions]
    centers = task(_first_centers, drawn, n_clusters, seed)
    for _ in range(_CLUSTER_PASSES):
        centers = task(_unit_centers, points.sum(_cluster_sums, centers))
    neighbours = persist([task(_neighbours, partition, centers) for partition in points.partitions])
    pairs = list(zip(points.partitions, neighbours, strict=True))
    joins = task(_merge_by_borders, tree_sum([task(_borders, each) for each in neighbours]), n_topics)
    return tree_sum([task(_vote, *pair, joins) for pair in pairs])


def _draw(rows: Rows, count: int, n_dimensions: int, seed: int) -> Floats:
    return rows.points[np.random.default_rng(seed).permutation(len(rows.points))[:count], :n_dimensions]


def _first_centers(drawn: list[Floats], n_clusters: int, seed: int) -> Floats:
    """Clusterings x clusters x dimensions."""
    points = np.random.default_rng(seed).permutation(np.vstack(drawn))
    return _unit_centers(np.resize(points, (_CLUSTERINGS, n_clusters, points.shape[1])))


def _unit_centers(sums: Floats) -> Floats:
    return unit(sums.reshape(-1, sums.shape[2])).reshape(sums.shape)


def _cluster_sums(rows: Rows, centers: Floats) -> Floats:
    sums = np.zeros_like(centers)
    for chunk in rows.chunks():
        points = unit(chunk.points[:, : centers.shape[2]])
        for own, total in zip(centers, sums, strict=True):
            total += one_hot((points @ own.T).argmax(axis=1), len(own)).T @ points
    return sums


def _neighbours(rows: Rows, centers: Floats) -> csr_array:
    """Documents x the clusters of all clusterings: weights on each document's nearest few in each."""
    chunks = [unit(chunk.points[:, : centers.shape[2]]) for chunk in rows.chunks()]
    return hstack([vstack([_nearest(points @ own.T) for points in chunks], "csr") for own in centers], "csr")


def _nearest(cosines: Floats) -> csr_array:
    rows, count = np.arange(len(cosines)), min(_NEIGHBOURS, cosines.shape[1])
    columns, weights = np.empty((len(rows), count), np.int32), np.empty((len(rows), count), np.float32)
    for rank in range(count):
        columns[:, rank] = cosines.argmax(axis=1)
        weights[:, rank] = np.exp(_NEIGHBOUR_SHARPNESS * cosines[rows, columns[:, rank]])
        cosines[rows, columns[:, rank]] = -np.inf
    weights /= weights.sum(axis=1, keepdims=True)
    return csr_array((weights.ravel(), columns.ravel(), count * np.arange(len(rows) + 1)), cosines.shape)


def _borders(neighbours: csr_array) -> csr_array:
    return csr_array(neighbours.T @ neighbours)


def _merge_by_borders(borders: csr_array, n_topics: int) -> csr_array:
    links = borders.toarray().astype(np.float64) + 1e-9
    sizes = links.sum(axis=1)

    def closeness(group: int) -> Floats:
        close: Floats = links[group] / (sizes * sizes[group]) ** _SIZE_POWER
        return close

    def join(kept: int, gone: int) -> None:
        links[kept] += links[gone]
        links[:, kept] = links[kept]
        sizes[kept] += sizes[gone]

    return _agglomerate(len(sizes), n_topics, closeness, join)


def _vote(rows: Rows, neighbours: csr_array, joins: csr_array) -> Sums:
    votes = neighbours @ joins
    best = [votes[start : start + 4096].toarray().argmax(axis=1) for start in range(0, max(votes.shape[0], 1), 4096)]
    return sums_of(rows, one_hot(np.concatenate(best), joins.shape[1]))


def _agglomerate(
    n_items: int, n_groups: int, closeness: Callable[[int], Floats], join: Callable[[int, int], None]
) -> csr_array:
    """Items x groups. SciPy's linkage takes neither weighted items nor a graph."""
    owners, is_alive = np.arange(n_items), np.ones(n_items, bool)
    partners, best = np.zeros(n_items, int), np.zeros(n_items)

    def find_partners(groups: Integers) -> None:
        for group in groups:
            close = np.where(is_alive, closeness(group), -np.inf)
            close[group] = -np.inf
            partners[group], best[group] = close.argmax(), close.max()

    find_partners(owners)
    for _ in range(n_items - n_groups):
        kept = int(best.argmax())
        gone = partners[kept]
        join(kept, gone)
        owners[owners == gone], is_alive[gone], best[gone] = kept, False, -np.inf
        # A joined group is no closer to a third than its closer half was, so only their partners must look again.
        find_partners(np.flatnonzero(is_alive & ((partners == kept) | (partners == gone))))
    return one_hot(np.unique(owners, return_inverse=True)[1], n_groups)
