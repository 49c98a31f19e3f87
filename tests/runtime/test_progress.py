import itertools
import sys
from types import SimpleNamespace

from anchorflow.runtime import progress
from anchorflow.runtime.tasks import compute, task


def test_a_log_gets_plain_lines_without_credentials(capsys, monkeypatch):
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LINES", -1)
    with progress.stage("Reading"):
        progress.note("from https://ann:hunter2@host/a")
        compute([task(abs, -1), task(abs, -2)])
    out, err = capsys.readouterr()
    assert out == ""
    assert err.splitlines()[:3] == ["Reading ...", "from https://host/a", "Reading: 1 of 2 tasks"]


def test_a_terminal_gets_a_bar(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    with progress.stage("Outer [x]"), progress.stage("Inner"):
        compute(task(abs, -1))
    err = capsys.readouterr().err
    assert "━" in err
    assert "Outer [x]:" in err


def test_stage_times_add_up_to_the_whole_even_when_silent(capsys, monkeypatch):
    ticks = itertools.accumulate([0, 1, 10, 100, 1000, 5])
    monkeypatch.setattr(progress, "time", SimpleNamespace(perf_counter=lambda: next(ticks)))
    with progress.silenced(), progress.recording() as times:
        with progress.stage("Outer"), progress.stage("Inner"):
            pass
        with progress.stage("Inner"):
            pass
    assert times == {"Outer": 101, "Inner": 15}
    assert capsys.readouterr().err == ""
