"""Start or join a Dask cluster, run graphs there, and never wait without end on one that cannot run them."""

import asyncio
import atexit
import gc
import getpass
import importlib
import itertools
import math
import os
import platform
import signal
import sys
import threading
import time
import uuid
from collections.abc import Callable, Container, Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from importlib import metadata
from typing import Any

import dask
import yaml
from dask.core import flatten
from dask.typing import Key
from distributed import Client, Future, KilledWorker, LocalCluster, WorkerPlugin, wait
from distributed.client import FutureCancelledError
from distributed.diagnostics.progressbar import ProgressBar
from pydantic import Field, ValidationError
from threadpoolctl import threadpool_limits

from anchorflow.errors import InputError, RunError
from anchorflow.options import Options
from anchorflow.runtime.progress import note, show_tasks
from anchorflow.runtime.secrets import redact
from anchorflow.runtime.storage import read_bytes

SECONDS_BETWEEN_CHECKS = 1.0
# Counting tasks costs the scheduler some work, which a short graph is spared.
_CHECKS_BEFORE_COUNTING = 3

# How many leading parts of each version must agree, for pickles and compiled kernels to mean the same everywhere.
_VERSION_PARTS = {"python": 2, "anchorflow": 3, "distributed": 3, "numpy": 2, "scipy": 2, "pyarrow": 1, "numba": 2}
_SCHEMES = ("tcp://", "tls://", "ws://", "wss://", "ucx://", "ucxx://")
_LOOPBACK = "127.0.0.1"
_KUBERNETES_KEYS = ("image", "env", "resources", "worker_command", "scheduler_service_type", "idle_timeout")
_CONNECTION_FIX = "Check that it is running and can be reached, or raise --cluster-timeout."
_GATEWAY_FIX = (
    "See the Gateway's log. With distributed 2026.6 or later, its administrator must set "
    "ClusterConfig.scheduler_cmd to ['dask', 'scheduler'] and worker_cmd to ['dask', 'worker']."
)


class ClusterFile(Options):
    """Names a class to import and call, so it must be trusted like code."""

    version: int = 1  # dask-ctl's files have this key.
    module: str
    class_name: str = Field(alias="class")
    args: list[Any] = Field(default_factory=list)
    kwargs: dict[str, Any] = Field(default_factory=dict)
    scale: int | None = Field(default=None, ge=1)
    adapt: dict[str, Any] | None = None
    config: dict[str, Any] = Field(default_factory=dict)

    @property
    def planned_workers(self) -> float:
        most = self.kwargs.get("n_workers") if self.adapt is None else self.adapt.get("maximum") or math.inf
        return max(self.scale or 0, most if isinstance(most, int | float) else 0)


@contextmanager
def connect(cluster: str, timeout: float) -> Iterator[Client]:
    """A cluster that this starts is closed afterwards; one that it joins is left running."""
    file = read_cluster(cluster)
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(dict(_dotted(file.config))))
        try:
            client = _start(file, timeout, stack)
        except (ImportError, AttributeError, TypeError, ValueError) as error:
            fix = "Check its module, class and kwargs, and that the module is installed."
            raise InputError(redact(f"Cannot use the cluster {cluster} ({error}). {fix}")) from None
        except Exception as error:
            fix = _GATEWAY_FIX if type(error).__name__ == "GatewayClusterError" else _CONNECTION_FIX
            raise RunError(redact(f"Cannot connect to the cluster {cluster} ({error}). {fix}")) from None
        yield client


def read_cluster(url: str) -> ClusterFile:
    """What a file or a scheduler's address describes."""
    if url.startswith(_SCHEMES) or url.rpartition(":")[2].isdigit():
        return ClusterFile.model_validate({"module": "distributed", "class": "Client", "kwargs": {"address": url}})
    # The parsers' own messages quote the file, which may hold secrets.
    try:
        return ClusterFile.model_validate(dask.config.expand_environment_variables(yaml.safe_load(read_bytes(url))))
    except OSError:
        cause = "cannot be read. Give a YAML file, or an address such as tcp://host:8786"
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        cause = f"is not valid YAML near line {mark.line + 1 if mark else 1}"
    except ValidationError as error:
        fault = error.errors()[-1]
        keys = ", ".join(field.alias or name for name, field in ClusterFile.model_fields.items())
        cause = f"is wrong at {fault['loc'][0] if fault['loc'] else 'the top'}: {fault['msg']}. Its keys are {keys}"
    raise InputError(f"The cluster file {redact(url)} {cause}.")


