"""The cluster files of docs/clusters.md, made small and pointed at loopback."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.request import urlopen

import dask_gateway
import psutil
import pytest
import yaml

from anchorflow.errors import RunError
from anchorflow.runtime.remote import on_kubernetes
from tests.support.nights import Lake

MANUAL = (Path(__file__).parents[2] / "docs/clusters.md").read_text()
BIN = Path(sys.executable).parent
SBATCH = """#!/bin/bash
setsid bash -c "$(cat "$1")" >/dev/null 2>&1 &
echo $! >> "$(dirname "$0")/jobs"
echo "Submitted batch job $!"
"""
SCANCEL = '#!/bin/bash\ngrep -qx "$1" "$(dirname "$0")/jobs" && kill -- "-$1"\n'


def documented(heading):
    return yaml.safe_load(re.search(rf"### {heading}\n.*?```yaml\n(.*?)```", MANUAL, re.DOTALL)[1])


def saved(folder, file, keys, **kwargs):
    (folder / "cluster.yaml").write_text(yaml.safe_dump(file | keys | {"kwargs": file["kwargs"] | kwargs}))
    return str(folder / "cluster.yaml")


def eventually(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    lake = Lake(str(tmp_path_factory.mktemp("local"))).prepare("fit")
    lake.do("fit", workers=1)
    return lake.published()


def start_fit(lake, cluster):
    command = [sys.executable, "-m", "anchorflow", "fit", lake.corpus, "--out", lake.run, "--topics", "4", "--json"]
    return subprocess.Popen([*command, "--cluster", cluster], stdout=subprocess.PIPE)


def check_fit_and_sigterm(folder, cluster, is_up, expected):
    lake = Lake(str(folder)).prepare("fit")
    with start_fit(lake, cluster) as job:
        eventually(is_up)
        job.terminate()
    assert job.returncode == 128 + signal.SIGTERM
    eventually(lambda: not is_up())
    with start_fit(lake, cluster) as job:
        assert json.loads(job.stdout.read())["topics"] == 4
    assert lake.published() == expected
    eventually(lambda: not is_up())


def test_slurm(tmp_path, monkeypatch, expected):
    for name, script in {"sbatch": SBATCH, "scancel": SCANCEL, "jobs": ""}.items():
        (tmp_path / name).write_text(script)
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")

    def is_up():
        jobs = set(map(int, (tmp_path / "jobs").read_text().split()))
        return any(each.pid in jobs and each.info["status"] != "zombie" for each in psutil.process_iter(["status"]))

    file = saved(tmp_path, documented("SLURM"), {"scale": 2}, cores=2, processes=2, memory="4GB", interface="lo")
    check_fit_and_sigterm(tmp_path, file, is_up, expected)


@pytest.fixture
def gateway(serving, free_port, tmp_path):
    @contextmanager
    def start(settings):
        port = free_port()
        lines = [
            "c.DaskGateway.backend_class = 'dask_gateway_server.backends.local.UnsafeLocalBackend'",
            "c.DaskGateway.address = '127.0.0.1:0'",
            f"c.Proxy.address = c.Proxy.tcp_address = '127.0.0.1:{port}'",
            "c.ClusterConfig.cluster_max_workers = 2",
            settings,
        ]
        (tmp_path / "gateway.py").write_text("\n".join(lines))
        with serving([BIN / "dask-gateway-server", "-f", tmp_path / "gateway.py"], port):
            address, size = f"http://127.0.0.1:{port}", {"adapt": {"minimum": 1, "maximum": 2}}
            eventually(lambda: _answers(address))
            yield address, saved(tmp_path, documented("Dask Gateway"), size, address=address)

    return start


def _answers(address):
    try:
        with urlopen(f"{address}/api/health", timeout=5):
            return True
    except OSError:
        return False


def test_gateway(gateway, tmp_path, expected):
    settings = "\n".join(re.findall(r"^c\.ClusterConfig\..*", MANUAL, re.MULTILINE))
    with gateway(settings) as (address, file), dask_gateway.Gateway(address) as server:
        check_fit_and_sigterm(tmp_path, file, lambda: server.list_clusters(status=["running"]), expected)


def test_a_gateway_that_cannot_start_a_scheduler_is_one_clear_error(gateway, tmp_path):
    missing = "c.ClusterConfig.scheduler_cmd = 'no-such-command'"
    with gateway(missing) as (_, file), pytest.raises(RunError, match="scheduler_cmd"):
        Lake(str(tmp_path)).prepare("fit").do("fit", cluster=file)


def test_each_kubernetes_job_has_a_quiet_cluster_of_its_own():
    kwargs = documented("Kubernetes")["kwargs"]
    first, second = (on_kubernetes(kwargs) for _ in range(2))
    assert first["quiet"]
    assert first["custom_cluster_spec"]["metadata"]["name"] != second["custom_cluster_spec"]["metadata"]["name"]
    workers = first["custom_cluster_spec"]["spec"]["worker"]
    assert workers["replicas"] == kwargs["n_workers"]
    assert {key: workers["spec"]["containers"][0][key] for key in ("image", "resources")}.items() <= kwargs.items()
    joined = on_kubernetes({"name": "theirs", "create_mode": "CONNECT_ONLY"})
    assert (joined["name"], joined["shutdown_on_close"], "custom_cluster_spec" in joined) == ("theirs", False, False)


def test_the_commands_of_the_kubernetes_pods_run_a_fit(serving, free_port, tmp_path, expected):
    spec = on_kubernetes(documented("Kubernetes")["kwargs"])["custom_cluster_spec"]["spec"]
    scheduler, worker = (spec[role]["spec"]["containers"][0]["args"] for role in ("scheduler", "worker"))
    port, worker_port = free_port(), free_port()
    # Of a flag that is given twice, the last counts.
    loopback = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"]
    address = f"tcp://127.0.0.1:{port}"
    with (
        serving([*scheduler, *loopback, "--port", str(port)], port),
        serving([*worker, *loopback, "--worker-port", str(worker_port)], worker_port, DASK_SCHEDULER_ADDRESS=address),
    ):
        lake = Lake(str(tmp_path)).prepare("fit")
        lake.do("fit", cluster=address)
    assert lake.published() == expected
