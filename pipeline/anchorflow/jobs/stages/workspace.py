"""What jobs do around their work: take the lock, open the cluster, and leave nothing behind after bad input."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from anchorflow.errors import InputError, OutOfRoomError
from anchorflow.jobs.stages.turn import Turn
from anchorflow.model.records import Manifest
from anchorflow.model.run import RunFolder
from anchorflow.runtime import storage
from anchorflow.runtime.cluster import open_cluster
from anchorflow.runtime.lock import LOCK_NAME, exclusive
from anchorflow.runtime.options import ClusterOptions
from anchorflow.runtime.reach import check_workers_reach


@contextmanager
def holding(url: str) -> Iterator[None]:
    """Lock an output folder. Bad input takes away the folders that this made, and a lock file that is all alone."""
    folder = storage.local_path(url)
    made = [place for place in (folder, *folder.parents) if not place.exists()] if folder else []
    try:
        with exclusive(url):
            try:
                yield
            except InputError:
                # Only while it is held: afterwards the file may be the next job's lock.
                with suppress(OSError):
                    if folder and [path.name for path in folder.iterdir()] == [LOCK_NAME]:
                        (folder / LOCK_NAME).unlink()
                raise
    except InputError:
        with suppress(OSError):
            for place in made:
                place.rmdir()
        raise


@contextmanager
def workers_for(url: str, cluster: ClusterOptions) -> Iterator[None]:
    """Open a cluster that reaches the folder. Enter this last, so that its tasks have ended before any clearing up."""
    with open_cluster(cluster):
        check_workers_reach(url)
        yield


@contextmanager
def writing_to(turn: Turn, cluster: ClusterOptions, clear_up: Callable[[], None]) -> Iterator[None]:
    """Hold an output folder that is not a run. `clear_up` removes the job's working files."""
    with holding(turn.folder), turn.taken(clear_up), workers_for(turn.folder, cluster):
        storage.remove_partial_files(turn.folder)
        yield


@contextmanager
def working_in(run: RunFolder, cluster: ClusterOptions) -> Iterator[Manifest]:
    """Hold a run, which may be a new one, and yield the manifest that the job starts from."""
    with holding(run.url), run.unless_overtaken() as manifest:
        run.remove_partial_files()
        is_new = False
        try:
            with workers_for(run.url, cluster):
                is_new = run.claim()
                yield manifest
        except OutOfRoomError:
            raise
        except InputError:
            # An object store has no lock, so there the files may be another job's too.
            if is_new and storage.local_path(run.url):
                run.unclaim()
            raise


@contextmanager
def scratch_folder(parent: str, name: str) -> Iterator[str]:
    """For files that a job needs only while it runs. Workers need not share a disk, so `parent` is one they reach."""
    url = storage.join(parent, name)
    try:
        yield url
    finally:
        if storage.exists(url):
            storage.remove([url])
