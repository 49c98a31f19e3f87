"""Values between Python, NumPy and Arrow. PyArrow's own ways import pandas, which takes longer than a small job."""

import numpy as np
import pyarrow as pa

from anchorflow.arrays import Array, Flags, Integers


def to_arrow(values: Array, valid: Flags | None = None) -> pa.Array:
    bitmap = None if valid is None else pa.py_buffer(np.packbits(valid, bitorder="little"))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [bitmap, pa.py_buffer(values)])


def to_numpy(values: pa.Array) -> Array:
    """For an array of numbers that has no nulls and is not a slice."""
    dtype = np.dtype(np.float32 if pa.types.is_float32(values.type) else str(values.type))
    return np.frombuffer(values.buffers()[1] or b"", dtype, len(values))


def constant(text: str | None, wanted: pa.DataType, count: int) -> pa.Array:
    if text is None:
        return pa.nulls(count, wanted)
    letters = text.encode()
    offsets = pa.py_buffer(np.array([0, len(letters)], np.int32))
    return pa.repeat(pa.StringArray.from_buffers(1, offsets, pa.py_buffer(letters)).cast(wanted)[0], count)


def arrow_offsets(array: pa.Array) -> Integers:
    """The offsets of a large string or large list array."""
    if len(array) == 0:
        return np.zeros(1, np.int64)
    return np.frombuffer(array.buffers()[1], np.int64, len(array) + 1, 8 * array.offset)


def arrow_nulls(array: pa.Array) -> Flags:
    if array.null_count in (0, len(array)):
        return np.full(len(array), array.null_count > 0)
    valid = np.unpackbits(np.frombuffer(array.buffers()[0], np.uint8), bitorder="little")
    return np.logical_not(valid[array.offset : array.offset + len(array)])
