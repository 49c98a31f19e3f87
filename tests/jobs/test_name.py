import json
import shutil
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from python_calamine import CalamineWorkbook

import anchorflow
from anchorflow.jobs import suggesting
from tests.support.cli import invoke, summary_of
from tests.support.runs import PLANTED


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """Four topics in the groups 4 and 5. Each text has an address and a phone number."""
    folder = tmp_path_factory.mktemp("first")
    texts = pa.concat_tables(PLANTED.tables(400, 30, seed=0))["text"].to_pylist()
    texts = [f"ann{row}@example.org 555-010-{row:04d} {text}" for row, text in enumerate(texts)]
    pq.write_table(pa.table({"text": texts}), folder / "corpus.parquet")
    anchorflow.fit(folder / "corpus.parquet", 4, folder / "run")
    return folder


@pytest.fixture
def run(first, tmp_path):
    return shutil.copytree(first / "run", tmp_path / "run")


def writers(run):
    return {row["id"]: row["named_by"] for row in anchorflow.load(run).topic_table().to_pylist() if row["name"]}


@pytest.mark.parametrize(
    "content",
    [
        'id,name\n0,Café\n1,\n4,"Food, drink"\n'.encode(),
        "\ufeffName;ID;note\r\nCafé ;0;x\r\n;;\r\nFood, drink;4;\r\n".encode(),
        "topic\tname\n0.0\tCafé\n4.0\tFood, drink\n".encode(),
    ],
)
def test_names_come_from_a_table_as_it_was_saved(run, tmp_path, content):
    (tmp_path / "names.csv").write_bytes(content)
    summary_of("name", run, 1, "Earlier")
    assert summary_of("name", run, "--from", tmp_path / "names.csv")["named"] == 2
    assert anchorflow.load(run).names == {0: "Café", 1: "Earlier", 4: "Food, drink"}
    assert summary_of("topics", run, "--level", 1)[0]["name"] == "Food, drink"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,name\n0,Fine\n9,Unknown\n", "names 9, and version 1 has no such"),
        ("id,name\n0,One\n0,Two\n", "both 'One' and 'Two'"),
        ("id,name\n0,Fine\nfirst,One\n", "'first' as the id"),
        ("id,title\n0,One\n", "columns `id` and `name`"),
        ("name\nOne\n", "columns `id` and `name`"),
        ("id,name\n0,\n", "names.csv"),
        (f"id,name\n0,{'x' * 201}\n", "over 200 characters"),
    ],
)
def test_a_bad_table_names_nothing(run, tmp_path, content, message):
    (tmp_path / "names.csv").write_text(content)
    result = invoke("name", run, "--from", tmp_path / "names.csv")
    assert (result.exit_code, anchorflow.load(run).names) == (2, {})
    assert message in result.stderr
    assert "-column" not in result.stderr


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet"])
def test_an_exported_table_gives_the_same_names_back(first, run, tmp_path, suffix):
    names = {0: "=1+1", 1: "007", 2: "<r>x</r>", 3: "http://example.org", 5: "NA"}
    for node, name in names.items():
        anchorflow.run_job("name", run=run, topic=node, name=name)
    table = tmp_path / f"names.{suffix}"
    summary_of("export", run, "--out", table, *["--tree"] * (suffix != "xlsx"))
    other = shutil.copytree(first / "run", tmp_path / "other")
    (tmp_path / "flow.yaml").write_text(f"job: name\nrun: {other}\nfrom: {table}\n")
    summary_of("run", tmp_path / "flow.yaml")
    assert anchorflow.load(other).names == names
    if suffix == "xlsx":
        assert CalamineWorkbook.from_path(table).sheet_names == ["topics", "words"]


@pytest.mark.parametrize("arguments", [[], [0], [0, "One", "--suggest", "m"], ["--from", "a.csv", "--suggest", "m"]])
def test_names_have_one_source(run, arguments):
    assert "Give one of these" in invoke("name", run, *arguments).stderr


def completion(content):
    return json.dumps({"choices": [{"message": {"role": "assistant", "content": content}}]}).encode()


