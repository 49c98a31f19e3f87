import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array

from anchorflow.kernels.vectors import padded_zeros
from anchorflow.methods.inference import WordTopics, completion_loss, halves, infer_mixes
from anchorflow.methods.topics import Topics
from anchorflow.methods.tuning import TUNING
from anchorflow.synthetic import plant


def topics_of(model):
    n_topics = len(model.alpha)
    return Topics(model.components.astype(np.float32), model.alpha, np.eye(n_topics) / n_topics, np.full(n_topics, -1))


def test_mixes_are_close_to_the_planted_ones():
    model = plant(500, 10)
    counts, mixes = model.counts(300, 1000)
    assert np.abs(infer_mixes(topics_of(model), counts) - mixes).sum(axis=1).mean() < 0.1


@given(st.integers(2, 40), st.integers(1, 30), st.integers(0, 1099))
def test_a_document_gets_the_same_mix_alone_or_in_a_batch(n_topics, length, row):
    model = plant(200, n_topics)
    counts = model.counts(1100, length)[0]
    together = infer_mixes(topics_of(model), counts)
    np.testing.assert_array_equal(infer_mixes(topics_of(model), counts[[row]])[0], together[row])
    np.testing.assert_allclose(together.sum(axis=1), 1, rtol=1e-5)


def test_an_empty_document_has_no_mix_and_a_word_of_no_topic_does_no_harm():
    topics = Topics(np.array([[1, 0, 0], [0, 1, 0]], np.float32), np.full(2, 0.1), np.eye(2) / 2, np.arange(2))
    mixes = infer_mixes(topics, csr_array(np.array([[0, 0, 0], [0, 3, 0], [0, 0, 1]], np.float32)))
    np.testing.assert_allclose(mixes, [[0, 0], [0, 1], [0.5, 0.5]], atol=1e-6)


@given(st.integers(2, 70), st.integers(1, 90))
def test_one_iteration_equals_a_dense_expectation_step(n_topics, length):
    model = plant(200, n_topics)
    counts, table = model.counts(20, length)[0], WordTopics.of(topics_of(model))
    (chunk,) = table.e_step(counts, iterations=1)
    gains = padded_zeros(200, n_topics)
    list(table.add_gains(counts, gains, iterations=1, is_short=False))
    joint = chunk.weights[:, None, :n_topics] * table.cells[None, :, :n_topics].astype(float)
    expected = counts.toarray()[:, :, None] * joint / joint.sum(axis=2, keepdims=True)
    # The kernel reads the cells to within 0.4%, above the line and below it.
    np.testing.assert_allclose(chunk.counts, expected.sum(axis=1), rtol=8e-3, atol=1e-6)
    np.testing.assert_allclose((gains * table.cells)[:, :n_topics], expected.sum(axis=0), rtol=4e-3, atol=1e-6)
    np.testing.assert_allclose(chunk.counts.sum(axis=1), counts.sum(axis=1), rtol=1e-5)


@given(st.integers(2, 70), st.integers(1, 12))
def test_a_short_text_is_divided_as_a_plain_loop_over_its_words_would(n_topics, length):
    model = plant(200, n_topics)
    counts, table = model.counts(5, length)[0], WordTopics.of(topics_of(model))
    gains, expected = padded_zeros(200, n_topics), np.zeros((200, n_topics))
    (found,) = table.add_gains(counts, gains, iterations=2, is_short=True)
    chances, discount = table.cells[:, :n_topics] / table.sums.astype(float), TUNING.short_text_discount
    for row, uses in enumerate(counts.toarray()):
        shares = np.zeros_like(expected)
        for word in 2 * counts[[row]].indices.tolist():
            others = np.maximum(uses @ shares - shares[word], 0)
            joint = chances[word] * (model.alpha + others**2 * (1 + discount) / (others + discount))
            shares[word] = joint / joint.sum()
        np.testing.assert_allclose(found[row], uses @ shares, atol=1e-4)
        expected += uses[:, None] * shares
    np.testing.assert_allclose((gains * table.cells)[:, :n_topics], expected, atol=1e-4)


def test_halves_are_fair_and_depend_on_the_document_alone():
    counts = plant(100, 3).counts(2000, 60)[0]
    seen, hidden = halves(counts)
    assert (seen + hidden != counts).nnz == 0
    assert seen.sum() / counts.sum() == pytest.approx(0.5, abs=0.01)
    assert (halves(counts[7:9])[0] != seen[7:9]).nnz == 0


def test_completion_loss_equals_a_dense_computation():
    model = plant(100, 4)
    topics, counts = topics_of(model), model.counts(200, 40)[0]
    seen, hidden = halves(counts)
    shares = infer_mixes(topics, seen) * seen.sum(axis=1)[:, None] + model.alpha
    chances = shares / shares.sum(axis=1, keepdims=True) @ model.components
    assert completion_loss(topics, counts) == pytest.approx((-(hidden * np.log(chances)).sum(), hidden.sum()), rel=1e-4)
