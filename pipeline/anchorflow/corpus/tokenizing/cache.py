"""Token blocks as Arrow files, so that each piece is tokenized once for all stages, reruns and updates."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass

import dask.bag
import numpy as np
import pyarrow as pa
from dask.tokenize import tokenize as dask_token

from anchorflow.arrays import Array, Integers
from anchorflow.corpus.buffers import arrow_nulls, to_arrow, to_numpy
from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.reading.pieces import Piece
from anchorflow.corpus.text_options import TextOptions
from anchorflow.corpus.tokenizing.blocks import TokenBlock, Tokens
from anchorflow.corpus.tokenizing.tokens import tokenize_piece
from anchorflow.corpus.tokenizing.words import Words
from anchorflow.runtime import storage
from anchorflow.runtime.tasks import shared

# Raise this whenever the tokenizer's output or the files' layout changes.
_FORMAT = 4


@dataclass(frozen=True, eq=False)
class BlockSummary:
    """What is known of a block without its tokens. `frequency` counts the documents that hold each word."""

    words: Words
    frequency: Integers
    hashes: Integers
    lengths: Integers
    id_hashes: Integers


class TokenCache:
    def __init__(self, url: str, reading: ReadOptions, options: TextOptions) -> None:
        self.url, self.reading, self.options = url, reading, options
        # The identity covers a function's code, and Dask's token the values that it has captured.
        function = options.tokenizer and [options.tokenizer_identity, dask_token(options.tokenizer)]
        self._key = hashlib.sha256(json.dumps([_FORMAT, options.vocabulary, function]).encode()).hexdigest()[:12]

    def files(self, key: str) -> tuple[str, str]:
        """The names of the tokens and of the summary of the piece with this key."""
        return f"{key}-{self._key}.tokens.arrow", f"{key}-{self._key}.outline.arrow"

    def fill(self, pieces: Sequence[Piece]) -> dask.bag.Bag:
        """A bag with one CachedPiece a partition. Pieces that are not in the cache are tokenized."""
        present = set(storage.list_names(self.url))
        wanted = [(piece, present.issuperset(self.files(piece.key))) for piece in pieces]
        return dask.bag.from_sequence(wanted, partition_size=1).map(_cache_piece, shared(self))

    def blocks(self, pieces: Sequence[Piece]) -> dask.bag.Bag:
        """A bag with one TokenBlock a partition."""
        return dask.bag.from_sequence(pieces, partition_size=1).map(_read_block, shared(self))

    def block(self, piece: Piece) -> TokenBlock:
        """The piece's block, which is tokenized and stored if it is not in the cache."""
        try:
            return CachedPiece(self, piece).block()
        except FileNotFoundError:
            return self.store(piece)

    def hashes(self, key: str) -> Integers | None:
        """The content hashes of a piece that may be gone from the corpus; None if it is not in the cache."""
        try:
            return self.summary(key).hashes
        except FileNotFoundError:
            return None

    def store(self, piece: Piece) -> TokenBlock:
        block = tokenize_piece(piece, self.reading, self.options)
        tokens_url, summary_url = (storage.join(self.url, name) for name in self.files(piece.key))
        tokens = block.tokens
        rows = {"tokens": tokens.ids, "offsets": tokens.offsets, "is_null": block.is_null.view(np.uint8)}
        _write(tokens_url, rows, ids=block.ids)
        summary = {
            "word_bytes": tokens.words.data,
            "word_offsets": tokens.words.offsets,
            "frequency": tokens.document_frequency(np.arange(len(tokens))).astype(np.int32),
            "hashes": tokens.hashes(),
            "lengths": tokens.lengths.astype(np.int32),
            "id_hashes": _hash_ids(block.ids),
        }
        _write(summary_url, summary)
        return block

    def summary(self, key: str) -> BlockSummary:
        stored = {name: to_numpy(values) for name, values in self.read(self.files(key)[1]).items()}
        return BlockSummary(Words(stored.pop("word_bytes"), stored.pop("word_offsets")), **stored)

    def read(self, name: str) -> dict[str, pa.Array]:
        batch = pa.ipc.open_file(storage.read_buffer(storage.join(self.url, name))).get_batch(0)
        return {column: batch[column].values for column in batch.schema.names}


@dataclass(frozen=True, eq=False)
class CachedPiece:
    """A piece whose block is in the cache. It is small, so a job keeps one for each piece."""

    cache: TokenCache
    piece: Piece

    def summary(self) -> BlockSummary:
        return self.cache.summary(self.piece.key)

    def block(self) -> TokenBlock:
        stored = self.cache.read(self.cache.files(self.piece.key)[0])
        tokens = Tokens(self.summary().words, to_numpy(stored["tokens"]), to_numpy(stored["offsets"]))
        return TokenBlock(self.piece, tokens, stored["ids"], to_numpy(stored["is_null"]).view(bool))


def _cache_piece(wanted: tuple[Piece, bool], cache: TokenCache) -> CachedPiece:
    piece, is_present = wanted
    if not is_present:
        cache.store(piece)
    return CachedPiece(cache, piece)


def _read_block(piece: Piece, cache: TokenCache) -> TokenBlock:
    return cache.block(piece)


def _hash_ids(ids: pa.Array) -> Integers:
    """Hashes of the ids that are not null."""
    if ids.null_count == len(ids):
        return np.empty(0, np.uint64)
    is_bytes = (
        pa.types.is_binary(ids.type) or pa.types.is_large_binary(ids.type) or pa.types.is_fixed_size_binary(ids.type)
    )
    return Words.from_arrow(ids.cast(pa.large_binary() if is_bytes else pa.large_string())).hashes[~arrow_nulls(ids)]


def _write(url: str, arrays: dict[str, Array], **columns: pa.Array) -> None:
    """Arrays of different lengths go in one file as a single row of lists."""
    columns |= {name: to_arrow(values) for name, values in arrays.items()}
    lists = [pa.LargeListArray.from_arrays(to_arrow(np.array([0, len(each)])), each) for each in columns.values()]
    batch = pa.RecordBatch.from_arrays(lists, names=list(columns))
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, batch.schema) as writer:
        writer.write_batch(batch)
    storage.write_bytes(url, memoryview(sink.getvalue()))
