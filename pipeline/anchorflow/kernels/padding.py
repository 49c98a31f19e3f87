"""Float32 matrices whose rows are whole vectors and start on a cache line."""

import numpy as np

from anchorflow.arrays import Floats

WIDTH = 16
_LINE_BYTES = 64


def padded_width(n_columns: int) -> int:
    return -(-n_columns // WIDTH) * WIDTH


def padded_zeros(n_rows: int, n_columns: int) -> Floats:
    width = padded_width(n_columns)
    spare = np.zeros(n_rows * width + WIDTH, np.float32)
    start = -spare.ctypes.data % _LINE_BYTES // spare.itemsize
    return spare[start : start + n_rows * width].reshape(n_rows, width)


def padded(matrix: Floats) -> Floats:
    """The matrix with columns of zeros added, or the matrix itself if it needs no change."""
    fits = matrix.dtype == np.float32 and matrix.shape[1] % WIDTH == 0 and matrix.ctypes.data % _LINE_BYTES == 0
    if fits and matrix.flags.c_contiguous and matrix.flags.writeable:
        return matrix
    copy = padded_zeros(*matrix.shape)
    copy[:, : matrix.shape[1]] = matrix
    return copy
