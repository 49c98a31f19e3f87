"""How much memory there is, and an early refusal of plans that need more."""

from dask.utils import format_bytes

from anchorflow.errors import RetryableInputError
from anchorflow.runtime.backend import current_backend


def worker_bytes() -> int:
    """The memory of the smallest worker. The embedded run is one worker with the whole machine."""
    return min(current_backend().memory_limits())


def cluster_bytes() -> int:
    return sum(current_backend().memory_limits())


def require(what: str, needed_bytes: float, allowed_bytes: float, fix: str) -> None:
    if needed_bytes > allowed_bytes:
        needed, allowed = format_bytes(int(needed_bytes)), format_bytes(int(allowed_bytes))
        raise RetryableInputError(f"{what} needs about {needed} of memory, and {allowed} is available. {fix}")
