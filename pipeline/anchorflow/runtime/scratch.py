"""Temporary files and folders, which may hold a corpus and so must not outlive a killed job for long."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from anchorflow.runtime.storage import file_lock

_PREFIX = "anchorflow-"


@contextmanager
def scratch_file() -> Iterator[tuple[IO[bytes], str]]:
    """A file for a library that wants a path. It is in no folder, so not even a killed job leaves it behind."""
    with tempfile.TemporaryFile(prefix=_PREFIX) as file:
        yield file, file.name if isinstance(file.name, str) else f"/dev/fd/{file.name}"


@contextmanager
def temporary_folder() -> Iterator[str]:
    """Its process holds a lock on it, so the next call can tell the folders of killed jobs and remove them."""
    for content in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/locked-content"):
        # A living job's folder times out, and another user's is refused.
        with suppress(OSError), file_lock(content.parent / "lock").acquire(timeout=0):
            shutil.rmtree(content.parent)
    with (
        tempfile.TemporaryDirectory(prefix=_PREFIX, ignore_cleanup_errors=True) as folder,
        file_lock(Path(folder, "lock")),
    ):
        (content := Path(folder, "locked-content")).mkdir()
        yield str(content)
