"""Check a user's tensor (NumPy, `sparse` or Dask) and make it one that the solvers can contract."""

import math
from typing import Any

import numpy as np
from dask.delayed import Delayed

from anchorflow.arrays import Floats
from anchorflow.errors import InputError
from anchorflow.methods.decomposition.chunked_tensor import ChunkedTensor, SparseTensor
from anchorflow.methods.decomposition.contractions import DenseTensor, Tensor
from anchorflow.runtime.tasks import persist, shared, task

MOST_DENSE_ENTRIES = 256**3
_SYMMETRY_TOLERANCE = 1e-6


def as_tensor(array: Any) -> Tensor:
    """NumPy arrays and small tensors are held dense. Large `sparse` and Dask tensors are never made dense."""
    if not hasattr(array, "shape"):
        array = np.asarray(array)
    if len(array.shape) != 3 or not all(size > 0 for size in array.shape):
        raise InputError(f"The tensor must be three-way, with known sizes of at least 1; its shape is {array.shape}.")
    if array.dtype.kind not in "biuf":
        raise InputError(f"The tensor must hold real numbers; its type is {array.dtype}.")
    if isinstance(array, np.ndarray) or math.prod(array.shape) <= MOST_DENSE_ENTRIES:
        whole = array.compute() if hasattr(array, "compute") else array
        values = _finite(whole.todense() if hasattr(whole, "todense") else whole)
        return DenseTensor(values, _is_symmetric(DenseTensor(values, symmetric=False)))
    blocks = _persisted_blocks(array)
    return ChunkedTensor(blocks, array.shape, _is_symmetric(ChunkedTensor(blocks, array.shape, symmetric=False)))


def _persisted_blocks(array: Any) -> list[tuple[Delayed, tuple[int, ...]]]:
    if not hasattr(array, "to_delayed"):
        return [(persist(shared(_checked_block(array))), (0, 0, 0))]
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
