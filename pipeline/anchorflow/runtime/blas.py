"""One BLAS thread for each task: tasks already fill the cores, and a threaded sum has no fixed order."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

# SciPy brings a BLAS of its own, and only libraries that are loaded can be limited.
import scipy.linalg  # noqa: F401
from threadpoolctl import ThreadpoolController


class _Pin:
    """The limit belongs to the whole process, so jobs that overlap in threads share it."""

    def __init__(self) -> None:
        self._lock, self._holders, self._limit = threading.Lock(), 0, ExitStack()

    def take(self) -> None:
        with self._lock:
            if not self._holders:
                self._limit.enter_context(_controller().limit(limits=1, user_api="blas"))
            self._holders += 1

    def release(self) -> None:
        with self._lock:
            self._holders -= 1
            if not self._holders:
                self._limit.close()


_pin = _Pin()


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController()


def pin_blas() -> None:
    """For the rest of this process's life."""
    _pin.take()


@contextmanager
def pinned_blas() -> Iterator[None]:
    """The last block to end restores the earlier limits."""
    _pin.take()
    try:
        yield
    finally:
        _pin.release()
