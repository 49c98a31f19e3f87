"""Check a user's tensor (NumPy, `sparse` or Dask) and make it one that the solvers can contract."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from dask.delayed import Delayed

from anchorflow.arrays import Floats, Integers
from anchorflow.errors import InputError
from anchorflow.kernels.triples import add_contraction
from anchorflow.methods.contractions import DenseTensor, Slices, Tensor, slices_by_contraction
from anchorflow.runtime.tasks import compute, persist, shared, task, tree_sum

MOST_DENSE_ENTRIES = 256**3
_SYMMETRY_TOLERANCE = 1e-6


@dataclass(frozen=True)
class SparseTensor:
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
        return slices_by_contraction(self, directions)


def as_tensor(array: Any) -> Tensor:
    """NumPy arrays and small tensors are held dense. Large `sparse` and Dask tensors are never made dense."""
    if not hasattr(array, "shape"):
        array = np.asarray(array)
    if len(array.shape) != 3 or not all(size > 0 for size in array.shape):
        raise InputError(f"The tensor must be three-way, with known sizes of at least 1; its shape is {array.shape}.")
    if array.dtype.kind not in "biuf":
        raise InputError(f"The tensor must hold real numbers; its type is {array.dtype}.")
    lazy = hasattr(array, "to_delayed")
    if isinstance(array, np.ndarray) or math.prod(array.shape) <= MOST_DENSE_ENTRIES:
        whole = array.compute() if lazy else array
        values = _finite(whole.todense() if hasattr(whole, "todense") else whole)
        return DenseTensor(values, _is_symmetric(DenseTensor(values, symmetric=False)))
    blocks = _persisted_blocks(array) if lazy else [(persist(shared(_checked_block(array))), (0, 0, 0))]
    return ChunkedTensor(blocks, array.shape, _is_symmetric(ChunkedTensor(blocks, array.shape, symmetric=False)))


def _persisted_blocks(array: Any) -> list[tuple[Delayed, tuple[int, ...]]]:
    edges = [np.cumsum([0, *sizes]).tolist() for sizes in array.chunks]
    corners = [tuple(edges[mode][place[mode]] for mode in range(3)) for place in np.ndindex(*array.numblocks)]
    blocks = persist([task(_checked_block, block) for block in array.to_delayed().ravel()])
    return list(zip(blocks, corners, strict=True))


def _checked_block(block: Any) -> DenseTensor | SparseTensor:
    if isinstance(block, np.ndarray):
        return DenseTensor(_finite(block), symmetric=False)
    entries = block.asformat("coo")
    if entries.fill_value != 0:
        raise InputError(f"A sparse tensor's fill value must be 0; it is {entries.fill_value}.")
    return SparseTensor(np.ascontiguousarray(entries.coords, np.int64), _finite(entries.data), entries.shape)


def _finite(values: Any) -> Floats:
    floats = np.ascontiguousarray(values, np.float64)
    if not np.isfinite(floats).all():
        raise InputError("The tensor holds NaN or infinite entries. Replace them with numbers.")
    return floats


def _is_symmetric(tensor: Tensor) -> bool:
    """Only a symmetric tensor maps random vectors to the same image whichever modes they enter by."""
    if len(set(tensor.shape)) > 1:
        return False
    first, second = np.random.default_rng(0).standard_normal((2, tensor.shape[0], 2))
    reference, *others = (tensor.contract(mode, first, second) for mode in range(3))
    return all(np.abs(other - reference).max() <= _SYMMETRY_TOLERANCE * np.abs(reference).max() for other in others)


def _contract_block(
    block: DenseTensor | SparseTensor, corner: tuple[int, ...], mode: int, size: int, vectors: tuple[Floats, Floats]
) -> Floats:
    spans = [slice(start, start + length) for start, length in zip(corner, block.shape, strict=True)]
    first, second = (matrix[spans[other]] for matrix, other in zip(vectors, _other_modes(mode), strict=True))
    result = np.zeros((size, first.shape[1]))
    result[spans[mode]] = block.contract(mode, first, second)
    return result


def _other_modes(mode: int) -> list[int]:
    return [other for other in range(3) if other != mode]
