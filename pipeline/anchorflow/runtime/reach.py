"""Whether a job's processes share a folder."""

from anchorflow.errors import InputError
from anchorflow.runtime import storage
from anchorflow.runtime.cluster import current_scheduler
from anchorflow.runtime.secrets import redact


def check_workers_reach(url: str) -> None:
    """Fail early unless this process can write to a folder and every worker sees what it wrote."""
    probe = storage.join(storage.absolute(url), storage.partial_name())
    try:
        storage.write_bytes(probe, b"probe")
    except OSError as error:
        raise storage.write_error(url, error) from None
    try:
        replies = current_scheduler().on_each_worker(storage.read_bytes, probe)
    finally:
        storage.remove_files([probe])
    for worker, reply in replies.items():
        if isinstance(reply, Exception):
            raise InputError(
                redact(f"Worker {worker} cannot reach {url} ({type(reply).__name__}). ")
                + "Use an object store or a disk that every worker mounts, and give the workers its credentials."
            )
