import numpy as np
import pytest
from scipy.sparse import csr_array, vstack
from sklearn.decomposition import LatentDirichletAllocation

import anchorflow
from anchorflow.errors import InputError
from anchorflow.methods import sample
from anchorflow.methods.inference import completion_loss
from anchorflow.methods.learn import learn_topics, relearn_topics
from anchorflow.methods.merging import cheapest_merges
from anchorflow.methods.options import MethodOptions
from anchorflow.methods.refine import Schedule
from anchorflow.methods.sample import MatrixDocuments, draw_sample
from anchorflow.methods.topics import Topics
from anchorflow.methods.tuning import Tuning
from anchorflow.runtime.tasks import compute, shared
from anchorflow.synthetic import plant
from tests.support.corpora import match_topics
from tests.support.documents import documents_of
from tests.support.moments import in_blocks

MODEL = plant(400, 8, anchors=0)
COUNTS, MIXES = MODEL.counts(3000, 60)


def learn(counts, n_topics=8, n_blocks=3, **options):
    return learn_topics(MatrixDocuments(in_blocks(counts, n_blocks)), n_topics, MethodOptions(**options))


def perplexity(topics):
    loss, tokens = completion_loss(topics, MODEL.counts(2000, 60, seed=1)[0])
    return np.exp(loss / tokens)


@pytest.mark.parametrize("method", ["anchors", "tensor", "jennrich"])
def test_refinement_recovers_topics_that_have_no_anchors_and_stops_by_itself(method):
    learned = learn(COUNTS, method=method)
    order, cosines = match_topics(learned.topics.components, MODEL.components)
    assert cosines.min() > 0.99
    np.testing.assert_allclose(learned.topics.shares[order], MIXES.mean(axis=0), atol=0.02)
    assert 2 < learned.passes < 60


def test_refinement_beats_the_pure_estimate_and_matches_scikit_learn():
    refined = learn(COUNTS[:1000]).topics
    peer = LatentDirichletAllocation(8, random_state=0).fit(COUNTS[:1000]).components_
    assert perplexity(refined) < perplexity(learn(COUNTS[:1000], refine=0).topics)
    assert perplexity(refined) < 1.01 * perplexity(Topics(peer, refined.alpha, refined.moments, refined.anchors))


@pytest.mark.parametrize("passes", [1, 2, 5, 20])
def test_the_passes_asked_for_are_run(passes):
    learned = learn(COUNTS[:500], refine=passes)
    assert (learned.passes, len(learned.topics)) == (passes, 8)


def test_row_order_and_sharding_do_not_move_the_result():
    by_subject = COUNTS[np.argsort(MIXES.argmax(axis=1))]
    resharded = learn(by_subject, n_blocks=70).topics.components
    np.testing.assert_array_equal(resharded, learn(COUNTS).topics.components)


def test_each_anchor_belongs_to_its_topic():
    model = plant(400, 8)
    topics = learn(model.counts(3000, 60)[0]).topics
    at_anchors = (topics.components * topics.shares[:, None])[:, topics.anchors]
    assert (at_anchors.diagonal() / at_anchors.sum(axis=0)).min() > 0.5


def test_relearning_keeps_the_order_and_takes_in_unseen_words():
    start = learn(COUNTS).topics
    word = MODEL.components[0].argmax()
    start.components[:, word] = 0
    topics = relearn_topics(MatrixDocuments(in_blocks(COUNTS)), start, MethodOptions()).topics
    order, cosines = match_topics(topics.components, MODEL.components)
    assert cosines.min() > 0.99
    assert order.tolist() == match_topics(start.components, MODEL.components)[0].tolist()


def test_the_sample_is_capped_and_its_minibatches_are_fair(monkeypatch):
    monkeypatch.setattr(sample, "TUNING", Tuning(sample_entries=(40_000, 40_000)))
    by_subject = COUNTS[np.argsort(MIXES.argmax(axis=1))]
    partitions = compute(draw_sample(MatrixDocuments(in_blocks(by_subject)), 8).partitions.blocks)
    assert vstack(partitions).nnz == pytest.approx(40_000, rel=0.1)
    likeness = [np.corrcoef(rows[:200].sum(axis=0), COUNTS.sum(axis=0))[0, 1] for rows in (by_subject, *partitions)]
    assert likeness[0] < 0.8 < 0.95 < min(likeness[1:])


@pytest.mark.parametrize("method", ["anchors", "tensor", "jennrich", "nmf"])
@pytest.mark.parametrize("refine", [None, 0])
@pytest.mark.parametrize(
    ("rows", "n_topics"),
    [
        ([[1, 2, 1]], 1),
        ([[2, 1, 0, 0], [0, 0, 1, 2], [0, 0, 0, 0]], 2),
        ([[1, 1, 1, 0]] * 50, 3),
        ([[9e6, 1, 1], [1, 1, 1]], 2),
    ],
)
def test_degenerate_corpora_give_finite_topics(method, refine, rows, n_topics):
    topics = learn(csr_array(np.array(rows, np.float32)), n_topics, 1, method=method, refine=refine).topics
    np.testing.assert_allclose(topics.components.sum(axis=1), np.ones(n_topics), rtol=1e-5)
    assert topics.moments.sum() == pytest.approx(1)
    assert (topics.alpha > 0).all()


