import gc
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import anchorflow
from anchorflow.errors import InputError, RunError
from anchorflow.jobs import fit as fit_job
from anchorflow.jobs import pipeline
from anchorflow.jobs.dry_run import LIBRARY_BYTES
from anchorflow.runs.guard import Guard
from anchorflow.synthetic import plant_tree
from tests.support.cli import invoke, summary_of
from tests.support.corpora import write_shard
from tests.support.runs import PLANTED, add_shard, daily_corpus, fit_daily, ids_of_planted, snapshot

TEXTS = pa.concat_tables(PLANTED.tables(400, 40))["text"].to_pylist()


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    return fit_daily(tmp_path_factory.mktemp("fitted"))


def test_finds_the_planted_topics_and_numbers_them_by_falling_share(fitted):
    model = anchorflow.load(fitted[1])
    assert sorted(ids_of_planted(model)) == [0, 1, 2, 3]
    assert list(model.shares) == sorted(model.shares, reverse=True)
    assert (fitted[1] / "report.html").read_text().lower().startswith("<!doctype html")


def test_each_row_has_its_true_main_topic_nearly_always(fitted):
    model = anchorflow.load(fitted[1])
    rows, truth = model.documents().sort_by("id"), pq.read_table(fitted[0]).sort_by("id")
    assert rows["id"] == truth["id"]
    assert np.mean(rows["topic"].to_numpy() == np.array(ids_of_planted(model))[truth["label"]]) > 0.9


def test_the_same_fit_again_confirms_and_writes_nothing(fitted):
    corpus, run = fitted
    before = snapshot(run)
    summary = summary_of("fit", corpus, "--topics", 4, "--out", run, "--workers", 1)
    assert (summary["published"], summary["version"]) == (False, 1)
    assert snapshot(run) == before


def test_other_settings_or_input_are_refused(fitted, tmp_path):
    corpus, run = fitted
    with pytest.raises(InputError, match=r"other settings \(--seed\).*--overwrite"):
        anchorflow.fit(corpus, 4, run, seed=1)
    with pytest.raises(InputError, match="a run of topics, and this job finds causes"):
        anchorflow.run_job("noisy-or", records=corpus, out=run)
    with pytest.raises(InputError, match="anchorflow update"):
        anchorflow.fit(daily_corpus(tmp_path, days=2), 4, run)


def test_an_edited_word_file_is_another_setting(tmp_path):
    words = tmp_path / "words.txt"
    words.write_text("\n".join(PLANTED.words))
    assert anchorflow.fit(TEXTS, 4, tmp_path / "run", vocabulary=words).words == PLANTED.words
    words.write_text("\n".join(PLANTED.words[1:]))
    with pytest.raises(InputError, match="--vocabulary"):
        anchorflow.fit(TEXTS, 4, tmp_path / "run", vocabulary=words)


def test_overwrite_keeps_the_earlier_run_until_the_new_one_is_published(tmp_path, monkeypatch):
    corpus, run = fit_daily(tmp_path)
    anchorflow.run_job("name", run=run, topic=0, name="old")
    rows = anchorflow.load(run).documents()
    with monkeypatch.context() as patch:
        patch.setattr(pipeline, "report_files", fail)
        with pytest.raises(KeyboardInterrupt):
            anchorflow.fit(corpus, 3, run, overwrite=True)
    assert anchorflow.load(run).documents() == rows

    model = anchorflow.fit(corpus, 3, run, overwrite=True)
    assert (len(model), model.version, model.names) == (3, 2, {})
    assert len(list((run / "versions").iterdir())) == 1


def fail(*_, **__):
    raise KeyboardInterrupt


