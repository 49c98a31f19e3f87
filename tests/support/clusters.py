"""Real Dask clusters for tests, on loopback only."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
from distributed import Client, LocalCluster

LOOPBACK_ONLY = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]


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


@contextmanager
def separate_processes(folder: Path) -> Iterator[Client]:
    """`dask scheduler` and two `dask worker` commands, each with a working and a temporary folder of its own."""
    address_file = str(folder / "scheduler.json")
    commands = {
        "scheduler": ["scheduler", "--port", "0"],
        "worker-1": ["worker", "--nthreads", "1"],
        "worker-2": ["worker", "--nthreads", "1"],
    }
    with ExitStack() as stack:
        for name, command in commands.items():
            stack.enter_context(_dask_command(folder / name, *command, "--scheduler-file", address_file))
        client = stack.enter_context(Client(scheduler_file=address_file, set_as_default=False, timeout=120))
        client.wait_for_workers(2, timeout=120)
        yield client


def listening_hosts() -> set[str]:
    """Where this process and its children accept connections."""
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    sockets = [socket for process in processes for socket in process.net_connections("inet")]
    return {socket.laddr.ip for socket in sockets if socket.status == psutil.CONN_LISTEN}


@contextmanager
def _dask_command(home: Path, *arguments: str) -> Iterator[None]:
    home.mkdir()
    command = [sys.executable, "-m", "dask", *arguments, *LOOPBACK_ONLY]
    environment = {**os.environ, "TMPDIR": str(home)}
    with (home / "log").open("w") as log, psutil.Popen(command, cwd=home, env=environment, stderr=log) as process:
        try:
            yield
        finally:
            for each in [process, *process.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    each.kill()
