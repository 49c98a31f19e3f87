"""Loops over documents as word ids. Document i is `tokens[offsets[i]:offsets[i + 1]]`."""

import numpy as np

from anchorflow.arrays import Flags, Floats, Integers
from anchorflow.kernels.compiler import kernel

_ODD = np.uint64(0xD6E8FEB86659FD93)
WINDOW_BASE = _ODD
"""The hash of a window is a polynomial in this, with its words' hashes as coefficients."""
_HALF = np.uint64(32)

# Enough for 2**28 distinct words in a block.
MOST_VARINT_BYTES = 4
_STRETCH = 64


@kernel
def expand_chunks(
    chunks: Integers,
    lengths: Integers,
    sole_words: Integers,
    spelling_offsets: Integers,
    spellings: Integers,
    tokens: Integers,
    offsets: Integers,
) -> None:
    """Replace each chunk by the words that it spells, from `offsets[0]` on. Document i has `lengths[i]` chunks.

    `sole_words` has the word of a chunk that spells just one, and else -1. Words past the end of `tokens` are counted
    in `offsets`, but all go to its last place.
    """
    read, filled, last = 0, offsets[0], len(tokens) - 1
    for document in range(len(lengths)):
        for _ in range(lengths[document]):
            chunk = np.uint32(chunks[np.uint64(read)])
            read += 1
            if sole_words[chunk] >= 0:
                tokens[np.uint64(min(filled, last))] = sole_words[chunk]
                filled += 1
                continue
            for place in range(spelling_offsets[chunk], spelling_offsets[chunk + np.uint32(1)]):
                tokens[np.uint64(min(filled, last))] = spellings[np.uint64(place)]
                filled += 1
        offsets[document + 1] = filled


@kernel
def pack_varints(tokens: Integers, ranks: Integers, packed: Integers) -> int:
    """Write each token's rank in LEB128, and return the number of bytes. `packed` has room for the longest form."""
    filled = np.uint64(0)
    for token in tokens:
        rank = np.int64(ranks[np.uint32(token)])
        # All four bytes are written and the spare ones overwritten, since a branch on the length is hard to predict.
        two, three, four = np.int64(rank >= 1 << 7), np.int64(rank >= 1 << 14), np.int64(rank >= 1 << 21)
        spread = (rank & 0x7F) | (rank << 1 & 0x7F00) | (rank << 2 & 0x7F0000) | (rank << 3 & 0x7F000000)
        spread |= two << 7 | three << 15 | four << 23
        for place in range(MOST_VARINT_BYTES):
            packed[filled + np.uint64(place)] = spread >> 8 * place
        filled += np.uint64(1 + two + three + four)
    return int(np.int64(filled))


@kernel
def unpack_varints(packed: Integers, n_skipped: Integers, n_taken: Integers, numbers: Integers) -> None:
    """Pass over `n_skipped[i]` numbers in LEB128 and then read `n_taken[i]`, for each i in turn."""
    place = filled = np.uint64(0)
    for run in range(len(n_taken)):
        left = n_skipped[run]
        # A byte under 128 ends a number, and a fixed stretch of them is counted by vector instructions.
        while left >= _STRETCH:
            for offset in range(_STRETCH):
                left -= packed[place + np.uint64(offset)] < 0x80
            place += np.uint64(_STRETCH)
        while left:
            left, place = left - (packed[place] < 0x80), place + np.uint64(1)
        # Each number is written again and again until it is whole, which spares a branch.
        stop, value, shift = filled + np.uint64(n_taken[run]), np.int64(0), np.int64(0)
        while filled < stop:
            byte, place = packed[place], place + np.uint64(1)
            value |= (byte & 0x7F) << shift
            numbers[filled] = value
            goes_on = -np.int64(byte >> 7)
            filled, value, shift = filled + np.uint64(1 + goes_on), value & goes_on, (shift + 7) & goes_on


@kernel
def hash_documents(tokens: Integers, offsets: Integers, word_hashes: Integers, hashes: Integers) -> None:
    for document in range(len(hashes)):
        value = np.uint64(0)
        for position in range(offsets[document], offsets[document + 1]):
            value = (value ^ word_hashes[np.uint32(tokens[np.uint64(position)])]) * _ODD
            value ^= value >> _HALF
        hashes[document] = value


@kernel
def count_documents(
    tokens: Integers, offsets: Integers, rows: Integers, columns: Integers, seen_in: Integers, frequency: Integers
) -> None:
    """Count the rows that hold each column. `columns` maps word ids; `seen_in` is scratch, filled with -1."""
    for row in rows:
        for position in range(offsets[row], offsets[row + 1]):
            column = np.uint32(columns[np.uint32(tokens[np.uint64(position)])])
            frequency[column] += seen_in[column] != row
            seen_in[column] = row


@kernel
def count_words(
    tokens: Integers,
    offsets: Integers,
    rows: Integers,
    columns: Integers,
    seen: Integers,
    indptr: Integers,
    indices: Integers,
    counts: Floats,
) -> None:
    """Fill a CSR matrix, each row's columns in order of first use. `indices` needs one spare place.

    `seen` is zeroed scratch with a place for each column and a last one for the words to leave out.
    """
    left_out = len(seen) - 1
    filled = 0
    for index, row in enumerate(rows):
        before = filled
        # Never zero, so that it never looks like a first use. No branch depends on the word.
        seen[left_out] = 1
        for position in range(offsets[row], offsets[row + 1]):
            column = np.uint32(columns[np.uint32(tokens[np.uint64(position)])])
            indices[np.uint64(filled)] = column
            filled += seen[column] == 0
            seen[column] += 1
        for entry in range(before, filled):
            column = np.uint32(indices[np.uint64(entry)])
            counts[np.uint64(entry)] = seen[column]
            seen[column] = 0
        indptr[index + 1] = filled


@kernel
def find_windows(
    tokens: Integers,
    offsets: Integers,
    word_hashes: Integers,
    width: int,
    is_wanted: Flags,
    ends: Integers,
    hashes: Integers,
) -> int:
    """Hash each run of `width` words within a document, and list those whose leading 16 bits are wanted.

    Writes each one's last position and hash, and returns how many there are.
    """
    oldest_weight = np.uint64(1)
    for _ in range(width - 1):
        oldest_weight *= _ODD
    count = 0
    for document in range(len(offsets) - 1):
        value, first = np.uint64(0), offsets[document]
        for position in range(first, offsets[document + 1]):
            value = value * _ODD + word_hashes[np.uint32(tokens[np.uint64(position)])]
            if position - first >= width - 1:
                if is_wanted[value >> np.uint64(48)]:
                    ends[count], hashes[count] = position, value
                    count += 1
                value -= oldest_weight * word_hashes[np.uint32(tokens[np.uint64(position - width + 1)])]
    return count
