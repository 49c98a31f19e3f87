"""A folder for files that a job needs only while it runs."""

from collections.abc import Iterator
from contextlib import contextmanager

from anchorflow.runtime import storage


@contextmanager
def scratch_folder(parent: str, name: str) -> Iterator[str]:
    """It lies in a folder that the workers reach, since they need not share a disk. Writing to it creates it."""
    url = storage.join(parent, name)
    try:
        yield url
    finally:
        if storage.exists(url):
            storage.remove([url])
