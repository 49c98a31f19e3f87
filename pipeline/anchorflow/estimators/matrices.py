"""Turn the matrices that users hold (NumPy, SciPy, `sparse`, pandas, Dask) into row blocks, checking their values."""

import math
from collections.abc import Callable
from typing import Any

import dask
import numpy as np
from scipy.sparse import csr_array, issparse

from anchorflow.arrays import Floats
from anchorflow.errors import InputError
from anchorflow.runtime.sharded import ShardedMatrix
from anchorflow.runtime.tasks import compute, shared, task, tree_sum

_BLOCK_ENTRIES = 400_000
_MOST_BLOCKS = 16


def _check_nonnegative(values: Floats) -> None:
    if np.isnan(values).any():
        raise InputError("The matrix contains NaN. Fill in the missing values, or drop their rows.")
    if (values < 0).any():
        raise InputError(f"Negative values in data, down to {values.min():g}. Shift or clip the matrix at zero.")
    if (values > np.finfo(np.float32).max).any():
        raise InputError("The matrix contains infinity or a value too large for float32. Rescale or drop it.")


def in_memory(X: Any) -> Any:
    """A `sparse` array as SciPy's, which scikit-learn understands; anything else as it is."""
    return X.asformat("coo").tocsr() if hasattr(X, "asformat") and not issparse(X) and X.ndim == 2 else X


def as_block(X: Any) -> csr_array:
    """A float32 copy with int32 indices, no repeated entries and no stored zeros."""
    X = in_memory(X)
    block = csr_array(X, dtype=np.float64, copy=True) if issparse(X) else _from_dense(np.asarray(X, np.float64))
    block.sum_duplicates()
    _check_nonnegative(block.data)
    arrays = block.data.astype(np.float32), block.indices.astype(np.int32), block.indptr.astype(np.int32)
    narrow = csr_array(arrays, shape=block.shape)
    narrow.eliminate_zeros()
    return narrow


def _from_dense(array: Floats) -> csr_array:
    """Several times faster than SciPy's own conversion, which goes through coordinates."""
    stored = array != 0
    columns = np.broadcast_to(np.arange(array.shape[1], dtype=np.int32), array.shape)
    starts = np.concatenate([[0], stored.sum(axis=1).cumsum()])
    return csr_array((array[stored], columns[stored], starts), shape=array.shape)


def row_chunked(X: Any) -> Any:
    """A Dask array or frame as an array whose every chunk holds whole rows."""
    array = X.to_dask_array() if hasattr(X, "to_dask_array") else X
    if array.ndim != 2:
        raise InputError(f"Expected a matrix of rows by columns, but the Dask array has shape {array.shape}.")
    return array.rechunk({1: -1})


def as_sharded(X: Any, convert: Callable[[Any], csr_array] = as_block) -> ShardedMatrix:
    """A Dask collection keeps its row chunks and is read once here, for its size and its values.

    A matrix in memory is cut by its size alone, so that the result does not depend on the number of workers.
    """
    if dask.is_dask_collection(X):
        array = row_chunked(X)
        blocks = [task(convert, chunk) for chunk in array.to_delayed().ravel()]
        n_rows, n_entries = compute(tree_sum([task(_size, block) for block in blocks]))
        return ShardedMatrix(blocks, n_rows, array.shape[1], n_entries)
    whole = convert(X)
    n_rows, n_columns = whole.shape
    # A power of two divides evenly among the usual numbers of cores.
    n_blocks = min(2 ** math.ceil(math.log2(max(whole.nnz / _BLOCK_ENTRIES, 1))), _MOST_BLOCKS)
    starts = np.unique(np.searchsorted(whole.indptr, np.arange(n_blocks) * whole.nnz // n_blocks))
    blocks = [shared(whole[start:stop]) for start, stop in zip(starts, [*starts[1:], n_rows], strict=True)]
    return ShardedMatrix(blocks, n_rows, n_columns, whole.nnz)


def _size(block: csr_array) -> tuple[int, int]:
    return block.shape[0], block.nnz
