"""The geometry of anchors: find the corners of a cloud of points, and write points as mixes of corners."""

import numpy as np

from anchorflow.arrays import Floats, Integers
from anchorflow.kernels.compiler import kernel
from anchorflow.kernels.vectors import WIDTH, load, padded, padded_zeros, spread, store

_MOST_SWEEPS = 200
_TOLERANCE = 1e-4


def furthest_rows(points: Floats, count: int) -> tuple[Integers, Floats]:
    """Pick `count` rows, each the furthest from the span of those before it.

    Returns the rows, and the unit direction that each added to the span.
    """
    distances = np.square(points).sum(axis=1)
    rows, directions = np.zeros(count, np.int64), np.zeros((count, points.shape[1]))
    for step in range(count):
        rows[step] = distances.argmax()
        residual = points[rows[step]] - (directions @ points[rows[step]]) @ directions
        directions[step] = residual / max(np.linalg.norm(residual), 1e-300)
        distances -= np.square(points @ directions[step])
        distances[rows[step]] = -np.inf
    return rows, directions


def challengers(points: Floats, directions: Floats) -> Integers:
    """The rows that are furthest from the span of the first j orthonormal directions, for any j short of all."""
    explained = np.square(points @ directions.T)
    distances = np.square(points).sum(axis=1, keepdims=True) - (explained.cumsum(axis=1) - explained)
    return np.unique(distances.argmax(axis=0))


@kernel
def _descend(gram: Floats, slopes: Floats, weights: Floats) -> None:
    for row in range(len(weights)):
        for _ in range(_MOST_SWEEPS):
            moved = size = np.float32(0)
            for corner in range(len(gram)):
                change = max(slopes[row, corner], -weights[row, corner])
                if change != 0:
                    weights[row, corner] += change
                    moved += abs(change)
                    for at in range(0, gram.shape[1], WIDTH):
                        store(slopes, row, at, load(slopes, row, at) - spread(change) * load(gram, corner, at))
                size += weights[row, corner]
            if moved <= _TOLERANCE * size:
                break


def nonnegative_mixes(points: Floats, corners: Floats) -> Floats:
    """For each point the weights t >= 0 that bring t @ corners closest to it, by coordinate descent."""
    lengths = np.maximum(np.linalg.norm(corners, axis=1), 1e-30)
    units = corners / lengths[:, None]
    weights = padded_zeros(len(points), len(corners))
    _descend(padded(units @ units.T), padded(points @ units.T), weights)
    mixes: Floats = weights[:, : len(corners)] / lengths
    return mixes
