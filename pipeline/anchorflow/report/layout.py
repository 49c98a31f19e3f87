"""Arrange topics by how alike they are: a tree, and places on a map."""

import numpy as np
from scipy.linalg import eigh

from anchorflow.arrays import Floats

_NEIGHBOURS = 3
_STRESS_STEPS = 60
_SPREADING_STEPS = 30
# The share of the map that the circles cover.
_INK = 0.13


def correlations(moments: Floats) -> Floats:
    """The correlations of topic weights across documents, from E[xx']."""
    shares = moments.sum(axis=1)
    return cosines(moments - np.outer(shares, shares))


def cosines(products: Floats) -> Floats:
    """Scale a matrix of inner products to a unit diagonal."""
    lengths = np.sqrt(np.maximum(np.diag(products), 1e-30))
    scaled: Floats = np.clip(products / np.outer(lengths, lengths), -1, 1)
    return scaled


def tree(similarity: Floats) -> list[tuple[int, int]]:
    """Average linkage: the two nodes of each join, most alike first. Join j makes node `topics + j`."""
    from scipy.cluster.hierarchy import linkage

    distances = 1 - similarity[np.triu_indices(len(similarity), 1)]
    return [(int(first), int(second)) for first, second, *_ in linkage(distances, "average")] if len(distances) else []


def circles(similarity: Floats, shares: Floats) -> Floats:
    """Topics x 3: the centre and radius of a circle for each topic, within the unit square. Area shows share."""
    radii = np.maximum(np.sqrt(_INK * shares / shares.sum() / np.pi), 0.009)
    points = _spread(_fill_square(_embed(_path_lengths(similarity)), radii), radii)
    return np.column_stack([points, radii])


def _path_lengths(similarity: Floats) -> Floats:
    """Distances by way of near neighbours. Directly, nearly all pairs of topics are equally unrelated."""
    from scipy.sparse.csgraph import shortest_path

    count = len(similarity)
    ranks = np.argsort(np.argsort(-similarity - 2 * np.eye(count), kind="stable"))
    mutual = np.sqrt(ranks * ranks.T)
    near = np.minimum(ranks, ranks.T) <= _NEIGHBOURS
    lengths: Floats = np.minimum(shortest_path(np.sqrt(mutual) * near), 2 + np.sqrt(count))
    return lengths


def _embed(lengths: Floats) -> Floats:
    """Classical scaling, then stress majorization that cares most for the short distances."""
    count = len(lengths)
    centring = np.eye(count) - 1 / count
    values, vectors = eigh(-centring @ lengths**2 @ centring, subset_by_index=(max(count - 2, 0), count - 1))
    points = np.random.default_rng(0).normal(0, 0.01, (count, 2))
    points += vectors * np.sqrt(np.maximum(values, 0) / 2)
    weights = (1 - np.eye(count)) / np.maximum(lengths, 1) ** 2
    solver = np.linalg.inv(np.diag(weights.sum(axis=1)) - weights + 1 / count)
    for _ in range(_STRESS_STEPS):
        points = solver @ _push(points, weights * lengths / _distances(points))
    return points


def _fill_square(points: Floats, radii: Floats) -> Floats:
    margin = min(radii.max() + 0.04, 0.5)
    centred = points - (points.min(axis=0) + points.max(axis=0)) / 2
    filled: Floats = 0.5 + centred / np.maximum(np.ptp(points, axis=0), 1e-9) * (1 - 2 * margin)
    return filled


def _spread(points: Floats, radii: Floats) -> Floats:
    """Nudge overlapping circles apart."""
    wanted = (radii[:, None] + radii + 0.012) * (1 - np.eye(len(radii)))
    for _ in range(_SPREADING_STEPS):
        distances = _distances(points)
        points = points + _push(points, np.maximum(wanted - distances, 0) / distances / 2)
        points = np.clip(points, radii[:, None], 1 - radii[:, None])
    return points


def _distances(points: Floats) -> Floats:
    across, down = (axis[:, None] - axis for axis in points.T)
    distances: Floats = np.sqrt(across**2 + down**2 + 1e-12)
    return distances


def _push(points: Floats, strengths: Floats) -> Floats:
    """For each point, the weighted sum of the vectors that lead to it from the others."""
    pushed: Floats = strengths.sum(axis=1)[:, None] * points - strengths @ points
    return pushed
