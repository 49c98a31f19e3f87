"""Run task graphs on a Dask cluster, and never wait without end on one that cannot run them."""

import itertools
import platform
import time
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from typing import Any

from dask.highlevelgraph import HighLevelGraph
from dask.typing import Key
from distributed import Client, Future, KilledWorker, WorkerPlugin, wait
from distributed.client import FutureCancelledError

from anchorflow.errors import InputError, RunError
from anchorflow.runtime.backend import Graph
from anchorflow.runtime.memory import machine_bytes
from anchorflow.runtime.progress import note, show_tasks

SECONDS_BETWEEN_CHECKS = 1.0

# How many leading parts of each version must agree, for pickles and compiled kernels to mean the same everywhere.
_VERSION_PARTS = {"python": 2, "anchorflow": 3, "distributed": 3, "numpy": 2, "scipy": 2, "pyarrow": 1, "numba": 2}


@dataclass(frozen=True)
class Workers:
    client: Client
    timeout: float

    def prepare(self) -> None:
        self._await_a_worker()
        self._check_versions()
        self.client.register_plugin(_OneBlasThread())

    def compute(self, graph: Graph, keys: list[Key]) -> Sequence[Any]:
        values: Sequence[Any] = self.client.gather(self.persist(graph, keys))
        return values

    def persist(self, graph: Graph, keys: list[Key]) -> Sequence[Any]:
        # Given a plain dict, the client would hash every argument of every task to name the graph.
        layered = HighLevelGraph({"tasks": graph}, dependencies={"tasks": set()})
        futures: list[Future] = self.client.get(layered, keys, sync=False)
        try:
            self._await(futures, len(graph))
        except BaseException as error:
            # The traceback would keep the futures alive, and the workers busy with a job that has failed.
            for future in futures:
                future.release()
            if isinstance(error, InputError):
                self._await_running_tasks(graph)
            raise
        return futures

    def on_each_worker(self, function: Callable[..., Any], *arguments: Any) -> dict[str, Any]:
        replies: dict[str, Any] = self.client.run(function, *arguments, on_error="return")
        # A worker that has just died gives no answer, and will be given no task.
        living = self.client.nthreads()
        return {worker: reply for worker, reply in replies.items() if worker in living}

    def memory_limits(self) -> list[int]:
        limits = {address: worker["memory_limit"] for address, worker in self._await_a_worker().items()}
        machines = {} if all(limits.values()) else self.on_each_worker(machine_bytes)
        known = (limit or machines.get(address) for address, limit in limits.items())
        return [limit for limit in known if isinstance(limit, int)]

    def _await(self, futures: list[Future], n_tasks: int) -> None:
        """Wait for each in turn. Looking over all of them after every one would take quadratic time."""
        last_look = time.monotonic()
        for future in futures:
            while future.status != "finished":
                _raise_if_failed(future)
                if time.monotonic() - last_look >= SECONDS_BETWEEN_CHECKS:
                    for other in futures:
                        _raise_if_failed(other)
                    last_look = time.monotonic()
                try:
                    with suppress(CancelledError):
                        wait([future], timeout=SECONDS_BETWEEN_CHECKS)
                except TimeoutError:
                    self._await_a_worker()
                    show_tasks(max(0, n_tasks - self.client.run_on_scheduler(_unfinished_tasks)), n_tasks)

    def _await_running_tasks(self, graph: Graph) -> None:
        """Dask cannot stop a task that has begun, and a job clears its folder after bad input: none may write later."""
        deadline = time.monotonic() + self.timeout
        while time.monotonic() < deadline:
            time.sleep(0.1)
            assigned, running = self.client.processing(), self.client.run(_running_keys, on_error="ignore")
            if not any(key in graph for keys in (*assigned.values(), *running.values()) for key in keys):
                return

    def _await_a_worker(self) -> dict[str, dict[str, Any]]:
        """What the scheduler knows of each worker, once one of them is able to work."""
        deadline = time.monotonic() + self.timeout
        for attempt in itertools.count():
            workers: dict[str, dict[str, Any]] = self.client.scheduler_info(n_workers=-1)["workers"]
            if any(map(_is_able, workers.values())):
                return workers
            if time.monotonic() > deadline:
                break
            if attempt == 0:
                note(f"Waiting up to {self.timeout:g} s for a worker")
            time.sleep(0.1)
        if any(worker["status"] == "paused" for worker in workers.values()):
            raise RunError(f"Every worker was paused for {self.timeout:g} s for lack of memory. Give them more.")
        raise RunError(
            f"The cluster had no worker for {self.timeout:g} s. Start some, set `scale` or `adapt` in the "
            "cluster file, or raise --cluster-timeout. Finished work is kept."
        )

    def _check_versions(self) -> None:
        for package, parts in _VERSION_PARTS.items():
            # These calls need only the standard library, so they work where anchorflow is missing.
            call: tuple[Any, ...] = (platform.python_version,) if package == "python" else (metadata.version, package)
            ours = call[0](*call[1:])
            for place, theirs in {"the scheduler": self._on_scheduler(*call), **self.on_each_worker(*call)}.items():
                version = theirs if isinstance(theirs, str) else "none"
                if version.split(".")[:parts] != ours.split(".")[:parts]:
                    raise RunError(
                        f"Versions of {package} differ: {ours} here, {version} on {place}. "
                        "Install the same packages on the client, the scheduler and every worker."
                    )

    def _on_scheduler(self, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return self.client.run_on_scheduler(function, *arguments)
        except metadata.PackageNotFoundError as error:
            return error


class _OneBlasThread(WorkerPlugin):  # type: ignore[misc]
    """A plugin also reaches workers that join later. It stays, since other jobs on the cluster may rely on it."""

    name = "anchorflow-one-blas-thread"
    idempotent = True

    def setup(self, worker: object) -> None:
        from anchorflow.runtime.blas import pin_blas

        pin_blas()


def _is_able(worker: dict[str, Any]) -> bool:
    """Dask pauses a worker that is short of memory. If it has no task left to finish, it may never resume."""
    return bool(worker["status"] == "running" or worker["metrics"].get("task_counts", {}).get("executing"))


def _unfinished_tasks(dask_scheduler: Any) -> int:
    groups = dask_scheduler.task_groups.values()
    return sum(group.states[state] for group in groups for state in ("waiting", "queued", "processing", "no-worker"))


def _running_keys(dask_worker: Any) -> list[Key]:
    return [task.key for task in dask_worker.state.all_running_tasks]


def _raise_if_failed(future: Future) -> None:
    if future.status not in ("error", "cancelled"):
        return
    try:
        future.result()
    except KilledWorker as error:
        raise RunError(
            f"The task {error.task} lost its worker {error.allowed_failures + 1} times, most likely for lack of "
            "memory. Give the workers more memory or fewer threads."
        ) from None
    except FutureCancelledError as error:
        raise RunError(f"The cluster dropped the job ({error.reason}). Run it again: finished work is kept.") from None
