import numpy as np
import pytest

from anchorflow.methods.anchors import anchor_topics
from anchorflow.methods.lp_anchors import estimate_hull_distances, lp_anchor_rows, solve_hull_distances
from anchorflow.methods.options import MethodOptions
from anchorflow.methods.sample import MatrixDocuments
from anchorflow.moments.factored import FactoredMoments
from anchorflow.synthetic import plant
from tests.support.moments import in_blocks


@pytest.mark.parametrize(("n_words", "anchors"), [(60, 1), (60, 2), (400, 2)])
def test_one_planted_anchor_is_found_for_each_topic(n_words, anchors):
    model = plant(n_words, 6, anchors=anchors)
    moments = FactoredMoments(in_blocks(model.counts(8000, 50)[0]), "counts")
    topics = anchor_topics(moments, MatrixDocuments(moments.matrix), 6, MethodOptions(anchor_search="lp", refine=0))
    assert np.isin(model.anchors, topics.anchors).sum(axis=1).tolist() == [1] * 6


def test_exact_copies_of_a_corner_do_not_hide_it():
    mixes = np.vstack([np.random.default_rng(0).dirichlet(np.ones(4), 30), np.eye(4), np.eye(4)])
    found = mixes[lp_anchor_rows(mixes, 4)]
    assert np.array_equal(found[np.argsort(found.argmax(axis=1))], np.eye(4))


def test_distances_from_the_hull_and_their_estimates():
    offsets = np.array([[0.0, 3], [-2, -1], [2, -1], [0, -0.5]])
    distances = solve_hull_distances(offsets, np.arange(4))
    np.testing.assert_allclose(distances, [3.5, 2.5, 2.5, 0], atol=1e-9)
    np.testing.assert_allclose(estimate_hull_distances(offsets, np.arange(4)), distances, rtol=0.2, atol=0.01)
