"""Random choices that depend on a document's words alone, not on where the document stands."""

import numpy as np
from scipy.sparse import csr_array

from anchorflow.arrays import Floats, Integers

_COINS = 32


def _mixed(values: Integers) -> Integers:
    """Spread 64-bit integers evenly, by two rounds of multiplying and folding."""
    mixed = values.astype(np.uint64)
    for _ in range(2):
        mixed *= np.uint64(0x9E3779B97F4A7C15)
        mixed ^= mixed >> np.uint64(32)
    return mixed


def row_hashes(block: csr_array) -> Integers:
    """A 64-bit hash of each row, whatever the order of its entries."""
    running = np.zeros(block.nnz + 1, np.uint64)
    _mixed(np.arange(1, block.shape[1] + 1)).take(block.indices, out=running[1:], mode="clip")
    running[1:] *= block.data.astype(np.float32, copy=False).view(np.uint32)
    np.cumsum(running, out=running)
    return _mixed(np.diff(running[block.indptr]))


def entry_coins(block: csr_array) -> Floats:
    """Toss a coin for each token of each entry, and count the heads. Counts beyond the coins are halved."""
    tosses = np.minimum(np.ceil(block.data), _COINS).astype(np.uint64)
    bits = _mixed(np.repeat(row_hashes(block), np.diff(block.indptr)) + block.indices.astype(np.uint64))
    heads = np.bitwise_count(bits & ((np.uint64(1) << tosses) - np.uint64(1)))
    seen: Floats = (block.data * heads / np.maximum(tosses, 1)).astype(np.float32)
    return seen
