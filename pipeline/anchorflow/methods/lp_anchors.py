"""Anchors by linear programs: a row is an anchor if it cannot be written as a convex combination of the others.

Under noise almost no row can be, and two anchors of one topic each explain the other. So a row may not be explained
by near copies that lie inward of it, and the anchors are the rows left furthest from the hull of the rest. Of several
near copies, only the outermost is left far.
"""

from collections.abc import Callable

import numpy as np

from anchorflow.arrays import Flags, Floats, Integers
from anchorflow.runtime.tasks import compute, shared, task

# Rows are near copies if they are closer than this share of their distance from the centre.
_COPY_RADIUS = 0.5
# Programs are solved for this many rows, among themselves. A cheap estimate picks them.
_FEWEST_TESTED = 200
_TESTED_PER_TOPIC = 3
_ESTIMATE_STEPS = 30
_ESTIMATES_PER_TASK = 256
_PROGRAMS_PER_TASK = 16


def lp_anchor_rows(points: Floats, n_topics: int) -> Integers:
    """The rows of `points` (candidates x dimensions) that are anchors, clearest first."""
    offsets = (points - points.mean(axis=0, dtype=np.float64)).astype(np.float64)
    # Outermost first, so that "inward of" is "later than", and exact copies are told apart too.
    rows = np.argsort(-np.linalg.norm(offsets, axis=1), kind="stable")
    n_tested = max(_FEWEST_TESTED, _TESTED_PER_TOPIC * n_topics)
    if len(rows) > n_tested:
        estimates = _for_each_row(estimate_hull_distances, offsets[rows].astype(np.float32), _ESTIMATES_PER_TASK)
        rows = rows[np.sort(np.argsort(-estimates, kind="stable")[:n_tested])]
    distances = _for_each_row(solve_hull_distances, offsets[rows], _PROGRAMS_PER_TASK)
    return rows[np.argsort(-distances, kind="stable")[:n_topics]]


def _for_each_row(measure: Callable[[Floats, Integers], Floats], offsets: Floats, per_task: int) -> Floats:
    rows = np.arange(len(offsets))
    runs = np.split(rows, rows[per_task::per_task])
    # Each task has its own copy. With one for all, Dask would run them all on the worker that holds it.
    return np.concatenate(compute([task(measure, shared(offsets), run) for run in runs]))


def solve_hull_distances(offsets: Floats, rows: Integers) -> Floats:
    """Each row's L1 distance from the convex hull of the rows that may explain it."""
    from scipy.optimize import linprog

    slack = np.hstack([np.eye(offsets.shape[1]), -np.eye(offsets.shape[1])])
    distances = np.full(len(rows), np.inf)
    for place, barred in enumerate(_barred(offsets, rows)):
        is_slack = np.repeat([0.0, 1.0], [np.count_nonzero(~barred), slack.shape[1]])
        equations = np.vstack([np.hstack([offsets[~barred].T, slack]), 1 - is_slack])
        solved = linprog(is_slack, A_eq=equations, b_eq=[*offsets[rows[place]], 1], options={"presolve": False})
        if solved.success:
            distances[place] = solved.fun
    return distances


def estimate_hull_distances(offsets: Floats, rows: Integers) -> Floats:
    """Those distances, roughly, by Frank-Wolfe steps from the centre for all the rows at once."""
    penalty = np.where(_barred(offsets, rows), np.float32(-np.inf), np.float32(0))
    residuals = offsets[rows]
    for _ in range(_ESTIMATE_STEPS):
        towards = offsets[np.argmax(residuals @ offsets.T + penalty, axis=1)] - (offsets[rows] - residuals)
        step = np.sum(residuals * towards, axis=1) / np.maximum(np.sum(towards**2, axis=1), 1e-30)
        residuals -= np.clip(step, 0, 1)[:, None] * towards
    estimates: Floats = np.abs(residuals).sum(axis=1)
    return estimates


def _barred(offsets: Floats, rows: Integers) -> Flags:
    """For each of the rows, which rows are itself or its inward near copies."""
    squares = np.sum(offsets**2, axis=1)
    apart = squares[rows, None] + squares - 2 * offsets[rows] @ offsets.T
    barred: Flags = (apart <= _COPY_RADIUS**2 * squares[rows, None]) & (np.arange(len(offsets)) > rows[:, None])
    barred[np.arange(len(rows)), rows] = True
    return barred
