"""A tensor that is the sum of blocks on the workers."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from dask.delayed import Delayed

from anchorflow.arrays import Floats, Integers
from anchorflow.kernels.triples import add_contraction
from anchorflow.methods.decomposition.contractions import Slices
from anchorflow.runtime.tasks import compute, shared, task, tree_sum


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
    spans = [slice(start, start + length) for start, length in zip(corner, block.shape, strict=True)]
    first, second = (matrix[spans[other]] for matrix, other in zip(vectors, _other_modes(mode), strict=True))
    result = np.zeros((size, first.shape[1]))
    result[spans[mode]] = block.contract(mode, first, second)
    return result


def _other_modes(mode: int) -> list[int]:
    return [other for other in range(3) if other != mode]
