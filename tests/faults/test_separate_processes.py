"""`dask scheduler` and two `dask worker` processes, with the corpus, the run and the output on S3."""

import graphlib
import os
import signal

import pytest
from dask.task_spec import Task
from distributed import WorkerPlugin

import anchorflow
from anchorflow.runtime import storage
from anchorflow.runtime.progress import stage_name
from anchorflow.runtime.remote import Workers
from tests.support.cli import invoke
from tests.support.clusters import listening_hosts, separate_processes
from tests.support.nights import FIRST_DAYS, Lake
from tests.support.s3 import SECRET_KEY


@pytest.fixture(scope="module")
def cluster_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("cluster")


@pytest.fixture(scope="module")
def client(s3, cluster_folder):
    with separate_processes(cluster_folder) as client:
        yield client


def test_fit_update_and_transform_give_the_embedded_results(s3, client, unbroken, tmp_path, cluster_folder):
    lake = Lake(s3.bucket()).prepare("fit")
    shown = ""
    for job in "fit", "transform", "update":
        result = invoke("run", lake.flow_file(tmp_path, job, cluster=client.scheduler.address))
        assert result.exit_code == 0, result.stderr
        assert lake.result(job) == unbroken[job]
        shown += result.output
        if job == "fit":
            lake.add_days(FIRST_DAYS)

    assert listening_hosts() == {"127.0.0.1"}
    store, bucket = storage.filesystem(lake.root)
    logs = [log.read_bytes() for log in cluster_folder.glob("*/log")]
    for text in [shown.encode(), *logs, *store.cat(store.find(bucket)).values()]:
        assert SECRET_KEY.encode() not in text


def test_sweep_and_evaluate_give_the_embedded_results(s3, client):
    lake = Lake(s3.bucket()).prepare("transform")
    jobs = [
        ("sweep", {"corpus": lake.corpus, "topics": [3, 4], "out": f"{lake.root}/sweep"}),
        ("evaluate", {"run": lake.run, "label_column": "label"}),
        ("evaluate", {"run": lake.run, "corpus": f"{lake.corpus}/day={FIRST_DAYS}"}),
    ]
    for job, settings in jobs:
        there = anchorflow.run_job(job, **settings, cluster=client.scheduler.address)
        here = anchorflow.run_job(job, **settings, workers=1)
        assert (there.facts, there.rows) == (here.facts, here.rows)
    assert storage.list_names(f"{lake.root}/sweep") == ["sweep.html", "sweep.parquet"]


def test_a_run_folder_that_workers_cannot_reach_is_bad_input(s3, client):
    lake = Lake(s3.bucket()).add_days(0)
    result = invoke("fit", lake.corpus, "--topics", 4, "--out", "memory://run", "--cluster", client.scheduler.address)
    assert result.exit_code == 2
    assert "cannot reach memory://run" in result.stderr


def dying_plugin(orders):
    class Dying(WorkerPlugin):
        """Kills its worker once a task named in the folder has done its work, before the scheduler hears of it."""

        name = "dying"

        def transition(self, key, start, finish, **keywords):
            order = orders / str(key)
            if finish == "memory" and order.exists():
                order.unlink()
                os.kill(os.getpid(), signal.SIGKILL)

    return Dying()


def middle_task(graph):
    needs = {key: entry.dependencies for key, entry in graph.items() if isinstance(entry, Task)}
    in_order = [key for key in graphlib.TopologicalSorter(needs).static_order() if key in needs]
    return in_order[len(in_order) // 2] if in_order else None


def test_a_worker_killed_in_each_stage_changes_nothing(s3, client, unbroken, tmp_path, monkeypatch):
    client.register_plugin(dying_plugin(tmp_path))
    hit, persist = [], Workers.hold

    def with_a_death(workers, graph, keys):
        if stage_name() not in hit and (victim := middle_task(graph.__dask_graph__())):
            hit.append(stage_name())
            (tmp_path / str(victim)).touch()
        return persist(workers, graph, keys)

    monkeypatch.setattr(Workers, "hold", with_a_death)
    lake = Lake(s3.bucket()).prepare("fit")
    stages = lake.do("fit", cluster=client.scheduler.address).seconds
    assert lake.published() == unbroken["fit"]
    assert {"Tokenizing", "Choosing words", "Refining", "Scoring"} <= stages.keys() <= set(hit)

    lake.add_days(FIRST_DAYS)
    for job, stage in ("transform", "Scoring"), ("update", "Scoring"):
        hit.remove(stage)
        lake.do(job, cluster=client.scheduler.address)
        assert lake.result(job) == unbroken[job]
        assert stage in hit
    assert list(tmp_path.iterdir()) == [], "an ordered death did not happen"
