"""A corpus in a distant store: what reading it costs, and what happens when the store misbehaves."""

import errno
import functools
import gzip
import os
import threading
from collections import Counter
from contextlib import contextmanager
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem

from anchorflow.corpus import shards
from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.reading.batches import read_piece
from anchorflow.corpus.reading.pieces import plan_pieces
from anchorflow.errors import InputError, RefusedError, RunError
from anchorflow.runtime import storage, transfers
from tests.support.corpora import write_texts
from tests.support.nights import Lake
from tests.support.s3 import Traffic, failure, upload

LENIENT = ReadOptions(skip_bad_shards=True)
TEXTS = [f"text number {number}" for number in range(30)]
CSV = "\n".join(["text", *TEXTS]).encode()


@pytest.fixture(params=["whole", "in ranges"])
def either_size(request, monkeypatch):
    if request.param == "in ranges":
        monkeypatch.setattr(shards, "SMALL_BYTES", 16)


def texts_in(corpus, folder, options=LENIENT):
    transfers.end_job()
    layout = plan_pieces(corpus, options, str(folder / "staging"))
    assert not layout.skipped
    return [text for piece in layout.pieces for batch in read_piece(piece, options) for text in batch["text"].tolist()]


def test_a_fit_fetches_each_object_once_and_many_at_a_time(s3):
    lake, traffic = Lake(s3.bucket()).add_days(*range(20)), Traffic(delay=0.1)
    with s3.hooked(traffic):
        lake.do("fit", workers=1)
    fetches = Counter(key for method, key in traffic.requests if method == "GET" and ".turn" not in key)
    assert [count for key, count in fetches.items() if key.startswith("corpus/")] == [1] * 20
    assert not [key for key in fetches if "/tokens/" in key]
    assert len(traffic.requests) <= 5 * 20 + 80
    assert traffic.most_at_once >= 12


@pytest.mark.usefixtures("either_size")
@pytest.mark.parametrize("name", ["a.parquet", "a.csv", "a.csv.gz"])
def test_a_refusal_or_an_outage_is_never_taken_for_a_bad_shard(s3, tmp_path, name):
    parquet = next(write_texts(tmp_path / "local", TEXTS).iterdir()).read_bytes()
    corpus = f"{s3.bucket()}/corpus"
    storage.write_bytes(f"{corpus}/{name}", {"a.parquet": parquet, "a.csv": CSV, "a.csv.gz": gzip.compress(CSV)}[name])

    def answering(replies):
        # As with an encrypted object whose key is withheld, listing and describing the file still work.
        def hook(request, serve):
            return replies.pop() if replies and request.method == "GET" and request.path.endswith(name) else serve()

        return s3.hooked(hook)

    with answering([failure(403, "AccessDenied")] * 9), pytest.raises(RefusedError, match=f"refused access to.*{name}"):
        texts_in(corpus, tmp_path)
    with answering([failure()] * 9), pytest.raises(RunError, match="failed 5 times"):
        texts_in(corpus, tmp_path)
    with answering(replies := [failure()] * 2):
        assert texts_in(corpus, tmp_path) == TEXTS
    assert not replies


class StatusError(Exception):
    def __init__(self, **fields):
        vars(self).update(fields)


@pytest.fixture
def odd_store(tmp_path):
    """A store in memory whose class a test may change, and a corpus in it."""

    class Odd(MemoryFileSystem):
        protocol = "odd"
        cachable = False
        store, pseudo_dirs = {}, [""]

        @classmethod
        def _strip_protocol(cls, path):
            return super()._strip_protocol(path.removeprefix("odd://"))

    fsspec.register_implementation("odd", Odd, clobber=True)
    upload(write_texts(tmp_path / "local", TEXTS, shards=2), "odd://corpus")
    return Odd


@pytest.mark.usefixtures("either_size")
@pytest.mark.parametrize(
    ("error", "kind"),
    [
        (OSError("Forbidden: b/corpus/o/a.parquet"), RefusedError),
        (StatusError(status_code=403), RefusedError),
        (StatusError(code=503), RunError),
        (OSError("Something new"), RunError),
        (EOFError(), RunError),
    ],
    ids=["gcs refusal", "azure refusal", "gcs outage", "bare", "cut off"],
)
def test_other_libraries_failures_are_the_stores_too(odd_store, tmp_path, error, kind):
    def fail(*_, **__):
        raise error

    odd_store.cat_file = fail
    with pytest.raises(RunError, match="odd://corpus/part-0000") as raised:
        texts_in("odd://corpus", tmp_path)
    assert raised.type is kind


def test_a_local_file_that_may_not_be_read_is_not_skipped(tmp_path, monkeypatch):
    def refuse(url, *_):
        raise PermissionError(errno.EACCES, "Permission denied", url)

    monkeypatch.setattr(storage, "open_bytes", refuse)
    with pytest.raises(InputError, match=r"^\S+parquet: Cannot open"):
        texts_in(write_texts(tmp_path / "corpus", TEXTS), tmp_path)


@pytest.mark.usefixtures("either_size")
def test_an_etag_may_be_quoted_in_one_call_only_and_a_new_one_is_a_change(odd_store, tmp_path):
    find, info, now = odd_store.find, odd_store.info, {"etag": '"0x1"'}
    odd_store.info = lambda *given: info(*given) | now
    odd_store.find = lambda *given, **more: {
        path: each | {"etag": "0x1"} for path, each in find(*given, **more).items()
    }
    assert texts_in("odd://corpus", tmp_path) == TEXTS
    now["etag"] = '"0x2"'
    with pytest.raises(RunError, match="changed during the run"):
        texts_in("odd://corpus", tmp_path)


@contextmanager
def web_server(folder, withheld=()):
    """Python's own server, which gives no ETag and ignores ranges."""

    class Handler(SimpleHTTPRequestHandler):
        def send_header(self, name, value):
            if name not in withheld:
                super().send_header(name, value)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.mark.usefixtures("either_size")
@pytest.mark.parametrize("withheld", [(), ("Last-Modified", "Content-Length")])
def test_a_plain_web_server_is_read_and_a_change_of_equal_size_is_seen(tmp_path, withheld):
    texts = [os.urandom(64).hex() for _ in range(2000)]
    write_texts(tmp_path, texts)
    (tmp_path / "a.csv").write_bytes(CSV)
    os.utime(tmp_path / "a.csv", (1e9, 1e9))
    with web_server(tmp_path, withheld) as site:
        assert texts_in(f"{site}/part-00000.parquet", tmp_path) == texts
        known = plan_pieces(f"{site}/a.csv", LENIENT, str(tmp_path / "staging")).pieces
        (tmp_path / "a.csv").write_bytes(CSV.replace(b"number", b"figure"))
        (piece,) = plan_pieces(f"{site}/a.csv", LENIENT, str(tmp_path / "staging"), known).pieces
        assert read_piece(piece, LENIENT)[0]["text"][0].as_py() == "text figure 0"