def on_loopback(kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """LocalCluster's keywords, with loopback wherever the file is silent: Dask's dashboard would listen everywhere."""
    defaults: dict[str, Any] = {"dashboard_address": f"{_LOOPBACK}:0"}
    if "dashboard_address" not in kwargs:
        defaults["scheduler_kwargs"] = {"dashboard": False}
    if not {"host", "ip", "interface"} & kwargs.keys():
        defaults["host"] = _LOOPBACK
    # Without processes Dask would pick its in-process transport, whose HTTP servers listen on the outward address.
    if kwargs.get("processes") is False and "://" not in kwargs.get("host", ""):
        is_secure = kwargs.get("security") or dask.config.get("distributed.comm.require-encryption")
        defaults["protocol"] = "tls" if is_secure else "tcp"
    return defaults | dict(kwargs)


def on_kubernetes(kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """KubeCluster's keywords for a quiet cluster of this job's own, which starts with any `distributed`."""
    from dask_kubernetes.operator import make_cluster_spec
    from dask_kubernetes.operator.kubecluster.kubecluster import CreateMode

    def setting(name: str) -> Any:
        return dask.config.get(f"kubernetes.{name}", override_with=kwargs.get(name))

    mode = CreateMode(setting("create_mode"))
    chosen = {"quiet": True, **kwargs, "create_mode": mode}
    if mode is CreateMode.CONNECT_ONLY:
        return {"shutdown_on_close": False} | chosen
    if setting("custom_cluster_spec"):
        return chosen
    # Under one name, a second job would join this cluster, and the first to end would delete it.
    name = setting("name").format(user=getpass.getuser(), uuid="job", **os.environ)
    spec = make_cluster_spec(
        name=f"{name}-{uuid.uuid4().hex[:8]}",
        n_workers=dask.config.get("kubernetes.count.start", override_with=kwargs.get("n_workers")),
        **{key: setting(key) for key in _KUBERNETES_KEYS},
    )
    for role in "scheduler", "worker":
        # The operator's default commands are scripts that distributed 2026.6 dropped.
        command = spec["spec"][role]["spec"]["containers"][0]["args"]
        command[:1] = ["dask", role] if command[0] == f"dask-{role}" else command[:1]
    return chosen | {"custom_cluster_spec": spec}


@contextmanager
def _unwinding_on_sigterm() -> Iterator[None]:
    """Schedulers stop a job with SIGTERM, which would end Python at once and leave the cluster running."""
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return

    def unwind(number: int, frame: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        sys.exit(128 + number)

    signal.signal(signal.SIGTERM, unwind)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _start(file: ClusterFile, timeout: float, stack: ExitStack) -> Client:
    kind = getattr(importlib.import_module(file.module), file.class_name)
    if kind is Client:
        if not file.args and not {"address", "scheduler_file"} & file.kwargs.keys():
            raise ValueError("a Client needs an address or a scheduler_file")
        return stack.enter_context(Client(*file.args, **{"timeout": timeout, **file.kwargs}))
    kwargs = on_loopback(file.kwargs) if isinstance(kind, type) and issubclass(kind, LocalCluster) else file.kwargs
    if file.module.startswith("dask_kubernetes") and file.class_name == "KubeCluster":
        kwargs = on_kubernetes(kwargs)
    stack.enter_context(_unwinding_on_sigterm())
    cluster = stack.enter_context(kind(*file.args, **kwargs))
    if file.scale is not None:
        cluster.scale(file.scale)
    if file.adapt is not None:
        # The checks before the first task need a worker, and Dask would start none until there is a task.
        cluster.adapt(**{"minimum": 1, **file.adapt})
    client = stack.enter_context(cluster.get_client())
    if kind is LocalCluster and cluster.processes:
        client.run(_collect_garbage_seldom, on_error="ignore")
    return client


def _collect_garbage_seldom() -> None:
    """For workers that live for one job. Importing its libraries makes many objects and no garbage; so does leaving."""
    gc.set_threshold(500_000)
    gc.freeze()
    atexit.register(gc.freeze)


def _dotted(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Nested settings as dotted keys, so that each replaces one value and not its whole section."""
    for key, value in config.items():
        if isinstance(value, Mapping):
            yield from _dotted(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


@dataclass(frozen=True)
class Workers:
    """The `Scheduler` of a `distributed` cluster."""

    client: Client
    timeout: float
    planned_workers: float = 0

    def prepare(self) -> None:
        self._await_a_worker()
        self._check_versions()
        self.client.register_plugin(_OneBlasThread())

    def get(self, graph: Any, keys: list[Any], **_: Any) -> Any:
        return self.client.gather(self.hold(graph, keys))

    def hold(self, graph: Any, keys: list[Any]) -> Any:
        nested = self.client.get(graph, keys, sync=False)
        futures: list[Future] = list(flatten(nested))
        try:
            with closing(_Counter(futures, self.client)) as counter:
                self._await(futures, counter.show)
        except BaseException as error:
            # The traceback would keep the futures alive, and the workers busy with a job that has failed.
            for future in futures:
                future.release()
            if isinstance(error, InputError):
                self._await_running_tasks(graph.__dask_graph__())
            raise
        return nested

    def on_each_worker(self, function: Callable[..., Any], *arguments: Any) -> dict[str, Any]:
        replies: dict[str, Any] = self.client.run(function, *arguments, on_error="return")
        # A worker that has just died gives no answer, and will be given no task.
        living = self.client.nthreads()
        return {worker: reply for worker, reply in replies.items() if worker in living}

    def memory_limits(self) -> dict[str, int | None]:
        return {address: worker["memory_limit"] for address, worker in self._await_a_worker().items()}

    def _await(self, futures: list[Future], show_progress: Callable[[], None]) -> None:
        """Wait for each in turn. Looking over all of them after every one would take quadratic time."""
        last_look = time.monotonic()
        for future in futures:
            while future.status != "finished":
                _raise_if_failed(future)
                if time.monotonic() - last_look >= SECONDS_BETWEEN_CHECKS:
                    for other in futures:
                        _raise_if_failed(other)
                    show_progress()
                    last_look = time.monotonic()
                try:
                    with suppress(CancelledError):
                        wait([future], timeout=SECONDS_BETWEEN_CHECKS)
                except TimeoutError:
                    self._await_a_worker()

    def _await_running_tasks(self, graph: Container[Key]) -> None:
        """Dask cannot stop a task that has begun, and a job clears its folder after bad input: none may write later."""
        deadline = time.monotonic() + self.timeout
        while time.monotonic() < deadline:
            time.sleep(0.1)
            assigned, running = self.client.processing(), self.client.call_stack()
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


class _Counter(ProgressBar):  # type: ignore[misc]
    """Dask's own feed of how many tasks remain, as behind `distributed.progress`."""

    def __init__(self, futures: list[Future], client: Client) -> None:
        super().__init__(futures, client.scheduler.address, interval=SECONDS_BETWEEN_CHECKS)
        self._loop, self._checks = client.loop.asyncio_loop, 0
        self._counts: tuple[int, int | None] = 0, None
        self._listening: Any = None

    def show(self) -> None:
        self._checks += 1
        if self._checks == _CHECKS_BEFORE_COUNTING:
            self._listening = asyncio.run_coroutine_threadsafe(self.listen(), self._loop)
        show_tasks(*self._counts)

    def close(self) -> None:
        if self._listening:
            self._listening.cancel()

    def _draw_bar(self, remaining: int, all: int, **_: object) -> None:
        self._counts = all - remaining, all


class _OneBlasThread(WorkerPlugin):  # type: ignore[misc]
    """A plugin also reaches workers that join later. It stays, since other jobs on the cluster may rely on it."""

    name = "anchorflow-one-blas-thread"
    idempotent = True

    def setup(self, worker: object) -> None:
        # SciPy's own OpenBLAS must be loaded to be limited, unless it is set to start with one thread, as Dask does.
        if os.environ.get("OPENBLAS_NUM_THREADS") != "1":
            import scipy.linalg  # noqa: F401

        threadpool_limits(1, "blas")


def _is_able(worker: dict[str, Any]) -> bool:
    """Dask pauses a worker that is short of memory. If it has no task left to finish, it may never resume."""
    return bool(worker["status"] == "running" or worker["metrics"].get("task_counts", {}).get("executing"))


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
