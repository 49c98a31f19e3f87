"""Other projects' servers, started on loopback. They are slow, so `make clouds` runs these and CI does not."""

import os
import socket
import time
from contextlib import contextmanager, suppress

import psutil
import pytest


@pytest.fixture(scope="session")
def free_port():
    def find() -> int:
        with socket.create_server(("127.0.0.1", 0)) as server:
            return server.getsockname()[1]

    return find


@pytest.fixture(scope="session")
def serving(tmp_path_factory):
    @contextmanager
    def serve(command, port, **variables):
        folder = tmp_path_factory.mktemp("server")
        with (
            (folder / "log").open("w") as log,
            psutil.Popen(command, cwd=folder, env=os.environ | variables, stdout=log, stderr=log) as process,
        ):
            try:
                deadline = time.monotonic() + 120
                while not _is_open(port):
                    assert process.poll() is None, (folder / "log").read_text()
                    assert time.monotonic() < deadline
                    time.sleep(0.2)
                yield process
            finally:
                with suppress(psutil.NoSuchProcess):
                    for each in [*process.children(recursive=True), process]:
                        with suppress(psutil.NoSuchProcess):
                            each.kill()

    return serve


def _is_open(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
