import os
import resource
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import nullcontext
from types import SimpleNamespace

import dask
import psutil
import pytest
import yaml
from distributed import Client, Future
from threadpoolctl import threadpool_info

from anchorflow.errors import InputError, OutOfRoomError, RunError
from anchorflow.runtime import memory, remote
from anchorflow.runtime.cluster import open_cluster
from anchorflow.runtime.options import ClusterOptions
from anchorflow.runtime.reach import check_workers_reach
from anchorflow.runtime.remote import on_loopback
from anchorflow.runtime.tasks import compute, persist, task
from tests.support.clusters import two_workers


@pytest.fixture(scope="module")
def client():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OPENBLAS_NUM_THREADS", "2")
        with two_workers(memory_limit="1GiB") as client:
            yield client


@pytest.fixture
def joined(client):
    return ClusterOptions(cluster=client.scheduler.address)


def local_cluster_file(folder, kwargs, **keys):
    """Workers in this process, which start at once."""
    kwargs = {"processes": False, "host": "127.0.0.1", "protocol": "tcp", **kwargs}
    path = folder / "cluster.yaml"
    path.write_text(yaml.safe_dump({"module": "distributed", "class": "LocalCluster", "kwargs": kwargs, **keys}))
    return str(path)


def listening():
    return {c.laddr for c in psutil.Process().net_connections("inet") if c.status == psutil.CONN_LISTEN}


