"""Write the tiny runs that prove a format stays readable: `python tests/data/store_runs.py tests/data/format-N`.

Run it once, when a format is introduced. Every text is drawn at random from the word lists below.
"""

import shutil
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import anchorflow
from anchorflow.runtime import storage

THEMES = [
    ["oven", "ladle", "flour", "whisk", "kettle", "sieve", "butter", "dough"],
    ["anchor", "mast", "harbour", "sail", "rudder", "keel", "tide", "buoy"],
    ["violin", "cello", "chord", "tempo", "flute", "sonata", "choir", "oboe"],
]
# A store in memory keeps the paths of the machine out of the files.
CORPUS = "memory://corpus"


def add_shard(day: int, random: np.random.Generator) -> None:
    texts = [" ".join(random.choice(THEMES[row % 3], 8)) for row in range(59)]
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table({"id": range(60 * day, 60 * day + 60), "text": [*texts, None]}), sink)
    storage.write_bytes(f"{CORPUS}/day={day}/part.parquet", sink.getvalue())


def store_topics(run: str, random: np.random.Generator) -> None:
    add_shard(0, random)
    model = anchorflow.fit(CORPUS, 3, run, by="day")
    anchorflow.run_job("name", run=run, topic=int(model.transform(["oven"]).argmax()), name="Kitchen")
    add_shard(1, random)
    anchorflow.run_job("update", run=run)


def store_causes(run: str, random: np.random.Generator) -> None:
    is_active = random.random((1000, 3, 1)) < 0.2
    is_present = random.random((1000, 3, 8)) < np.where(is_active, 0.7, 0.01)
    records = [np.array(THEMES)[record].tolist() for record in is_present]
    anchorflow.run_job("noisy-or", records=records, causes=3, out=run)


def main(folder: Path) -> None:
    folder.mkdir()
    random = np.random.default_rng(0)
    store_topics("memory://topics", random)
    store_causes("memory://causes", random)
    for name in ("corpus", "topics", "causes"):
        store, path = storage.filesystem(f"memory://{name}")
        store.get(path, str(folder / name), recursive=True)
        shutil.rmtree(folder / name / "cache", ignore_errors=True)
    # The pages are large, and nothing reads them back.
    for page in folder.rglob("*.html"):
        page.unlink()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
