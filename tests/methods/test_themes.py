from dataclasses import replace

import numpy as np
import pytest
from scipy.sparse import csr_array, hstack, vstack

from anchorflow.methods.inference import infer_mixes
from anchorflow.methods.learn import learn_topics, relearn_topics
from anchorflow.methods.options import MethodOptions
from anchorflow.methods.themes import find_themes, grow_topics, with_themes
from anchorflow.runtime.tasks import compute
from anchorflow.synthetic import plant
from tests.support.corpora import match_topics
from tests.support.documents import documents_of

PLANTED = plant(800, 12, concentration=0.3)
OLD = range(10)


def about(topics, n_documents, seed):
    alpha = np.where(np.isin(np.arange(12), topics), 0.03, 1e-9)
    return replace(PLANTED, alpha=alpha).counts(n_documents, 60, seed)[0]


def fitted(n_topics):
    return learn_topics(documents_of(about(OLD, 3000, 0)), n_topics, MethodOptions()).topics


@pytest.fixture(scope="module")
def topics():
    return fitted(10)


@pytest.mark.parametrize("n_documents", [1, 30, 2000])
def test_an_ordinary_batch_has_no_theme(topics, n_documents):
    assert find_themes(documents_of(about(OLD, n_documents, 1)), topics) == []


def test_a_topic_that_only_grew_is_no_theme(topics):
    assert [find_themes(documents_of(about([topic], 1000, 1)), topics) for topic in OLD] == [[]] * 10


def test_structure_that_the_old_documents_had_too_is_no_theme():
    assert find_themes(documents_of(about(OLD, 1000, 1)), fitted(3)) == []


def test_documents_without_words_have_no_theme(topics):
    assert find_themes(documents_of(csr_array((5, 800))), topics) == []


def test_two_themes_are_found_once_each_and_a_refit_keeps_them(topics):
    batch = vstack([about(OLD, 550, 1), about([10], 150, 2), about([11], 300, 3)], format="csr")
    themes = find_themes(documents_of(batch), topics)
    matches, cosines = match_topics(np.array([theme.component for theme in themes]), PLANTED.components[10:])
    assert (len(themes), matches.tolist()) == (2, [1, 0])
    assert cosines.min() > 0.9
    assert [theme.share for theme in themes] == pytest.approx([0.3, 0.15], abs=0.05)
    assert [theme.anchor for theme in find_themes(documents_of(batch[::-1], 3), topics)] == [
        theme.anchor for theme in themes
    ]

    everything = documents_of(vstack([about(OLD, 3000, 0), batch]))
    grown = relearn_topics(everything, with_themes(topics, themes), MethodOptions()).topics
    matches, cosines = match_topics(grown.components, PLANTED.components)
    assert matches[10:].tolist() == [11, 10]
    assert cosines.min() > 0.95
    assert find_themes(documents_of(about(range(12), 500, 4)), grown) == []


def test_a_narrow_theme_is_found_once_it_has_built_up(topics):
    assert find_themes(documents_of(vstack([about(OLD, 500, 1), about([10], 2, 2)])), topics) == []
    (theme,) = find_themes(documents_of(vstack([about(OLD, 10_000, 1), about([10], 40, 2)]), 4), topics)
    assert theme.share == pytest.approx(0.004, rel=0.25)


def test_growing_takes_in_new_words_and_leaves_the_other_topics_as_they_are(topics):
    def night(seed):
        new_words = csr_array(np.random.default_rng(seed).poisson(0.5, (60, 40)))
        ordinary = hstack([about(OLD, 1000, seed), csr_array((1000, 40))])
        return documents_of(vstack([ordinary, hstack([about(OLD, 60, seed + 1) > 1, new_words])]))

    documents = night(1)
    grown = grow_topics(documents, topics, find_themes(documents, topics), share=0.25)
    np.testing.assert_array_equal(grown.components[:10], np.pad(topics.components, ((0, 0), (0, 40))))
    np.testing.assert_array_equal(grown.alpha[:10], topics.alpha)
    assert (len(grown), grown.components[10].sum(), grown.shares.sum()) == pytest.approx((11, 1, 1))
    assert 0.004 < grown.shares[10] < 0.012
    (later,) = compute(night(5).matrix().blocks)
    is_new = infer_mixes(grown, later).argmax(axis=1) == 10
    assert is_new[:1000].mean() < 0.01 < 0.95 < is_new[1000:].mean()
    assert find_themes(night(5), grown) == []


def test_a_word_that_was_too_common_for_the_fit_is_no_theme(topics):
    common = csr_array(np.random.default_rng(0).poisson(0.6, (2000, 1)))
    assert find_themes(documents_of(hstack([about(OLD, 2000, 1), common])), topics) == []
