"""A corpus behind a signed URL, on a loopback server that can be told to fail."""

import itertools
import threading
import traceback
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from werkzeug.serving import make_server
from werkzeug.wrappers import Request, Response

import anchorflow
from anchorflow.errors import InputError, RunError
from anchorflow.runtime import storage
from tests.support.runs import PLANTED

SIGNATURE = "SIGNED/SECRET"


@pytest.fixture
def site():
    """`site.statuses` yields the status of each reply in turn."""
    sink = pa.BufferOutputStream()
    pq.write_table(pa.concat_tables(PLANTED.tables(200, 40)).select(["text"]), sink)
    data, site = sink.getvalue().to_pybytes(), SimpleNamespace(statuses=itertools.repeat(200))

    @Request.application
    def serve(request):
        if (status := next(site.statuses)) != 200:
            return Response(status=status)
        return Response(data).make_conditional(request, accept_ranges=True, complete_length=len(data))

    server = make_server("127.0.0.1", 0, serve)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    site.url = f"http://127.0.0.1:{server.server_port}/a.parquet?sig={SIGNATURE}"
    yield site
    server.shutdown()
    server.server_close()


def test_the_signature_reaches_no_id_name_or_file(site, tmp_path):
    assert anchorflow.fit(site.url, 4, tmp_path).documents()["id"][0].as_py() == "a.parquet:0"
    for file in filter(lambda path: path.is_file(), tmp_path.rglob("*")):
        assert b"SECRET" not in bytes(file.relative_to(tmp_path)) + file.read_bytes()


def test_a_busy_server_is_asked_again_at_any_point_of_a_fit(site):
    for n_served in range(12):
        site.statuses = itertools.chain([200] * n_served, [429, 503], itertools.repeat(200))
        assert len(anchorflow.fit(site.url, 4, workers=1).documents()) == 200


@pytest.mark.parametrize(("status", "kind"), [(503, RunError), (400, RunError), (403, InputError)])
def test_a_failure_is_told_by_its_status_and_without_the_signature(site, status, kind):
    site.statuses = itertools.repeat(status)
    with pytest.raises(kind, match=str(status)) as error:
        anchorflow.fit(site.url, 4)
    assert "SECRET" not in "".join(traceback.format_exception(error.value))


def test_only_a_missing_file_does_not_exist(site):
    site.statuses = itertools.repeat(404)
    assert not storage.exists(site.url)
    site.statuses = itertools.repeat(503)
    with pytest.raises(RunError, match="failed 5 times"):
        storage.exists(site.url)
