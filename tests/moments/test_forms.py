import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import random_array

from anchorflow.errors import InputError
from anchorflow.moments import planner, stored
from anchorflow.moments.interface import WordTotals
from anchorflow.moments.planner import cheaper_form, peak_bytes, plan_moments
from anchorflow.moments.spectrum import leading_spectrum
from anchorflow.moments.stored import Counting, count_cooccurrence, row_chunks
from anchorflow.runtime import memory
from anchorflow.runtime.cluster import open_cluster
from anchorflow.runtime.options import ClusterOptions
from anchorflow.runtime.sharded import ShardedMatrix
from anchorflow.runtime.tasks import compute, shared
from tests.support.moments import count_matrix, enumerated, in_blocks

N_WORDS = 19
both_forms = pytest.mark.parametrize("form", ["stored", "factored"])
word = st.one_of(st.integers(0, 2), st.integers(0, N_WORDS - 1))
corpora = st.lists(st.lists(word, max_size=8), max_size=8).map(lambda documents: [*documents, [1, 1, 1, 17, 17, 4]])


@both_forms
@pytest.mark.parametrize("weighting", ["presence", "counts"])
@settings(max_examples=15)
@given(documents=corpora, n_blocks=st.integers(1, 4))
def test_moments_equal_enumeration(form, weighting, documents, n_blocks):
    moments = plan_moments(in_blocks(count_matrix(documents, N_WORDS), n_blocks), weighting, form, 3, N_WORDS)
    identity = shared(np.eye(N_WORDS, dtype=np.float32))
    second, third = (enumerated(documents, N_WORDS, order, weighting, by_length=True) for order in (2, 3))
    assert moments.form == form
    np.testing.assert_allclose(moments.row_sums, second.sum(axis=1), atol=1e-6)
    np.testing.assert_allclose(compute(moments.times(identity)), second, atol=1e-6)
    np.testing.assert_allclose(compute(moments.third(identity)), third, atol=1e-6)


@both_forms
def test_projections_of_a_corpus_counted_in_many_batches(form, monkeypatch):
    monkeypatch.setattr(stored, "BATCH_ENTRIES", 50)
    generator = np.random.default_rng(0)
    documents = [generator.integers(0, 30, length).tolist() for length in generator.integers(0, 10, 60)]
    basis = generator.standard_normal((30, 4)).astype(np.float32)
    moments = plan_moments(in_blocks(count_matrix(documents, 30), 7), "counts", form, 3, 4)
    second, third = (enumerated(documents, 30, order, "counts", by_length=True) for order in (2, 3))
    projected = np.einsum("ijk,ia,jb,kc->abc", third, basis, basis, basis, optimize=True)
    np.testing.assert_allclose(compute(moments.times(shared(basis))), second @ basis, atol=1e-6)
    np.testing.assert_allclose(compute(moments.third(shared(basis))), projected, atol=1e-6)


def test_triples_of_a_vocabulary_whose_square_passes_32_bits():
    n_words = 70_000
    matrix = in_blocks(count_matrix([[69_997, 69_998, 69_999]] * 2, n_words), 1)
    tensor = count_cooccurrence(matrix, Counting(3, "counts", by_length=False), "")
    ranges, chunks = zip(*row_chunks(tensor), strict=True)
    found = [
        (rows[first], second, third, count)
        for rows, chunk in zip(ranges, compute(chunks), strict=True)
        for (first, second, third), count in zip(chunk.coords.T, chunk.data, strict=True)
    ]
    assert found == [(69_997, 69_998, 69_999, 2)]


def test_the_stored_matrix_is_a_dask_array_with_normalized_rows():
    documents = [[0, 1, 1, 4], [1, 2], [3], [0, 2, 4, 4, 4]]
    conditional = plan_moments(in_blocks(count_matrix(documents, 6), 2), "counts", "stored", 2, 2).conditional
    second = enumerated(documents, 6, 2, "counts", by_length=True)
    expected = second / np.maximum(second.sum(axis=1, keepdims=True), 1e-30)
    np.testing.assert_allclose(conditional.compute().todense(), expected, atol=1e-6)


@both_forms
def test_documents_too_short_for_a_moment(form):
    with pytest.raises(InputError, match="holds two vocabulary words"):
        plan_moments(in_blocks(np.eye(3)), "counts", form, 2, 2)
    moments = plan_moments(in_blocks(1 - np.eye(3)), "counts", form, 3, 2)
    with pytest.raises(InputError, match="holds three vocabulary words"):
        compute(moments.third(shared(np.eye(3, dtype=np.float32))))


@pytest.mark.parametrize(
    ("n_documents", "length", "n_words", "order", "rank", "form"),
    [
        (60_000, 150, 50_000, 2, 100, "factored"),
        (2_000, 100, 500, 2, 5, "factored"),
        (10_000_000, 8, 2_000, 2, 100, "stored"),
        (10_000_000, 8, 50_000, 2, 100, "factored"),
        (1_000_000, 3, 2_000, 2, 100, "stored"),
        (2_000_000, 4, 50_000, 2, 200, "stored"),
        (2_000_000, 4, 50_000, 2, 5, "factored"),
        (10_000_000, 5, 300, 3, 50, "stored"),
        (10_000_000, 100, 2_000, 3, 20, "factored"),
        (10_000_000, 5, 300, 3, 280, "factored"),
    ],
)
def test_the_planner_stores_the_moments_of_many_short_documents(n_documents, length, n_words, order, rank, form):
    zipf = 1 / np.arange(1, n_words + 1)
    totals = WordTotals(zipf, zipf, n_documents * length**2, n_documents * length * (length + 1) * (length + 2) / 6)
    assert cheaper_form(ShardedMatrix([], n_documents, n_words, n_documents * length), totals, order, rank) == form


def test_the_memory_estimate_bounds_the_measured_peak_of_the_solver():
    n_words, n_topics = 10_000, 40
    counts = random_array((4000, n_words), density=0.002, format="csr", dtype=np.float32, rng=0).ceil()
    with open_cluster(ClusterOptions(workers=1)):
        moments = plan_moments(in_blocks(counts, 16), "counts", "factored", 2, n_topics)
        # The first run loads the kernels.
        compute(leading_spectrum(moments, n_topics, 0))
        tracemalloc.start()
        try:
            compute(leading_spectrum(moments, n_topics, 0))
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert peak < peak_bytes(n_words, n_topics) < 2 * peak


def test_what_will_not_fit_is_refused_with_figures(monkeypatch):
    moments = plan_moments(in_blocks(np.ones((3, 200))), "presence", "stored", 3, 4)
    monkeypatch.setattr(memory, "machine_bytes", lambda: 2**20)
    with pytest.raises(InputError, match=r"1,353,400 .* 200 x 200 x 200 words .* 15.49 MiB .* 1.00 MiB .* factored"):
        moments.third(shared(np.ones((200, 4), np.float32)))
    monkeypatch.setattr(planner, "worker_bytes", lambda: 2**30)
    with pytest.raises(InputError, match=r"500 topics over 100,000 words .* GiB"):
        plan_moments(ShardedMatrix([], 10, 100_000, 100), "presence", "auto", 2, 500)
    with pytest.raises(InputError, match=r"tensor of 500 topics .* factored"):
        plan_moments(in_blocks(np.ones((2, 1000))), "presence", "stored", 3, 500)
