"""A job clears up after itself and its predecessors, and touches nothing of a job that runs beside it."""

from pathlib import Path

import pytest

import anchorflow
from anchorflow.corpus.tokenizing.cache import TokenCache
from anchorflow.errors import InputError, RunError
from anchorflow.jobs import evaluate
from anchorflow.moments import planner
from anchorflow.runs.folder import STAGED, RunFolder
from anchorflow.runs.guard import Guard
from anchorflow.runtime import storage
from tests.support.runs import PLANTED, add_shard, daily_corpus, fit_daily


def half_written_in(folder):
    folder.mkdir(parents=True)
    path = folder / storage.partial_name()
    path.touch()
    return path


def test_files_that_jobs_in_nested_folders_are_writing_stay(tmp_path):
    corpus, run = fit_daily(tmp_path)
    theirs = [half_written_in(tmp_path / name) for name in ("run/scored", "out/_other", "home/other")]
    anchorflow.run_job("update", run=run)
    anchorflow.run_job("transform", run=run, corpus=corpus, out=tmp_path / "out")
    anchorflow.run_job("sweep", corpus=corpus, topics=[2], out=tmp_path / "home")
    assert all(path.exists() for path in theirs)


def test_someone_elses_folder_is_refused_without_being_locked_or_walked(tmp_path, monkeypatch):
    corpus, run = fit_daily(tmp_path)
    half_written_in(tmp_path / "home/project")
    (tmp_path / "home/project/notes.txt").touch()
    monkeypatch.setattr(storage, "files_under", pytest.fail)
    with pytest.raises(InputError, match="holds project"):
        anchorflow.run_job("transform", run=run, corpus=corpus, out=tmp_path / "home")
    assert [path.name for path in (tmp_path / "home").iterdir()] == ["project"]


def test_the_lock_file_is_removed_only_by_its_holder(tmp_path, monkeypatch):
    unlink = Path.unlink

    def once_no_other_job_can_have_it(path, **options):
        with pytest.raises(RunError, match="Another job"), Guard(str(tmp_path)).held():
            pass
        unlink(path, **options)

    monkeypatch.setattr(Path, "unlink", once_no_other_job_can_have_it)
    with pytest.raises(InputError), Guard(str(tmp_path)).held():
        raise InputError
    assert not list(tmp_path.iterdir())


def test_copies_that_the_next_job_stages_after_the_commit_stay(tmp_path, monkeypatch):
    commit = RunFolder.commit

    def and_the_next_job_starts(run, manifest):
        commit(run, manifest)
        storage.write_bytes(run.path(STAGED, "fresh.00000.parquet"), b"")

    monkeypatch.setattr(RunFolder, "commit", and_the_next_job_starts)
    assert (fit_daily(tmp_path)[1] / STAGED / "fresh.00000.parquet").exists()


def test_an_update_leaves_the_copies_of_a_running_evaluate(tmp_path, monkeypatch):
    corpus, run = fit_daily(tmp_path)
    add_shard(corpus, 5)
    plan_pieces = evaluate.plan_pieces

    def and_an_update_runs(*arguments):
        layout = plan_pieces(*arguments)
        anchorflow.run_job("update", run=run)
        return layout

    monkeypatch.setattr(evaluate, "plan_pieces", and_an_update_runs)
    texts = next(iter(PLANTED.tables(50, 40)))["text"].to_pylist()
    assert anchorflow.run_job("evaluate", run=run, corpus=texts).facts["documents"] == 50


def test_a_first_fit_that_is_short_of_memory_keeps_its_tokens(tmp_path, monkeypatch):
    monkeypatch.setattr(planner, "worker_bytes", lambda: 1)
    with pytest.raises(InputError, match="of memory"):
        fit_daily(tmp_path)
    assert len(list(tmp_path.glob("run/cache/tokens/*.tokens.arrow"))) == 5


def test_a_first_fit_whose_shard_changes_keeps_the_tokens_of_the_others(tmp_path, monkeypatch):
    corpus, fill = daily_corpus(tmp_path / "corpus"), TokenCache.fill

    def changing_the_last(cache, pieces):
        fill(cache, pieces[:-1]).compute()
        add_shard(corpus, 4, rows=50)
        return fill(cache, pieces)

    monkeypatch.setattr(TokenCache, "fill", changing_the_last)
    with pytest.raises(RunError, match="changed during the run"):
        anchorflow.fit(corpus, 4, tmp_path / "run")
    assert len(list(tmp_path.glob("run/cache/tokens/*.tokens.arrow"))) == 4
