import numpy as np
import pytest
from scipy.sparse import csr_array, eye_array, random_array
from sklearn.metrics import normalized_mutual_info_score

from anchorflow.errors import InputError
from anchorflow.methods import branches, learn, sparse_passes, tree
from anchorflow.methods.branches import fit_branch
from anchorflow.methods.inference import completion_loss
from anchorflow.methods.options import MethodOptions
from anchorflow.methods.sparse_inference import SparseTopics, WordRows
from anchorflow.methods.topics import Topics
from anchorflow.methods.tree import fit_tree
from anchorflow.methods.tuning import TUNING
from anchorflow.runtime.cluster import open_cluster
from anchorflow.runtime.options import ClusterOptions
from anchorflow.synthetic import plant_tree
from tests.support.clusters import two_workers
from tests.support.corpora import match_topics
from tests.support.documents import documents_of

PLANTED = plant_tree(3000, 5, 30)
TRUTH = PLANTED.table.toarray()
COUNTS, MAIN = PLANTED.counts(8000, 50)


@pytest.fixture(scope="module")
def learned():
    return fit_tree(documents_of(COUNTS, 3), 30, MethodOptions(), levels=[5])


def same_bits(first: Topics, second: Topics) -> bool:
    return all(np.array_equal(array, second.arrays()[name]) for name, array in first.arrays().items())


def test_a_planted_tree_is_found_with_its_branches(learned):
    topics = learned.topics
    order, cosines = match_topics(topics.components, TRUTH)
    assert topics.is_sparse
    assert np.mean(cosines > 0.9) >= 0.85
    assert normalized_mutual_info_score(PLANTED.groups, learned.branches[order]) > 0.8
    assert np.corrcoef(topics.shares[order], PLANTED.shares)[0, 1] > 0.95
    np.testing.assert_allclose([*topics.table.sum(axis=1), topics.pairs.sum()], 1, rtol=1e-5)
    np.testing.assert_allclose(topics.moments, topics.moments.T, atol=1e-9)
    assert np.mean(topics.scorer().mixes(COUNTS).argmax(axis=1) == order[MAIN]) > 0.85


def test_sharding_order_and_the_cut_of_the_work_leave_the_same_bits(learned, monkeypatch):
    monkeypatch.setattr(tree, "_TASKS", (5, 5))
    monkeypatch.setattr(sparse_passes, "_MOST_SUMS", 8)
    again = fit_tree(documents_of(COUNTS[np.argsort(MAIN)], 7), 30, MethodOptions(), levels=[5])
    assert same_bits(again.topics, learned.topics)


@pytest.mark.parametrize("method", ["tensor", "jennrich"])
def test_the_third_moment_works_inside_branches(method):
    topics = fit_tree(documents_of(COUNTS), 30, MethodOptions(method=method)).topics
    assert np.mean(match_topics(topics.components, TRUTH)[1] > 0.9) >= 0.85


def test_seeded_topics_come_first_and_the_passes_asked_for_are_run():
    wanted = [17, 2]
    seeds = [PLANTED.lists[topic, -100:-97].tolist() for topic in wanted]
    learned = fit_tree(documents_of(COUNTS), 30, MethodOptions(refine=3), seeds)
    assert match_topics(learned.topics.components, TRUTH)[0][wanted].tolist() == [0, 1]
    assert learned.topics.anchors[:2].tolist() == [group[0] for group in seeds]
    assert learned.passes == 3


class Shelf(dict):
    load = dict.get
    save = dict.__setitem__


def test_a_second_fit_takes_its_branches_from_the_store(learned, monkeypatch):
    store = Shelf()
    fit_tree(documents_of(COUNTS), 30, MethodOptions(), levels=[5], store=store)
    store.popitem()
    fitted = []
    monkeypatch.setattr(branches, "fit_branch", lambda *given: fitted.append(1) or fit_branch(*given))
    again = fit_tree(documents_of(COUNTS), 30, MethodOptions(), levels=[5], store=store)
    assert (len(fitted), len(store)) == (1, 5)
    assert same_bits(again.topics, learned.topics)


def test_branches_read_the_corpus_past_the_cap_of_the_sample(monkeypatch):
    monkeypatch.setitem(vars(TUNING), "sample_entries", (100_000, 100_000))
    seen = []
    monkeypatch.setattr(branches, "fit_branch", lambda *given: seen.append(given[0].nnz) or fit_branch(*given))
    topics = fit_tree(documents_of(COUNTS, 3), 30, MethodOptions()).topics
    assert sum(seen) > 0.85 * COUNTS.nnz
    assert np.mean(match_topics(topics.components, TRUTH)[1] > 0.9) >= 0.8


def test_relearning_keeps_the_order_of_sparse_topics_and_improves_them(learned):
    fresh, test = PLANTED.counts(12_000, 50, seed=1)[0], PLANTED.counts(1000, 50, seed=2)[0]
    topics = learn.relearn_topics(documents_of(fresh), learned.topics, MethodOptions()).topics
    assert match_topics(topics.components, learned.topics.components)[0].tolist() == list(range(30))
    assert completion_loss(topics, test)[0] < completion_loss(learned.topics, test)[0]


def test_a_branch_too_small_for_its_topics_gives_fewer():
    assert len(fit_branch(COUNTS[:3], 10, MethodOptions())) == 3
    for counts in (csr_array((0, 50), dtype=np.float32), csr_array(np.eye(50, dtype=np.float32))):
        np.testing.assert_allclose(fit_branch(counts, 10, MethodOptions()).components, np.full((1, 50), 0.02))


def test_too_few_words_for_the_topics_are_refused():
    with pytest.raises(InputError, match="support only"):
        fit_tree(documents_of(COUNTS[:, np.unique(PLANTED.lists[0, :12])]), 60, MethodOptions())


def test_two_worker_processes_give_the_bits_of_one_thread():
    # With so many documents for each topic, the branches also take their second look.
    assert COUNTS.shape[0] >= 20 * TUNING.second_look_documents
    with open_cluster(ClusterOptions(workers=1)):
        alone = fit_tree(documents_of(COUNTS, 2), 20, MethodOptions(refine=2))
    with two_workers() as client, open_cluster(ClusterOptions(cluster=client.scheduler.address)):
        together = fit_tree(documents_of(COUNTS, 2), 20, MethodOptions(refine=2))
    assert same_bits(alone.topics, together.topics)


def test_a_topic_that_gets_no_token_in_the_last_pass_leaves_the_others_as_they_are():
    before = (random_array((60, 3), density=0.5, rng=0) * 100).astype(np.float32).tocsr()
    after = csr_array(before.toarray() * np.float32([1, 0, 1]))
    earlier = SparseTopics.joined([WordRows.of(before)], np.ones(3), np.ones(60), 0.01)
    topics = tree._finished_topics([WordRows.of(after)], earlier, eye_array(3).tocsr() / 3, np.full(3, -1), 0)
    np.testing.assert_allclose(topics.components, before.toarray().T / before.sum(axis=0)[:, None], atol=1e-6)
