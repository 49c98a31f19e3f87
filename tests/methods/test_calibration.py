import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.sparse import csr_array

from anchorflow import TopicModel
from anchorflow.methods import calibration
from anchorflow.synthetic import plant


def alike_topics(n_documents=12_000, **settings):
    planted = plant(100, 4, **settings)
    components = 0.4 * planted.components + 0.6 * planted.components.mean(axis=0)
    rng = np.random.default_rng(0)
    counts = rng.multinomial(rng.integers(2, 160, n_documents), rng.dirichlet(planted.alpha, n_documents) @ components)
    return components, csr_array(counts.astype(np.float32))


def error(found, planted):
    distances = np.abs(found[:, None] - planted).sum(axis=2)
    return distances[linear_sum_assignment(distances)].mean()


@pytest.mark.parametrize("concentration", [0.5, 2.0])
def test_alike_topics_are_not_driven_apart(concentration):
    components, counts = alike_topics(concentration=concentration)
    corrected = error(TopicModel(4).fit(counts).components_, components)
    assert corrected < 0.05
    assert corrected < error(TopicModel(4, refine=30).fit(counts).components_, components) / 2


def test_held_out_documents_refuse_a_bad_correction(monkeypatch):
    _, counts = alike_topics(4000)
    estimate = calibration._estimate
    monkeypatch.setattr(calibration, "_estimate", lambda *arguments: None)
    refined = TopicModel(4).fit(counts).components_

    def spoilt(*arguments):
        found = estimate(*arguments)
        return found._replace(components=found.components[:, ::-1])

    monkeypatch.setattr(calibration, "_estimate", spoilt)
    np.testing.assert_array_equal(TopicModel(4).fit(counts).components_, refined)


def test_text_that_repeats_its_words_is_spared_the_attempt(monkeypatch):
    _, counts = alike_topics(2000)
    monkeypatch.setattr(calibration, "_estimate", lambda *arguments: pytest.fail("The moments were taken."))
    TopicModel(4).fit(counts * 3)