def test_the_embedded_run_opens_no_port_and_does_not_import_distributed():
    program = """
import sys, psutil
from anchorflow.runtime import cluster, options, tasks
with cluster.open_cluster(options.ClusterOptions()):
    print(tasks.compute(tasks.task(abs, -1)), psutil.Process().net_connections("inet"), "distributed" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "1 [] False\n"


def test_workers_is_the_number_of_parallel_tasks_and_holds_in_nested_blocks():
    barrier = threading.Barrier(3)

    def meet():
        barrier.wait(timeout=30)
        return threading.get_ident()

    with open_cluster(ClusterOptions(workers=3)), open_cluster(ClusterOptions()):
        assert len(set(compute([task(meet) for _ in range(9)]))) == 3


def test_blas_has_one_thread_on_workers(joined):
    with open_cluster(joined):
        libraries = compute(task(threadpool_info))
    assert {library["num_threads"] for library in libraries if library["user_api"] == "blas"} == {1}


def test_blas_has_one_thread_until_the_last_of_two_overlapping_jobs_ends():
    """In a new process: threadpoolctl leaves OpenBLAS to the first living thread that limits it, maybe a test's."""
    program = """
import scipy.linalg
from threadpoolctl import threadpool_info, threadpool_limits
from anchorflow.runtime import cluster, options, tasks
def show(libraries):
    print({library["num_threads"] for library in libraries if library["user_api"] == "blas"})
threadpool_limits(2)
first = cluster.one_blas_thread
first.__enter__()
with cluster.open_cluster(options.ClusterOptions(workers=2)):
    first.__exit__(None, None, None)
    show(tasks.compute(tasks.task(threadpool_info)))
show(threadpool_info())
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["{1}", "{2}"]


def test_an_address_is_joined_and_left_running(client, joined):
    with open_cluster(joined):
        assert compute(task(abs, persist(task(os.getpid)))) in client.run(os.getpid).values()
        assert (memory.worker_bytes(), memory.cluster_bytes()) == (2**30, 2**31)
        with pytest.raises(ZeroDivisionError):
            persist([task(abs, 1), task(divmod, 1, 0)])
    assert client.submit(abs, -1).result() == 1


def test_an_open_client_is_used_unless_an_option_is_given(client):
    with Client(client.scheduler.address):
        assert compute(task(os.getpid)) != os.getpid()
        with open_cluster(ClusterOptions()):
            assert compute(task(os.getpid)) != os.getpid()
        with open_cluster(ClusterOptions(workers=1)):
            assert compute(task(os.getpid)) == os.getpid()


def test_long_work_on_a_cluster_reports_progress(joined, monkeypatch):
    reports = []
    monkeypatch.setattr(remote, "SECONDS_BETWEEN_CHECKS", 0.02)
    monkeypatch.setattr(remote, "show_tasks", lambda done, total: reports.append((done, total)))
    with open_cluster(joined):
        compute(task(time.sleep, task(abs, -1)))
    assert (1, 2) in reports


def test_a_task_reckons_with_its_own_workers_memory(joined):
    with open_cluster(joined):
        assert compute(task(memory.worker_bytes)) == 2**30


def test_a_worker_without_a_limit_has_its_own_machines_memory(monkeypatch):
    with two_workers(n_workers=1, memory_limit=0) as client:
        theirs = memory.machine_bytes()
        monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=1))
        with open_cluster(ClusterOptions(cluster=client.scheduler.address)):
            assert memory.worker_bytes() == theirs


def test_a_failure_is_noticed_while_an_earlier_task_still_runs(joined, tmp_path, monkeypatch):
    def hold():
        deadline = time.monotonic() + 10
        while not (tmp_path / "noticed").exists() and time.monotonic() < deadline:
            time.sleep(0.01)
        (tmp_path / "ended").touch()

    monkeypatch.setattr(remote, "SECONDS_BETWEEN_CHECKS", 0.02)
    with open_cluster(joined), pytest.raises(ZeroDivisionError):
        compute([task(hold), task(divmod, 1, 0)])
    assert not (tmp_path / "ended").exists()
    (tmp_path / "noticed").touch()


def test_no_task_writes_after_bad_input_has_been_reported(joined, tmp_path):
    def refuse():
        deadline = time.monotonic() + 10
        while not (tmp_path / "begun").exists() and time.monotonic() < deadline:
            time.sleep(0.01)
        raise InputError

    def write_late():
        (tmp_path / "begun").touch()
        time.sleep(1)
        (tmp_path / "late").touch()

    with open_cluster(joined), pytest.raises(InputError):
        compute([task(refuse), task(write_late)])
    assert (tmp_path / "late").exists()


def test_a_folder_that_workers_cannot_see_is_refused(joined, tmp_path):
    with open_cluster(joined):
        check_workers_reach(str(tmp_path))
        with pytest.raises(InputError, match="cannot reach memory://run"):
            check_workers_reach("memory://run")
    assert os.listdir(tmp_path) == []


def test_a_worker_with_another_version_is_refused(client, joined, tmp_path):
    (tmp_path / "anchorflow-0.0.1.dist-info").mkdir()
    (tmp_path / "anchorflow-0.0.1.dist-info" / "METADATA").write_text("Name: anchorflow\nVersion: 0.0.1\n")
    odd = list(client.nthreads())[-1:]
    client.run(lambda: sys.path.insert(0, str(tmp_path)), workers=odd)
    try:
        with pytest.raises(RunError, match=f"anchorflow differ: .* here, 0.0.1 on {odd[0]}"), open_cluster(joined):
            pass
    finally:
        client.run(lambda: sys.path.remove(str(tmp_path)), workers=odd)


@pytest.mark.parametrize("keys", [{"scale": 1}, {"adapt": {"maximum": 1}}])
def test_a_cluster_file_is_started_on_loopback_configured_and_closed(tmp_path, monkeypatch, keys):
    monkeypatch.setenv("LIMIT", "4GB")
    config = {"distributed": {"scheduler": {"allowed-failures": 7}, "adaptive": {"interval": "50ms"}}}
    file = local_cluster_file(tmp_path, {"n_workers": 0, "memory_limit": "${LIMIT}"}, config=config, **keys)
    before = listening()
    with open_cluster(ClusterOptions(cluster=file)):
        assert compute(task(dask.config.get, "distributed.scheduler.allowed-failures")) == 7
        assert memory.worker_bytes() == 4_000_000_000
        assert {address.ip for address in listening() - before} == {"127.0.0.1"}
    assert listening() <= before


def test_loopback_is_the_default_and_the_file_has_the_last_word():
    defaults = on_loopback({"processes": False})
    assert (defaults["host"], defaults["protocol"], defaults["dashboard_address"]) == (
        "127.0.0.1",
        "tcp",
        "127.0.0.1:0",
    )
    assert on_loopback({"processes": False, "security": True})["protocol"] == "tls"
    chosen = {"interface": "ib0", "dashboard_address": ":8787"}
    assert on_loopback(chosen) == chosen


def test_a_cluster_without_workers_times_out(tmp_path):
    options = ClusterOptions(cluster=local_cluster_file(tmp_path, {"n_workers": 0}), cluster_timeout=0.2)
    with pytest.raises(RunError, match=r"no worker for 0\.2 s"), open_cluster(options):
        pass


def test_a_cluster_that_loses_every_worker_times_out():
    with two_workers(processes=False) as client:
        options = ClusterOptions(cluster=client.scheduler.address, cluster_timeout=0.2)
        with open_cluster(options):
            client.retire_workers(list(client.nthreads()), close_workers=True)
            with pytest.raises(RunError, match="no worker for"):
                compute(task(abs, -1))


def test_a_cluster_whose_workers_are_all_paused_times_out(tmp_path):
    file = local_cluster_file(tmp_path, {"n_workers": 1, "memory_limit": "20MB"})
    chain = 0.05
    for _ in range(200):
        chain = task(lambda seconds: time.sleep(seconds) or seconds, chain)
    with (
        pytest.raises(RunError, match=r"paused.*memory"),
        open_cluster(ClusterOptions(cluster=file, cluster_timeout=1)),
    ):
        compute(chain)


def test_a_task_that_keeps_killing_workers_is_named():
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        two_workers(n_workers=1) as client,
        open_cluster(ClusterOptions(cluster=client.scheduler.address)),
        pytest.raises(RunError, match=r"task exit-\w+ lost its worker.*memory"),
    ):
        compute(task(os._exit, 1))


def test_work_that_the_scheduler_drops_is_a_clear_error(client, joined, monkeypatch):
    work = task(time.sleep, 1)
    monkeypatch.setattr(remote, "SECONDS_BETWEEN_CHECKS", 0.02)
    monkeypatch.setattr(remote, "show_tasks", lambda done, total: client.cancel(Future(work.key, client), force=True))
    with open_cluster(joined), pytest.raises(RunError, match="dropped the job"):
        compute(work)


def test_an_address_where_no_scheduler_listens_times_out():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        options = ClusterOptions(cluster=f"127.0.0.1:{deaf.getsockname()[1]}", cluster_timeout=0.2)
        with pytest.raises(RunError, match="Cannot connect to the cluster 127"), open_cluster(options):
            pass


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "cannot be read"),
        ("kwargs: {password: hunter2", "not valid YAML near line 1"),
        ("", "wrong at the top"),
        ("module: distributed", "wrong at class"),
        ("{module: distributed, class: Client, kwarg: {password: hunter2}}", "wrong at kwarg.*kwargs"),
        ("{module: no_such_module, class: Cluster}", "No module named 'no_such_module'"),
        ("{module: distributed, class: Nothing}", "Nothing"),
        ("{module: distributed, class: Client}", "needs an address"),
    ],
)
def test_a_bad_cluster_file_is_named_and_not_quoted(tmp_path, text, message):
    path = tmp_path / "cluster.yaml"
    if text is not None:
        path.write_text(text)
    with pytest.raises(InputError, match=message) as error, open_cluster(ClusterOptions(cluster=str(path))):
        pass
    assert str(path) in str(error.value)
    assert "hunter2" not in str(error.value)


def test_workers_and_cluster_exclude_each_other():
    with pytest.raises(ValueError, match="not both"):
        ClusterOptions(workers=2, cluster="cluster.yaml")


def test_a_plan_that_does_not_fit_is_refused_with_figures():
    memory.require("The matrix", 2**30, 2**30, "")
    with pytest.raises(InputError, match=r"The matrix needs about 3\.00 GiB .* 1\.00 GiB is available\. Use fewer"):
        memory.require("The matrix", 3 * 2**30, 2**30, "Use fewer words.")


@pytest.mark.parametrize(
    ("keys", "fits"), [({"adapt": {"maximum": 4}}, True), ({"adapt": {}}, True), ({"scale": 1}, False)]
)
def test_workers_yet_to_come_count_and_too_few_is_worth_a_retry(tmp_path, keys, fits):
    file = local_cluster_file(tmp_path, {"n_workers": 1, "memory_limit": "4GiB"}, **keys)
    refusal = nullcontext() if fits else pytest.raises(RunError, match=r"needs about 12\.00 GiB.*more workers")
    with open_cluster(ClusterOptions(cluster=file)), refusal:
        memory.require_of_cluster("The matrix", 12 * 2**30, "Use fewer words.")
    with pytest.raises(OutOfRoomError):
        memory.require_of_cluster("The matrix", 2**60, "Use fewer words.")


@pytest.mark.parametrize(
    ("line", "file"),
    [("0::/slurm/job/step", "slurm/job/memory.max"), ("4:memory:/slurm/job", "memory/slurm/job/memory.limit_in_bytes")],
)
def test_the_limit_of_an_enclosing_cgroup_is_the_machines_memory(tmp_path, monkeypatch, line, file):
    (tmp_path / "own").write_text(f"3:cpu,cpuacct:/other\n{line}\n")
    (tmp_path / "memory.max").write_text("max\n")
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text("123456789\n")
    monkeypatch.setattr(memory, "_CGROUPS", tmp_path)
    monkeypatch.setattr(memory, "_OWN_CGROUPS", tmp_path / "own")
    assert memory.machine_bytes() == 123456789


def test_ulimit_is_the_machines_memory():
    before = resource.getrlimit(resource.RLIMIT_RSS)
    resource.setrlimit(resource.RLIMIT_RSS, (123456789, before[1]))
    try:
        assert memory.machine_bytes() == 123456789
    finally:
        resource.setrlimit(resource.RLIMIT_RSS, before)


def test_sigterm_closes_a_cluster_that_the_job_started(tmp_path):
    program = """
import sys, time, distributed
from anchorflow.runtime import cluster, options, tasks
class Billed(distributed.LocalCluster):
    def __exit__(self, *details):
        super().__exit__(*details)
        print(self.status.name, flush=True)
def work():
    print("working", flush=True)
    time.sleep(1)
with cluster.open_cluster(options.ClusterOptions(cluster=sys.argv[1])):
    while True:
        tasks.compute(tasks.task(work))
"""
    file = local_cluster_file(tmp_path, {"n_workers": 1}, module="__main__", **{"class": "Billed"})
    with subprocess.Popen([sys.executable, "-c", program, file], stdout=subprocess.PIPE, text=True) as job:
        assert job.stdout.readline() == "working\n"
        job.send_signal(signal.SIGTERM)
        assert job.communicate(timeout=60)[0].split()[-1:] == ["closed"]
    assert job.returncode == 128 + signal.SIGTERM
