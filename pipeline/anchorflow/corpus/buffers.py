"""Numbers between NumPy and Arrow. PyArrow's own ways import pandas, which takes longer than a small job."""

import numpy as np
import pyarrow as pa

from anchorflow.arrays import Array, Flags


def to_arrow(values: Array, valid: Flags | None = None) -> pa.Array:
    bitmap = None if valid is None else pa.py_buffer(np.packbits(valid, bitorder="little"))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [bitmap, pa.py_buffer(values)])


def to_numpy(values: pa.Array) -> Array:
    """For an array of whole numbers that has no nulls and is not a slice."""
    dtype = np.dtype(str(values.type))
    return np.frombuffer(values.buffers()[1] or b"", dtype, len(values))
