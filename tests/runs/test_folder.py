import shutil
import uuid
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import anchorflow
from anchorflow.errors import InputError, RunError
from anchorflow.jobs import pipeline
from anchorflow.runs.records import FORMAT
from tests.support.cli import invoke, summary_of
from tests.support.runs import add_shard, daily_corpus, rows_in

DATA = Path(__file__).parents[1] / "data"


@pytest.fixture(params=range(1, FORMAT + 1))
def stored(request, tmp_path):
    """Runs of each format. They are never made again: later code must read them as they are."""
    return Path(shutil.copytree(DATA / f"format-{request.param}", tmp_path / "stored"))


def test_a_stored_run_shows_scores_and_exports(stored, tmp_path):
    run = stored / "topics"
    topics = summary_of("topics", run)
    kitchen = next(topic for topic in topics if topic["name"] == "Kitchen")
    assert "oven" in kitchen["words"]
    model = anchorflow.load(run)
    assert (model.version, anchorflow.load(run, version=1).version) == (2, 1)
    assert model.topic_ids[model.transform(["The OVEN, a ladle"]).argmax()] == kitchen["id"]

    summary_of("export", run, "--documents", "--out", tmp_path / "rows.parquet")
    summary_of("transform", run, stored / "corpus", "--out", tmp_path / "scored")
    saved, scored = rows_in(tmp_path / "rows.parquet"), rows_in(tmp_path / "scored")
    assert saved.select(["id", "topic", "status"]).equals(scored.select(["id", "topic", "status"]))
    assert set(saved["version"].to_pylist()) == {1, 2}
    summary_of("report", run)
    assert "Kitchen" in (run / "report.html").read_text(encoding="utf-8")


def test_a_stored_run_rolls_back_and_updates(stored):
    run = stored / "topics"
    summary_of("rollback", run)
    facts = summary_of("update", run, "--corpus", stored / "corpus")
    assert (facts["version"], facts["added"], facts["retired"]) == (3, [], [])
    model = anchorflow.load(run)
    assert "Kitchen" in model.names.values()
    assert (model.record.format, model.documents()["tokens"].to_pylist()[:2]) == (FORMAT, [8, 8])


def test_a_stored_noisy_or_run_diagnoses(stored, tmp_path):
    run = stored / "causes"
    model = anchorflow.load(run)
    posteriors = model.transform([["oven", "ladle", "flour", "whisk"], []])
    assert "oven" in model.topics()[posteriors[0].argmax()]["words"][:8]
    assert posteriors[0].max() > 0.9 > 0.1 > posteriors[1].max()

    (tmp_path / "records.csv").write_text('id,text\n1,"oven,ladle,flour,whisk"\n2,unknown\n')
    summary_of("transform", run, tmp_path / "records.csv", "--out", tmp_path / "scored", "--min-weight", 0)
    rows = pq.read_table(tmp_path / "scored").to_pylist()
    for row, expected in zip(rows, posteriors, strict=True):
        assert {pair["topic"]: pair["weight"] for pair in row["weights"]} == pytest.approx(dict(enumerate(expected)))
    summary_of("export", run, "--out", tmp_path / "causes.npz")
    np.testing.assert_array_equal(np.load(tmp_path / "causes.npz")["priors"], model.shares)
    assert "noisy-OR" in invoke("update", run).stderr


@pytest.mark.parametrize(
    ("pattern", "content", "complaint"),
    [
        ("anchorflow.json", '{"format": 99}', "Upgrade anchorflow"),
        ("manifests/*", "{", "is damaged"),
        ("versions/*/model.npz", "", "model.npz .*is damaged"),
        ("versions/*/version.json", "{}", "is damaged"),
    ],
)
def test_an_unreadable_run_says_why(stored, pattern, content, complaint):
    for path in (stored / "topics").glob(pattern):
        path.write_text(content)
    with pytest.raises(InputError, match=complaint):
        anchorflow.load(stored / "topics")


def test_of_two_racing_jobs_on_a_store_without_locks_one_publishes(tmp_path, monkeypatch):
    corpus, run = daily_corpus(tmp_path, days=3), f"memory://{uuid.uuid4().hex}/run"
    anchorflow.fit(corpus, 4, run)
    add_shard(corpus, 3)
    report_files = pipeline.report_files

    def overtaken(*arguments):
        monkeypatch.undo()
        anchorflow.run_job("update", run=run, rescore=True)
        return report_files(*arguments)

    monkeypatch.setattr(pipeline, "report_files", overtaken)
    with pytest.raises(RunError, match="taken over"):
        anchorflow.run_job("update", run=run)
    assert [row["version"] for row in summary_of("versions", run)] == [1, 2]
    assert anchorflow.load(run).documents()["version"].to_pylist() == [2] * 800
