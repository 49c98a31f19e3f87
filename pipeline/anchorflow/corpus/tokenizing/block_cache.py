"""Token blocks as Arrow files, so that each piece is tokenized once for all stages, reruns and updates."""

import hashlib
import json
import marshal
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from dask.tokenize import tokenize as dask_token

from anchorflow.arrays import Array, Integers
from anchorflow.corpus.buffers import to_arrow, to_numpy
from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.reading.batches import read_piece
from anchorflow.corpus.reading.pieces import Piece
from anchorflow.corpus.text_options import TextOptions
from anchorflow.corpus.tokenizing.blocks import TokenBlock, Tokens
from anchorflow.corpus.tokenizing.tokens import tokenize_batches
from anchorflow.corpus.tokenizing.words import Words, arrow_nulls
from anchorflow.runtime import storage

# Raise this whenever the tokenizer's output or the files' layout changes.
_FORMAT = 4


@dataclass(frozen=True, eq=False)
class Outline:
    """What is known of a block without its tokens. `frequency` counts the documents that hold each word."""

    words: Words
    frequency: Integers
    hashes: Integers
    lengths: Integers
    id_hashes: Integers


@dataclass(frozen=True)
class BlockCache:
    url: str
    tokenizer_key: str

    @classmethod
    def at(cls, url: str, options: TextOptions) -> "BlockCache":
        settings = json.dumps([_FORMAT, options.vocabulary, _function_key(options.tokenizer)])
        return cls(url, hashlib.sha256(settings.encode()).hexdigest()[:12])

    def files(self, key: str) -> tuple[str, str]:
        """The names of the tokens and of the outline of the piece with this key."""
        return f"{key}-{self.tokenizer_key}.tokens.arrow", f"{key}-{self.tokenizer_key}.outline.arrow"

    def fill(self, piece: Piece, read_options: ReadOptions, text_options: TextOptions) -> None:
        """Tokenize one piece here, unless that is done."""
        if not all(storage.exists(storage.join(self.url, name)) for name in self.files(piece.key)):
            self.store(piece.key, read_piece(piece, read_options), text_options)

    def lacking(self, pieces: Sequence[Piece]) -> list[Piece]:
        present = set(storage.list_names(self.url))
        return [piece for piece in pieces if not present.issuperset(self.files(piece.key))]

    def store(self, key: str, batches: Sequence[pa.RecordBatch], options: TextOptions) -> None:
        """Tokenize a piece's batches, and write the block."""
        block = tokenize_batches(batches, options)
        tokens_url, outline_url = (storage.join(self.url, name) for name in self.files(key))
        tokens = block.tokens
        rows = {"tokens": tokens.ids, "offsets": tokens.offsets, "is_null": block.is_null.view(np.uint8)}
        _write(tokens_url, rows, ids=block.ids)
        outline = {
            "word_bytes": tokens.words.data,
            "word_offsets": tokens.words.offsets,
            "frequency": tokens.word_frequency().astype(np.int32),
            "hashes": tokens.hashes(),
            "lengths": tokens.lengths.astype(np.int32),
            "id_hashes": _hash_ids(block.ids),
        }
        _write(outline_url, outline)

    def outline(self, key: str) -> Outline:
        stored = {name: to_numpy(values) for name, values in self._read(self.files(key)[1]).items()}
        words = Words(stored.pop("word_bytes"), stored.pop("word_offsets"))
        return Outline(words, **stored)

    def block(self, key: str) -> TokenBlock:
        outline, stored = self.outline(key), self._read(self.files(key)[0])
        tokens = Tokens(outline.words, to_numpy(stored["tokens"]), to_numpy(stored["offsets"]))
        return TokenBlock(tokens, stored["ids"], to_numpy(stored["is_null"]).view(bool))

    def _read(self, name: str) -> dict[str, pa.Array]:
        batch = pa.ipc.open_file(storage.read_buffer(storage.join(self.url, name))).get_batch(0)
        return {column: batch[column].values for column in batch.schema.names}


def _function_key(function: object) -> str | None:
    if function is None:
        return None
    # Dask knows an importable function by its name alone, which would hide an edit.
    code = getattr(function, "__code__", None)
    return str(dask_token(function, code and marshal.dumps(code, 2)))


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
