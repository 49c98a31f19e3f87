from dataclasses import replace

import numpy as np
import pytest
from scipy.sparse import csr_array, hstack

from anchorflow import InputError
from anchorflow.methods.learn import learn_topics
from anchorflow.methods.options import MethodOptions
from anchorflow.synthetic import plant
from tests.support.corpora import match_topics
from tests.support.documents import documents_of

PLANTED = plant(400, 8, anchors=3, concentration=0.3)
COUNTS = PLANTED.counts(2000, 40)[0]


def learn(n_topics, seeded, counts=COUNTS, **settings):
    return learn_topics(documents_of(counts), n_topics, MethodOptions(**settings), PLANTED.anchors[seeded].tolist())


@pytest.mark.parametrize("settings", [{}, {"method": "tensor"}, {"method": "nmf"}, {"refine": 8}], ids=str)
def test_seeded_topics_come_first_in_order_and_the_rest_are_found(settings):
    learned = learn(8, [6, 1, 3], **settings)
    matches, cosines = match_topics(learned.topics.components, PLANTED.components)
    assert matches[[6, 1, 3]].tolist() == [0, 1, 2]
    assert cosines.min() > 0.95
    assert learned.topics.anchors[:3].tolist() == PLANTED.anchors[[6, 1, 3], 0].tolist()
    assert learned.passes == settings.get("refine", learned.passes)


@pytest.mark.parametrize("seed", range(5))
def test_seeds_pin_a_small_topic_that_a_free_fit_has_no_room_for(seed):
    counts = replace(PLANTED, alpha=np.array([0.004] + [0.04] * 7)).counts(3000, 40, seed)[0]
    free, seeded = (learn(7, which, counts).topics.components for which in ([], [0]))
    assert match_topics(free, PLANTED.components[:1])[1][0] < 0.6
    assert match_topics(seeded[:1], PLANTED.components[:1])[1][0] > 0.7


def test_every_topic_may_be_seeded():
    order = [7, 6, 5, 4, 3, 2, 1, 0]
    assert match_topics(learn(8, order).topics.components, PLANTED.components)[0].tolist() == order


def test_auto_makes_room_for_the_seeds():
    seeds = [[word] for word in PLANTED.anchors.ravel()[:9]]
    learned = learn_topics(documents_of(COUNTS), "auto", MethodOptions(refine=2), seeds)
    assert len(learned.topics) == 10
    assert "seeded" in learned.remark


def test_seeds_that_cannot_work_are_refused():
    with pytest.raises(InputError, match="seeds for 3 topics, but only 2"):
        learn(2, [0, 1, 2])
    with pytest.raises(InputError, match="--refine 0"):
        learn(8, [0], refine=0)
    with pytest.raises(InputError, match="seeded topic number 2"):
        learn_topics(documents_of(hstack([COUNTS, csr_array((2000, 1))])), 8, MethodOptions(), [[3], [400]])
