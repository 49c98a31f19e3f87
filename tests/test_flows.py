"""The flow files that ship in flows/, run as they are."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import anchorflow
from anchorflow.synthetic import plant
from tests.support.cli import summary_of

FLOWS = Path(__file__).parents[1] / "flows"


@pytest.fixture(autouse=True)
def variables(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "CORPUS", "RECORDS", "RUN", "SCORED", "OUT":
        monkeypatch.setenv(name, name.lower())


def test_a_first_fit_then_a_night_with_a_new_shard_then_a_quiet_night():
    planted = plant(400, 20)
    planted.write("corpus", 1000, 60)
    summary_of("run", FLOWS / "fit.yaml")
    planted.write("corpus", 200, 60, seed=1, first_id=1000)
    summary_of("run", FLOWS / "nightly.yaml")
    update, transform = summary_of("run", FLOWS / "nightly.yaml")["steps"]
    assert (update["version"], update["published"], transform["scored"]) == (2, False, 0)
    assert sorted(pq.read_table("scored")["id"].to_pylist()) == list(range(1200))


def test_the_cooccurrence_export():
    plant(50, 2).write("corpus", 200, 20)
    summary_of("run", FLOWS / "cooccurrence.yaml")
    assert "pmi" in pq.read_schema(next(Path("out").rglob("part-*.parquet"))).names


def test_noisy_or():
    Path("records").mkdir()
    causes = [["cough", "fever", "ache", "chill"], ["rash", "itch", "swelling", "redness"]]
    random = np.random.default_rng(0)
    records = [
        [symptom for symptoms in causes if random.random() < 0.3 for symptom in symptoms if random.random() < 0.7]
        for _ in range(3000)
    ]
    pq.write_table(pa.table({"text": records}), "records/visits.parquet")
    summary_of("run", FLOWS / "noisy-or.yaml")
    found = [sorted(cause["words"]) for cause in anchorflow.load("run").topics(words=4)]
    assert sorted(found) == sorted(map(sorted, causes))
