import numpy as np
import pytest
from scipy.sparse import csr_array

from anchorflow.methods.topics import Topics
from anchorflow.model.origins import Origins, distances
from anchorflow.model.updating import in_vocabulary


def test_topics_move_to_new_columns():
    topics = Topics(np.array([[0.5, 0.25, 0.25], [0.0, 0.5, 0.5]]), np.ones(2), np.eye(2) / 2, np.array([0, 1]))
    moved = in_vocabulary(topics, ["a", "b", "c"], ["c", "new", "a"])
    np.testing.assert_allclose(moved.components, [[1 / 3, 0, 2 / 3], [1, 0, 0]])
    assert moved.anchors.tolist() == [2, -1]


def test_distance_is_hellingers():
    old, new = np.random.default_rng(0).dirichlet(np.ones(9), (2, 1))
    assert distances(old, new)[0, 0] == pytest.approx(np.linalg.norm(np.sqrt(old) - np.sqrt(new)) / np.sqrt(2))


def test_ids_follow_themes_and_a_lost_theme_gives_up_its_id():
    old = np.eye(4)[:3]
    new = np.array([[0, 0.9, 0.1, 0], [0.7, 0, 0, 0.3], [0, 0, 0.1, 0.9], [1, 0, 0, 0]])
    ids, drift, heirs, _ = Origins([3, 5, 8], csr_array(old)).succession([3, 5, 8], new, next_id=11)
    assert (ids, heirs) == ([5, 11, 12, 3], {})
    assert drift == {3: 0, 5: pytest.approx(0.2265, abs=1e-4)}


def test_heirs_follow_a_theme_only_while_it_is_near_the_first_of_their_line():
    def topic(kept):
        return csr_array([[kept, *np.full(50, (1 - kept) / 50)]])

    first = Origins([3], topic(1))
    assert first.succession([3], topic(0.7), next_id=4).heirs == {3: 4}
    second = Origins([4], topic(0.7)).overridden_by(first, {3: 4})
    assert Origins([4], topic(0.7)).succession([4], topic(0.25), next_id=5).heirs == {4: 5}
    assert Origins([4], topic(0.7)).overridden_by(second).succession([4], topic(0.25), next_id=5).heirs == {}
