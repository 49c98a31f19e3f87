"""What makes a distant store fast: many requests in flight, and copies of what has been fetched."""

import shutil
import tempfile
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from typing import IO, Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")

IN_FLIGHT = 32
"""The requests that one process sends together, for a call on many files."""
WAITING_TASKS = 16
"""The tasks that may wait for a store while others have the cores."""
MOST_COPIED_BYTES = 8 * 2**30

_SECONDS_TO_RESUME = 5.0
_REQUEST_THREAD = "anchorflow-request"
_this_thread = threading.local()
store_in_use = threading.Event()
"""Set from a job's first request. Until then, more tasks than cores would cost memory and gain nothing."""


class TaskPool(ThreadPoolExecutor):
    """Runs `cores` tasks at a time. A task that waits for a store does not count, so another starts meanwhile."""

    def __init__(self, cores: int) -> None:
        super().__init__(cores + WAITING_TASKS, thread_name_prefix="anchorflow")
        self._free, self._resuming, self._changed = cores, 0, threading.Condition()

    def submit(self, function: Callable[..., R], /, *arguments: Any, **keywords: Any) -> Future[R]:
        return super().submit(self._run, lambda: function(*arguments, **keywords))

    def release_core(self) -> None:
        with self._changed:
            self._free += 1
            self._changed.notify_all()

    def resume(self) -> None:
        """A task that has begun goes before a new one, so that few hold memory at once."""
        with self._changed:
            self._resuming += 1
            # It does not wait for ever, since it may hold a lock that the running tasks need.
            self._changed.wait_for(lambda: self._free > 0, _SECONDS_TO_RESUME)
            self._resuming -= 1
            self._free -= 1
            self._changed.notify_all()

    def _run(self, call: Callable[[], R]) -> R:
        with self._changed:
            self._changed.wait_for(lambda: self._free > self._resuming)
            self._free -= 1
        _this_thread.pool = self
        try:
            return call()
        finally:
            self.release_core()


@contextmanager
def waiting() -> Iterator[None]:
    """Lend the calling task's core for the block."""
    pool = vars(_this_thread).pop("pool", None)
    if pool:
        pool.release_core()
    try:
        yield
    finally:
        if pool:
            pool.resume()
            _this_thread.pool = pool


def at_once(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """`map` for calls that mostly wait. After a failure, none is still running when the error is raised.

    >>> at_once(abs, [-1, -2])
    [1, 2]
    """
    items = list(items)
    if len(items) < 2 or threading.current_thread().name.startswith(_REQUEST_THREAD):
        return [function(item) for item in items]
    with waiting():
        futures = [_requests.submit(function, item) for item in items]
        try:
            return [future.result() for future in futures]
        finally:
            wait([future for future in futures if not future.cancel()])


class Copies:
    """Bytes that this process has fetched or sent, in one file that has no name and so dies with the process.

    Jobs pass over their files in turn, where evicting old copies would leave no hit. So once full, it takes no more.
    """

    def __init__(self) -> None:
        self._places: dict[Hashable, range] = {}
        self._file: IO[bytes] | None = None
        self._end, self._limit = 0, MOST_COPIED_BYTES
        self._lock = threading.Lock()
        self._fetching = [threading.RLock() for _ in range(1024)]

    def has_room(self, n_bytes: int) -> bool:
        return self._end + n_bytes <= self._limit

    def get(self, key: Hashable, part: slice = slice(None)) -> bytes | None:
        with self._lock:
            if self._file is None or key not in self._places:
                return None
            place = self._places[key][part]
            self._file.seek(place.start)
            return self._file.read(len(place))

    def put(self, key: Hashable, data: bytes) -> None:
        # Without temporary space a job is slower, and no less right.
        with self._lock, suppress(OSError):
            self._places.pop(key, None)
            if self._file is None:
                self._limit = min(MOST_COPIED_BYTES, shutil.disk_usage(tempfile.gettempdir()).free // 4)
                self._file = tempfile.TemporaryFile(buffering=0, prefix="anchorflow-")  # noqa: SIM115
            self._file.seek(self._end)
            if self.has_room(len(data)) and self._file.write(data) == len(data):
                self._places[key] = range(self._end, self._end + len(data))
                self._end += len(data)

    def fetch(self, key: Hashable, read: Callable[[], bytes]) -> bytes:
        """The copy, made by `read` if there is none. Of threads that ask together, only one reads."""
        if (data := self.get(key)) is None:
            with waiting(), self._fetching[hash(key) % len(self._fetching)]:
                if (data := self.get(key)) is None:
                    self.put(key, data := read())
        return data

    def drop(self, key: Hashable) -> None:
        with self._lock:
            self._places.pop(key, None)

    def clear(self) -> None:
        with self._lock:
            if self._file:
                self._file.close()
            self._places, self._file, self._end, self._limit = {}, None, 0, MOST_COPIED_BYTES


copies = Copies()
_requests = ThreadPoolExecutor(IN_FLIGHT, thread_name_prefix=_REQUEST_THREAD)


def end_job() -> None:
    copies.clear()
    store_in_use.clear()
