"""One BLAS thread for each task: tasks already fill the cores, and a threaded sum has no fixed order."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache

# SciPy brings a BLAS of its own, and only libraries that are loaded can be limited.
import scipy.linalg  # noqa: F401
from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_holders = 0
_limits = ExitStack()


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController()


def pin_blas() -> AbstractContextManager[object]:
    """Takes effect at once, for the whole process."""
    limit: AbstractContextManager[object] = _controller().limit(limits=1, user_api="blas")
    return limit


@contextmanager
def pinned_blas() -> Iterator[None]:
    """Jobs may overlap in threads, so only the last to end restores the earlier limits."""
    global _holders
    with _lock:
        _holders += 1
        _limits.enter_context(pin_blas())
    try:
        yield
    finally:
        with _lock:
            _holders -= 1
            if not _holders:
                _limits.close()
