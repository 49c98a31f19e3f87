"""A vector for each row: read from a column of the corpus, or made from the text by an embedding model.

Vectors are far larger than short texts, so they come in batches and are never held for a whole piece of a column.
They are float32, and a row that has none gets zeros.
"""

import io
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from zipfile import BadZipFile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from anchorflow.arrays import Floats, Integers
from anchorflow.corpus.buffers import arrow_nulls, to_numpy
from anchorflow.corpus.columns import find_column, is_list
from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.reading.batches import read_piece
from anchorflow.corpus.reading.pieces import Piece
from anchorflow.corpus.reading.selection import ROW_IDS, Selection
from anchorflow.corpus.reading.slices import Slice, stored_batches
from anchorflow.corpus.reading.staging import open_parquet
from anchorflow.corpus.shards import fingerprint_of, reading
from anchorflow.errors import InputError
from anchorflow.runtime import storage

MOST_WIDTH = 8192

_BATCH_VALUES = 1_000_000
_ROW_NAMES = pa.schema([ROW_IDS])
# Models read only the start of a text, and cutting it first spares their tokenizer the rest.
_MOST_CHARACTERS = 20_000
# Runs store this text's vector, so it must never change.
_PROBE_TEXT = "Which of these 3 topics fits the document best?"
# Other hardware or another precision moves a vector far less than this, and other weights far more.
_PROBE_TOLERANCE = 0.05


class Vectors(ABC):
    width: int

    @abstractmethod
    def batches(self, piece: Piece) -> Iterator[Floats]:
        """The vectors of all its rows, in order."""

    def runs(self, piece: Piece, size: int) -> Iterator[Floats]:
        """The same in runs of this size, but for the last. A piece of no rows gives one empty run."""
        waiting = [np.empty((0, self.width), np.float32)]
        for batch in self.batches(piece):
            waiting.append(batch)
            while sum(map(len, waiting)) > size:
                joined = np.vstack(waiting) if len(waiting) > 1 else waiting[0]
                waiting = [joined[size:]]
                yield joined[:size]
        yield np.vstack(waiting)

    def take(self, piece: Piece, rows: Integers) -> Floats:
        """The vectors of these rows, which are in rising order."""
        taken, start = np.empty((len(rows), self.width), np.float32), 0
        for batch in self.batches(piece):
            first, last = np.searchsorted(rows, [start, start + len(batch)])
            taken[first:last] = batch[rows[first:last] - start]
            start += len(batch)
        return taken

    def files(self, key: str) -> list[str]:
        """The names of the cache files of the piece with this key."""
        return []


