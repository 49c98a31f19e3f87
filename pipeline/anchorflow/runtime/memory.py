"""How much memory there is, and an early refusal of plans that need more."""

from contextlib import suppress
from pathlib import Path

import psutil
from dask.utils import format_bytes

from anchorflow.errors import OutOfRoomError
from anchorflow.runtime.cluster import current_scheduler, enclosing_worker

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def worker_bytes() -> int:
    """The memory of the smallest worker; in a task, that of its own. The embedded run has the whole machine."""
    return min(_limits())


def cluster_bytes() -> int:
    return sum(_limits())


def machine_bytes() -> int:
    """This machine's memory, or its container's limit if that is lower."""
    limits = [psutil.virtual_memory().total]
    for file in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(file).read_text()))
    return int(min(limits))


def require(what: str, needed_bytes: float, allowed_bytes: float, fix: str) -> None:
    if needed_bytes > allowed_bytes:
        needed, allowed = format_bytes(int(needed_bytes)), format_bytes(int(allowed_bytes))
        raise OutOfRoomError(f"{what} needs about {needed} of memory, and {allowed} is available. {fix}")


def _limits() -> list[int]:
    if worker := enclosing_worker():
        return [worker.memory_manager.memory_limit or machine_bytes()]
    scheduler = current_scheduler()
    limits = scheduler.memory_limits()
    machines = {} if all(limits.values()) else scheduler.on_each_worker(machine_bytes)
    known = (limit or machines.get(address) for address, limit in limits.items())
    return [limit for limit in known if isinstance(limit, int)] or [machine_bytes()]
