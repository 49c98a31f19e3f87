import pickle
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array, diags_array, random_array, vstack

from anchorflow.kernels.sparse_mixes import NOISE_VALUES
from anchorflow.methods.topics import Topics
from anchorflow.methods.tuning import TUNING
from anchorflow.synthetic import plant_tree

PLANTED = plant_tree(5000, 10, 300)
TOPICS = Topics(PLANTED.table, 2 * PLANTED.shares, diags_array(PLANTED.shares).tocsr(), np.full(300, -1))
SCORER = TOPICS.scorer()
COUNTS = PLANTED.counts(400, 80)[0]


def floored(topics):
    share = TUNING.scoring_floor_share
    return (1 - share) * topics.components + share * (topics.shares @ topics.components)


def test_mixes_agree_with_the_dense_e_step():
    dense = replace(TOPICS, table=floored(TOPICS).astype(np.float32)).scorer().mixes(COUNTS)
    mixes = SCORER.mixes(COUNTS)
    assert np.abs(mixes - dense).sum(axis=1).mean() < 0.1
    assert np.mean(mixes.argmax(axis=1) == dense.argmax(axis=1)) > 0.98


@given(st.integers(1, 200), st.integers(1, 40), st.floats(0.01, 1), st.integers(0, 100))
def test_chances_equal_a_dense_product_for_short_and_long_rows(n_topics, n_words, density, seed):
    table = random_array((n_topics, n_words), density=density, rng=seed).toarray()
    table[:, 0] += 0.01
    table = csr_array(table / table.sum(axis=1, keepdims=True), dtype=np.float32)
    topics = Topics(table, np.full(n_topics, 0.1), csr_array(np.eye(n_topics) / n_topics), np.full(n_topics, -1))
    block = random_array((5, n_words), density=0.6, format="csr", dtype=np.float32, rng=seed + 1)
    mixes = random_array((5, n_topics), density=0.7, format="csr", rng=seed + 2)
    expected = (mixes @ floored(topics))[block.nonzero()]
    np.testing.assert_allclose(topics.scorer().chances(block, mixes), expected, rtol=4e-3, atol=1e-9)
    np.testing.assert_allclose(topics.scorer().mixes(block).sum(axis=1), np.diff(block.indptr) > 0, rtol=1e-5)


def test_a_mix_depends_on_its_document_alone_also_after_a_trip_to_a_worker():
    long = csr_array(COUNTS.sum(axis=0)[None])
    rows = vstack([long, csr_array((1, 5000), dtype=np.float32), COUNTS[::-1]], "csr")
    mixes = pickle.loads(pickle.dumps(SCORER)).mixes(rows)
    assert np.array_equal(mixes[2:][::-1], SCORER.mixes(COUNTS))
    assert (mixes[0].sum(), mixes[1].sum()) == (pytest.approx(1), 0)


@pytest.mark.parametrize("per_token", [2, 200])
def test_quanta_hand_out_each_token_once(per_token):
    counts, quanta = SCORER.quanta(COUNTS, 8, per_token, 0)
    by_word = (quanta.listed.sum(axis=1) + quanta.unlisted / NOISE_VALUES) / per_token
    assert by_word.sum() == pytest.approx(COUNTS.sum(), rel=0.005)
    assert np.abs(by_word - COUNTS.sum(axis=0)).sum() < 0.1 * COUNTS.sum()
    assert np.corrcoef(quanta.listed.sum(axis=0), counts.sum(axis=0))[0, 1] > 0.999


def test_drawn_topics_follow_the_expected_counts():
    drawn = np.bincount(SCORER.drawn_topics(COUNTS, 8), COUNTS.data, 300)
    assert np.corrcoef(drawn, SCORER.sparse_counts(COUNTS).sum(axis=0))[0, 1] > 0.99
