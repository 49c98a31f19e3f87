from functools import cache

import numpy as np
import pytest
from scipy.linalg import block_diag

from anchorflow.methods import tensor
from anchorflow.methods.anchors import anchor_topics
from anchorflow.methods.options import MethodOptions
from anchorflow.methods.sample import MatrixDocuments
from anchorflow.methods.tensor import jennrich_topics, tensor_topics
from anchorflow.moments.planner import plan_moments
from anchorflow.runtime.cluster import open_cluster
from anchorflow.runtime.options import ClusterOptions
from anchorflow.synthetic import plant
from tests.support.corpora import match_topics
from tests.support.moments import in_blocks

both_methods = pytest.mark.parametrize("method", [tensor_topics, jennrich_topics])
both_forms = pytest.mark.parametrize("form", ["stored", "factored"])


@cache
def planted(form="factored", n_topics=5, anchors=0, concentration=1.0):
    model = plant(60, n_topics, anchors=anchors, concentration=concentration)
    return model, plan_moments(in_blocks(model.counts(40_000, 30)[0]), "counts", form, 3, n_topics)


def assert_recovered(topics, model):
    order, cosines = match_topics(topics.components, model.components)
    assert cosines.min() > 0.995
    np.testing.assert_allclose(topics.alpha[order], model.alpha, rtol=0.1)
    np.testing.assert_allclose(topics.shares[order], model.alpha / model.alpha.sum(), rtol=0.05)


@both_methods
@both_forms
@pytest.mark.parametrize("anchors", [0, 1])
def test_planted_topics_and_alpha_are_recovered(method, form, anchors):
    model, moments = planted(form, anchors=anchors)
    assert_recovered(method(moments, 5, MethodOptions(refine=0)), model)


@both_methods
def test_a_start_for_refinement_is_not_lost_to_cliques_of_rare_words(method):
    model = plant(200, 4)
    counts = block_diag(model.counts(3000, 8)[0].toarray(), *[np.ones((3, 3))] * 10)
    topics = method(plan_moments(in_blocks(counts), "counts", "auto", 3, 4), 4, MethodOptions())
    assert match_topics(topics.components[:, :200], model.components)[1].min() > 0.9


def test_anchors_recover_planted_topics_from_the_stored_form():
    model, moments = planted("stored", anchors=1)
    topics = anchor_topics(moments, MatrixDocuments(moments.matrix), 5, MethodOptions(refine=0))
    assert match_topics(topics.components, model.components)[1].min() > 0.99


def test_the_concentration_is_estimated_unless_given():
    model, moments = planted(concentration=3.0)
    assert_recovered(tensor_topics(moments, 5, MethodOptions()), model)
    given = MethodOptions(method="tensor", concentration=0.5)
    assert tensor_topics(moments, 5, given).alpha.sum() == pytest.approx(0.5)


@both_methods
@pytest.mark.parametrize("room", [2**30, 0], ids=["kept", "streamed"])
def test_contracting_without_forming_gives_the_same_topics(method, room, monkeypatch):
    moments = plan_moments(in_blocks(plant(60, 5, anchors=0).counts(3000, 30)[0]), "counts", "factored", 3, 5)
    formed = method(moments, 5, MethodOptions())
    monkeypatch.setattr(tensor, "MOST_FORMED_RANK", 0)
    monkeypatch.setattr(tensor, "cluster_bytes", lambda: room)
    monkeypatch.setattr(moments, "third", None)
    np.testing.assert_allclose(method(moments, 5, MethodOptions()).components, formed.components, atol=1e-4)


@both_methods
@pytest.mark.parametrize("n_topics", [1, 2, 3, 11, 24])
@pytest.mark.parametrize("weighting", ["presence", "counts"])
def test_exactly_k_valid_topics_from_counts_that_no_model_fits(method, n_topics, weighting):
    generator = np.random.default_rng(0)
    counts = block_diag(generator.poisson(0.8, (9, 12)) ** 3, np.ones((5, 12)), np.zeros((1, 2)))
    counts[0, :12] += 1
    topics = method(plan_moments(in_blocks(counts), weighting, "auto", 3, n_topics), n_topics, MethodOptions())
    assert topics.components.shape == (n_topics, 26)
    assert topics.components.min() >= 0
    assert topics.alpha.min() > 0
    np.testing.assert_allclose(topics.components.sum(axis=1), 1, rtol=1e-5)
    assert topics.moments.sum() == pytest.approx(1)


@both_methods
def test_the_number_of_threads_changes_no_bit(method):
    results = []
    for workers in (1, 3):
        with open_cluster(ClusterOptions(workers=workers)):
            results.append(method(planted()[1], 5, MethodOptions()).components)
    assert np.array_equal(*results)