def test_an_interrupted_fit_resumes_without_learning_or_scoring_again(tmp_path, monkeypatch):
    corpus = daily_corpus(tmp_path / "corpus")
    unbroken = anchorflow.fit(corpus, 4)
    with monkeypatch.context() as patch:
        patch.setattr(pipeline, "report_files", fail)
        with pytest.raises(KeyboardInterrupt):
            anchorflow.fit(corpus, 4, tmp_path / "run")
    with pytest.raises(InputError, match="no model yet"):
        anchorflow.load(tmp_path / "run")
    lost = next((tmp_path / "run").glob("versions/*/digests/*"))
    lost.unlink()
    before = snapshot(tmp_path / "run")

    monkeypatch.setattr(fit_job, "learn_topics", fail)
    resumed = anchorflow.fit(corpus, 4, tmp_path / "run")
    np.testing.assert_array_equal(resumed.components, unbroken.components)
    assert resumed.documents() == unbroken.documents()
    rewritten = [name for name, time in before.items() if snapshot(tmp_path / "run")[name] != time]
    assert len([name for name in rewritten if "/documents/" in name or "/tokens/" in name]) == 1


def test_a_second_job_on_the_folder_is_refused(fitted):
    with Guard(str(fitted[1])).held(), pytest.raises(RunError, match="Another job"):
        anchorflow.fit(fitted[0], 4, fitted[1])


def test_rows_that_cannot_be_scored_say_why(tmp_path):
    texts = [None, "", " ... ", "unheardof", PLANTED.words[PLANTED.anchors[0, 0]], *TEXTS]
    write_shard(tmp_path / "a.parquet", id=[f"{row:03d}" for row in range(len(texts))], text=texts)
    rows = anchorflow.fit(tmp_path / "a.parquet", 4).documents().to_pylist()[:5]
    assert [row["status"] for row in rows] == ["null", "empty", "empty", "no_known_words", "ok"]
    assert [row["topic"] is None for row in rows] == [row["weights"] == [] for row in rows] == [True] * 4 + [False]
    assert rows[0]["id"] == "000"


def test_lists_and_frames_give_one_model_that_cleans_up_after_itself():
    model = anchorflow.fit(TEXTS, topics=4)
    framed = anchorflow.fit(pd.DataFrame({"body": TEXTS}), topics=4, text_column="body")
    np.testing.assert_array_equal(model.components, framed.components)
    mixes = model.transform(pd.Series([TEXTS[0], None]))
    assert model.topic_ids[mixes[0].argmax()] == model.documents()["topic"][0].as_py()
    np.testing.assert_allclose(mixes.sum(axis=1), [1, 0], atol=1e-5)
    scratch = Path(model.run.url)
    del model
    gc.collect()
    assert not scratch.exists()


def test_a_tokenizer_is_given_again_on_loading(tmp_path):
    texts = [text.replace(" ", "/") for text in TEXTS]
    model = anchorflow.fit(texts, 4, tmp_path, tokenizer=split_at_slashes)
    with pytest.raises(InputError, match="split_at_slashes"):
        anchorflow.load(tmp_path).transform(texts)
    with pytest.raises(InputError, match="tokenizer"):
        anchorflow.fit(texts, 4, tmp_path)
    again = anchorflow.load(tmp_path, tokenizer=split_at_slashes)
    np.testing.assert_array_equal(again.transform(texts), model.transform(texts))


def test_an_edited_tokenizer_is_another_setting_and_a_moved_one_is_not(tmp_path):
    corpus, run = fit_daily(tmp_path, tokenizer=lambda text: text.split())
    assert anchorflow.fit(corpus, 4, run, tokenizer=lambda text: text.split()).version == 1
    with pytest.raises(InputError, match="--tokenizer"):
        anchorflow.fit(corpus, 4, run, tokenizer=lambda text: text.upper().split())


def split_at_slashes(text):
    return text.split("/")


def test_a_dry_run_plans_and_writes_nothing(fitted, tmp_path):
    plan = summary_of("fit", fitted[0], "--topics", 4, "--out", tmp_path / "run", "--dry-run")
    larger = summary_of("fit", fitted[0], "--topics", 400, "--out", tmp_path / "run", "--dry-run")
    assert (plan["shards"], plan["documents"], plan["pieces_to_read"]) == (5, 1000, 5)
    assert 200 <= plan["words"] < 600
    assert larger["memory_bytes"] > plan["memory_bytes"] + 4 * 396 * plan["words"]
    (tmp_path / "words.txt").write_text("one\ntwo\nthree\n")
    given = "--vocabulary", tmp_path / "words.txt"
    assert summary_of("fit", fitted[0], "--topics", 2, "--out", tmp_path / "run", "--dry-run", *given)["words"] == 3
    assert not (tmp_path / "run").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="It reads the peak from /proc.")
