"""Whether a job's processes share a folder."""

from anchorflow.errors import InputError
from anchorflow.runtime import storage
from anchorflow.runtime.cluster import current_scheduler
from anchorflow.runtime.secrets import redact


def write_first(url: str, data: bytes) -> None:
    """A job's first write to a folder. If it fails, the folder was a bad choice."""
    try:
        storage.write_bytes(url, data)
    except OSError as error:
        folder = url.rpartition("/")[0]
        raise InputError(redact(f"Cannot write to {folder} ({error}). Check the path and its permissions.")) from None


def check_workers_reach(url: str) -> None:
    """Fail early unless this process can write to a folder and every worker sees what it wrote."""
    probe = storage.join(storage.absolute(url), storage.partial_name())
    write_first(probe, b"probe")
    try:
        replies = current_scheduler().on_each_worker(storage.read_bytes, probe)
    finally:
        storage.remove([probe])
    for worker, reply in replies.items():
        if isinstance(reply, Exception):
            raise InputError(
                redact(f"Worker {worker} cannot reach {url} ({type(reply).__name__}). ")
                + "Use an object store or a disk that every worker mounts, and give the workers its credentials."
            )
