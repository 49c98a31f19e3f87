import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array

from anchorflow.errors import InputError
from anchorflow.methods.topics import Topics
from anchorflow.model.grouping import build_tree, placed
from anchorflow.model.labels import default_labels
from anchorflow.model.tree import Tree
from anchorflow.model.words import pooled, top_words


def nested(sizes=(3, 4, 5), seed=0, sparse=False):
    """Shuffled topics that have ten words of their own and ten of each group above them, with their true paths."""
    random = np.random.default_rng(seed)
    leaves = random.permutation(np.prod(sizes))
    paths = np.array([leaves // np.prod(sizes[level + 1 :], dtype=int) for level in range(len(sizes))])
    table = np.hstack([np.repeat(np.eye(line.max() + 1)[line], 10, axis=1) for line in paths])
    table *= random.uniform(0.5, 1.5, table.shape)
    table = (table / table.sum(axis=1, keepdims=True)).astype(np.float32)
    shares = random.dirichlet(np.full(len(leaves), 5))
    form = csr_array if sparse else np.asarray
    return Topics(form(table), shares, form(np.diag(shares)), np.full(len(leaves), -1)), paths


def same_partition(first, second):
    return len({*zip(first, second, strict=True)}) == len(set(first)) == len(set(second))


@pytest.mark.parametrize("sparse", [False, True])
def test_merging_finds_planted_levels(sparse):
    topics, paths = nested(sparse=sparse)
    tree = build_tree(topics, range(60), 60, [3, 12])
    assert tree.levels[:2] == [[60, 61, 62], list(range(63, 75))]
    assert same_partition(tree.owners(1), paths[0])
    assert same_partition(tree.owners(2), paths[1])
    assert (np.diff(topics.shares @ tree.membership(1)) < 0).all()


def test_topics_with_no_word_in_common_are_grouped_by_the_documents_that_they_share():
    truth = np.array([0, 1, 2] * 4)
    pairs = np.eye(12) + 0.1 * (truth[:, None] == truth) + 0.001
    topics = Topics(np.eye(12, dtype=np.float32), np.ones(12), pairs / pairs.sum(), np.arange(12))
    assert same_partition(build_tree(topics, range(12), 12, [3]).owners(1), truth)


@given(st.sets(st.integers(1, 59), min_size=1, max_size=3), st.integers(1, 20))
def test_levels_have_the_stated_sizes_and_never_cut_across_branches(sizes, n_branches):
    topics, branches = nested()[0], np.arange(60) % n_branches
    tree = build_tree(topics, range(100, 160), 200, sorted(sizes), branches)
    assert tree.sizes == [*sorted(sizes), 60]
    for level, size in enumerate(sorted(sizes), 1):
        assert len({*zip(tree.owners(level), branches, strict=True)}) == max(size, n_branches)
        assert all(tree.path(100 + row)[level - 1] == group for group in tree.ids(level) for row in tree.rows(group))


def test_equal_topics_still_get_their_levels_and_distinct_labels():
    topics = Topics(np.full((6, 4), 0.25, np.float32), np.ones(6), np.eye(6) / 6, np.full(6, -1))
    tree = build_tree(topics, range(6), 6)
    labels = default_labels(tree, topics.table, topics.shares, list("abcd"))
    assert tree.sizes == [2, 6]
    assert len({labels[topic] for topic in range(6)}) == 6


def test_a_new_topic_joins_the_nearest_group_and_the_others_stay():
    topics, _ = nested()
    whole = build_tree(topics, range(60), 60, [3, 12])
    without = Tree(range(57), whole.parents).pruned()
    assert placed(without, topics, range(60)).parents == whole.parents


@pytest.mark.parametrize("sparse", [False, True])
def test_a_label_has_the_words_that_siblings_lack(sparse):
    topics, _ = nested(sparse=sparse)
    tree = build_tree(topics, range(60), 60, [3, 12])
    kinds = np.repeat([1, 2, 3], [30, 120, 600])
    labels = default_labels(tree, topics.table, topics.shares, [f"{kind}-{at}" for at, kind in enumerate(kinds)])
    for node, label in labels.items():
        assert {word[0] for word in label.split(", ")} == {str(tree.level_of(node))}


@pytest.mark.parametrize("count", [5, 30, 40, 10_000])
def test_a_sparse_table_has_the_top_words_and_groups_of_the_dense_one(count):
    topics, paths = nested(sparse=True)
    columns, chances = top_words(topics.table, count)
    np.testing.assert_array_equal(chances, -np.sort(-topics.components)[:, :count])
    np.testing.assert_array_equal(chances, np.take_along_axis(topics.components, columns, axis=1))
    assert all(len(set(row)) == len(row) for row in columns.tolist())
    table, shares = pooled(topics.table, topics.shares, paths[0])
    np.testing.assert_allclose(table.toarray(), pooled(topics.components, topics.shares, paths[0])[0], atol=1e-7)
    np.testing.assert_allclose(shares @ table, topics.shares @ topics.components, atol=1e-7)


def test_an_unknown_level_or_id_is_named():
    tree = Tree([0, 1, 2], {0: 3, 1: 4, 2: 3})
    with pytest.raises(InputError, match=r"no level 0\. Level 1 has 2 groups, 2 has the 3 topics"):
        tree.ids(0)
    with pytest.raises(InputError, match="no topic or group 9"):
        tree.rows(9)
