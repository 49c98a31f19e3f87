"""Choose where a job's tasks run."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext

import dask
from dask.system import CPU_COUNT

from anchorflow.runtime.backend import Backend, Threads, ambient_client, chosen_backend, using
from anchorflow.runtime.blas import pinned_blas
from anchorflow.runtime.options import ClusterOptions


@contextmanager
def open_cluster(options: ClusterOptions) -> Iterator[None]:
    """Run the block's tasks on the given cluster or number of threads.

    With neither option, an enclosing block's choice holds, then a Dask client that the user has open, then all cores.
    """
    with _open_backend(options) as backend, using(backend), pinned_blas():
        yield


def _open_backend(options: ClusterOptions) -> AbstractContextManager[Backend]:
    if options.workers is not None:
        return _threads(options.workers)
    if options.cluster is None and (enclosing := chosen_backend()):
        return nullcontext(enclosing)
    if options.cluster is None and ambient_client() is None:
        return _threads(CPU_COUNT)
    return _workers(options)


@contextmanager
def _threads(count: int) -> Iterator[Backend]:
    # Leaving the pool waits for running tasks, so none writes after a failed job has ended.
    with ThreadPoolExecutor(count, thread_name_prefix="anchorflow") as pool:
        yield Threads(pool)


@contextmanager
def _workers(options: ClusterOptions) -> Iterator[Backend]:
    from anchorflow.runtime.connection import connect
    from anchorflow.runtime.remote import Workers

    opened = nullcontext(ambient_client())
    with (
        # A model of many topics rightly travels in the graph, where a lost worker cannot take it along.
        dask.config.set({"distributed.admin.large-graph-warning-threshold": "500MB"}),
        opened if options.cluster is None else connect(options.cluster, options.cluster_timeout) as client,
    ):
        workers = Workers(client, options.cluster_timeout)
        workers.prepare()
        yield workers