class StandIn(BaseHTTPRequestHandler):
    """It replies as the server's `answer` says: a status, and the chunks of a body."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.questions.append(question := json.loads(request["messages"][-1]["content"]))
        status, chunks = self.server.answer(question)
        with suppress(OSError):
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("retry-after-ms", "1")
            self.end_headers()
            for chunk in chunks:
                self.wfile.write(chunk)

    def log_message(self, *_):
        pass


def helpful(question):
    return 200, [completion(f'"On {question["words"][0]}{" and more" * ("members" in question)}."')]


@pytest.fixture
def endpoint(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), StandIn) as server:
        server.questions, server.answer = [], helpful
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{server.server_port}/v1")
        monkeypatch.setenv("OPENAI_API_KEY", "dummy-key")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_suggestions_go_from_the_topics_up_and_leave_a_persons_names(run, endpoint):
    summary_of("name", run, 0, "Mine")
    assert summary_of("name", run, "--suggest", "small")["named"] == 5
    model = anchorflow.load(run)
    assert [topic["name"] for topic in model.topics()] == ["Mine"] + [f"On {t['words'][0]}" for t in model.topics()[1:]]
    assert writers(run) == {0: "person"} | dict.fromkeys(range(1, 6), "small")
    members = [name for question in endpoint.questions[3:] for name in question["members"]]
    assert sorted(members) == sorted(model.names[topic] for topic in range(4))
    sent = json.dumps(endpoint.questions)
    assert "[e-mail] [number]" in sent
    assert "@" not in sent
    assert "555-010" not in sent

    assert summary_of("name", run, "--suggest", "small")["named"] == 0
    assert len(endpoint.questions) == 5
    summary_of("name", run, 1, "Corrected")
    summary_of("name", run, "--suggest", "large")
    assert writers(run) == {0: "person", 1: "person"} | dict.fromkeys(range(2, 6), "large")


def test_a_run_without_excerpts_sends_none(first, tmp_path, endpoint):
    anchorflow.fit(first / "corpus.parquet", 4, tmp_path / "run", excerpts=False)
    summary_of("name", tmp_path / "run", "--suggest", "small")
    assert [("excerpts" in question) for question in endpoint.questions] == [False] * 6


def trickle():
    for _ in range(100):
        time.sleep(0.1)
        yield b" "


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (lambda: (500, [b"{}"]), "status 500"),
        (lambda: (429, [b"{}"]), "status 429"),
        (lambda: time.sleep(3) or (200, []), "timed out"),
        (lambda: (200, trickle()), "timed out"),
    ],
)
def test_a_failure_keeps_the_other_names_and_a_rerun_asks_for_the_rest(run, endpoint, monkeypatch, bad, cause):
    words = anchorflow.load(run).topics(15)[2]["words"]
    endpoint.answer = lambda asked: bad() if asked["words"] == words and "members" not in asked else helpful(asked)
    if cause == "timed out":
        monkeypatch.setattr(suggesting, "TIMEOUT_SECONDS", 1)
        monkeypatch.setattr(suggesting, "RETRIES", 0)
    result = invoke("name", run, "--suggest", "small")
    assert (result.exit_code, set(writers(run))) == (1, {0, 1, 3, 4, 5})
    assert cause in result.stderr
    endpoint.answer = helpful
    assert [row["id"] for row in summary_of("name", run, "--suggest", "small")["rows"]] == [2]


def test_a_refusal_is_one_line_without_the_key(run, endpoint):
    endpoint.answer = lambda _: (401, [b'{"error": {"message": "Bad key dummy-key"}}'])
    result = invoke("name", run, "--suggest", "small")
    assert (result.exit_code, writers(run)) == (2, {})
    assert "status 401" in result.stderr
    assert "dummy-key" not in result.stderr


def test_nothing_is_sent_without_an_endpoint(run, monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    monkeypatch.setattr(suggesting.openai, "OpenAI", None)
    assert "Set OPENAI_BASE_URL" in invoke("name", run, "--suggest", "small").stderr


def test_replies_that_are_no_names_are_not_taken(run, endpoint):
    replies = [iter(lambda: b"x" * 65536, None), [completion("\x1b[2Jwiped")], [b"<html>"], [completion("=cmd()")]]
    endpoint.answer = lambda _: (200, replies.pop() if replies else [completion("An essay. " * 50)])
    summary = summary_of("name", run, "--suggest", "small")
    assert (list(anchorflow.load(run).names.values()), len(summary["unusable"])) == (["=cmd()"], 5)


@pytest.mark.parametrize(
    "reply",
    [
        *map(completion, [None, "", "...", ["x"], "one\ntwo", "a\u202eb", "a\ud800", "a\0"]),
        *[b"null", b'{"choices": []}', b'{"choices": "x"}', b"\xff", b"[" * 100_000],
    ],
    ids=lambda reply: repr(reply[-16:]),
)
def test_a_malformed_reply_is_no_name(reply):
    assert suggesting.name_in(reply) is None
