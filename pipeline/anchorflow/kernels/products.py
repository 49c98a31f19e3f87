"""Products of a sparse block with a thin dense matrix, in float32."""

import numpy as np
from scipy.sparse import csr_array

from anchorflow.arrays import Floats, Integers
from anchorflow.kernels.compiler import kernel
from anchorflow.kernels.vectors import LOOK_AHEAD, WIDTH, load, padded, padded_zeros, prefetch, spread, store, total

# Rows of the block taken at a time, so that what lies between two products stays in cache.
CHUNK_ROWS = 1024


def csr_parts(block: csr_array) -> tuple[Integers, Integers, Floats]:
    """A block's three arrays in the one set of types that kernels are compiled for."""
    return (
        np.require(block.indptr, np.int32, ["C", "W"]),
        np.require(block.indices, np.int32, ["C", "W"]),
        np.require(block.data, np.float32, ["C", "W"]),
    )


@kernel
def _gather(starts: Integers, columns: Integers, values: Floats, thin: Floats, out: Floats) -> None:
    for row in range(len(starts) - 1):
        for entry in range(starts[row], starts[row + 1]):
            column, value = columns[entry], spread(values[entry])
            coming = columns[min(entry + LOOK_AHEAD, len(columns) - 1)]
            for at in range(0, out.shape[1], WIDTH):
                prefetch(thin, coming, at)
                store(out, row, at, load(out, row, at) + value * load(thin, column, at))


@kernel
def scatter(starts: Integers, columns: Integers, values: Floats, thin: Floats, out: Floats) -> None:
    """out += block.T @ thin, for padded matrices."""
    for row in range(len(starts) - 1):
        for entry in range(starts[row], starts[row + 1]):
            column, value = columns[entry], spread(values[entry])
            coming = columns[min(entry + LOOK_AHEAD, len(columns) - 1)]
            for at in range(0, out.shape[1], WIDTH):
                prefetch(out, coming, at)
                store(out, column, at, load(out, column, at) + value * load(thin, row, at))


@kernel
def entry_products(starts: Integers, columns: Integers, left: Floats, right: Floats, out: Floats) -> None:
    """left @ right.T at the block's entries alone, for padded matrices."""
    for row in range(len(starts) - 1):
        for entry in range(starts[row], starts[row + 1]):
            product = spread(0)
            for at in range(0, left.shape[1], WIDTH):
                product = product + load(left, row, at) * load(right, columns[entry], at)
            out[entry] = total(product)


def times(block: csr_array, thin: Floats) -> Floats:
    """block @ thin"""
    out = padded_zeros(block.shape[0], thin.shape[1])
    _gather(*csr_parts(block), padded(thin), out)
    return out[:, : thin.shape[1]]


def transposed_times(block: csr_array, thin: Floats) -> Floats:
    """block.T @ thin"""
    out = padded_zeros(block.shape[1], thin.shape[1])
    scatter(*csr_parts(block), padded(thin), out)
    return out[:, : thin.shape[1]]


def gram_times(block: csr_array, row_weights: Floats, thin: Floats) -> Floats:
    """block.T @ diag(row_weights) @ block @ thin, in memory that does not grow with the rows."""
    starts, columns, values = csr_parts(block)
    wide, out = padded(thin), padded_zeros(*thin.shape)
    for first in range(0, block.shape[0], CHUNK_ROWS):
        chunk = starts[first : first + CHUNK_ROWS + 1]
        between = padded_zeros(len(chunk) - 1, thin.shape[1])
        _gather(chunk, columns, values, wide, between)
        between *= row_weights[first : first + CHUNK_ROWS, None].astype(np.float32)
        scatter(chunk, columns, values, between, out)
    return out[:, : thin.shape[1]]