@dataclass(frozen=True)
class ColumnVectors(Vectors):
    """A shard that lacks the column has no vectors, unless the column `is_required`."""

    options: ReadOptions
    column: str
    width: int
    is_required: bool = False

    @classmethod
    def found_in(cls, pieces: Sequence[Piece], options: ReadOptions, column: str) -> "ColumnVectors":
        """With the width of the corpus's first vector."""
        probe, has_column = cls(options, column, MOST_WIDTH), False
        for part in (part for piece in pieces for part in piece.slices):
            for batch in probe._stored(part):
                has_column = True
                with reading(part.shard):
                    width = pc.max(_lengths(_lists(batch).drop_null(), column)[:1]).as_py()
                if width and width > MOST_WIDTH:
                    raise InputError(
                        f"Column {column!r} holds {width:,} values a row, over the limit of {MOST_WIDTH:,}."
                    )
                if width:
                    return cls(options, column, width)
        if not has_column:
            list(cls(options, column, MOST_WIDTH, is_required=True)._stored(pieces[0].slices[0]))
        raise InputError(f"Column {column!r} holds no vector. Fill it in, or leave out --embedding-column.")

    def batches(self, piece: Piece) -> Iterator[Floats]:
        for part in piece.slices:
            n_left = part.n_rows
            for batch in self._stored(part):
                n_left -= len(batch)
                yield self._checked(batch, part)
            for start in range(0, n_left, step := _BATCH_VALUES // self.width):
                yield np.zeros((min(step, n_left - start), self.width), np.float32)

    def _stored(self, part: Slice) -> Iterator[pa.RecordBatch]:
        """Batches of each row's name, which ends in its number in the shard, and its value of the column."""
        if part.shard.holds != "table" and not self.is_required:
            return
        if part.shard.holds != "table":
            raise InputError(f"{part.shard.name} has no columns of its own. For plain text, use --embed MODEL.")
        with reading(part.shard), open_parquet(part.shard, part.staged_url) as file:
            stored = Selection(part.shard, file.schema_arrow, self.options).schema
            if self.is_required or find_column(self.column, stored):
                selection = Selection(part.shard, file.schema_arrow, self.options, [self.column])
                names, n_rows = selection.stored_names(text=False), _BATCH_VALUES // self.width
                for row, batch in stored_batches(file, part, names, n_rows):
                    yield selection.convert(batch, row, _ROW_NAMES, text=False)

    def _checked(self, batch: pa.RecordBatch, part: Slice) -> Floats:
        def refuse(row: int, fault: str) -> InputError:
            number = batch.column(0)[row].as_py().rpartition(":")[2]
            return InputError(f"{part.shard.name}, row {number} (counted from 0): column {self.column!r} {fault}")

        lists = _lists(batch)
        if lists.null_count == len(lists):
            return np.zeros((len(lists), self.width), np.float32)
        present = np.flatnonzero(~arrow_nulls(lists))
        lengths = to_numpy(_lengths(lists.drop_null(), self.column))
        present, lengths = present[lengths > 0], lengths[lengths > 0]
        if len(wrong := np.flatnonzero(lengths != self.width)):
            fault = f"has {lengths[wrong[0]]} values where {self.width} are expected. Embed all rows with one model."
            raise refuse(present[wrong[0]], fault)
        flat = lists.flatten().cast(pa.float32(), safe=False)
        values = np.frombuffer(flat.buffers()[1] or b"", np.float32, len(flat), 4 * flat.offset).reshape(-1, self.width)
        if flat.null_count or not np.isfinite(values).all():
            is_bad = ~np.isfinite(values) | arrow_nulls(flat).reshape(values.shape)
            fault = "holds NaN, infinity or null. Mend the vector, or make it null to score the row by its words."
            raise refuse(present[is_bad.any(axis=1).argmax()], fault)
        if len(present) == len(lists):
            return values
        vectors = np.zeros((len(lists), self.width), np.float32)
        vectors[present] = values
        return vectors


def _lists(batch: pa.RecordBatch) -> pa.Array:
    """Arrow's tensor type is stored as a fixed-size list."""
    column = batch.column(1)
    return column.storage if isinstance(column, pa.ExtensionArray) else column


def _lengths(lists: pa.Array, column: str) -> pa.Array:
    """For an array without nulls."""
    if not len(lists):
        return pa.nulls(0, pa.int64())
    if not is_list(lists.type) or not (
        pa.types.is_floating(lists.type.value_type) or pa.types.is_integer(lists.type.value_type)
    ):
        raise InputError(f"Column {column!r} is {lists.type}, and --embedding-column needs a list of numbers a row.")
    return pc.list_value_length(lists).cast(pa.int64())


@dataclass(frozen=True)
class ModelVectors(Vectors):
    """With `cache_url`, whole pieces are embedded once and kept there. `probe` is as in `embed_texts`."""

    options: ReadOptions
    model: str
    width: int
    cache_url: str | None = None
    probe: Floats | None = None

    def batches(self, piece: Piece) -> Iterator[Floats]:
        if self.cache_url is None:
            yield from (self._embed(batch["text"]) for batch in read_piece(piece, self.options))
            return
        url = storage.join(self.cache_url, *self.files(piece.key))
        vectors = None
        # The archive's own checksum finds damage.
        with suppress(FileNotFoundError, BadZipFile, EOFError, KeyError, ValueError, NotImplementedError):
            vectors = np.load(io.BytesIO(storage.read_bytes(url)))["vectors"]
        if vectors is None:
            vectors, file = self._of_rows(piece, np.arange(piece.n_rows)), io.BytesIO()
            np.savez(file, vectors=vectors)
            storage.write_bytes(url, file.getbuffer())
        yield vectors

    def take(self, piece: Piece, rows: Integers) -> Floats:
        return super().take(piece, rows) if self.cache_url else self._of_rows(piece, rows)

    def files(self, key: str) -> list[str]:
        model = fingerprint_of(self.model, *([] if self.probe is None else [self.probe.tolist()]))[:12]
        return [f"{key}-{model}.vectors.npz"] if self.cache_url else []

    def _of_rows(self, piece: Piece, rows: Integers) -> Floats:
        vectors, start = [np.empty((0, self.width), np.float32)], 0
        for batch in read_piece(piece, self.options):
            vectors.append(self._embed(batch["text"].take(rows[(rows >= start) & (rows < start + len(batch))] - start)))
            start += len(batch)
        return np.vstack(vectors)

    def _embed(self, texts: pa.Array) -> Floats:
        vectors = embed_texts(self.model, texts.to_pylist(), self.probe)
        if vectors.shape[1] != self.width:
            raise InputError(f"{self.model} now gives {vectors.shape[1]} values a text, not {self.width}. Fit again.")
        return vectors


_loading, _loaded = threading.Lock(), threading.local()


def embed_texts(model: str, texts: Sequence[str | list[str] | None], probe: Floats | None = None) -> Floats:
    """`model` is a folder or a name on the Hugging Face hub. A text that is null or blank gets zeros.

    `probe` is what `probe_of` gave for the fit. A model that now gives another is refused.
    """
    encoder, now = _encoder(model), probe_of(model)
    if probe is not None and (
        len(now) != len(probe) or np.linalg.norm(now - probe) > _PROBE_TOLERANCE * np.linalg.norm(probe)
    ):
        raise InputError(
            f"The embedding model {model!r} has changed since the fit, so its vectors no longer match the topics. "
            "Restore it, or learn the topics again with `update --refit` or `fit --overwrite`."
        )
    prose = [(" ".join(text) if isinstance(text, list) else text or "").strip()[:_MOST_CHARACTERS] for text in texts]
    filled = [row for row, text in enumerate(prose) if text]
    found = encoder.encode([prose[row] for row in filled] or [""], show_progress_bar=False)
    vectors = np.zeros((len(texts), found.shape[1]), np.float32)
    vectors[filled] = found[: len(filled)]
    return vectors


def probe_of(model: str) -> Floats:
    """The model's vector for a fixed text."""
    _encoder(model)
    probe: Floats = _loaded.probe
    return probe


def _encoder(model: str) -> Any:
    """Each thread has its own, since a tokenizer cannot be shared."""
    if getattr(_loaded, "model", None) != model:
        with _loading:
            try:
                import torch
                from sentence_transformers import SentenceTransformer
            except ImportError:
                raise InputError('--embed needs its extra on every worker: pip install "anchorflow[embed]"') from None
            # Tasks already fill the cores, and more threads would change the order of sums.
            torch.set_num_threads(1)
            try:
                encoder = SentenceTransformer(model, trust_remote_code=False)
            except (OSError, ValueError) as error:
                cause = str(error).splitlines()[0]
                fix = "Give a hub name, or a folder that every worker can read."
                raise InputError(f"Cannot load the embedding model {model!r} ({cause}). {fix}") from None
        _loaded.probe = np.asarray(encoder.encode(_PROBE_TEXT, show_progress_bar=False), np.float32)
        _loaded.encoder, _loaded.model = encoder, model
    return _loaded.encoder
