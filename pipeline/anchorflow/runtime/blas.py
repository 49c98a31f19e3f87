"""One BLAS thread for each task: tasks already fill the cores, and a threaded sum has no fixed order."""

from contextlib import AbstractContextManager
from functools import cache

# SciPy brings a BLAS of its own, and only libraries that are loaded can be limited.
import scipy.linalg  # noqa: F401
from threadpoolctl import ThreadpoolController


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController()


def pin_blas() -> AbstractContextManager[object]:
    """Takes effect at once. Used as a context manager, it restores the earlier limits."""
    limit: AbstractContextManager[object] = _controller().limit(limits=1, user_api="blas")
    return limit
