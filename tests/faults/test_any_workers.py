"""Where a fit runs changes nothing in its result, and on a cluster the workers share the work."""

import shutil
from collections import defaultdict
from pathlib import Path

import pytest
from dask.utils import key_split
from distributed import get_task_stream

from anchorflow.runtime.remote import connect
from tests.support.clusters import listening_hosts
from tests.support.nights import Lake

CLUSTER_FILE = str(Path(__file__).parents[2] / "cluster.yaml")


@pytest.fixture(scope="module")
def client():
    with connect(CLUSTER_FILE, timeout=120) as client:
        client.wait_for_workers(2, timeout=120)
        yield client


def test_both_workers_take_part_in_each_step(client, tmp_path):
    """This comes first: a cluster that has learnt how tiny these tasks are rightly stops moving them."""
    lake = Lake(str(tmp_path)).add_days(*range(20))
    with get_task_stream(client) as stream:
        lake.do("fit", moments="stored", refine=0, cluster=client.scheduler.address)
    workers = defaultdict(set)
    for record in stream.data:
        workers[key_split(record["key"])].add(record["worker"])
    steps = ["cache_piece", "count_rows", "normalize_rows", "propose_anchors", "recover_rows"]
    assert {step: len(workers[step]) for step in steps} == dict.fromkeys(steps, 2)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"moments": "stored", "refine": 0},
        {"method": "tensor", "refine": 0},
        {"method": "jennrich", "refine": 0},
        {"method": "nmf"},
    ],
    ids=lambda settings: "-".join(map(str, settings.values())) or "default",
)
def test_one_worker_three_and_the_cluster_file_give_the_same_bits(client, tmp_path, settings):
    lake = Lake(str(tmp_path)).add_days(*range(10))
    results = []
    for place in {"workers": 1}, {"workers": 3}, {"cluster": client.scheduler.address}:
        lake.do("fit", **settings, **place)
        results.append(lake.published())
        shutil.rmtree(lake.run)
    assert results[0] == results[1] == results[2]
    assert listening_hosts() == {"127.0.0.1"}
