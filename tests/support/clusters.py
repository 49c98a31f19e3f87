"""Real Dask clusters for tests, on loopback only."""

from collections.abc import Iterator
from contextlib import contextmanager

from distributed import Client, LocalCluster


@contextmanager
def two_workers(**keywords) -> Iterator[Client]:
    """Two worker processes of one thread each. Tasks go there only with `cluster=client.scheduler.address`.

    Starting them takes seconds, so share them through a fixture of module scope.
    """
    settings = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "protocol": "tcp",
        "dashboard_address": "127.0.0.1:0",
        "scheduler_kwargs": {"dashboard": False},
    }
    with LocalCluster(**settings | keywords) as cluster, Client(cluster, set_as_default=False) as client:
        yield client
