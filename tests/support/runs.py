"""Small fitted runs, and what their users would read back."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

import anchorflow
from anchorflow.synthetic import PlantedModel, plant
from tests.support.corpora import in_planted_columns, match_topics

PLANTED = plant(200, 4, concentration=0.4, seed=1)
SHARD_ROWS = 200


def add_shard(folder: Path, number: int, model: PlantedModel = PLANTED, rows: int = SHARD_ROWS, seed: int = 0) -> Path:
    """Each shard has a Hive partition to itself, so each is a piece of its own."""
    path = folder / f"day={number}" / "part.parquet"
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.concat_tables(model.tables(rows, 40, seed=seed + number, first_id=1000 * number)), path)
    return path


def daily_corpus(folder: Path, days: int = 5) -> Path:
    for day in range(days):
        add_shard(folder, day)
    return folder


def fit_daily(folder: Path, **settings) -> tuple[Path, Path]:
    """The corpus and the run."""
    corpus, run = daily_corpus(folder / "corpus"), folder / "run"
    anchorflow.fit(corpus, 4, run, **settings)
    return corpus, run


def ids_of_planted(model: anchorflow.Model, planted: PlantedModel = PLANTED) -> list[int]:
    """For each planted topic, the id of the fitted one that it plainly is."""
    matches, cosines = match_topics(in_planted_columns(model.components, model.words, planted), planted.components)
    assert cosines.min() > 0.9
    return model.topic_ids[matches].tolist()


def rows_in(folder: Path) -> pa.Table:
    """As a reader that knows nothing of anchorflow sees a folder."""
    return pq.read_table(folder).sort_by("id")


def snapshot(folder: Path) -> dict[str, int]:
    """Each visible file, and when it was written."""
    files = (path for path in folder.rglob("*") if path.is_file() and not path.name.startswith("."))
    return {path.relative_to(folder).as_posix(): path.stat().st_mtime_ns for path in files}
