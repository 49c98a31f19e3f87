import numpy as np
import pytest

from anchorflow.model.words import POOL_SIZE, ranked_words


@pytest.mark.parametrize("relevance", [0.0, 0.6, 1.0])
def test_ranking_follows_the_definition_of_relevance(relevance):
    rng = np.random.default_rng(0)
    components, shares = rng.dirichlet(np.ones(80), 4), rng.dirichlet(np.ones(4))
    scores = relevance * np.log(components) + (1 - relevance) * np.log(components / (shares @ components))
    np.testing.assert_array_equal(ranked_words(components, shares, 12, relevance), np.argsort(-scores)[:, :12])


def test_a_very_rare_word_is_not_the_most_distinctive():
    components = np.random.default_rng(0).dirichlet(np.full(2 * POOL_SIZE, 5.0), 2)
    components[:, 0] = 1e-9, 0
    assert 0 not in ranked_words(components, np.array([0.5, 0.5]), 10, relevance=0)


def test_a_small_vocabulary_gives_all_its_words_with_unused_ones_last():
    components = np.array([[0.0, 0.3, 0.7], [0.0, 0.9, 0.1]], np.float32)
    assert ranked_words(components, np.array([0.5, 0.5]), 10).tolist() == [[2, 1, 0], [1, 2, 0]]
