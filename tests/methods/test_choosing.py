from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.sparse import csr_array

from anchorflow.methods.choosing import choose_count, count_by_size, find_cliff
from anchorflow.methods.learn import learn_topics
from anchorflow.methods.options import MethodOptions
from anchorflow.synthetic import plant
from tests.support.documents import documents_of


def choice_for(counts):
    documents = documents_of(counts)
    return choose_count(documents, documents.matrix(), seed=0)


@pytest.mark.parametrize("n_topics", [2, 5, 20, 50, 100])
def test_a_planted_number_is_found(n_topics):
    choice = choice_for(plant(1000, n_topics).counts(4000, 60)[0])
    assert (choice.n_topics, choice.is_clear) == (n_topics, True)


@pytest.mark.parametrize(
    ("settings", "n_documents", "length"),
    [
        ({"correlated": True, "concentration": 3}, 4000, 60),
        ({}, 20_000, 8),
        ({}, 1000, 600),
        ({"anchors": 0}, 3000, 60),
    ],
    ids=["correlated", "short", "long", "no anchors"],
)
def test_harder_corpora(settings, n_documents, length):
    assert choice_for(plant(600, 20, **settings).counts(n_documents, length)[0]).n_topics == 20


def dirichlet_counts(n_words, n_topics, n_documents, length, mixing, seed=0):
    random = np.random.default_rng(seed)
    topics = random.dirichlet(np.full(n_words, 0.1), n_topics)
    mixes = random.dirichlet(np.full(n_topics, mixing), n_documents)
    return csr_array(random.multinomial(random.poisson(length, n_documents), mixes @ topics))


@pytest.mark.parametrize(
    ("n_words", "n_topics", "n_documents", "length", "mixing"),
    [(1000, 5, 200, 50, 1), (25, 10, 1000, 100, 0.3)],
    ids=["many rare words", "few words"],
)
def test_small_corpora(n_words, n_topics, n_documents, length, mixing):
    assert choice_for(dirichlet_counts(n_words, n_topics, n_documents, length, mixing)).n_topics == n_topics


def test_a_gap_decides_where_there_is_no_cliff():
    choice = choice_for(dirichlet_counts(500, 20, 300, 40, 0.1))
    assert (choice.n_topics, choice.is_clear) == (20, False)
    assert "a gap" in choice.remark


def test_a_gap_in_a_slope_counts_unless_it_leaves_too_few_topics():
    values = np.arange(1, 60) ** -0.5 * np.where(np.arange(59) < 5, 1.25, 1)
    assert (find_cliff(values), find_cliff(values, 0.5, 4), find_cliff(values, 0.5, 9)) == (None, 5, None)


def test_noise_has_no_clear_number_and_gets_one_by_its_size():
    choice = choice_for(csr_array(np.random.default_rng(0).poisson(0.1, (1000, 400))))
    assert (choice.n_topics, choice.is_clear) == (10, False)
    assert "no clear number" in choice.remark


def test_themes_at_every_scale_have_no_clear_number():
    model = plant(1500, 150, concentration=2)
    sizes = 1 / np.arange(2, 152) ** 1.5
    assert not choice_for(replace(model, alpha=sizes / sizes.sum()).counts(1500, 40)[0]).is_clear


@pytest.mark.parametrize("values", [[], [1], [1, 0.5], [1, -0.2, -0.3], [1] + [0.01] * 20])
def test_too_little_spectrum_has_no_cliff(values):
    assert find_cliff(np.array(values, float)) is None


def test_auto_repeats_exactly_on_any_blocks_and_equals_asking_for_that_number():
    counts = plant(300, 5).counts(1000, 40)[0]
    chosen = learn_topics(documents_of(counts), "auto", MethodOptions())
    assert chosen.remark.startswith("Chose 5 topics")
    for again in (
        learn_topics(documents_of(counts, 3), "auto", MethodOptions()),
        learn_topics(documents_of(counts), 5, MethodOptions()),
    ):
        np.testing.assert_array_equal(again.topics.components, chosen.topics.components)


@pytest.mark.parametrize("settings", [{"refine": 0}, {"method": "tensor"}, {"method": "nmf"}], ids=str)
def test_auto_serves_every_method(settings):
    documents = documents_of(plant(200, 4).counts(1000, 40)[0])
    assert len(learn_topics(documents, "auto", MethodOptions(**settings)).topics) == 4


def test_the_count_by_size_grows_past_a_hundred_with_the_corpus():
    sizes = [count_by_size(SimpleNamespace(n_documents=10**n, document_frequency=np.ones(50_000))) for n in (6, 9, 12)]
    assert sizes == [100, 1000, 1000]
