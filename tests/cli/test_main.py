import re
import subprocess
import sys

import pytest

import anchorflow
from anchorflow.cli import flags
from anchorflow.jobs.catalog import JOBS
from anchorflow.jobs.runner import settings_for
from anchorflow.jobs.settings import FitSettings
from anchorflow.runs.guard import Guard
from tests.support.cli import invoke, summary_of
from tests.support.runs import fit_daily

MARKUP = "[bold red]a[/] [/nothing] :smile: <b>b</b> \x1b[31m"


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    corpus, run = fit_daily(tmp_path_factory.mktemp("fitted"))
    summary_of("name", run, 1, MARKUP)
    return corpus, run


def imported_by(*arguments) -> set[str]:
    command = [sys.executable, "-X", "importtime", "-m", "anchorflow", *map(str, arguments)]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    return set(re.findall(r"\| +([\w.]+)$", process.stderr, re.MULTILINE))


def test_commands_import_only_what_they_need(fitted, tmp_path):
    corpus, run = fitted
    assert not imported_by("--help") & {"pydantic", "numpy", "rich"}
    assert not imported_by("fit", "--help") & {"numpy", "pyarrow", "dask"}
    assert not imported_by("topics", run) & {"numba", "dask", "scipy", "pyarrow"}
    fitting = imported_by("fit", corpus, "--topics", 4, "--out", tmp_path)
    assert "numba" in fitting
    assert not fitting & {"pandas", "distributed", "dask.array", "sparse", "sklearn", "duckdb", "pyarrow.dataset"}
    assert not [name for name in fitting if "embeddings" in name or name == "anchorflow.corpus.vectors"]


@pytest.mark.parametrize("job", JOBS)
def test_every_job_has_help_for_every_flag(job):
    assert invoke(job, "--help").exit_code == 0
    assert all(field.description for field in JOBS[job].settings_class().model_fields.values())


def test_flags_and_keywords_give_the_same_settings():
    typed = {"corpus": "c", "out": "o", "topics": "7", "text_column": ("a,b", "c"), "excerpts": False, "stem": None}
    assert settings_for("fit", flags.given_values(typed, FitSettings)) == settings_for(
        "fit", {"corpus": "c", "out": "o", "topics": 7, "text_column": ["a", "b", "c"], "excerpts": False}
    )


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["fitt"], "Did you mean 'fit'?"),
        (["fit", "corpus"], "--out"),
        (["fit", "corpus", "--out", "run", "--topic", "3"], "--topics"),
        (["fit", "corpus", "--out", "run", "--topics", "0"], "should be a whole number from 1"),
        (["fit", "corpus", "--out", "run", "--method", "lda"], "'anchors'"),
        (["fit", "corpus", "--out", "run", "--workers", "2", "--cluster", "c.yaml"], "not both"),
        (["fit", "", "--out", "run"], "is empty"),
        (["topics", "nowhere"], "There is no run in"),
        (["update", "nowhere"], "There is no run in"),
        (["topics", "nosuchstore://me:secret@host/run"], "nosuchstore://host/run"),
        (["run", "nowhere.yaml"], "no flow file"),
    ],
)
def test_bad_usage_exits_with_2_and_leaves_nothing(tmp_path, monkeypatch, arguments, complaint):
    monkeypatch.chdir(tmp_path)
    result = invoke(*arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert complaint in result.stderr
    assert not list(tmp_path.iterdir())


def test_a_failure_of_the_surroundings_exits_with_1(fitted):
    with Guard(str(fitted[1])).held():
        result = invoke("rollback", fitted[1])
    assert (result.exit_code, len(result.stderr.splitlines())) == (1, 1)


def test_names_stay_text_in_the_table_in_json_and_in_a_notebook(fitted):
    run = fitted[1]
    table = invoke("topics", run).stdout
    assert MARKUP.replace("\x1b", " ") in table
    assert len(table.splitlines()) == 5
    topics = summary_of("topics", run, "--words", 3)
    assert [(topic["id"], topic["name"], len(topic["words"])) for topic in topics[:2]] == [(0, None, 3), (1, MARKUP, 3)]
    page = anchorflow.load(run)._repr_html_()
    assert "&lt;b&gt;b&lt;/b&gt;" in page
    assert topics[3]["words"][0] in page


def test_names_are_given_to_real_topics_and_taken_away(fitted):
    assert "no topic or group 9" in invoke("name", fitted[1], 9, "Sport").stderr
    summary_of("name", fitted[1], 0, "Sport")
    summary_of("name", fitted[1], 0, "")
    assert anchorflow.load(fitted[1]).names == {1: MARKUP}


def test_results_go_to_stdout_and_progress_to_stderr(fitted, tmp_path):
    result = invoke("fit", fitted[0], "--topics", 4, "--out", tmp_path)
    assert result.stdout.startswith("id  label")
    assert re.search(r"Tokenizing [\d.]+ s, .*Scoring [\d.]+ s", result.stdout)
    assert "Tokenizing ..." in result.stderr


def test_every_public_name_resolves():
    assert all(getattr(anchorflow, name) for name in anchorflow.__all__)
    assert not hasattr(anchorflow, "nothing")


def test_a_files_name_puts_no_control_codes_on_the_terminal(tmp_path):
    (tmp_path / "corpus").mkdir()
    (tmp_path / "corpus/\x1b]0;title\x07\nFAKE.parquet").write_text("junk")
    result = invoke("fit", tmp_path / "corpus", "--out", tmp_path / "run")
    assert result.exit_code == 2
    assert r"\x1b]0;title\x07\nFAKE.parquet" in result.stderr
