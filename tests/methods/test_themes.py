from dataclasses import replace

import numpy as np
import pytest
from scipy.sparse import csr_array, vstack

from anchorflow.methods.learn import learn_topics, relearn_topics
from anchorflow.methods.options import MethodOptions
from anchorflow.methods.themes import find_themes, with_themes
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
    assert find_themes(documents_of(about([3], 500, 1)), topics) == []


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
