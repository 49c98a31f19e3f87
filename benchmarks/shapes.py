"""The corpora that a benchmark runs on: given by path, or sampled in a named shape."""

from dataclasses import dataclass
from pathlib import Path

import pyarrow.parquet as pq

from anchorflow.synthetic import plant

SHARDS = 21


@dataclass(frozen=True)
class Shape:
    documents: int
    length: int
    words: int
    topics: int
    by_subject: bool = False


SHAPES = {
    "small": Shape(2_000, 100, 3_000, 10),
    "short": Shape(250_000, 8, 10_000, 20),
    "long": Shape(300, 10_000, 10_000, 20),
    "sorted": Shape(25_000, 100, 10_000, 20, by_subject=True),
    "few-topics": Shape(40_000, 100, 10_000, 5),
    "many-topics": Shape(15_000, 60, 10_000, 500),
    "many-words": Shape(20_000, 150, 100_000, 30),
    "large": Shape(300_000, 150, 30_000, 100),
}


@dataclass(frozen=True)
class Corpus:
    name: str
    folder: Path
    topics: int
    settings: dict[str, object]


def corpus_named(name: str, scratch: Path) -> Corpus:
    """A shape's name, or FOLDER:TOPICS for Parquet shards with `id` and `text`."""
    if name not in SHAPES:
        folder, _, topics = name.rpartition(":")
        return Corpus(Path(folder).name, Path(folder), int(topics), {})
    shape, folder = SHAPES[name], scratch / "sampled"
    plant(shape.words, shape.topics).write(folder, shape.documents, shape.length, SHARDS)
    if shape.by_subject:
        _sort_by_subject(folder)
    # Every planted word counts, however rare or common.
    return Corpus(name, folder, shape.topics, {"max_words": shape.words, "min_df": 1, "max_df": 1.0})


def _sort_by_subject(folder: Path) -> None:
    table = pq.read_table(folder).sort_by("label")
    rows = -(-len(table) // SHARDS)
    for number, shard in enumerate(sorted(folder.iterdir())):
        pq.write_table(table.slice(number * rows, rows), shard)
