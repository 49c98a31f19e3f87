"""What runs a task graph: threads in this process, or a cluster's workers (see `remote`)."""

import sys
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from contextlib import AbstractContextManager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import dask.threaded
from dask.task_spec import DataNode
from dask.typing import Key

from anchorflow.runtime.context import setting
from anchorflow.runtime.options import ClusterOptions
from anchorflow.runtime.progress import show_tasks

Graph: TypeAlias = dict[Key, Any]


class Backend(Protocol):
    def compute(self, graph: Graph, keys: list[Key]) -> Sequence[Any]:
        """The values of the keys."""

    def persist(self, graph: Graph, keys: list[Key]) -> Sequence[Any]:
        """For each key, a graph entry that stands for its finished value."""

    def on_each_worker(self, function: Callable[..., Any], *arguments: Any) -> dict[str, Any]:
        """The result or the exception of a call in each other process that runs tasks, by address."""

    def memory_limits(self) -> list[int]:
        """The bytes that each other process that runs tasks may use."""


@dataclass(frozen=True)
class Threads:
    """Dask's threaded scheduler: no port, no copies, nothing to start."""

    pool: Executor | None = None

    def compute(self, graph: Graph, keys: list[Key]) -> Sequence[Any]:
        # Dask's callbacks are (start, start_state, pretask, posttask, finish).
        callbacks = [(None, None, None, _show_progress, None)]
        values: Sequence[Any] = dask.threaded.get(graph, keys, pool=self.pool, callbacks=callbacks)
        return values

    def persist(self, graph: Graph, keys: list[Key]) -> Sequence[Any]:
        return [DataNode(key, value) for key, value in zip(keys, self.compute(graph, keys), strict=True)]

    def on_each_worker(self, function: Callable[..., Any], *arguments: Any) -> dict[str, Any]:
        return {}

    def memory_limits(self) -> list[int]:
        return []


_chosen: ContextVar[Backend | None] = ContextVar("backend", default=None)


def using(backend: Backend) -> AbstractContextManager[None]:
    return setting(_chosen, backend)


def chosen_backend() -> Backend | None:
    """The backend of the enclosing `open_cluster`, if there is one."""
    return _chosen.get()


def current_backend() -> Backend:
    if backend := chosen_backend():
        return backend
    if client := ambient_client():
        from anchorflow.runtime.remote import Workers

        return Workers(client, ClusterOptions().cluster_timeout)
    return Threads()


def ambient_client() -> Any:
    """The `distributed.Client` that the user has opened, or None. Without one, `distributed` is never imported."""
    # A task that waited for other tasks could leave no thread free to run them.
    if "distributed" in sys.modules and enclosing_worker() is None:
        import distributed

        with suppress(ValueError):
            return distributed.default_client()
    return None


def enclosing_worker() -> Any:
    """The `distributed.Worker` whose task is calling, or None."""
    if "distributed" in sys.modules:
        import distributed

        with suppress(ValueError):
            return distributed.get_worker()
    return None


def _show_progress(key: Key, value: object, graph: Graph, state: dict[str, Any], thread: int) -> None:
    done = len(state["finished"])
    show_tasks(done, done + len(state["running"]) + len(state["ready"]) + len(state["waiting"]))
