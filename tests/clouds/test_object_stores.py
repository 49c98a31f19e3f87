"""Jobs on Google Cloud Storage and Azure Blob Storage, through their real clients and an emulator of each."""

import base64
import os
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.request import urlopen

import fsspec
import pytest

from anchorflow.errors import RefusedError, RunError
from anchorflow.runtime import storage
from tests.support.nights import FIRST_DAYS, Lake, unbroken_results

# With this on, gcsfs also asks Google's control service what kind each bucket is, whatever the endpoint.
os.environ["GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT"] = "false"
KEY = base64.b64encode(b"dummy").decode()


def gcs_settings(port):
    return {"token": "anon", "project": "test", "endpoint_url": f"http://127.0.0.1:{port}"}


def azure_settings(port, key=KEY):
    place = f"DefaultEndpointsProtocol=http;BlobEndpoint=http://127.0.0.1:{port}/test"
    return {"connection_string": f"{place};AccountName=test;AccountKey={key}"}


@pytest.fixture
def gcs(serving, free_port, monkeypatch):
    port = free_port()
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", f"http://127.0.0.1:{port}")
    monkeypatch.setitem(fsspec.config.conf, "gs", gcs_settings(port))
    start = f"-m gcp_storage_emulator start --in-memory --host 127.0.0.1 --port {port} --default-bucket lake"
    with serving([sys.executable, *start.split()], port):
        yield "gs://lake", port


@pytest.fixture
def azure(serving, free_port, monkeypatch):
    port = free_port()
    monkeypatch.setitem(fsspec.config.conf, "abfs", azure_settings(port))
    flags = f"--blobHost 127.0.0.1 --blobPort {port} --disableTelemetry --inMemoryPersistence --skipApiVersionCheck"
    with serving(["azurite-blob", *flags.split()], port, AZURITE_ACCOUNTS=f"test:{KEY}"):
        storage.on_store("az://lake", lambda store, path: store.mkdir(path))
        yield "az://lake", port


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    return unbroken_results(tmp_path_factory.mktemp("local"))


@pytest.mark.parametrize("store", ["gcs", "azure"])
def test_fit_transform_and_update_give_what_they_give_on_a_disk(store, request, expected):
    lake = Lake(request.getfixturevalue(store)[0]).prepare("fit")
    lake.do("fit")
    assert lake.result("fit") == expected["fit"]
    lake.add_days(FIRST_DAYS)
    lake.do("transform")
    assert lake.result("transform") == expected["transform"]
    lake.do("update")
    assert lake.result("update") == expected["update"]


def test_on_azure_only_one_creation_succeeds(azure):
    storage.create_bytes("az://lake/manifest", b"first")
    with pytest.raises(FileExistsError):
        storage.create_bytes("az://lake/manifest", b"second")


def test_a_wrong_azure_key_is_one_clear_error(azure, monkeypatch, tmp_path):
    lake = Lake(azure[0]).add_days(0)
    monkeypatch.setitem(fsspec.config.conf, "abfs", azure_settings(azure[1], base64.b64encode(b"wrong").decode()))
    with pytest.raises(RefusedError, match="refused access to az://lake/corpus"):
        lake.do("fit", out=str(tmp_path))


@pytest.mark.parametrize(("status", "kind"), [(403, RefusedError), (503, RunError)])
def test_a_shard_that_gcs_will_not_send_is_not_skipped(gcs, monkeypatch, tmp_path, status, kind):
    class Relay(BaseHTTPRequestHandler):
        def do_GET(self):
            is_withheld = "day=1" in self.path and "alt=media" in self.path
            try:
                with urlopen(f"http://127.0.0.1:{gcs[1]}{self.path}") as reply:
                    code, body = (status, b"{}") if is_withheld else (reply.status, reply.read())
            except OSError as error:
                code, body = error.code, b"{}"
            self.send_response(code)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(body)

    lake = Lake(gcs[0]).add_days(0, 1)
    with ThreadingHTTPServer(("127.0.0.1", 0), Relay) as relay:
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        monkeypatch.setitem(fsspec.config.conf, "gs", gcs_settings(relay.server_port))
        with pytest.raises(RunError, match="gs://lake/corpus/day=1") as raised:
            lake.do("fit", out=str(tmp_path), skip_bad_shards=True)
        relay.shutdown()
    assert raised.type is kind
