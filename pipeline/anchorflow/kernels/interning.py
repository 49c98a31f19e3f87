"""Hash byte strings, and number the distinct ones in an open-addressing table."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from anchorflow.arrays import Integers
from anchorflow.kernels.compiler import inlined, instruction, kernel

_ODD = np.uint64(0x9E3779B97F4A7C15)
_HALF = np.uint64(32)
_LOW_BYTES = np.array([2 ** (8 * count) - 1 for count in range(9)], np.uint64)
_LOW_HALF = _LOW_BYTES[4]

# The slots of this many words are fetched together, before any is needed.
WORDS_AT_ONCE = 128
# A key is 160 bits: up to this many bytes and their number, or else the hash of a longer word and this mark.
_LONGEST_IN_KEY, _LONG = 19, np.uint64(0xFF000000)
# By a word's length, the masks of its bytes in each part of its key. A branch on the length is hard to predict.
_KEY_MASKS = _LOW_BYTES[np.clip(np.arange(_LONGEST_IN_KEY + 1)[:, None] - [0, 8, 16], 0, 8)]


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
def _eight_bytes(data: Integers, start: int) -> np.uint64:
    """As one number, with zeros for any that lie past the end of the array."""
    value = np.uint64(0)
    if start + 8 <= len(data):
        # With unsigned indices and a fixed count, this compiles to a single load.
        for place in range(8):
            value |= np.uint64(data[np.uint64(start) + np.uint64(place)]) << np.uint64(8 * place)
        return value
    for place in range(len(data) - 1, start - 1, -1):
        value = value << np.uint64(8) | np.uint64(data[np.uint64(place)])
    return value


@kernel
def _mix(value: np.uint64) -> np.uint64:
    """Scramble 64 bits, one to one."""
    value *= _ODD
    value = (value ^ (value >> _HALF)) * _ODD
    return value ^ (value >> _HALF)


@inlined
def _hash(data: Integers, start: int, end: int) -> np.uint64:
    value = _mix(np.uint64(end - start + 1) * _ODD ^ _eight_bytes(data, start) & _LOW_BYTES[min(end - start, 8)])
    # Always a second round, even of nothing: that is cheaper than a branch on the length.
    while True:
        start = min(start + 8, end)
        value = _mix(value ^ _eight_bytes(data, start) & _LOW_BYTES[min(end - start, 8)])
        if end - start <= 8:
            return value


@kernel
def hash_spans(data: Integers, starts: Integers, ends: Integers, hashes: Integers) -> None:
    for span in range(len(starts)):
        hashes[span] = _hash(data, starts[span], ends[span])


@kernel
def intern_spans(
    data: Integers,
    starts: Integers,
    ends: Integers,
    slots: Integers,
    store: Integers,
    offsets: Integers,
    n_words: int,
    insert: bool,
    ids: Integers,
) -> tuple[int, int]:
    """Give each span its word's id. A new word is inserted, or else gets -1. Return the spans done and the words.

    Word i is `store[offsets[i]:offsets[i + 1]]`. `slots` has a power of two of uint64 triples: a key, with id + 1 in
    its spare bits, or zeros. `store` has room for every span, and the loop stops early when `offsets` may run out.
    """
    mask = np.uint64(len(slots) - 1)
    keys = np.empty((WORDS_AT_ONCE, 4), np.uint64)
    for first in range(0, len(starts), WORDS_AT_ONCE):
        if insert and n_words + WORDS_AT_ONCE >= len(offsets):
            return first, n_words
        count = min(WORDS_AT_ONCE, len(starts) - first)
        for each in range(count):
            start, end = starts[np.uint64(first + each)], ends[np.uint64(first + each)]
            length = np.uint64(end - start)
            if length > _LONGEST_IN_KEY:
                head, middle, tail = _hash(data, start, end), np.uint64(0), _LONG
            else:
                head = _eight_bytes(data, start) & _KEY_MASKS[length, 0]
                middle = _eight_bytes(data, start + 8) & _KEY_MASKS[length, 1]
                tail = _eight_bytes(data, start + 16) & _KEY_MASKS[length, 2] | np.uint64(end - start + 1 << 24)
            mixed = (head * _ODD ^ middle) * _ODD ^ tail
            slot = (mixed ^ mixed >> _HALF) * _ODD >> _HALF & mask
            keys[each, 0], keys[each, 1], keys[each, 2], keys[each, 3] = head, middle, tail, slot
            _prefetch(slots, slot * np.uint64(3))
            _prefetch(slots, slot * np.uint64(3) + np.uint64(2))
        for each in range(count):
            span = np.uint64(first + each)
            head, middle, tail, slot = keys[each, 0], keys[each, 1], keys[each, 2], keys[each, 3]
            while True:
                word = int(np.int64(slots[slot, 2] >> _HALF)) - 1
                if (slots[slot, 0] ^ head) | (slots[slot, 1] ^ middle) | (slots[slot, 2] & _LOW_HALF ^ tail) == 0:
                    if tail != _LONG or _are_equal(data, starts[span], ends[span], store, offsets, word):
                        break
                elif word < 0:
                    break
                slot = (slot + np.uint64(1)) & mask
            if word < 0 and insert:
                word, stored = n_words, offsets[n_words]
                n_words += 1
                for place in range(starts[span], ends[span]):
                    store[np.uint64(stored)] = data[np.uint64(place)]
                    stored += 1
                offsets[n_words] = stored
                slots[slot, 0], slots[slot, 1], slots[slot, 2] = head, middle, np.uint64(n_words) << _HALF | tail
            ids[span] = word
    return len(starts), n_words


@inlined
def _are_equal(data: Integers, start: int, end: int, store: Integers, offsets: Integers, word: int) -> bool:
    """For words with one hash. Each of its rounds is one to one, so if all else is equal, the last bytes are too."""
    stored = offsets[word]
    is_equal: bool = offsets[word + 1] - stored == end - start
    while is_equal and end - start > 8:
        is_equal = _eight_bytes(data, start) == _eight_bytes(store, stored)
        start, stored = start + 8, stored + 8
    return is_equal


@kernel
def copy_spans(data: Integers, starts: Integers, ends: Integers, copied: Integers) -> None:
    filled = 0
    for span in range(len(starts)):
        for position in range(starts[span], ends[span]):
            copied[np.uint64(filled)] = data[np.uint64(position)]
            filled += 1