def test_a_dry_run_gives_the_measured_peak(tmp_path):
    """The model's part of the peak is so large here that the libraries' alone would fail."""
    planted = plant_tree(40_000, 10, 130)
    texts = [" ".join(row) for row in np.array(planted.words)[planted.tokens(4000, 150)[0]].tolist()]
    write_shard(tmp_path / "corpus.parquet", text=texts)
    settings = {"corpus": str(tmp_path / "corpus.parquet"), "out": str(tmp_path / "run"), "topics": 130}
    settings |= {"refine": 1, "min_df": 1, "workers": 1}
    planned = anchorflow.run_job("fit", dry_run=True, **settings).facts["memory_bytes"]
    job = f"anchorflow.run_job('fit', overwrite=True, **{settings})"
    script = f"import anchorflow; {job}; print(*open('/proc/self/status'))"
    # Compiling a kernel takes memory of its own, so a first attempt may only serve to cache them.
    for _ in range(2):
        status = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
        peak = 1024 * int(status.partition("VmHWM:")[2].split()[0])
        if planned > 0.7 * peak:
            break
    assert LIBRARY_BYTES < 0.7 * peak < planned < 1.3 * peak


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["nowhere", "--out", "run"], "no such file"),
        (["corpus", "--out", "notes"], "is not a run"),
        (["corpus", "--out", "notes/todo.txt"], "is a file"),
        (["corpus", "--out", "notes/todo.txt/run"], "is a file"),
        (["corpus", "--out", "runs/new", "--seeds", "none.yaml"], "none.yaml"),
        (["corpus", "--out", "runs/new", "--min-df", "5000"], "vocabulary is empty"),
        (["corpus", "--out", "corpus/run"], "lies in the corpus"),
        (["corpus", "--out", "run", "--text-column", "body"], "label"),
        (["corpus", "--out", "run", "--topics", "5000"], "topics"),
        (["corpus", "--out", "run", "--vocabulary", "none.txt"], "none.txt"),
    ],
)
def test_bad_input_gets_one_error_and_leaves_nothing(tmp_path, monkeypatch, arguments, complaint):
    monkeypatch.chdir(tmp_path)
    add_shard(tmp_path / "corpus", 0)
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/todo.txt").write_text("mine")
    result = invoke("fit", *arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert complaint in result.stderr.splitlines()[-1]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["corpus", "notes"]
    assert [path.name for path in (tmp_path / "notes").iterdir()] == ["todo.txt"]


def test_bad_input_keeps_the_tokens_of_an_unfinished_fit(tmp_path, monkeypatch):
    corpus, run = daily_corpus(tmp_path / "corpus", days=2), tmp_path / "run"
    monkeypatch.setattr(fit_job, "learn_topics", fail)
    with pytest.raises(KeyboardInterrupt):
        anchorflow.fit(corpus, 4, run)
    before = snapshot(run)
    with pytest.raises(InputError, match="body"):
        anchorflow.fit(corpus, 4, run, text_column="body")
    assert snapshot(run) == before


def test_skipped_shards_are_recorded(tmp_path):
    corpus = daily_corpus(tmp_path / "corpus", days=3)
    (corpus / "day=1/part.parquet").write_bytes(b"PAR1 and then nothing")
    assert "day=1/part.parquet" in invoke("fit", corpus, "--topics", 4, "--out", tmp_path / "run").stderr
    summary_of("fit", corpus, "--topics", 4, "--out", tmp_path / "run", "--skip-bad-shards")
    saved = json.loads(next((tmp_path / "run").glob("versions/*/version.json")).read_text())
    assert saved["facts"]["skipped_shards"] == ["day=1/part.parquet"]
