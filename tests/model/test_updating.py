import numpy as np
import pytest

from anchorflow.methods.topics import Topics
from anchorflow.model.updating import carry_ids, distances, in_vocabulary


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
    ids, drift = carry_ids([3, 5, 8], distances(old, new), next_id=11)
    assert ids.tolist() == [5, 11, 12, 3]
    assert drift == {3: 0, 5: pytest.approx(0.2265, abs=1e-4)}
