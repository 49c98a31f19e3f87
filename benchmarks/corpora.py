"""A benchmark's corpus: the demo's addresses, a user's files or a planted shape, split to train and to score."""

import zlib
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.reading.batches import read_piece
from anchorflow.corpus.reading.pieces import plan_pieces
from anchorflow.errors import InputError
from anchorflow.jobs.demo import paragraphs_by_decade
from anchorflow.synthetic import plant

ADDRESSES = "addresses"
SHARDS = 20
FEWEST_SHARDS, SHARD_BYTES = 4, 16 * 2**20
FEWEST_DOCUMENTS = 500
MOST_HELD_OUT = 5_000


@dataclass(frozen=True)
class Shape:
    documents: int
    length: int
    words: int
    topics: int


SHAPES = {
    "small": Shape(2_000, 100, 3_000, 10),
    "short": Shape(250_000, 8, 10_000, 20),
    "long": Shape(600, 5_000, 10_000, 20),
    "many-topics": Shape(15_000, 60, 10_000, 500),
    "many-words": Shape(20_000, 150, 100_000, 30),
    "large": Shape(300_000, 150, 30_000, 100),
}


@dataclass(frozen=True)
class Corpus:
    folder: Path
    """The training rows, as Parquet shards with `id` and `text`. The last shard holds one row in a hundred."""
    held_out: list[str]
    held_out_labels: list[str | None]
    topics: int
    max_words: int


def prepare(name: str, reading: ReadOptions, label: str | None, topics: int, max_words: int, scratch: Path) -> Corpus:
    """A text counts once, and its checksum decides its side, so no held-out document is also learnt from."""
    labels = {text: label for text, label in _rows(name, reading, label, scratch) if text}
    if len(labels) < FEWEST_DOCUMENTS:
        raise InputError(f"{name} has {len(labels):,} distinct texts, and a comparison needs {FEWEST_DOCUMENTS}.")
    texts = sorted(labels, key=lambda text: zlib.crc32(text.encode()))
    n_held_out = min(len(texts) // 10, MOST_HELD_OUT)
    held_out, training = texts[:n_held_out], texts[n_held_out:]
    table = pa.table({"id": np.arange(len(training)), "text": pa.array(training, pa.large_string())})
    edges = [*np.linspace(0, 0.99 * len(table), SHARDS, dtype=int), len(table)]
    folder = _write(table, edges, scratch / "training", "parquet")
    return Corpus(folder, held_out, [labels[text] for text in held_out], topics, max_words)


def whole(name: str, reading: ReadOptions, scratch: Path) -> Path:
    """All the texts, in well-cut shards."""
    texts = pa.array([text for text, _ in _rows(name, reading, None, scratch) if text], pa.large_string())
    return cut(pa.table({"text": texts}), max(FEWEST_SHARDS, texts.nbytes // SHARD_BYTES), scratch / "whole")


def cut(table: pa.Table, n_files: int, folder: Path, ending: str = "parquet") -> Path:
    return _write(table, np.linspace(0, len(table), min(n_files, len(table)) + 1, dtype=int).tolist(), folder, ending)


def _write(table: pa.Table, edges: list[int], folder: Path, ending: str) -> Path:
    folder.mkdir()
    write = pyarrow.csv.write_csv if ending == "csv" else pq.write_table
    for number, (start, stop) in enumerate(pairwise(edges)):
        write(table[start:stop], folder / f"part-{number:05d}.{ending}")
    return folder


def _rows(name: str, reading: ReadOptions, label: str | None, scratch: Path) -> list[tuple[str | None, str | None]]:
    if name == ADDRESSES:
        return [(row["text"], None) for rows in paragraphs_by_decade().values() for row in rows]
    if shape := SHAPES.get(name):
        name, label = str(scratch / "planted"), "label"
        plant(shape.words, shape.topics).write(name, shape.documents, shape.length, SHARDS)
    rows = []
    for piece in plan_pieces(name, reading, str(scratch / "staged")).pieces:
        for batch in read_piece(piece, reading, [label] if label else []):
            if pa.types.is_nested(batch["text"].type):
                raise InputError(f"{name} holds lists of tokens, and the benchmark starts from text. Join them.")
            labels = batch[label].cast(pa.string()).to_pylist() if label else [None] * len(batch)
            rows += zip(batch["text"].to_pylist(), labels, strict=True)
    return rows
