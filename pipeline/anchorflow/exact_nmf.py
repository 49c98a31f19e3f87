"""Decide whether a small matrix of rank r is the product of two nonnegative matrices of inner size r.

Write M = UV with U made of r of its columns. Every factorization of inner size r is then (UT)(SV) with TS = I, so the
question is whether UT >= 0 and SV >= 0 can hold: polynomial inequalities in 2r^2 unknowns, whatever the size of M
(Arora, Ge, Kannan and Moitra). z3 decides them in exact arithmetic. It can wander for minutes where solutions are
plenty, so a short numerical search of the same inequalities goes first; only z3 can answer that there are none.
"""

import time
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Literal

import numpy as np
from scipy.linalg import qr
from scipy.optimize import minimize

from anchorflow.arrays import Array, Floats
from anchorflow.errors import InputError

_SEARCH_STARTS = 20
_ROUNDING = 1e-13


@dataclass(frozen=True)
class Answer:
    status: Literal["factored", "none exists", "undecided"]
    left: Floats | None = None
    right: Floats | None = None
    """With `left`, nonnegative factors whose product is the matrix up to rounding."""


def factorize(matrix: Any, rank: int | None = None, *, seconds: float = 60.0) -> Answer:
    """The factors, a proof that there are none, or "undecided" once the time is up. `rank` defaults to the matrix's.

    Entries are taken as the exact numbers that they store. If only rounding keeps the matrix from having that rank,
    factors may be found but their absence proves nothing, and the answer is "undecided".
    """
    matrix = matrix.todense() if hasattr(matrix, "todense") else matrix
    values, deadline = _checked(matrix), time.monotonic() + seconds
    own_rank = int(np.linalg.matrix_rank(values))
    if rank is not None and rank < own_rank:
        return Answer("none exists")
    if rank is not None and rank > own_rank:
        raise InputError(f"The matrix has rank {own_rank}, and this method covers only that inner size, not {rank}.")
    exact = np.vectorize(Fraction, otypes=[object])(np.asarray(matrix).astype(object))
    columns, mixes = _skeleton(exact, values, own_rank)
    answer = _search(columns.astype(float), mixes.astype(float), deadline) or _decide(columns, mixes, deadline)
    if answer.status == "none exists" and (columns @ mixes != exact).any():
        return Answer("undecided")
    return answer


def _checked(matrix: Any) -> Floats:
    values = np.asarray(matrix, np.float64)
    if values.ndim != 2 or not np.isfinite(values).all() or (values < 0).any() or not values.any():
        raise InputError("Exact NMF needs a two-dimensional matrix of finite, nonnegative numbers, not all zero.")
    return values


def _skeleton(exact: Array, values: Floats, rank: int) -> tuple[Array, Array]:
    """U and V in fractions: well-spread columns scaled to sum 1, and each column's coordinates in those."""
    chosen = qr(values / np.maximum(values.sum(axis=0), 1e-300), pivoting=True, mode="r")[1][:rank]
    rows = qr(values[:, chosen].T, pivoting=True, mode="r")[1][:rank]
    columns = exact[:, chosen] / exact[:, chosen].sum(axis=0)
    system = np.hstack([columns[rows], exact[rows]])
    for step in range(rank):
        pivot = step + np.abs(system[step:, step]).argmax()
        system[[step, pivot]] = system[[pivot, step]]
        row = system[step] / system[step, step]
        system -= np.outer(system[:, step], row)
        system[step] = row
    return columns, system[:, rank:]


def _search(columns: Floats, mixes: Floats, deadline: float) -> Answer | None:
    """Raise the least entry of both factors, from several starts. The unknowns are T's entries and that bound."""
    rank, random = len(mixes), np.random.default_rng(0)
    shares = mixes / np.maximum(mixes.sum(axis=0), 1e-300)

    def transform(unknowns: Floats) -> Floats:
        free = unknowns[1:].reshape(rank - 1, rank)
        return np.vstack([free, 1 - free.sum(axis=0)])

    def slack(unknowns: Floats) -> Floats:
        forward = transform(unknowns)
        left = (columns @ forward)[columns.any(axis=1)] * len(columns)
        right = (np.linalg.pinv(forward) @ shares)[:, shares.any(axis=0)] * rank
        entries: Floats = np.concatenate([left.ravel(), right.ravel()]) - unknowns[0]
        return entries

    for attempt in range(_SEARCH_STARTS):
        if time.monotonic() > deadline:
            break
        start = np.append(-1, (np.eye(rank) + random.normal(0, attempt / _SEARCH_STARTS, (rank, rank)))[:-1])
        best = minimize(lambda x: -x[0], start, method="SLSQP", constraints={"type": "ineq", "fun": slack}, tol=1e-15)
        forward = transform(best.x)
        left, right = np.maximum(columns @ forward, 0), np.maximum(np.linalg.pinv(forward) @ mixes, 0)
        target = columns @ mixes
        if (
            np.abs(left @ right - target) <= _ROUNDING * np.minimum.outer(target.max(axis=1), target.max(axis=0))
        ).all():
            return Answer("factored", left, right)
    return None


def _decide(columns: Array, mixes: Array, deadline: float) -> Answer:
    """Most inequalities follow from a few, so each joins the problem only once a trial solution breaks it."""
    try:
        import z3
    except ImportError:
        raise InputError("Exact NMF needs the z3 solver: pip install z3-solver") from None

    rank = len(mixes)
    forward, inverse = (np.reshape(z3.RealVector(name, rank * rank), (rank, rank)) for name in "TS")
    constant = np.vectorize(z3.RealVal, otypes=[object])
    left, right = constant(columns) @ forward, inverse @ constant(mixes)
    # Scale and order of the components are free, so they are fixed.
    constraints = [total == 1 for total in (*forward.sum(axis=0), *inverse.sum(axis=0))]
    constraints += [forward[0, place] >= forward[0, place + 1] for place in range(rank - 1)]
    constraints += [entry == int(row == column) for (row, column), entry in np.ndenumerate(forward @ inverse)]
    while (remaining := deadline - time.monotonic()) > 0:
        solver = z3.SolverFor("QF_NRA")
        solver.set(timeout=int(min(1000 * remaining + 1, 2**31)))
        solver.add(constraints)
        if (verdict := solver.check()) != z3.sat:
            return Answer("none exists" if verdict == z3.unsat else "undecided")
        found = [_evaluated(solver.model(), factor) for factor in (left, right.T)]
        broken = [
            terms[trial.min(axis=1).argmin()]
            for terms, trial in zip((left, right.T), found, strict=True)
            if trial.min() < 0
        ]
        if not broken:
            return Answer("factored", found[0], found[1].T)
        constraints += [entry >= 0 for line in broken for entry in line]
    return Answer("undecided")


def _evaluated(model: Any, terms: Array) -> Floats:
    numbers = (model.eval(term, model_completion=True) for term in terms.flat)
    rationals = (number.approx(30) if hasattr(number, "approx") else number for number in numbers)
    return np.reshape([float(rational.as_fraction()) for rational in rationals], terms.shape)
