"""Hash byte strings, and number the distinct ones in an open-addressing table."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from anchorflow.arrays import Integers
from anchorflow.kernels.compiler import inlined, instruction, kernel

_ODD = np.uint64(0x9E3779B97F4A7C15)
_LOOK_AHEAD = 48
_HALF = np.uint64(32)
_LOW_BYTES = np.array([2 ** (8 * count) - 1 for count in range(9)], np.uint64)


@instruction
def _prefetch(typing_context: Any, array: Any, index: Any) -> Any:
    """Ask the processor to start loading the item at a flat index. It never faults."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = builder.gep(context.make_array(array)(context, builder, arguments[0]).data, [arguments[1]])
        flag = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [address.type, flag, flag, flag])
        # The flags mean: for reading, into every cache level, as data.
        builder.call(
            builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind),
            [address, flag(0), flag(3), flag(1)],
        )

    return types.void(array, index), generate


@inlined
def _load(data: Integers, start: int, length: int) -> np.uint64:
    """The first eight bytes of a span as one number, padded with zeros."""
    value = np.uint64(0)
    if start + 8 <= len(data):
        # With unsigned indices and a fixed count, this compiles to a single load.
        for place in range(8):
            value |= np.uint64(data[np.uint64(start) + np.uint64(place)]) << np.uint64(8 * place)
        return np.uint64(value & _LOW_BYTES[np.uint64(min(length, 8))])
    for place in range(min(length, 8)):
        value |= np.uint64(data[start + place]) << np.uint64(8 * place)
    return value


@kernel
def _mix(value: np.uint64) -> np.uint64:
    """Scramble 64 bits, one to one."""
    value *= _ODD
    value = (value ^ (value >> _HALF)) * _ODD
    return value ^ (value >> _HALF)


@kernel
def hash_spans(data: Integers, starts: Integers, ends: Integers, hashes: Integers) -> None:
    for span in range(len(starts)):
        start, end = starts[span], ends[span]
        value = _mix(np.uint64(end - start + 1) * _ODD ^ _load(data, start, end - start))
        # Always a second round, even of nothing: that is cheaper than a branch on the length.
        while True:
            start = min(start + 8, end)
            value = _mix(value ^ _load(data, start, end - start))
            if end - start <= 8:
                break
        hashes[span] = value


@kernel
def intern_spans(
    data: Integers,
    starts: Integers,
    ends: Integers,
    hashes: Integers,
    slots: Integers,
    store: Integers,
    offsets: Integers,
    n_words: int,
    insert: bool,
    ids: Integers,
) -> int:
    """Give each span its word's id, and return the new number of words. A new word is inserted, or else gets -1.

    Word i is `store[offsets[i]:offsets[i + 1]]`. `slots` has a power of two of int64 rows: a hash, the first eight
    bytes, then the length and id + 1 in one number, which is 0 in a free slot. The caller leaves room for every span
    to be new.
    """
    mask = np.uint64(len(slots) - 1)
    for span in range(len(starts)):
        start, length, value = starts[span], ends[span] - starts[span], np.int64(hashes[span])
        slot, head = np.uint64(value) & mask, np.int64(_load(data, start, length))
        coming = (hashes[np.uint64(min(span + _LOOK_AHEAD, len(starts) - 1))] & mask) * np.uint64(3)
        _prefetch(slots, coming)
        _prefetch(slots, coming + np.uint64(2))
        while True:
            entry = slots[slot, 2]
            word = (entry & 0xFFFFFFFF) - 1
            if entry == 0:
                break
            if slots[slot, 0] == value and slots[slot, 1] == head and entry >> 32 == length:
                # Each round of the hash is one to one, so if all else is equal, the last eight bytes are too.
                same = 8
                while length - same > 8 and _load(data, start + same, 8) == _load(store, offsets[word] + same, 8):
                    same += 8
                if length - same <= 8:
                    break
            slot = (slot + np.uint64(1)) & mask
        if word < 0 and insert:
            word, stored = n_words, offsets[n_words]
            n_words += 1
            for place in range(length):
                store[np.uint64(stored + place)] = data[np.uint64(start + place)]
            offsets[n_words] = stored + length
            slots[slot, 0], slots[slot, 1], slots[slot, 2] = value, head, length << 32 | n_words
        ids[span] = word
    return n_words


@kernel
def copy_spans(data: Integers, starts: Integers, ends: Integers, copied: Integers) -> None:
    filled = 0
    for span in range(len(starts)):
        for position in range(starts[span], ends[span]):
            copied[np.uint64(filled)] = data[np.uint64(position)]
            filled += 1
