"""Sum, update and lay out sparse tables of words x topics. Each works on any run of words."""

from typing import Any

import numpy as np

from anchorflow.arrays import Array, Floats, Integers
from anchorflow.kernels.compiler import inlined, kernel
from anchorflow.kernels.vectors import lowest_bit

_ONE = np.uint64(1)


@kernel
def group_by_word(listed: Integers, starts: Integers, topics: Integers, quanta: Integers) -> None:
    """Turn rows of (word, topic, quanta) into a CSR matrix that may repeat a cell. `starts` begins as zeros."""
    for row in range(len(listed)):
        starts[np.uint32(listed[row, 0])] += 1
    for word in range(1, len(starts)):
        starts[word] += starts[word - 1]
    for row in range(len(listed)):
        own = np.uint32(listed[row, 0])
        starts[own] -= 1
        place = np.uint32(starts[own])
        topics[place], quanta[place] = listed[row, 1], listed[row, 2]


@inlined
def _add(sums: Floats, marks: Array, topic: Any, value: float) -> None:
    place = np.uint64(np.uint32(topic))
    sums[place] += value
    marks[place >> np.uint64(6)] |= _ONE << (place & np.uint64(63))


@inlined
def _add_parts(sums: Floats, marks: Array, parts: Any, word: int) -> None:
    starts, topics, quanta = parts
    for part in range(len(starts)):
        for place in range(np.uint64(starts[part, word]), np.uint64(starts[part, word + 1])):
            _add(sums, marks, topics[place], quanta[place])


@inlined
def _drain(sums: Floats, marks: Array, scale: float, least: float, out: Any, filled: int) -> int:
    """Move the sums that reach `least` to the output, in the order of their topics, and clear them all."""
    _, topics, cells = out
    for block in range(len(marks)):
        bits, marks[block] = marks[block], 0
        while bits:
            topic, place = np.uint64(64 * block) + lowest_bit(bits), np.uint64(filled)
            cell, sums[topic] = sums[topic] * scale, 0
            topics[place], cells[place] = topic, cell
            filled += cell >= least
            bits &= bits - _ONE
    return filled


@kernel
def add_tables(parts: Any, n_topics: int, out: Any) -> None:
    """Sum tables of quanta, which is exact. `parts` has a row of starts for each, into arrays that they share."""
    sums, marks = np.zeros(n_topics), np.zeros(-(-n_topics // 64), np.uint64)
    for word in range(len(out[0]) - 1):
        _add_parts(sums, marks, parts, word)
        out[0][word + 1] = _drain(sums, marks, 1.0, 0.0, out, out[0][word])


@kernel
def sparse_m_step(
    old: Any, parts: Any, unlisted: Floats, pulls: Floats, kept: float, gained: float, least: float, out: Any
) -> None:
    """Write kept * old + gained * quanta, without the cells under `least`. The output needs one spare place.

    A word's `unlisted` quanta went to topics through alpha, in proportion to their old cells times `pulls`.
    """
    starts, topics, cells = old
    sums, marks = np.zeros(len(pulls)), np.zeros(-(-len(pulls) // 64), np.uint64)
    for word in range(len(starts) - 1):
        _add_parts(sums, marks, parts, word)
        first, last, pull = np.uint64(starts[word]), np.uint64(starts[word + 1]), np.float32(1e-30)
        for place in range(first, last):
            pull += cells[place] * pulls[np.uint32(topics[place])]
        ratio, staying = unlisted[word] / pull, kept / gained
        for place in range(first, last):
            _add(sums, marks, topics[place], cells[place] * (staying + ratio * pulls[np.uint32(topics[place])]))
        out[0][word + 1] = _drain(sums, marks, gained, least, out, out[0][word])


@kernel
def lead_rows(table: Any, n_topics: int, leaders: Integers, leads: Floats) -> None:
    """Write each word's leading topics, with their shares of the word.

    A word with too few topics is filled up with numbers from `n_topics` on, which stand for none.
    """
    starts, topics, cells = table
    last = leaders.shape[1] - 1
    for word in range(len(starts) - 1):
        best, heights, whole = leaders[word], leads[word], np.float32(1e-30)
        for place in range(last + 1):
            best[place], heights[place] = n_topics + place, 0
        for cell in range(np.uint64(starts[word]), np.uint64(starts[word + 1])):
            height = cells[cell]
            whole += height
            if height > heights[last]:
                place = last
                while place and heights[place - 1] < height:
                    best[place], heights[place] = best[place - 1], heights[place - 1]
                    place -= 1
                best[place], heights[place] = topics[cell], height
        for place in range(last + 1):
            heights[place] /= whole


@kernel
def tag_cells(cells: Floats, topics: Integers, mask: np.uint32, tagged: Floats) -> None:
    """For each cell, write the nearest float whose bits under `mask` are its topic."""
    bits = tagged.view(np.uint32)
    for cell in range(len(cells)):
        # A zero would turn into a denormal number, which is slow to multiply.
        tagged[cell], topic = max(cells[cell], np.float32(1e-20)), np.uint32(topics[cell])
        bits[cell] = (bits[cell] + (mask >> 1) - topic) & ~mask | topic


@kernel
def spread_rows(table: Any, words: Integers, dense: Integers) -> None:
    """Copy these words' rows into zeros, each cell rounded to the upper 16 bits of its float."""
    starts, topics, cells = table
    bits = cells.view(np.uint32)
    for row, word in enumerate(words):
        for cell in range(np.uint64(starts[word]), np.uint64(starts[word + 1])):
            dense[row, np.uint32(topics[cell])] = (bits[cell] + 0x8000) >> 16
