"""Many topics, by way of few: a coarse fit, a fit inside each of its branches, and passes that join them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array, vstack

from anchorflow.arrays import Floats, Integers
from anchorflow.methods.embeddings.flat import WORD_WEIGHT, Solved, solve_flat
from anchorflow.methods.embeddings.passes import Points, Rows, Sums, best_topics, joined, mean_points, reduced, sums_of
from anchorflow.methods.embeddings.starts import ward_groups
from anchorflow.methods.embeddings.view import Directions
from anchorflow.methods.sample import exchanged
from anchorflow.methods.tree import branch_count
from anchorflow.methods.tuning import TUNING
from anchorflow.runtime.cluster import in_this_thread
from anchorflow.runtime.progress import stage
from anchorflow.runtime.tasks import compute, persist, shared, task

_COARSE_ROWS = 40_000
# A topic that lies across a border is found on both sides, so the branches find more than are wanted.
_SURPLUS = 1.5
_JOINING_PASSES = 2

_Part = tuple[csr_array, Floats]
"""The counts and points of some documents."""


def solve_tree(points: Points, n_topics: int, seed: int, levels: Sequence[int]) -> Solved:
    n_branches, share = branch_count(n_topics, levels), min(_COARSE_ROWS / points.n_rows, 1)
    with stage("Finding branches"):
        heads = persist([task(_head, rows, share) for rows in points.partitions])
        coarse = solve_flat(replace(points, partitions=heads, n_rows=round(share * points.n_rows)), n_branches, seed)
    with stage("Fitting branches"):
        splits = [task(_split, rows, coarse.directions) for rows in points.partitions]
        parts = persist([task(_gathered, groups) for groups in exchanged(splits, n_branches)])
        n_rows = np.array(compute([task(_size, part) for part in parts]))
        sizes = _topic_counts(n_rows, n_topics)
        fits = persist(
            [task(_fit_branch, parts[at], int(sizes[at]), points.idf, seed) for at in np.flatnonzero(sizes).tolist()]
        )
        del parts
    with stage("Joining branches"):
        # One weight serves all topics, so the branches vote on it by their rows.
        steered = n_rows[sizes > 0] @ np.array(compute([task(_is_steered, fit) for fit in fits]))
        word_weight = WORD_WEIGHT if steered > n_rows.sum() / 2 else 0.0
        sums = persist(points.improved(task(_stacked, fits), _JOINING_PASSES, word_weight, whiten=False))
        groups = persist(task(_merge, sums, n_topics))
        branches = compute(task(_homes, sums, groups, np.repeat(np.arange(n_branches), sizes)))
        directions = persist(points.directions(task(joined, sums, groups), word_weight, whiten=True))
    return Solved(directions, word_weight, _JOINING_PASSES, coarse.gain, np.unique(branches, return_inverse=True)[1])


def _head(rows: Rows, share: float) -> Rows:
    return rows.between(0, round(share * len(rows.points)))


def _split(rows: Rows, directions: Directions) -> list[_Part]:
    members = best_topics(rows, directions).tocsc()
    return [(rows.counts[own], rows.points[own]) for own in np.split(members.indices, members.indptr[1:-1])]


def _gathered(groups: list[tuple[_Part, ...]]) -> _Part:
    counts, points = zip(*(part for group in groups for part in group), strict=True)
    return vstack(counts, "csr"), np.vstack(points)


def _size(part: _Part) -> int:
    return len(part[1])


def _topic_counts(n_rows: Integers, n_topics: int) -> Integers:
    """Small branches get more than their share of the surplus. None gets less than its share of the topics."""
    weights = n_rows**TUNING.branch_size_power
    wanted = np.maximum(_SURPLUS * weights / weights.sum(), n_rows / n_rows.sum()) * n_topics
    counts: Integers = np.minimum(np.ceil(wanted).astype(int), n_rows)
    return counts


def _fit_branch(part: _Part, n_topics: int, idf: Floats, seed: int) -> tuple[Sums, float]:
    """The sums of its topics, and the weight that it gave the words. It has its own words, center and axes."""
    counts, vectors = part
    words = np.unique(counts.indices)
    with in_this_thread():
        points = reduced([shared((counts[:, words], vectors))], len(vectors), shared(idf[words]))[0]
        solved = solve_flat(points, n_topics, seed)
        rows, directions = compute((points.partitions[0], solved.directions))
    return sums_of(rows._replace(counts=counts, points=vectors), best_topics(rows, directions)), solved.word_weight


def _is_steered(fit: tuple[Sums, float]) -> bool:
    return fit[1] > 0


def _stacked(fits: list[tuple[Sums, float]]) -> Sums:
    sizes, totals, words = zip(*(sums for sums, _ in fits), strict=True)
    return np.concatenate(sizes), np.vstack(totals), vstack(words, "csr")


def _merge(sums: Sums, n_topics: int) -> csr_array:
    return ward_groups(mean_points(sums), sums[0], n_topics)


def _homes(sums: Sums, groups: csr_array, branches: Integers) -> Integers:
    """A merged topic is in the branch of its largest member."""
    largest = csr_array(groups.T * (sums[0] + 1)).argmax(axis=1)
    homes: Integers = branches[largest]
    return homes
