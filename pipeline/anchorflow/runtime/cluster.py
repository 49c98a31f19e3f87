"""The one place that chooses where a job's tasks run: threads in this process, or a cluster's workers."""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from typing import Any, Protocol

import dask
import dask.local
import dask.threaded
from dask.system import CPU_COUNT
from dask.task_spec import DataNode
from threadpoolctl import ThreadpoolController

from anchorflow.runtime.options import ClusterOptions
from anchorflow.runtime.progress import setting, show_tasks, silenced
from anchorflow.runtime.transfers import TaskPool, end_job, store_in_use


class Scheduler(Protocol):
    @property
    def planned_workers(self) -> float:
        """How many workers the job has asked for or may grow to; 0 if it has no say."""

    def get(self, graph: Any, keys: list[Any], **options: Any) -> Any:
        """The values of the keys. This is what Dask calls a scheduler."""

    def hold(self, graph: Any, keys: list[Any]) -> Any:
        """For each key, a graph entry that stands for its finished value."""

    def on_each_worker(self, function: Callable[..., Any], *arguments: Any) -> dict[str, Any]:
        """The result or the exception of a call in each other process that runs tasks, by address."""

    def memory_limits(self) -> dict[str, int | None]:
        """The bytes that each other process that runs tasks was given, by address."""


@dataclass(frozen=True)
class Threads:
    """Dask's threaded scheduler, which opens no port and copies nothing."""

    pool: Executor | None = None
    pool_for_stores: Executor | None = None
    planned_workers = 0

    def get(self, graph: Any, keys: list[Any], **_: Any) -> Any:
        pool = self.pool_for_stores if store_in_use.is_set() else self.pool
        # Dask's callbacks are (start, start_state, pretask, posttask, finish).
        return dask.threaded.get(graph, keys, pool=pool, callbacks=[(None, None, None, _show_progress, None)])

    def hold(self, graph: Any, keys: list[Any]) -> Any:
        # Dask would search a bare list or tuple for tasks each time that it is used.
        return [DataNode(key, value) for key, value in zip(keys, self.get(graph, keys), strict=True)]

    def on_each_worker(self, function: Callable[..., Any], *arguments: Any) -> dict[str, Any]:
        return {}

    def memory_limits(self) -> dict[str, int | None]:
        return {}


class ProcessSetting:
    """A setting of the whole process. Jobs may overlap in threads, so only the last to end puts it back."""

    def __init__(self, apply: Callable[[], AbstractContextManager[object]]) -> None:
        self._apply, self._lock, self._holders, self._applied = apply, threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            self._applied.enter_context(self._apply())
            self._holders += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._holders -= 1
            if not self._holders:
                self._applied.close()


@cache
def _thread_pools() -> ThreadpoolController:
    # SciPy brings an OpenBLAS of its own. Unless it is set to start with one thread, it must be loaded to be limited.
    if os.environ.get("OPENBLAS_NUM_THREADS") != "1":
        import scipy.linalg  # noqa: F401

    return ThreadpoolController()


_chosen: ContextVar[Scheduler | None] = ContextVar("scheduler", default=None)
# Tasks already fill the cores, and a threaded sum has no fixed order.
one_blas_thread = ProcessSetting(lambda: _thread_pools().limit(limits=1, user_api="blas"))
_plain_compute_follows = ProcessSetting(lambda: dask.config.set(scheduler=_get))


@contextmanager
def open_cluster(options: ClusterOptions) -> Iterator[None]:
    """Run the block's tasks, and any plain `.compute()` in it, on the given cluster or number of threads.

    With neither option, an enclosing block's choice holds, then a Dask client that the user has open, then all cores.
    """
    opened: AbstractContextManager[Scheduler]
    if options.cluster is None and options.workers is None and (enclosing := _chosen.get()):
        opened = nullcontext(enclosing)
    elif options.cluster is None and (options.workers or _ambient_client() is None):
        opened = _threads(options.workers or CPU_COUNT)
    else:
        opened = _workers(options)
    with opened as scheduler, setting(_chosen, scheduler), one_blas_thread:
        yield


@contextmanager
def in_this_thread() -> Iterator[None]:
    """Run the block's tasks one by one and without a word, as a task must that has a graph of its own."""
    here = dask.local.synchronous_executor
    with setting(_chosen, Threads(here, here)), silenced():
        yield


def current_scheduler() -> Scheduler:
    if scheduler := _chosen.get():
        return scheduler
    if client := _ambient_client():
        from anchorflow.runtime.remote import Workers

        return Workers(client, ClusterOptions().cluster_timeout)
    return Threads()


def enclosing_worker() -> Any:
    """The `distributed.Worker` whose task is calling, or None."""
    if distributed := sys.modules.get("distributed"):
        with suppress(ValueError):
            return distributed.get_worker()
    return None


def _ambient_client() -> Any:
    """The `distributed.Client` that the user has opened, or None. Without one, `distributed` is never imported."""
    # A task that waited for other tasks could leave no thread free to run them.
    if (distributed := sys.modules.get("distributed")) and enclosing_worker() is None:
        with suppress(ValueError):
            return distributed.default_client()
    return None


@contextmanager
def _threads(count: int) -> Iterator[Scheduler]:
    # Leaving the pool waits for running tasks, so none writes after a failed job has ended.
    try:
        with _plain_compute_follows, ThreadPoolExecutor(count, "anchorflow") as pool, TaskPool(count) as for_stores:
            yield Threads(pool, for_stores)
    finally:
        end_job()


@contextmanager
def _workers(options: ClusterOptions) -> Iterator[Scheduler]:
    """Dask makes a new client its default, so a plain `.compute()` goes there by itself."""
    from anchorflow.runtime.remote import Workers, connect, read_cluster

    opened = nullcontext(_ambient_client())
    with (
        # A model of many topics rightly travels in the graph, where a lost worker cannot take it along.
        dask.config.set({"distributed.admin.large-graph-warning-threshold": "500MB"}),
        opened if options.cluster is None else connect(options.cluster, options.cluster_timeout) as client,
    ):
        planned = read_cluster(options.cluster).planned_workers if options.cluster else 0
        workers = Workers(client, options.cluster_timeout, planned)
        workers.prepare()
        try:
            yield workers
        finally:
            end_job()
            # The workers may outlive the job, and the cluster may be gone.
            with suppress(Exception):
                if client.status == "running":
                    client.run(end_job, on_error="ignore")


def _get(graph: Any, keys: list[Any], **_: Any) -> Any:
    """Dask's settings hold for all threads, so this looks up the choice of the job that is calling."""
    return current_scheduler().get(graph, keys)


def _show_progress(key: object, value: object, graph: object, state: dict[str, Any], thread: int) -> None:
    done = len(state["finished"])
    show_tasks(done, done + len(state["running"]) + len(state["ready"]) + len(state["waiting"]))
