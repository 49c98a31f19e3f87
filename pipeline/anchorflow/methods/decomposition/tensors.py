"""Three-way tensors as the solvers see them: dense in one task, or in blocks on the workers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from dask.delayed import Delayed

from anchorflow.arrays import Floats, Integers
from anchorflow.kernels.tensors import add_contraction
from anchorflow.runtime.tasks import compute, shared, task, tree_sum

Slices = Callable[[int, Floats], Floats]
"""The matrices T(g, I, I), one for each g. Given a mode, 1 or 2, it takes each one's vector into that mode."""

_MOST_SLICE_ENTRIES = 1 << 22


class Tensor(Protocol):
    """Vectors are the columns of a matrix, and each column is contracted apart from the others."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def symmetric(self) -> bool: ...

    @property
    def in_memory(self) -> bool:
        """True if a task can hold the tensor. Otherwise every contraction is itself spread over the workers."""

    def contract(self, mode: int, first: Floats, second: Floats) -> Floats:
        """Leave `mode` open, and contract the other two, in order, with these vectors."""

    def slices(self, directions: Floats) -> Slices: ...


@dataclass(frozen=True)
class DenseTensor:
    """A C-ordered array. A contraction is a matrix product, in the array's precision."""

    array: Floats
    symmetric: bool
    in_memory = True

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    def contract(self, mode: int, first: Floats, second: Floats) -> Floats:
        step = max(1, _MOST_SLICE_ENTRIES // max(self.shape) ** 2)
        runs = [slice(start, start + step) for start in range(0, first.shape[1], step)]
        return np.hstack([self._contract_run(mode, first[:, run], second[:, run]) for run in runs])

    def slices(self, directions: Floats) -> Slices:
        stack = self._rows(directions) @ self.array.reshape(self.shape[0], -1)
        stack = stack.reshape(-1, *self.shape[1:])
        return lambda mode, vectors: self._apply(stack if mode == 1 else stack.mT, vectors)

    def _contract_run(self, mode: int, first: Floats, second: Floats) -> Floats:
        if mode > 0 or self.symmetric:
            return self.slices(first)(max(mode, 1), second)
        stack = self._rows(second) @ self.array.reshape(-1, self.shape[2]).T
        return self._apply(stack.reshape(-1, *self.shape[:2]), first)

    def _apply(self, stack: Floats, vectors: Floats) -> Floats:
        images: Floats = np.matmul(stack, self._rows(vectors)[:, :, None])[:, :, 0]
        return images.T.astype(np.float64)

    def _rows(self, vectors: Floats) -> Floats:
        return np.ascontiguousarray(vectors.T, self.array.dtype)


def image(tensor: Tensor, mode: int, factors: Sequence[Floats]) -> Floats:
    """One power step: contract the two other modes with their factors. A lone factor stands for all three."""
    first, second = (factors[other % len(factors)] for other in range(3) if other != mode)
    return tensor.contract(mode, first, second)


def least_squares_factor(tensor: Tensor, mode: int, first: Floats, second: Floats) -> Floats:
    """The factor of `mode`, with the weights in it, that fits the tensor best given the other two."""
    overlaps = (first.T @ first) * (second.T @ second)
    factor: Floats = tensor.contract(mode, first, second) @ np.linalg.pinv(overlaps, hermitian=True)
    return factor


def unit_columns(vectors: Floats) -> Floats:
    """Scale each column to length 1. A zero column stays zero."""
    scaled: Floats = vectors / np.maximum(np.linalg.norm(vectors, axis=0), np.finfo(np.float64).tiny)
    return scaled


def column_dots(left: Floats, right: Floats) -> Floats:
    dots: Floats = np.einsum("ij,ij->j", left, right)
    return dots


class Block(Protocol):
    @property
    def shape(self) -> tuple[int, ...]: ...

    def contract(self, mode: int, first: Floats, second: Floats) -> Floats: ...


class SparseTensor(NamedTuple):
    """One sparse block: three rows of coordinates, and the values at them."""

    coordinates: Integers
    values: Floats
    shape: tuple[int, ...]

    def contract(self, mode: int, first: Floats, second: Floats) -> Floats:
        result = np.zeros((self.shape[mode], first.shape[1]))
        places = [self.coordinates[place] for place in (mode, *_other_modes(mode))]
        first, second = np.ascontiguousarray(first), np.ascontiguousarray(second)
        add_contraction(places[0], places[1], places[2], self.values, first, second, result)
        return result


@dataclass(frozen=True)
class ChunkedTensor:
    """Blocks that stay on the workers, each with the index of its corner. A contraction is a map and a sum."""

    blocks: list[tuple[Delayed, tuple[int, ...]]]
    shape: tuple[int, ...]
    symmetric: bool
    in_memory = False

    def contract(self, mode: int, first: Floats, second: Floats) -> Floats:
        vectors = shared((first, second))
        parts = [task(_contract_block, block, corner, mode, self.shape[mode], vectors) for block, corner in self.blocks]
        result: Floats = compute(tree_sum(parts))
        return result

    def slices(self, directions: Floats) -> Slices:
        return lambda mode, vectors: self.contract(mode, directions, vectors)


def _contract_block(
    block: Block, corner: tuple[int, ...], mode: int, size: int, vectors: tuple[Floats, Floats]
) -> Floats:
    extents = [slice(start, start + length) for start, length in zip(corner, block.shape, strict=True)]
    first, second = (matrix[extents[other]] for matrix, other in zip(vectors, _other_modes(mode), strict=True))
    result = np.zeros((size, first.shape[1]))
    result[extents[mode]] = block.contract(mode, first, second)
    return result


def _other_modes(mode: int) -> list[int]:
    return [other for other in range(3) if other != mode]
