"""A model, its corpus and its true mixes, for testing the report without a fit."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.reading.pieces import Piece, plan_pieces
from anchorflow.methods.topics import Topics
from anchorflow.model.model import Model
from anchorflow.report.aggregates import Aggregates, ReportContext, aggregate_piece, merge_aggregates
from anchorflow.report.columns import check_columns
from anchorflow.report.options import ReportOptions
from anchorflow.report.page import Provenance, report_files
from anchorflow.runs.folder import REPORT_FILE, RunFolder
from anchorflow.runs.records import Changes, Version
from anchorflow.synthetic import made_up_words, plant
from tests.support.corpora import planted_table, write_shard


def pieces_of(folder: Path, table: pa.Table, count: int) -> list[Piece]:
    """Each is a Hive partition, so small ones are not gathered into one."""
    for part in range(count):
        start, stop = len(table) * part // count, len(table) * (part + 1) // count
        write_shard(
            folder / f"part={part:02d}" / "rows.parquet", **{n: table[n][start:stop] for n in table.column_names}
        )
    return plan_pieces(str(folder), ReadOptions(), str(folder / "_staged")).pieces


def model_of(fitted, words, topic_ids, names=None) -> Model:
    record = Version.model_construct(number=1, topic_ids=list(topic_ids))
    return Model(RunFolder("unused"), record, fitted, list(words), b"", names or {})


@dataclass(frozen=True)
class Scene:
    model: Model
    table: pa.Table
    counts: csr_array
    mixes: np.ndarray | csr_array
    weak: np.ndarray | None = None
    repeated: np.ndarray | None = None

    def with_columns(self, **columns) -> "Scene":
        return replace(self, table=pa.table({name: self.table[name] for name in self.table.column_names} | columns))

    def aggregated(self, folder: Path, n_pieces: int = 3, slice_rows: int = 10**6, **options):
        """The whole aggregates, with the pieces and the context that made it."""
        pieces = pieces_of(folder, self.table, n_pieces)
        checked = check_columns(pieces, ReadOptions(), ReportOptions(**options))
        context = ReportContext.of(self.model, ReadOptions(), checked)
        parts, start = [], 0
        for piece in pieces:
            stop = start + piece.n_rows
            slices = [slice(row, min(row + slice_rows, stop)) for row in range(start, stop, slice_rows)]
            columns = self.counts, self.mixes, self.weak, self.repeated
            sliced = [[None if each is None else each[rows] for each in columns] for rows in slices]
            parts.append(Aggregates.from_bytes(aggregate_piece(piece, sliced, context).to_bytes()))
            start = stop
        return merge_aggregates(parts), pieces, context

    def write_page(self, folder: Path, provenance: Provenance | None = None, **options) -> Path:
        files = report_files(
            self.model, *self.aggregated(folder / "corpus", **options), provenance or Provenance("a/b")
        )
        (folder / REPORT_FILE).write_bytes(files[REPORT_FILE])
        return folder / REPORT_FILE


def planted_scene(n_topics: int = 6, n_words: int = 400, n_documents: int = 600) -> Scene:
    """Topic ids are 10, 11, ..., so that an id taken for a position shows."""
    planted = plant(n_words, n_topics, concentration=0.5, correlated=True)
    counts, mixes = planted.counts(n_documents, 80)
    topics = Topics(planted.components, planted.alpha, mixes.T @ mixes / n_documents, planted.anchors[:, 0])
    model = model_of(topics, planted.words, range(10, 10 + n_topics))
    return Scene(model, planted_table(planted, n_documents, 80), counts, mixes.astype(np.float32))


def with_changes(model: Model, changes: Changes) -> Model:
    return replace(model, record=model.record.model_copy(update={"changes": changes}))


def large_scene(n_topics: int, n_words: int = 30_000) -> Scene:
    """Sparse topics and mixes, with four documents for each topic, 300 years and 200 labels."""
    rng, n_rows, words = np.random.default_rng(0), 4 * n_topics, np.array(made_up_words(n_words))
    own = np.array([rng.choice(n_words, 200, replace=False) for _ in range(n_topics)], np.int32)
    chances = (1 / np.arange(2, 202) / np.sum(1 / np.arange(2, 202))).astype(np.float32)
    table = csr_array((np.tile(chances, n_topics), own.ravel(), np.arange(n_topics + 1) * 200), (n_topics, n_words))
    main, rows = np.arange(n_rows) % n_topics, np.arange(n_rows)
    second = (main + rng.integers(1, 9, n_rows)) % n_topics
    mixes = csr_array((np.repeat(np.float32([0.8, 0.2]), n_rows), (np.tile(rows, 2), np.append(main, second))))
    tokens = own[main[:, None], rng.choice(200, (n_rows, 60), p=chances / chances.sum())]
    counts = csr_array((np.ones(tokens.size, np.float32), (rows.repeat(60), tokens.ravel())), (n_rows, n_words))
    topics = Topics(table, np.full(n_topics, 0.01), csr_array(mixes.T @ mixes / n_rows), own[:, 0])
    columns = {
        "id": rows,
        "text": [" ".join(row) for row in words[tokens]],
        "date": 1700 + rows % 300,
        "label": rows % 200,
    }
    return Scene(model_of(topics, words.tolist(), range(n_topics)), pa.table(columns), counts, mixes)