def test_more_topics_than_the_data_supports_is_an_error():
    with pytest.raises(InputError, match="8 topics need at least as many documents, and there are 5"):
        learn(COUNTS[:5])
    with pytest.raises(InputError, match="words that occur with others, and there are 4"):
        learn(COUNTS[:, :4])


def test_the_halves_of_a_split_topic_are_merged_unless_both_are_pinned():
    words = (MODEL.components * 1000).T[:, [0, 0, 1, 2]] * [0.3, 0.7, 1, 1]
    usage = MIXES[:, [0, 0, 1, 2]] * [0.3, 0.7, 1, 1]
    assert cheapest_merges(words, usage, 3, n_pinned=0).tolist() == [1, 1, 2, 3]
    assert cheapest_merges(words, usage, 3, n_pinned=1).tolist() == [0, 0, 2, 3]
    assert cheapest_merges(words, usage, 2, n_pinned=2)[:2].tolist() == [0, 1]


def test_short_texts_are_recovered_though_pairs_of_a_word_with_itself_mislead():
    model = plant(2000, 10)
    topics = learn(model.counts(20_000, 6)[0], 10).topics
    assert match_topics(topics.components, model.components)[1].min() > 0.8


def test_the_perplexity_reported_is_that_of_the_topics_kept():
    overfitted = plant(2000, 10).counts(3000, 6)[0]
    assert learn(overfitted, 10, refine=30).held_out_perplexity > learn(overfitted, 10, refine=2).held_out_perplexity


@pytest.mark.parametrize(("concentration", "length"), [(1, 15), (2, 80)])
def test_the_prior_is_learnt_to_about_its_planted_size(concentration, length):
    model = plant(3000, 30, concentration=concentration)
    topics = learn(model.counts(400_000 // length, length)[0], 30).topics
    assert 1 / 1.6 < topics.alpha.sum() / concentration < 1.6


def test_a_small_corpus_predicts_better_with_a_learnt_word_prior(monkeypatch):
    model = plant(2000, 8)
    counts, fresh = model.counts(400, 80)[0], model.counts(2000, 80, seed=1)[0]
    learnt, tokens = completion_loss(learn(counts, refine=20).topics, fresh)
    monkeypatch.setattr("anchorflow.methods.refine.TUNING", Tuning(most_word_prior=0))
    assert learnt < completion_loss(learn(counts, refine=20).topics, fresh)[0] - 0.01 * tokens


@pytest.fixture
def small_tasks(monkeypatch):
    """The cut of a large sample, at a small size."""
    monkeypatch.setattr(sample, "TUNING", Tuning(task_entries_per_word=1, fewest_task_entries=4000))


def test_refinement_over_several_minibatches_and_partitions_recovers_the_topics(small_tasks):
    drawn = draw_sample(MatrixDocuments(in_blocks(COUNTS)), 8)
    assert min(drawn.n_minibatches, len(drawn.partitions.blocks)) >= 4
    topics = learn(COUNTS).topics
    order, cosines = match_topics(topics.components, MODEL.components)
    assert cosines.min() > 0.99
    np.testing.assert_allclose(topics.shares[order], MIXES.mean(axis=0), atol=0.02)
    np.testing.assert_array_equal(learn(COUNTS[::-1], n_blocks=7).topics.components, topics.components)


def test_the_held_out_rows_and_the_minibatches_cover_each_partition_once(small_tasks):
    drawn = draw_sample(MatrixDocuments(in_blocks(COUNTS)), 8)
    schedule = Schedule.of(drawn)
    for partition in compute(drawn.partitions.blocks):
        minibatches = [schedule.minibatch(partition, number) for number in range(drawn.n_minibatches)]
        assert np.ptp([rows.nnz for rows in minibatches]) <= 2 * np.diff(partition.indptr).max()
        assert (vstack([schedule.held_out(partition), *minibatches]) != partition).nnz == 0


def test_side_values_follow_their_rows_through_the_sample(small_tasks):
    counts = vstack([csr_array((3, 400), dtype=np.float32), COUNTS], format="csr")
    numbers = [shared(rows) for rows in np.array_split(np.arange(counts.shape[0]), 5)]
    drawn = draw_sample(documents_of(counts, 5), 8, lambda share: numbers)
    rows = np.concatenate(compute(drawn.side))
    assert sorted(rows) == list(range(3, counts.shape[0]))
    assert (vstack(compute(drawn.partitions.blocks)) != counts[rows]).nnz == 0


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"loss": "kullback-leibler"}, "--loss does nothing with --method anchors. Leave it out, or use --method nmf"),
        ({"tfidf": True}, "--tfidf does nothing"),
        ({"method": "tensor", "anchor_search": "lp"}, "--anchor-search does nothing with --method tensor"),
        ({"method": "nmf", "weighting": "presence"}, "use --method anchors or tensor or jennrich"),
    ],
)
def test_a_setting_that_the_method_does_not_read_is_refused_unless_a_run_saved_it(given, message):
    with pytest.raises(InputError, match=message):
        anchorflow.fit(["never read"], out="never-written", **given)
    saved = MethodOptions.applicable(given | {"seed": 3, "topics": 5})
    assert saved == MethodOptions(method=given.get("method", "anchors"), seed=3)
