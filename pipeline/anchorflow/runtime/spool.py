"""Local copies of remote files, so that a worker fetches each once however many stages of a job read it."""

import shutil
import tempfile
import threading
import uuid
import weakref
from contextlib import suppress
from typing import IO, Any

from anchorflow.runtime.storage import Bytes

_MOST_BYTES = 2 * 2**30

_in_this_process: "weakref.WeakValueDictionary[str, Spool]" = weakref.WeakValueDictionary()


class Spool:
    """Byte strings in one temporary file. It has no name, so it goes with its last user, even if that is killed.

    Sent to another process, a spool becomes that process's own, which starts empty. A full one keeps nothing more.
    """

    def __init__(self, name: str | None = None) -> None:
        self._name, self._lock = name or uuid.uuid4().hex, threading.Lock()
        self._places: dict[str, tuple[int, int]] = {}
        self._file: IO[bytes] | None = None
        self._room = self._size = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return _spool_named, (self._name,)

    def get(self, key: str) -> bytes | None:
        with self._lock:
            if self._file is None or key not in self._places:
                return None
            start, size = self._places[key]
            self._file.seek(start)
            return self._file.read(size)

    def put(self, key: str, data: Bytes) -> None:
        # Without a usable disk the files are fetched again, which is slower and no less right.
        with self._lock, suppress(OSError):
            self._places.pop(key, None)
            file = self._file or self._open()
            if self._size + len(data) <= self._room:
                file.seek(self._size)
                if file.write(data) == len(data):
                    self._places[key] = self._size, len(data)
                    self._size += len(data)

    def _open(self) -> IO[bytes]:
        self._room = min(_MOST_BYTES, shutil.disk_usage(tempfile.gettempdir()).free // 8)
        self._file = file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file


def _spool_named(name: str) -> Spool:
    return _in_this_process.setdefault(name, Spool(name))
