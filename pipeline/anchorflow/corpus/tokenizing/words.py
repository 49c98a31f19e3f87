"""Lists of words held as arrays, and the table that numbers them, with no Python object for a word."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from anchorflow.arrays import Array, Flags, Integers
from anchorflow.corpus.buffers import arrow_offsets
from anchorflow.kernels.interning import WORDS_AT_ONCE, copy_spans, hash_spans, intern_spans


def frozen(array: Array) -> Array:
    """A read-only view. Mapped files are read-only, and Numba would compile again for a writable array."""
    view = array.view()
    view.flags.writeable = False
    return view


def offsets_of(lengths: Array) -> Integers:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


@dataclass(frozen=True, eq=False)
class Words:
    """Word i is the UTF-8 in `data[offsets[i]:offsets[i + 1]]`."""

    data: Integers
    offsets: Integers

    @classmethod
    def of(cls, strings: Iterable[str]) -> "Words":
        strings = list(strings)
        data = np.frombuffer("\0".join([*strings, ""]).encode(errors="replace"), np.uint8)
        ends = np.flatnonzero(data == 0)
        if len(ends) > len(strings):
            # Some words hold the separator themselves.
            ends = ends[np.cumsum([string.count("\0") + 1 for string in strings]) - 1]
        return cls(np.delete(data, ends), np.append(0, ends - np.arange(len(ends))))

    @classmethod
    def from_arrow(cls, strings: pa.Array) -> "Words":
        offsets = arrow_offsets(strings)
        data = np.frombuffer(strings.buffers()[2] or b"", np.uint8)
        return cls(data[offsets[0] : offsets[-1]], offsets - offsets[0])

    @classmethod
    def from_spans(cls, data: Integers, starts: Integers, ends: Integers) -> "Words":
        offsets = offsets_of(ends - starts)
        copied = np.empty(offsets[-1], np.uint8)
        copy_spans(frozen(data), frozen(starts), frozen(ends), copied)
        return cls(copied, offsets)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def lengths(self) -> Integers:
        return np.diff(self.offsets)

    @cached_property
    def hashes(self) -> Integers:
        hashes = np.empty(len(self), np.uint64)
        hash_spans(frozen(self.data), frozen(self.offsets[:-1]), frozen(self.offsets[1:]), hashes)
        return hashes

    def take(self, chosen: Array) -> "Words":
        """The words at these indices, or under this mask."""
        return self.from_spans(self.data, self.offsets[:-1][chosen], self.offsets[1:][chosen])

    def to_list(self) -> list[str]:
        strings: list[str] = pa.LargeStringArray.from_buffers(
            len(self), pa.py_buffer(self.offsets), pa.py_buffer(self.data)
        ).to_pylist()
        return strings

    def is_number(self) -> Flags:
        """Which words start and end with an ASCII digit."""
        is_digit = np.append(self.data - np.uint8(ord("0")) < 10, False)
        flags: Flags = is_digit[self.offsets[:-1]] & is_digit[self.offsets[1:] - 1]
        return flags

    def is_ascii(self) -> Flags:
        flags = np.ones(len(self), bool)
        flags[np.searchsorted(self.offsets, np.flatnonzero(self.data >= 0xC0), side="right") - 1] = False
        return flags


class WordTable:
    """Numbers distinct words in order of first appearance. Words are equal only if their bytes are."""

    def __init__(self, expected: int = 0) -> None:
        self._n_words = 0
        self._store: Integers = np.empty(0, np.uint8)
        self._offsets: Integers = np.zeros(1, np.int64)
        self._allocate(expected)

    def __len__(self) -> int:
        return self._n_words

    @property
    def words(self) -> Words:
        offsets = self._offsets[: self._n_words + 1]
        return Words(self._store[: offsets[-1]], offsets)

    def add(self, words: Words) -> Integers:
        return self.add_spans(words.data, words.offsets[:-1], words.offsets[1:])

    def add_spans(self, data: Integers, starts: Integers, ends: Integers) -> Integers:
        """The id of each `data[start:end]`. The spans are in order and do not overlap."""
        ids, used = np.empty(len(starts), np.int32), self.words.data
        if len(ids) and (n_bytes := len(used) + ends[-1] - starts[0]) > len(self._store):
            self._store = np.empty(2 * n_bytes, np.uint8)
            self._store[: len(used)] = used
        done = self._intern(data, starts, ends, True, ids)
        while done < len(ids):
            self._allocate(2 * self._n_words)
            done += self._intern(data, starts[done:], ends[done:], True, ids[done:])
        return ids

    def find(self, words: Words) -> Integers:
        """The id of each word, or -1."""
        ids = np.empty(len(words), np.int32)
        self._intern(words.data, words.offsets[:-1], words.offsets[1:], False, ids)
        return ids

    def _intern(self, data: Integers, starts: Integers, ends: Integers, insert: bool, ids: Integers) -> int:
        """The number of spans that were done before the table was full."""
        spans, table = (frozen(data), frozen(starts), frozen(ends)), (self._slots, self._store, self._offsets)
        done, self._n_words = intern_spans(*spans, *table, self._n_words, insert, ids)
        return done

    def _allocate(self, n_words: int) -> None:
        """Make room for this many words in slots that are at most half full."""
        held = self.words
        capacity = 1 << (n_words + WORDS_AT_ONCE).bit_length()
        self._slots = np.zeros((2 * capacity, 3), np.uint64)
        self._offsets = np.zeros(capacity + 1, np.int64)
        self._n_words = 0
        self._intern(held.data, held.offsets[:-1], held.offsets[1:], True, np.empty(len(held), np.int32))


class WordMap:
    """Maps words to numbers. A word that is given twice keeps its first number."""

    def __init__(self, words: Words, values: Integers) -> None:
        self._table = WordTable(len(words))
        firsts = np.unique(self._table.add(words), return_index=True)[1]
        self._values = values[firsts]

    def get(self, words: Words, default: int) -> Integers:
        return np.append(self._values, default).astype(np.int32)[self._table.find(words)]
