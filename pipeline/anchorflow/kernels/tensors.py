"""Products with three-way tensors: sparse ones, and symmetric ones held as sums of products of float32 vectors.

The sums are named tuples so that Dask can see their size.
"""

from typing import NamedTuple

import numpy as np

from anchorflow.arrays import Floats, Integers
from anchorflow.kernels.compiler import kernel

# This many terms are taken at a time, so that they stay in cache for all the slices of the result.
_BATCH_ROWS = 1024


class Cubes(NamedTuple):
    """The sum over rows a of weight * a (x) a (x) a."""

    points: Floats
    weights: Floats

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.points.shape[1],) * 3

    def contract(self, mode: int, first: Floats, second: Floats) -> Floats:
        left, right = _projections(self.points, first, second)
        image: Floats = self.points.T @ (left * right * self.weights[:, None])
        return image

    def half_dense(self) -> Floats:
        return Squares(self.points, self.points * (self.weights[:, None] / 3)).half_dense()


class Squares(NamedTuple):
    """The sum over rows a and their partners b of a (x) a (x) b + a (x) b (x) a + b (x) a (x) a."""

    points: Floats
    partners: Floats

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.points.shape[1],) * 3

    def contract(self, mode: int, first: Floats, second: Floats) -> Floats:
        left, right = _projections(self.points, first, second)
        partner_left, partner_right = _projections(self.partners, first, second)
        image: Floats = self.partners.T @ (left * right) + self.points.T @ (left * partner_right + right * partner_left)
        return image

    def half_dense(self) -> Floats:
        """An array whose `symmetrized` form is this tensor: a_i a_j b_k for i <= j only, at half the cost."""
        half = np.zeros(self.shape, np.float32)
        for start in range(0, len(self.points), _BATCH_ROWS):
            coordinates = np.ascontiguousarray(self.points[start : start + _BATCH_ROWS].T)
            partners = self.partners[start : start + _BATCH_ROWS]
            for row, coordinate in enumerate(coordinates):
                half[row, row:] += (coordinates[row:] * coordinate) @ partners
        half[np.diag_indices(len(half))] /= 2
        return half


def symmetrized(tensor: Floats) -> Floats:
    """The sum over the six orders of the modes."""
    paired = tensor + tensor.transpose(1, 0, 2)
    return np.ascontiguousarray(paired + paired.transpose(0, 2, 1) + paired.transpose(2, 1, 0))


def _projections(points: Floats, first: Floats, second: Floats) -> tuple[Floats, Floats]:
    left = points @ first.astype(np.float32)
    return left, left if np.array_equal(first, second) else points @ second.astype(np.float32)


@kernel
def add_contraction(
    open_index: Integers,
    first_index: Integers,
    second_index: Integers,
    values: Floats,
    first: Floats,
    second: Floats,
    result: Floats,
) -> None:
    """Contract two modes of a sparse tensor with each pair of columns of `first` and `second`."""
    for entry in range(len(values)):
        target, left, right = result[open_index[entry]], first[first_index[entry]], second[second_index[entry]]
        value = values[entry]
        for column in range(len(target)):
            target[column] += value * left[column] * right[column]
