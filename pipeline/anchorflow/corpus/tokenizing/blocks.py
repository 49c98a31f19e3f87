"""Tokenized documents: each block has its own word list, so it can be made without seeing any other."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from anchorflow.arrays import Flags, Integers
from anchorflow.corpus.buffers import arrow_nulls
from anchorflow.corpus.reading.pieces import Piece
from anchorflow.corpus.tokenizing.words import Words, WordTable, frozen, offsets_of
from anchorflow.kernels.counting import count_documents, count_words, hash_documents


@dataclass(frozen=True, eq=False)
class Tokens:
    """Document i is `words` at `ids[offsets[i]:offsets[i + 1]]`, in the order of the text."""

    words: Words
    ids: Integers
    offsets: Integers

    @classmethod
    def concatenate(cls, parts: Sequence["Tokens"]) -> "Tokens":
        table = WordTable()
        ids = np.concatenate([table.add(part.words)[part.ids] for part in parts])
        return cls(table.words, ids, offsets_of(np.concatenate([part.lengths for part in parts])))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def lengths(self) -> Integers:
        return np.diff(self.offsets)

    def row_of_each(self) -> Integers:
        return np.repeat(np.arange(len(self), dtype=np.int32), self.lengths)

    def take(self, rows: Integers, longest: int | None = None) -> "Tokens":
        """These rows with only their own words. A document over `longest` tokens loses its middle."""
        whole = self.lengths[rows]
        lengths = whole if longest is None else np.minimum(whole, longest)
        halves = np.column_stack([lengths // 2, lengths - lengths // 2]).ravel()
        starts = np.column_stack([self.offsets[rows], self.offsets[rows + 1] - halves[1::2]]).ravel()
        ids = self.ids[np.repeat(starts - offsets_of(halves)[:-1], halves) + np.arange(lengths.sum())]
        is_used = np.zeros(len(self.words), bool)
        is_used[ids] = True
        return Tokens(self.words.take(is_used), (np.cumsum(is_used, dtype=np.int32) - 1)[ids], offsets_of(lengths))

    def without(self, dropped: Flags) -> "Tokens":
        """Drop the tokens under a mask."""
        offsets = self.offsets - np.searchsorted(np.flatnonzero(dropped), self.offsets)
        return Tokens(self.words, self.ids[~dropped], offsets)

    def hashes(self) -> Integers:
        """For each document, a hash of its words in order: the same in any block."""
        hashes = np.empty(len(self), np.uint64)
        hash_documents(frozen(self.ids), frozen(self.offsets), self.words.hashes, hashes)
        return hashes

    def document_frequency(self, rows: Integers, columns: Integers | None = None, n_columns: int = 0) -> Integers:
        """How many of these rows hold each word, or each column if `columns` maps the words as in `count`."""
        if columns is None:
            columns, n_columns = np.arange(len(self.words), dtype=np.int32), len(self.words)
        frequency, seen_in = np.zeros(n_columns + 1, np.int64), np.full(n_columns + 1, -1, np.int32)
        count_documents(frozen(self.ids), frozen(self.offsets), frozen(rows), frozen(columns), seen_in, frequency)
        return frequency[:-1]

    def count(self, columns: Integers, n_columns: int, rows: Integers) -> csr_array:
        """The counts of these rows. `columns` maps the words, to `n_columns` for those that are not counted."""
        room = int(self.lengths[rows].sum()) + 1
        indptr, indices, counts = (
            np.zeros(len(rows) + 1, np.int32),
            np.empty(room, np.int32),
            np.empty(room, np.float32),
        )
        source = frozen(self.ids), frozen(self.offsets), frozen(rows), frozen(columns)
        count_words(*source, np.zeros(n_columns + 1, np.int32), indptr, indices, counts)
        # In place, which gives the unused room back without a copy.
        indices.resize(indptr[-1], refcheck=False)
        counts.resize(indptr[-1], refcheck=False)
        return csr_array((counts, indices, indptr), shape=(len(rows), n_columns))


@dataclass(frozen=True, eq=False)
class TokenBlock:
    """The rows of one piece, in order. `ids` is its id column."""

    piece: Piece
    tokens: Tokens
    ids: pa.Array
    is_null: Flags

    @property
    def lengths(self) -> Integers:
        return self.tokens.lengths

    def row_hashes(self) -> Integers:
        """For each row, a hash of its id and its words."""
        return row_hashes(self.ids, self.tokens.hashes(), self.piece.key)


def id_hashes(ids: pa.Array) -> Integers:
    """Hashes of the ids that are not null. The number 7 and the text 7 are one id, whichever shard holds them."""
    if ids.null_count == len(ids):
        return np.empty(0, np.uint64)
    is_bytes = ids.type in (pa.binary(), pa.large_binary()) or pa.types.is_fixed_size_binary(ids.type)
    return Words.from_arrow(ids.cast(pa.large_binary() if is_bytes else pa.large_string())).hashes[~arrow_nulls(ids)]


def row_hashes(ids: pa.Array, content_hashes: Integers, piece_key: str) -> Integers:
    """A row with no id cannot be known again, so its place in its piece stands for one."""
    hashes = Words.of([piece_key]).hashes + np.arange(len(ids), dtype=np.uint64)
    hashes[~arrow_nulls(ids)] = id_hashes(ids)
    both: Integers = np.add(hashes * np.uint64(0x9E3779B97F4A7C15), content_hashes)
    return both
