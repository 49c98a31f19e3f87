"""One job at a time in a folder."""

from collections.abc import Iterator
from contextlib import contextmanager

from filelock import Timeout

from anchorflow.errors import InputError, RunError
from anchorflow.runtime.storage import HOUSEKEEPING, file_lock, local_path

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
    lock = file_lock(folder / LOCK_NAME)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire(blocking=False)
    except Timeout:
        raise RunError(f"Another job is working in {url}. Wait for it to end, or choose another folder.") from None
    except OSError as error:
        fix = "Choose a folder that can be written, on a file system with locks."
        raise InputError(f"Cannot write to {url} ({error.strerror}). {fix}") from None
    try:
        yield
    finally:
        lock.release()
