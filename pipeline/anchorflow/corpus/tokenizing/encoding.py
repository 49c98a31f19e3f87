"""A token block as the bytes of one file: a summary, the tokens, and a checksum of each.

The summary is a compressed Arrow stream with one row of lists. Its words are in order of falling frequency, so that
most tokens are small numbers, which are stored in seven bits a byte.
"""

import struct
import zlib
from functools import cached_property

import numpy as np
import pyarrow as pa

from anchorflow.arrays import Array, Flags, Integers
from anchorflow.corpus.buffers import to_arrow, to_numpy
from anchorflow.corpus.tokenizing.blocks import TokenBlock, Tokens, id_hashes, row_hashes
from anchorflow.corpus.tokenizing.words import Words, frozen, offsets_of
from anchorflow.kernels.counting import MOST_VARINT_BYTES, pack_varints, unpack_varints

_COLUMNS = ("word_bytes", "word_lengths", "frequency", "hashes", "lengths", "is_null", "ids")
# The size of the summary, its checksum, and the checksum of the tokens.
_TRAILER = struct.Struct("<QII")


class DamagedError(Exception):
    """The bytes are not those that were written for this piece."""


class BlockSummary:
    """A stored block. Its checked summary is cheap to read, and each column is unpacked when it is first used."""

    def __init__(self, data: pa.Buffer, key: str) -> None:
        size, checksum, self._tokens_checksum = _trailer(data)
        self._stream, self._key = _checked(data[:size], checksum, key), key
        self._packed = data[size : len(data) - _TRAILER.size]

    def unpack(self, rows: Integers | None) -> Tokens:
        """The tokens of all rows. Given some `rows`, the others are empty, and cost little."""
        packed = frozen(np.frombuffer(_checked(self._packed, self._tokens_checksum, self._key), np.uint8))
        lengths = self.lengths
        if rows is not None:
            lengths = np.zeros_like(lengths)
            lengths[rows] = self.lengths[rows]
        stored, offsets = offsets_of(self.lengths), offsets_of(lengths)
        # Runs of rows to skip and to read take turns.
        edges = np.flatnonzero(np.diff(lengths == self.lengths, prepend=False, append=False))
        n_skipped, n_taken = np.diff(stored[edges], prepend=0).reshape(-1, 2).T
        ids = np.empty(offsets[-1], np.int32)
        unpack_varints(packed, n_skipped.copy(), n_taken.copy(), ids)
        return Tokens(self.words, ids, offsets)

    @cached_property
    def words(self) -> Words:
        return Words(self._numbers("word_bytes"), offsets_of(self._numbers("word_lengths")))

    @cached_property
    def frequency(self) -> Integers:
        """For each word, the number of rows that hold it."""
        return self._numbers("frequency")

    @cached_property
    def hashes(self) -> Integers:
        """For each row, a hash of its words in order."""
        return self._numbers("hashes")

    @cached_property
    def lengths(self) -> Integers:
        return self._numbers("lengths")

    @cached_property
    def is_null(self) -> Flags:
        return self._numbers("is_null").view(bool)

    @cached_property
    def ids(self) -> pa.Array:
        return self._column("ids")

    @property
    def id_hashes(self) -> Integers:
        """Hashes of the ids that are not null."""
        return id_hashes(self.ids)

    @property
    def row_hashes(self) -> Integers:
        """For each row, a hash of its id and its words."""
        return row_hashes(self.ids, self.hashes, self._key)

    def _numbers(self, name: str) -> Array:
        return to_numpy(self._column(name))

    def _column(self, name: str) -> pa.Array:
        options = pa.ipc.IpcReadOptions(included_fields=[_COLUMNS.index(name)], use_threads=False)
        return pa.ipc.open_stream(self._stream, options=options).read_next_batch()[name].values


def encode(block: TokenBlock) -> pa.Buffer:
    tokens = block.tokens
    frequency = tokens.document_frequency(np.arange(len(tokens))).astype(np.int32)
    # NumPy sorts 16-bit numbers in linear time.
    order = np.argsort(~np.minimum(frequency, 2**16 - 1).astype(np.uint16), kind="stable")
    ranks, words = np.empty(len(order), np.int32), tokens.words.take(order)
    ranks[order] = np.arange(len(order))
    packed = np.empty(MOST_VARINT_BYTES * len(tokens.ids), np.uint8)
    packed = packed[: pack_varints(frozen(tokens.ids), ranks, packed)]
    arrays = (
        words.data,
        words.lengths.astype(np.int32),
        frequency[order],
        tokens.hashes(),
        tokens.lengths.astype(np.int32),
        block.is_null.view(np.uint8),
    )
    stream, sink = _as_stream([*map(to_arrow, arrays), block.ids]), pa.BufferOutputStream()
    sink.write(stream)
    sink.write(packed)
    sink.write(_TRAILER.pack(len(stream), _checksum(stream, block.piece.key), _checksum(packed, block.piece.key)))
    return sink.getvalue()


def _as_stream(columns: list[pa.Array]) -> pa.Buffer:
    lists = [pa.LargeListArray.from_arrays(to_arrow(np.array([0, len(each)])), each) for each in columns]
    batch, sink = pa.RecordBatch.from_arrays(lists, names=list(_COLUMNS)), pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
    with pa.ipc.new_stream(sink, batch.schema, options=options) as writer:
        writer.write_batch(batch)
    return sink.getvalue()


def _trailer(data: pa.Buffer) -> tuple[int, int, int]:
    room = len(data) - _TRAILER.size
    size, *checksums = _TRAILER.unpack_from(data, room) if room > 0 else (0, 0, 0)
    if not 0 < size <= room:
        raise DamagedError
    return size, checksums[0], checksums[1]


def _checksum(data: pa.Buffer, key: str) -> int:
    """It starts from the piece's key, so that another piece's file does not pass."""
    return zlib.crc32(data, zlib.crc32(key.encode()))


def _checked(data: pa.Buffer, checksum: int, key: str) -> pa.Buffer:
    if _checksum(data, key) != checksum:
        raise DamagedError
    return data
