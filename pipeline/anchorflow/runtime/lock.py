"""One job at a time in a folder."""

from collections.abc import Iterator
from contextlib import contextmanager

from filelock import FileLock, Timeout

from anchorflow.errors import InputError, RunError
from anchorflow.runtime.storage import HOUSEKEEPING, PARTIAL, local_path

LOCK_NAME = f".lock{HOUSEKEEPING}"


@contextmanager
def exclusive(url: str) -> Iterator[None]:
    """Hold a local folder's lock, which the system frees if the process dies.

    Object stores have no such lock. There, racing jobs are settled when they publish, by `create_bytes`.
    """
    folder = local_path(url)
    if folder is None:
        yield
        return
    lock = FileLock(folder / LOCK_NAME, blocking=False)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise RunError(f"Another job is working in {url}. Wait for it to end, or choose another folder.") from None
    except OSError as error:
        raise InputError(f"Cannot write to {url} ({error.strerror}). Choose a folder that can be written.") from None
    try:
        for left_by_a_killed_job in folder.rglob(f".*{PARTIAL}"):
            left_by_a_killed_job.unlink(missing_ok=True)
        yield
    finally:
        lock.release()
