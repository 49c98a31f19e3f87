"""The token cache: one file a piece, so that it is tokenized once for all stages, reruns and updates.

No file holds anything of another piece, so deleting a piece's file erases it.
"""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass

import dask.bag
import pyarrow as pa
from dask.tokenize import tokenize as dask_token

from anchorflow.arrays import Integers
from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.reading.pieces import Piece
from anchorflow.corpus.text_options import TextOptions
from anchorflow.corpus.tokenizing.blocks import TokenBlock, Tokens
from anchorflow.corpus.tokenizing.encoding import BlockSummary, DamagedError, encode
from anchorflow.corpus.tokenizing.tokens import tokenize_piece
from anchorflow.runtime import storage
from anchorflow.runtime.tasks import shared

# Raise this whenever the files' layout changes. A change in the tokens needs a new version of `BuiltIn`.
_FORMAT = 5


class TokenCache:
    """A file that is missing or fails its checksum is made again from the corpus, by whoever reads it."""

    def __init__(self, url: str, reading: ReadOptions, options: TextOptions) -> None:
        self.url, self.reading, self.options = url, reading, options
        # The identity covers a function's code, and Dask's token the values that it has captured.
        function = options.tokenizer and [options.tokenizer_identity, dask_token(options.tokenizer)]
        identity = json.dumps([_FORMAT, options.built_in, options.vocabulary, function])
        self._key = hashlib.sha256(identity.encode()).hexdigest()[:12]

    def files(self, key: str) -> tuple[str]:
        """The name of the file of the piece with this key."""
        return (f"{key}-{self._key}.tokens.arrow",)

    def fill(self, pieces: Sequence[Piece]) -> dask.bag.Bag:
        """A bag with one CachedPiece a partition. Pieces that are not in the cache are tokenized."""
        present = set(storage.list_names(self.url))
        wanted = [(piece, present.issuperset(self.files(piece.key))) for piece in pieces]
        return dask.bag.from_sequence(wanted, partition_size=1).map(_cache_piece, shared(self))

    def blocks(self, pieces: Sequence[Piece]) -> dask.bag.Bag:
        """A bag with one TokenBlock a partition."""
        return dask.bag.from_sequence(pieces, partition_size=1).map(_read_block, shared(self))

    def block(self, piece: Piece) -> TokenBlock:
        return self.read(piece)[1]

    def read(self, piece: Piece) -> tuple[BlockSummary, TokenBlock]:
        summary = self.summary(piece)
        return summary, TokenBlock(piece, self.tokens(piece, summary), summary.ids, summary.is_null)

    def tokens(self, piece: Piece, summary: BlockSummary, rows: Integers | None = None) -> Tokens:
        """As `summary.unpack`."""
        try:
            return summary.unpack(rows)
        except DamagedError:
            return BlockSummary(self.store(piece), piece.key).unpack(rows)

    def summary(self, piece: Piece) -> BlockSummary:
        return self.stored_summary(piece.key) or BlockSummary(self.store(piece), piece.key)

    def stored_summary(self, key: str) -> BlockSummary | None:
        """For a piece that may be gone from the corpus: None if its file is missing or damaged."""
        try:
            return BlockSummary(self._fetch(key), key)
        except (FileNotFoundError, DamagedError):
            return None

    def hashes(self, key: str) -> Integers | None:
        """The content hashes in `stored_summary`."""
        summary = self.stored_summary(key)
        return summary.hashes if summary else None

    def store(self, piece: Piece) -> pa.Buffer:
        data = encode(tokenize_piece(piece, self.reading, self.options))
        url = storage.join(self.url, *self.files(piece.key))
        storage.write_bytes(url, memoryview(data), keep=True, durable=False)
        return data

    def _fetch(self, key: str) -> pa.Buffer:
        return storage.read_buffer(storage.join(self.url, *self.files(key)), keep=True)


@dataclass(frozen=True, eq=False)
class CachedPiece:
    """A piece whose block is in the cache. It is small, so a job keeps one for each piece."""

    cache: TokenCache
    piece: Piece

    def summary(self) -> BlockSummary:
        return self.cache.summary(self.piece)

    def block(self) -> TokenBlock:
        return self.cache.block(self.piece)

    def tokens(self, summary: BlockSummary, rows: Integers) -> Tokens:
        """The block's tokens, with every row but these empty."""
        return self.cache.tokens(self.piece, summary, rows)


def _cache_piece(wanted: tuple[Piece, bool], cache: TokenCache) -> CachedPiece:
    piece, is_present = wanted
    if not is_present:
        cache.store(piece)
    return CachedPiece(cache, piece)


def _read_block(piece: Piece, cache: TokenCache) -> TokenBlock:
    return cache.block(piece)
