import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from anchorflow.kernels.simplex import furthest_rows
from anchorflow.methods.anchors import Rows, select_anchors
from anchorflow.methods.learn import learn_topics
from anchorflow.methods.options import MethodOptions
from anchorflow.methods.sample import MatrixDocuments
from anchorflow.runtime.tasks import shared
from anchorflow.synthetic import plant
from tests.support.corpora import match_topics
from tests.support.moments import in_blocks


def estimate(model, n_documents, form="factored"):
    counts, mixes = model.counts(n_documents, 50)
    options = MethodOptions(refine=0, weighting="counts", moments=form)
    return learn_topics(MatrixDocuments(in_blocks(counts)), len(model.components), options).topics, mixes


@pytest.mark.parametrize("form", ["stored", "factored"])
@pytest.mark.parametrize("correlated", [False, True])
def test_the_pure_estimate_recovers_a_planted_model(form, correlated):
    model = plant(300, 8, correlated=correlated)
    topics, mixes = estimate(model, 30_000, form)
    order, cosines = match_topics(topics.components, model.components)
    assert cosines.min() > 0.98
    np.testing.assert_allclose(topics.take(order).moments, mixes.T @ mixes / len(mixes), atol=0.01)
    at_anchors = model.components[:, topics.anchors[order]]
    assert (at_anchors.diagonal() / at_anchors.sum(axis=0)).min() > 0.9


def test_the_error_falls_as_documents_grow():
    model = plant(300, 8)
    errors = [
        1 - match_topics(estimate(model, n)[0].components, model.components)[1].mean() for n in (500, 4000, 32_000)
    ]
    assert errors[0] > 2 * errors[1] > 4 * errors[2]


@given(st.integers(1, 12), st.integers(1, 9), st.integers(0, 99))
def test_the_search_over_chunks_finds_what_one_search_would(rank, n_chunks, seed):
    rows = Rows(np.arange(200), np.random.default_rng(seed).normal(size=(200, rank)))
    chunks = [shared(rows.take(places)) for places in np.array_split(rows.words, n_chunks)]
    assert select_anchors(chunks, rank, None).words.tolist() == furthest_rows(rows.points, rank)[0].tolist()
