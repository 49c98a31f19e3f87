import numpy as np
import pytest
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import pdist, squareform

from anchorflow.report import layout


def mixes_in_families(n_families, size):
    rng = np.random.default_rng(0)
    family = np.repeat(np.arange(n_families), size)
    weights = np.exp(rng.normal(size=(3000, n_families))[:, family] + 0.5 * rng.normal(size=(3000, len(family))))
    return weights / weights.sum(axis=1, keepdims=True), family


def test_correlations_and_tree_agree_with_numpy_and_scipy():
    mixes, _ = mixes_in_families(4, 5)
    similarity = layout.correlations(mixes.T @ mixes / len(mixes))
    np.testing.assert_allclose(similarity, np.corrcoef(mixes.T), atol=1e-9)
    expected = linkage(squareform(1 - similarity, checks=False), "average")
    np.testing.assert_array_equal(np.sort(layout.tree(similarity)), expected[:, :2])


def test_the_map_keeps_families_together_and_circles_apart():
    mixes, family = mixes_in_families(6, 6)
    circles = layout.circles(np.corrcoef(mixes.T), mixes.mean(axis=0))
    distances = squareform(pdist(circles[:, :2])) + np.eye(len(circles))
    assert (family[distances.argmin(axis=1)] == family).mean() > 0.9
    assert (distances > circles[:, 2, None] + circles[:, 2]).all()


@pytest.mark.parametrize("count", [1, 2, 30])
def test_unrelated_topics_still_get_places_on_the_map(count):
    circles = layout.circles(np.eye(count), np.ones(count))
    assert ((circles[:, :2] > 0) & (circles[:, :2] < 1)).all()
    assert len(np.unique(circles[:, :2].round(2), axis=0)) == count
