"""Build the levels above the topics. Topics are alike if they use the same words, and if they meet the same topics."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array, diags_array

from anchorflow.arrays import Floats, Integers
from anchorflow.methods.topics import Topics
from anchorflow.model.tree import Tree
from anchorflow.model.words import top_words

_FEWEST_TOPICS = 4
# A reader takes in about this many siblings at a glance.
_MOST_SIBLINGS = 15
_COMPARED_WORDS = 1000


def chosen_levels(n_topics: int) -> list[int]:
    """The numbers of groups for a model whose levels are not stated.

    >>> chosen_levels(3), chosen_levels(20), chosen_levels(1000), chosen_levels(5000)
    ([], [4], [10, 100], [8, 71, 595])
    """
    if n_topics < _FEWEST_TOPICS:
        return []
    depth = max(2, math.ceil(math.log(n_topics, _MOST_SIBLINGS)))
    return [round(n_topics ** (level / depth)) for level in range(1, depth)]


def build_tree(
    topics: Topics, topic_ids: Sequence[int], first_id: int, sizes: Sequence[int] = (), branches: Integers | None = None
) -> Tree:
    """Merge from the topics up, by Ward's rule, into levels of these sizes. Groups get the ids from `first_id` on.

    The topics of one branch join each other before they join any other's.
    """
    sizes = [size for size in sizes if size < len(topics)] or chosen_levels(len(topics))
    if not sizes:
        return Tree(topic_ids)
    points, owners = _Points.of(topics), list[Integers]()
    merged: Integers = np.arange(len(topics))
    # This says which branch each of the points is in, for as long as they are finer than the branches.
    within = np.zeros(len(topics), int) if branches is None else np.unique(branches, return_inverse=True)[1]
    for size in reversed(sizes):
        if size <= within.max():
            points, merged, within = points.means(within), within[merged], np.zeros(within.max() + 1, int)
        groups = _merge(points, within, size)
        points, merged, within = points.means(groups), groups[merged], within[np.unique(groups, return_index=True)[1]]
        owners.insert(0, merged)
    return _numbered(owners, topics.shares, topic_ids, first_id)


def placed(tree: Tree, topics: Topics, topic_ids: Sequence[int]) -> Tree:
    """The tree for these topics. Those that it has stay where they are, and each other one joins the nearest group."""
    is_new = np.array([topic_id not in tree.parents for topic_id in topic_ids])
    parents = dict(tree.parents)
    if parents and is_new.any():
        ids, points = np.array(topic_ids), _Points.of(topics)
        groups, owners = np.unique([parents[topic_id] for topic_id in ids[~is_new].tolist()], return_inverse=True)
        nearest = points.take(is_new).cosines(points.take(~is_new).means(owners)).argmax(axis=1)
        parents |= zip(ids[is_new].tolist(), groups[nearest].tolist(), strict=True)
    return Tree(topic_ids, parents).pruned()


@dataclass(frozen=True)
class _Points:
    """Topics or groups in two views. Each view is sparse rows, and the mean of all topics, which counts as zero."""

    views: list[tuple[csr_array, Floats]]

    @classmethod
    def of(cls, topics: Topics) -> "_Points":
        columns, chances = top_words(topics.table, _COMPARED_WORDS)
        starts = np.arange(len(topics) + 1) * columns.shape[1]
        words = csr_array((chances.ravel(), columns.ravel(), starts), topics.table.shape)
        # A topic meets itself far more than any other, which would hide the company that it keeps.
        company = csr_array(topics.pairs)
        company = (company - diags_array(company.diagonal())).maximum(0)
        company = company + diags_array(company.max(axis=1).toarray())
        roots = [(diags_array(1 / np.maximum(each.sum(axis=1), 1e-30)) @ each).sqrt() for each in (words, company)]
        return cls([(csr_array(each, dtype=np.float64), each.mean(axis=0)) for each in roots])

    def take(self, rows: Integers) -> "_Points":
        return _Points([(view[rows], centre) for view, centre in self.views])

    def means(self, owners: Integers) -> "_Points":
        weights = csr_array((1 / np.bincount(owners)[owners], (owners, np.arange(len(owners)))))
        return _Points([(weights @ view, centre) for view, centre in self.views])

    def cosines(self, other: "_Points") -> Floats:
        """The mean over the views."""
        total = np.zeros((self.views[0][0].shape[0], other.views[0][0].shape[0]))
        for (view, centre), (others, _) in zip(self.views, other.views, strict=True):
            products = (view @ others.T).toarray()
            products -= (view @ centre)[:, None] - np.square(centre).sum()
            products -= others @ centre
            products /= _lengths(view, centre)[:, None] * len(self.views)
            total += products / _lengths(others, centre)
        return total


def _lengths(view: csr_array, centre: Floats) -> Floats:
    squares = view.multiply(view).sum(axis=1) - 2 * (view @ centre) + np.square(centre).sum()
    lengths: Floats = np.sqrt(np.maximum(squares, 1e-9))
    return lengths


def _merge(points: _Points, within: Integers, size: int) -> Integers:
    """Each point's group, after the cheapest merges that leave so many. Only points of one branch are merged."""
    from scipy.cluster.hierarchy import linkage
    from scipy.spatial.distance import squareform

    merges = []
    for branch in range(within.max() + 1):
        rows = np.flatnonzero(within == branch)
        if len(rows) > 1:
            own, members = points.take(rows), rows.tolist()
            apart = np.sqrt(np.maximum(1 - squareform(own.cosines(own), checks=False), 0))
            for first, second, cost, _ in linkage(apart, "ward"):
                # A cluster is known by its first member.
                members.append(members[int(first)])
                merges.append((cost, members[int(first)], members[int(second)]))
    groups = np.arange(len(within))
    for _, kept, gone in sorted(merges, key=lambda merge: merge[0])[: len(within) - size]:
        groups[groups == groups[gone]] = groups[kept]
    return np.unique(groups, return_inverse=True)[1]


def _numbered(owners: list[Integers], shares: Floats, topic_ids: Sequence[int], first_id: int) -> Tree:
    """Ids run from the top down, and among siblings by falling share. `owners` has each topic's group, by level."""
    lines = [np.zeros(len(shares), int)]
    for groups in owners:
        above = lines[-1][np.unique(groups, return_index=True)[1]]
        order = np.lexsort((-np.bincount(groups, shares), above))
        lines.append(first_id + np.argsort(order)[groups])
        first_id += len(order)
    paths = np.array([*lines[1:], topic_ids])
    return Tree(topic_ids, dict(zip(paths[1:].ravel().tolist(), paths[:-1].ravel().tolist(), strict=True)))
