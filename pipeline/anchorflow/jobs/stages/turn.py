"""Whose turn it is to write to an output folder.

An object store has no lock, and there a killed job looks like a running one. So the latest job takes over.
"""

import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from anchorflow.errors import InputError, RunError
from anchorflow.runtime import storage
from anchorflow.runtime.reach import write_first
from anchorflow.runtime.secrets import redact


@dataclass(frozen=True)
class Turn:
    folder: str
    job: str = field(default_factory=lambda: uuid.uuid4().hex)

    @contextmanager
    def taken(self, clear_up: Callable[[], None]) -> Iterator[None]:
        """`clear_up` runs at the end, unless the folder is another job's by then."""
        write_first(self._url, self.job.encode())
        try:
            yield
        except (InputError, FileNotFoundError):
            # The job that took over may have removed what this one was reading.
            self.check()
            raise
        finally:
            if self._is_ours():
                clear_up()
                storage.remove([self._url])

    def check(self) -> None:
        """Comes just before every change that readers or later jobs would see."""
        if not self._is_ours():
            raise RunError(
                f"Another job has taken over {redact(self.folder)}, so this one stopped. That job finishes the work."
            )

    @property
    def _url(self) -> str:
        return storage.join(self.folder, f".turn{storage.HOUSEKEEPING}")

    def _is_ours(self) -> bool:
        try:
            return storage.read_bytes(self._url) == self.job.encode()
        except FileNotFoundError:
            return False
