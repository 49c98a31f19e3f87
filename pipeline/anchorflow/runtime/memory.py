"""How much memory there is, and an early refusal of plans that need more."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil
from dask.utils import format_bytes

from anchorflow.errors import OutOfRoomError, RunError
from anchorflow.runtime.cluster import current_scheduler, enclosing_worker

_CGROUPS = Path("/sys/fs/cgroup")
_OWN_CGROUPS = Path("/proc/self/cgroup")


def worker_bytes() -> int:
    """The memory of the smallest worker; in a task, that of its own. The embedded run has the whole machine."""
    return min(_limits())


def cluster_bytes() -> int:
    return sum(_limits())


def machine_bytes() -> int:
    """This machine's memory, or less under a container, a batch system or `ulimit -m`.

    `distributed` has a function for this, which is slow to import and sees only the root cgroup.
    """
    limits = [psutil.virtual_memory().total]
    for file in _cgroup_limits():
        with suppress(OSError, ValueError):
            limits.append(int(file.read_text()))
    if sys.platform != "win32":
        import resource

        limits.append(resource.getrlimit(resource.RLIMIT_RSS)[0])
    return int(min(limit for limit in limits if limit > 0))


def require(what: str, needed_bytes: float, allowed_bytes: float, fix: str) -> None:
    if needed_bytes > allowed_bytes:
        raise OutOfRoomError(f"{_shortage(what, needed_bytes, allowed_bytes)} {fix}")


def require_of_cluster(what: str, needed_bytes: float, fix: str) -> None:
    """Workers that were asked for count, though they have not come. More may join, so the job is worth a retry."""
    scheduler, limits = current_scheduler(), _limits()
    allowed = max(sum(limits), min(limits) * scheduler.planned_workers)
    if needed_bytes > allowed and scheduler.memory_limits():
        raise RunError(f"{_shortage(what, needed_bytes, allowed)} Run the job again with more workers. Or: {fix}")
    require(what, needed_bytes, allowed, fix)


def _shortage(what: str, needed: float, allowed: float) -> str:
    return f"{what} needs about {format_bytes(int(needed))} of memory, and {format_bytes(int(allowed))} is available."


def _cgroup_limits() -> Iterator[Path]:
    """The files that may limit this process's cgroup or one above it, in versions 1 and 2."""
    lines = _OWN_CGROUPS.read_text().splitlines() if _OWN_CGROUPS.exists() else []
    for _, controllers, path in (line.split(":", 2) for line in lines):
        own = PurePosixPath(path.lstrip("/"))
        for group in own, *own.parents:
            if not controllers:
                yield from (_CGROUPS / group / name for name in ("memory.max", "memory.high"))
            elif "memory" in controllers.split(","):
                yield _CGROUPS / "memory" / group / "memory.limit_in_bytes"


def _limits() -> list[int]:
    if worker := enclosing_worker():
        return [worker.memory_manager.memory_limit or machine_bytes()]
    scheduler = current_scheduler()
    limits = scheduler.memory_limits()
    machines = {} if all(limits.values()) else scheduler.on_each_worker(machine_bytes)
    known = (limit or machines.get(address) for address, limit in limits.items())
    return [limit for limit in known if isinstance(limit, int)] or [machine_bytes()]
