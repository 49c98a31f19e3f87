import numpy as np
import pytest
from dask.utils import key_split
from distributed import get_task_stream

from anchorflow.methods.lp_anchors import lp_anchor_rows
from anchorflow.methods.options import MethodOptions
from anchorflow.methods.tensor import jennrich_topics, tensor_topics
from anchorflow.moments import stored
from anchorflow.moments.planner import plan_moments
from anchorflow.runtime.cluster import open_cluster
from anchorflow.runtime.options import ClusterOptions
from anchorflow.runtime.tasks import compute, shared
from anchorflow.synthetic import plant
from tests.support.clusters import two_workers
from tests.support.moments import in_blocks

STEPS = ("count_rows", "power_iterations", "jennrich_trials", "solve_hull_distances")
MOST_RUNS = 20


@pytest.fixture(scope="module")
def client():
    with two_workers() as client:
        yield client


def solve():
    moments = plan_moments(in_blocks(plant(80, 8).counts(2000, 12)[0]), "counts", "stored", 3, 8)
    topics = [method(moments, 8, MethodOptions()).components for method in (tensor_topics, jennrich_topics)]
    return [*topics, lp_anchor_rows(np.random.default_rng(0).dirichlet(np.ones(8), 200), 8)]


def test_both_workers_share_the_work_and_give_the_bits_of_one_thread(client):
    with open_cluster(ClusterOptions(workers=1)):
        expected = solve()
    workers = {step: set() for step in STEPS}
    with open_cluster(ClusterOptions(cluster=client.scheduler.address)):
        # On a busy machine Dask may rightly give one run's few short tasks to whichever worker is free.
        for _ in range(MOST_RUNS):
            with get_task_stream(client) as stream:
                assert all(map(np.array_equal, solve(), expected))
            for step, seen in workers.items():
                seen.update(event["worker"] for event in stream.data if key_split(event["key"]).startswith(step))
            if min(map(len, workers.values())) == 2:
                break
    assert {step: len(seen) for step, seen in workers.items()} == dict.fromkeys(STEPS, 2)


def test_a_bag_is_reduced_to_coo_chunks_which_are_normalized_and_multiplied(client, monkeypatch):
    monkeypatch.setattr(stored, "BATCH_ENTRIES", 4000)
    matrix = in_blocks(plant(80, 8).counts(2000, 12)[0], 4)
    thin = shared(np.random.default_rng(0).random((80, 8), np.float32))
    expected = compute(plan_moments(matrix, "counts", "factored", 2, 8).times(thin))
    with open_cluster(ClusterOptions(cluster=client.scheduler.address)), get_task_stream(client) as stream:
        product = compute(plan_moments(matrix, "counts", "stored", 2, 8).times(thin))
    np.testing.assert_allclose(product, expected, rtol=1e-4)
    made = {(key_split(event["key"]), event["typename"].rpartition(".")[2]) for event in stream.data}
    assert made >= {
        ("reduce_cooccurrence-part", "csr_array"),
        ("reduce_cooccurrence-aggregate", "csr_array"),
        ("normalize_chunk", "COO"),
        ("multiply_chunk", "ndarray"),
    }
