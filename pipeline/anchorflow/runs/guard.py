"""One writer at a time in a folder, on any store.

A job writes its own token into the folder, and checks that it is still there before each change that others can see.
On a local disk it also holds a file lock, so a second job is refused at once. An object store has no lock, and there
a killed job looks like a running one, so the later job takes over.
"""

import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from filelock import Timeout

from anchorflow.errors import InputError, RunError
from anchorflow.runtime import storage
from anchorflow.runtime.options import ClusterOptions
from anchorflow.runtime.secrets import redact

_LOCK = f".lock{storage.HOUSEKEEPING}"
_TOKEN = f".turn{storage.HOUSEKEEPING}"


@dataclass(frozen=True)
class Guard:
    folder: str
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    @contextmanager
    def held(self, clear_up: Callable[[], None] = lambda: None) -> Iterator[None]:
        """Be the folder's writer. `clear_up` runs at the end, unless the folder is another job's by then."""
        with _locked(self.folder):
            self._take()
            try:
                yield
            except (InputError, FileNotFoundError):
                # The job that took over may have removed what this one was reading.
                self.check()
                raise
            finally:
                if self.is_held():
                    clear_up()
                    storage.remove_files([storage.join(self.folder, _TOKEN)])

    @contextmanager
    def working(self, cluster: ClusterOptions, clear_up: Callable[[], None] = lambda: None) -> Iterator[None]:
        """Hold the folder, with workers that reach it. Their tasks have ended before any clearing up."""
        # Jobs that only change a name need no Dask.
        from anchorflow.runtime.cluster import open_cluster
        from anchorflow.runtime.reach import check_workers_reach

        with self.held(clear_up), open_cluster(cluster):
            check_workers_reach(self.folder)
            storage.remove_partial_files(self.folder)
            yield

    def is_held(self) -> bool:
        try:
            return storage.read_bytes(storage.join(self.folder, _TOKEN)) == self.token.encode()
        except FileNotFoundError:
            return False

    def check(self) -> None:
        if not self.is_held():
            raise self._taken_over()

    def create(self, url: str, data: bytes) -> None:
        """Write a file that must be new. If two jobs pass the check together, the store lets only one succeed."""
        self.check()
        try:
            storage.create_bytes(url, data)
        except FileExistsError:
            raise self._taken_over() from None

    def _take(self) -> None:
        try:
            storage.write_bytes(storage.join(self.folder, _TOKEN), self.token.encode())
        except OSError as error:
            raise storage.write_error(self.folder, error) from None

    def _taken_over(self) -> RunError:
        return RunError(
            f"Another job has taken over {redact(self.folder)}, so this one stopped. Run it again if need be."
        )


@contextmanager
def _locked(url: str) -> Iterator[None]:
    """Hold a local folder's lock, which dies with the process. After bad input, a folder made for it goes again."""
    folder = storage.local_path(url)
    if folder is None:
        yield
        return
    made = [place for place in (folder, *folder.parents) if not place.exists()]
    lock = storage.file_lock(folder / _LOCK)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire(blocking=False)
    except Timeout:
        raise RunError(f"Another job is working in {url}. Wait for it to end, or choose another folder.") from None
    except OSError as error:
        raise storage.write_error(url, error) from None
    try:
        yield
    except InputError:
        _remove_if_unused(folder, made)
        raise
    finally:
        lock.release()


def _remove_if_unused(folder: Path, made: list[Path]) -> None:
    """Call this while the lock is held, because afterwards its file may be the next job's lock."""
    with suppress(OSError):
        if [path.name for path in folder.iterdir()] == [_LOCK]:
            (folder / _LOCK).unlink()
        for place in made:
            place.rmdir()
