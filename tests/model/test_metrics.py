import math
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array
from sklearn.metrics import normalized_mutual_info_score
from sklearn.metrics.cluster import contingency_matrix

from anchorflow.model.metrics import diversity, nmi, npmi, pair_counts


def plain_npmi(counts, words):
    holders = [set(np.flatnonzero(counts[:, word])) for word in words]
    scores = []
    for first, second in combinations(holders, 2):
        joint = len(first & second) / len(counts)
        apart = len(first) * len(second) / len(counts) ** 2
        scores.append(-1 if joint == 0 else 1 if joint == 1 else math.log(joint / apart) / -math.log(joint))
    return np.mean(scores)


@given(st.integers(0, 1000), st.integers(2, 10), st.sampled_from([0.05, 0.5, 6.0]), st.integers(0, 40))
def test_npmi_from_the_sums_of_two_blocks_equals_a_plain_count(seed, n_words, rate, cut):
    rng = np.random.default_rng(seed)
    counts = rng.poisson(rate, (40, 25)).astype(np.float32)
    words = np.array([rng.permutation(25)[:n_words] for _ in range(4)])
    pairs = pair_counts(csr_array(counts[:cut]), words) + pair_counts(csr_array(counts[cut:]), words)
    np.testing.assert_allclose(npmi(pairs), [plain_npmi(counts, topic) for topic in words], atol=1e-12)


def test_pairs_of_many_documents_equal_a_dense_product():
    held = np.random.default_rng(0).random((2500, 12)) < 0.3
    words = np.array([[3, 0, 7], [7, 11, 1]])
    expected = [held[:, each].T.astype(int) @ held[:, each] for each in words]
    np.testing.assert_array_equal(pair_counts(csr_array(held), words)[0], expected)


def test_npmi_holds_for_counts_whose_products_pass_64_bits():
    counts = np.random.default_rng(0).poisson(0.5, (50, 10))
    pairs = pair_counts(csr_array(counts), np.arange(10)[None])
    np.testing.assert_allclose(npmi(pairs * 10**10), npmi(pairs))


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 5)), min_size=1))
def test_nmi_agrees_with_scikit_learn(rows):
    labels, topics = zip(*rows, strict=True)
    table = np.pad(contingency_matrix(labels, topics), 1)
    assert nmi(table) == pytest.approx(normalized_mutual_info_score(labels, topics), abs=1e-9)


def test_diversity_is_the_share_of_distinct_words():
    assert diversity(np.array([[0, 1], [1, 2]])) == 0.75
