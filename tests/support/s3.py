"""An S3 server on loopback (moto's), with a hook for watching and breaking its requests."""

import io
import logging
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest
import s3fs
from moto.server import create_backend_app
from werkzeug.serving import make_server
from werkzeug.wrappers import Request, Response

from anchorflow.runtime import storage

SECRET_KEY = "dummy-secret-that-must-not-be-shown"

Serve = Callable[[], Response]
Hook = Callable[[Request, Serve], Response]


class S3:
    """While `hook` is set it answers each request; calling its second argument lets moto carry the request out."""

    def __init__(self) -> None:
        self.hook: Hook | None = None
        self._moto = create_backend_app("s3")
        self._one_at_a_time = threading.Lock()

    def __call__(self, environ, start_response):
        request = Request(environ)
        environ["wsgi.input"] = io.BytesIO(request.get_data())

        def serve() -> Response:
            # moto checks a write's condition and then writes; S3 does both in one step.
            with self._one_at_a_time:
                return Response.from_app(self._moto, environ, buffered=True)

        hook = self.hook
        return (hook(request, serve) if hook else serve())(environ, start_response)

    @contextmanager
    def hooked(self, hook: Hook) -> Iterator[None]:
        self.hook = hook
        try:
            yield
        finally:
            self.hook = None

    def bucket(self) -> str:
        """The URL of a new, empty bucket."""
        url = f"s3://bucket-{uuid.uuid4().hex[:12]}"
        store, name = storage.filesystem(url)
        store.mkdir(name)
        return url


class Traffic:
    """A hook that answers each request late, and records it. A listing has the method LIST."""

    def __init__(self, delay: float = 0.0) -> None:
        self.requests: list[tuple[str, str]] = []
        self.most_at_once = 0
        self._delay, self._open, self._lock = delay, 0, threading.Lock()

    def __call__(self, request: Request, serve: Serve) -> Response:
        prefix = request.args.get("prefix")
        key = request.path[1:].partition("/")[2]
        with self._lock:
            self.requests.append((request.method, key) if prefix is None else ("LIST", prefix))
            self._open += 1
            self.most_at_once = max(self.most_at_once, self._open)
        time.sleep(self._delay)
        try:
            return serve()
        finally:
            with self._lock:
                self._open -= 1


def failure(status: int = 500, code: str = "InternalError") -> Response:
    return Response(f"<Error><Code>{code}</Code><Message>{code}</Message></Error>", status)


def upload(folder: Path, url: str) -> None:
    for file in folder.rglob("*.parquet"):
        storage.write_bytes(storage.join(url, file.relative_to(folder).as_posix()), file.read_bytes())


@contextmanager
def s3_server() -> Iterator[S3]:
    """Inside the block, `s3://` means this server, here and in every process that is started."""
    s3 = S3()
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, s3, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    environment = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.server_port}",
        "AWS_ENDPOINT_URL_S3": f"http://127.0.0.1:{server.server_port}",
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        # botocore's own retries would hide the ones under test.
        "AWS_MAX_ATTEMPTS": "1",
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, value in environment.items():
            patch.setenv(name, value)
        s3fs.S3FileSystem.clear_instance_cache()
        try:
            yield s3
        finally:
            server.shutdown()
            server.server_close()
            s3fs.S3FileSystem.clear_instance_cache()
