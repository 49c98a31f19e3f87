"""Outputs that would do harm are refused, and bad input leaves nothing behind."""

import shutil

import pytest

from tests.support.cli import invoke, summary_of
from tests.support.runs import add_shard, daily_corpus, fit_daily, snapshot


@pytest.fixture(scope="module")
def untouched(tmp_path_factory):
    """A corpus and its run, for the tests in which nothing changes."""
    folder = tmp_path_factory.mktemp("places")
    fit_daily(folder, by="label")
    (folder / "file").touch()
    return folder


@pytest.fixture(autouse=True)
def corpus(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    daily_corpus(tmp_path / "corpus")


@pytest.mark.parametrize(
    ("command", "complaint"),
    [
        ("export run --out corpus/day=0/part.parquet", "lies in the corpus"),
        ("export run --documents --out corpus/rows.csv", "lies in the corpus"),
        ("report run --out corpus/page.html", "lies in the corpus"),
        ("export run --out file/topics.npz", "is a file"),
        ("report run --out file/page.html", "is a file"),
        ("transform run corpus --keep body --out new/folder", "body"),
        ("moments corpus --text-column body --out new/folder", "body"),
        ("sweep corpus --topics 900 --out new/folder", "too few"),
        ("noisy-or corpus --text-column body --out new/folder", "body"),
        ("sample --topics 50 --words 3 --out new/folder", "Cannot plant"),
    ],
)
def test_a_refused_job_changes_nothing(untouched, monkeypatch, command, complaint):
    monkeypatch.chdir(untouched)
    before = snapshot(untouched)
    result = invoke(*command.split())
    assert result.exit_code == 2
    assert complaint in result.stderr.splitlines()[-1]
    assert snapshot(untouched) == before
    assert not (untouched / "new").exists()


def test_an_export_may_lie_beside_the_shards_of_a_glob_but_not_match_it():
    summary_of("fit", "corpus/*/*.parquet", "--topics", 4, "--out", "globbed")
    assert invoke("export", "globbed", "--out", "corpus/day=0/topics.parquet").exit_code == 2
    assert invoke("export", "globbed", "--out", "corpus/topics.parquet").exit_code == 0


@pytest.mark.parametrize("job", ["moments", "sweep", "noisy-or"])
def test_a_dry_run_reckons_with_the_words_that_are_there(tmp_path, job):
    plan = summary_of(job, "corpus", "--out", "new", "--dry-run")
    assert plan["documents"] == 1000
    assert plan["memory_bytes"] < 2**29
    assert not (tmp_path / "new").exists()


def test_jobs_that_read_the_fitted_shards_say_what_to_do_once_those_have_changed(tmp_path):
    summary_of("fit", "corpus", "--topics", 4, "--by", "label", "--out", "run")
    commands = ["evaluate run", "report run --by day", "export run --documents --keep label --out rows.csv"]
    add_shard(tmp_path / "corpus", 1, rows=50)
    for command in commands:
        assert (
            "day=1/part.parquet has changed or gone since. Run `anchorflow update`" in invoke(*command.split()).stderr
        )
    shutil.move("corpus", "moved")
    for command in [*commands, "update run"]:
        assert "--corpus" in invoke(*command.split()).stderr


@pytest.mark.parametrize("pattern", ["**/*.parquet", "*/*.parquet", "**", "*", "*/*/*"])
def test_a_folder_that_a_glob_could_reach_into_is_refused(pattern):
    result = invoke("fit", f"corpus/{pattern}", "--topics", 4, "--out", "corpus/run")
    assert result.exit_code == 2
    assert "lies in the corpus" in result.stderr


@pytest.mark.parametrize(("pattern", "out"), [("day=*/*.parquet", "run"), ("**/*.parquet", "_run")])
def test_a_folder_that_a_glob_passes_over_is_accepted(pattern, out):
    for is_new in True, False:
        assert summary_of("fit", f"corpus/{pattern}", "--topics", 4, "--out", f"corpus/{out}")["published"] == is_new
