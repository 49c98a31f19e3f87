"""Small corpora with a known answer, and ways to compare an answer with it."""

import datetime
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from scipy.optimize import linear_sum_assignment

from anchorflow.synthetic import PlantedModel, plant


def write_shard(path: Path, **columns) -> Path:
    """One Parquet file: `write_shard(folder / "a.parquet", id=[1], text=["some words"])`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)
    return path


def write_shards(folder: Path, table: pa.Table, shards: int = 3) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    for shard in range(shards):
        start, stop = len(table) * shard // shards, len(table) * (shard + 1) // shards
        pq.write_table(table.slice(start, stop - start), folder / f"part-{shard:05d}.parquet")
    return folder


def write_texts(folder: Path, texts: Sequence[str | None], shards: int = 1) -> Path:
    """Shards whose ids are the texts' positions."""
    return write_shards(folder, pa.table({"id": range(len(texts)), "text": pa.array(texts, pa.string())}), shards)


def planted_table(model: PlantedModel, n_documents: int = 2000, length: int = 40, seed: int = 0) -> pa.Table:
    """Columns `id`, `text`, `label` (the main topic) and `date` (rising through 2020 to 2023)."""
    table = pa.concat_tables(model.tables(n_documents, length, seed))
    dates = [datetime.date(2020, 1, 1) + datetime.timedelta(1461 * row // n_documents) for row in range(n_documents)]
    return table.append_column("date", pa.array(dates))


def planted_corpus(
    folder: Path, n_documents: int = 2000, n_words: int = 400, n_topics: int = 5, shards: int = 3, seed: int = 0
) -> PlantedModel:
    """Write a `planted_table` as shards, and return the model behind it."""
    model = plant(n_words, n_topics, concentration=0.5, seed=seed)
    write_shards(folder, planted_table(model, n_documents, seed=seed), shards)
    return model


def in_planted_columns(components: np.ndarray, words: Sequence[str], model: PlantedModel) -> np.ndarray:
    """Fitted topics over `words`, rearranged into the planted model's columns."""
    column = {word: place for place, word in enumerate(model.words)}
    rearranged = np.zeros((len(components), len(column)))
    rearranged[:, [column[word] for word in words]] = components
    return rearranged


def match_topics(found: np.ndarray, planted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each planted row, its row of `found` in the best one-to-one match, and the cosine between the two."""
    cosines = planted @ found.T / np.outer(np.linalg.norm(planted, axis=1), np.linalg.norm(found, axis=1))
    rows, matches = linear_sum_assignment(cosines, maximize=True)
    return matches, cosines[rows, matches]
