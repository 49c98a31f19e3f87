"""After an update, nothing of a removed row's text is in the run."""

import os
import stat
import tempfile
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import anchorflow
from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.tokenizing.cache import TokenCache
from tests.support.runs import PLANTED, add_shard, daily_corpus

SECRET = "zebulonquill"


def holders(run):
    """The files that hold the secret as it is, or in a compressed column."""
    found = [path for path in run.rglob("*") if path.is_file() and SECRET.encode() in path.read_bytes()]
    found += [path for path in run.rglob("*.parquet") if SECRET in str(pq.read_table(path, partitioning=None))]
    return found


@pytest.fixture(params=["parquet", "csv"])
def quoted(request, tmp_path):
    """A run with two versions, whose vocabulary and report hold the secret; and a function that deletes its rows."""
    table = next(iter(PLANTED.tables(400, 40))).select(["id", "text"])
    pure = " ".join(PLANTED.words[word] for word in PLANTED.components[0].argsort()[-60:])
    secret = pa.table({"id": [9000, 9001], "text": [f"{SECRET} {pure}", f"{SECRET} {pure[::-1]}"]})
    corpus, run = tmp_path / "corpus", tmp_path / "run"
    corpus.mkdir()

    def write(name, rows):
        path = corpus / f"{name}.{request.param}"
        pq.write_table(rows, path) if request.param == "parquet" else rows.to_pandas().to_csv(path, index=False)

    write("first", pa.concat_tables([table[:300], secret.cast(table.schema)]))
    assert SECRET in anchorflow.fit(corpus, 4, run, min_df=1).words
    write("second", table[300:])
    anchorflow.run_job("update", run=run)
    anchorflow.run_job("report", run=run, version=1)
    assert SECRET in (run / "report.html").read_text()
    return run, lambda: write("first", table[:300])


def test_no_version_keeps_a_removed_row_and_rollback_brings_nothing_back(quoted):
    run, delete = quoted
    delete()
    (run / "cache/scratch").mkdir()
    (run / "cache/scratch/left-by-a-killed-job").write_text(SECRET)
    anchorflow.run_job("update", run=run)
    assert not holders(run)
    model = anchorflow.load(run)
    cache = TokenCache(str(run / "cache/tokens"), ReadOptions(), model.lexicon.options)
    parts = model.run.parts(model.record.folder)
    assert set(os.listdir(run / "cache/tokens")) == {name for part in parts for name in cache.files(part.key)}

    assert "no excerpts" in anchorflow.run_job("report", run=run, version=1).notes[0]
    anchorflow.run_job("rollback", run=run, version=1)
    assert not holders(run)
    assert "Topic" in (run / "report.html").read_text()
    assert anchorflow.load(run).transform([PLANTED.words[0]]).sum() == pytest.approx(1)


def test_a_new_fit_over_the_run_leaves_no_page_of_the_old(quoted):
    run, delete = quoted
    delete()
    anchorflow.fit(run.parent / "corpus", 4, run, overwrite=True)
    assert not holders(run)


def test_a_refit_forgets_a_phrase_that_only_removed_rows_had(tmp_path):
    corpus, run = daily_corpus(tmp_path / "corpus", days=8), tmp_path / "run"
    path = corpus / "day=7/part.parquet"
    rows = pq.read_table(path, partitioning=None).to_pandas()
    rows["text"] = [
        text.replace(" ", f" zelda {SECRET} ", 1) if row < 40 else text for row, text in enumerate(rows.text)
    ]
    rows.to_parquet(path)
    assert f"zelda_{SECRET}" in anchorflow.fit(corpus, 4, run, phrases=True).words
    path.unlink()
    anchorflow.run_job("update", run=run, refit=True)
    assert not holders(run)


def test_a_version_keeps_the_words_that_the_corpus_still_has(tmp_path):
    corpus, run = daily_corpus(tmp_path / "corpus"), tmp_path / "run"
    anchorflow.fit(corpus, 4, run)
    theme = replace(PLANTED, components=PLANTED.components[[0] * 4], words=[f"new{word}" for word in PLANTED.words])
    added = add_shard(corpus, 5, theme, rows=100)
    assert anchorflow.run_job("update", run=run, grow=True).facts["added"]
    words = anchorflow.load(run).words
    anchorflow.run_job("rollback", run=run)
    os.utime(added, (0, 0))
    anchorflow.run_job("update", run=run)
    assert anchorflow.load(run, 2).words == words


def test_a_version_that_was_rolled_back_loses_rows_that_then_leave(tmp_path):
    corpus, run = daily_corpus(tmp_path / "corpus"), tmp_path / "run"
    anchorflow.fit(corpus, 4, run)
    added = add_shard(corpus, 5)
    anchorflow.run_job("update", run=run)
    anchorflow.run_job("rollback", run=run)
    added.unlink()
    assert not anchorflow.run_job("update", run=run).facts["published"]
    assert len(list(run.glob("cache/tokens/*"))) == 5
    assert [path.parent.name[:8] for path in run.glob("versions/*/examples.json")] == ["00000001"]
    anchorflow.run_job("update", run=run, retain=1)
    add_shard(corpus, 6)
    assert anchorflow.run_job("update", run=run).facts["version"] == 3


@pytest.mark.parametrize(("shard_mode", "run_mode"), [(0o600, 0o700), (0o640, 0o750), (0o644, 0o755)])
def test_a_run_is_no_more_readable_than_its_corpus(shard_mode, run_mode, open_folder):
    corpus, run = daily_corpus(open_folder / "corpus", days=2), open_folder / "run"
    (corpus / "day=1/part.parquet").chmod(shard_mode)
    anchorflow.fit(corpus, 4, run)
    assert stat.S_IMODE(run.stat().st_mode) == run_mode


@pytest.fixture
def open_folder():
    """pytest's own folders are private."""
    umask = os.umask(0o022)
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)
    os.umask(umask)
