import numpy as np
from scipy.sparse import csr_array

from anchorflow.methods.learn import learn_topics
from anchorflow.methods.options import MethodOptions
from anchorflow.methods.rare import spare_topics
from anchorflow.methods.topics import Topics
from anchorflow.methods.tuning import TUNING
from anchorflow.synthetic import plant
from tests.support.documents import documents_of


def test_a_copy_of_a_topic_is_spare_and_distinct_topics_are_not():
    table = plant(400, 6).components
    assert not len(spare_topics(Topics(table, np.ones(6), np.eye(6) / 6, np.zeros(6, int))))
    copied = Topics(table[[0, 1, 2, 3, 4, 5, 2]], np.ones(7), np.eye(7) / 7, np.zeros(7, int))
    assert spare_topics(copied).tolist() in ([2], [6])


def test_a_theme_of_one_document_in_a_thousand_takes_the_spare_topic(monkeypatch):
    monkeypatch.setitem(vars(TUNING), "strange_documents", 400)
    random, shape = np.random.default_rng(0), (40_000, 20)
    themes = np.append(np.full(40, 4), random.integers(4, size=shape[0] - 40))
    own, common = 60 * themes[:, None] + random.integers(60, size=shape), 300 + random.integers(200, size=shape)
    words = np.where(random.random(shape) < 0.7, own, common)
    counts = csr_array((np.ones(words.size), (np.repeat(np.arange(shape[0]), shape[1]), words.ravel())))
    topics = learn_topics(documents_of(counts, 3), 5, MethodOptions()).topics
    by_theme = topics.components[:, :300].reshape(5, 5, 60).sum(axis=2)
    assert by_theme.max(axis=0).min() > 0.5
