"""Alternating minimization with momentum. Each block's rows stay with the block; only sums and the basis travel."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from operator import getitem
from typing import Any

import numpy as np

from anchorflow.arrays import Floats
from anchorflow.kernels.alternation import FLOOR
from anchorflow.methods.nmf_losses import Loss
from anchorflow.runtime.tasks import add, compute, persist, task, tree_sum

_WINDOW = 4
_FIRST_MOMENTUM = 0.5
_MOMENTUM_GROWTH = 1.1
_MOMENTUM_CUT = 1.5
_MOST_GROWTH_RATIO = 4.0
# A loss that heads for zero never stalls in relative terms. Gains are judged against at least this share of the first.
_LEAST_LOSS_SHARE = 1e-5


@dataclass(frozen=True)
class Engine:
    """How steps are run. One block is factorized inside one task, which spares a task for each step."""

    call: Callable[..., Any]
    total: Callable[[list[Any]], Any]
    keep: Callable[[Any], Any]
    fetch: Callable[[Any], Any]


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)


def _same(value: Any) -> Any:
    return value


AS_TASKS = Engine(task, tree_sum, persist, compute)
DIRECTLY = Engine(_call, add, _same, _same)


@dataclass(frozen=True)
class Factors:
    """Blocks, rows and basis are arrays or tasks, as the engine has them."""

    engine: Engine
    blocks: list[Any]
    rows: list[Any]
    basis: Any

    def changed(self, on_rows: Callable[..., Floats], on_basis: Callable[..., Floats], *arguments: Any) -> "Factors":
        rows = [self.engine.call(on_rows, part, *arguments) for part in self.rows]
        rows, basis = self.engine.keep((rows, self.engine.call(on_basis, self.basis, *arguments)))
        return replace(self, rows=rows, basis=basis)

    def row_sum(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return self.engine.total([self.engine.call(function, part, *arguments) for part in self.rows])


def descend(factors: Factors, loss: Loss, most_steps: int, tolerance: float = 0.0) -> tuple[Factors, list[float], bool]:
    """The improved factors, the loss after each step that was kept, and whether the loss stopped falling.

    Each step starts from a basis pushed further along its last move (Ang and Gillis). A step that raises the loss
    is thrown away and taken again without the push, so the loss never rises.
    """
    losses: list[float] = []
    previous, momentum, push = factors.basis, _FIRST_MOMENTUM, 0.0
    for _ in range(most_steps):
        stepped, value = _step(factors, loss, previous, push)
        if losses and not value <= losses[-1]:
            if not push:
                # A plain step fails only by rounding.
                return factors, losses, True
            momentum, push = momentum / _MOMENTUM_CUT, 0.0
            continue
        previous, factors = factors.basis, stepped
        losses.append(value)
        momentum = push = min(momentum * _MOMENTUM_GROWTH, 1.0)
        if _has_stalled(losses, tolerance):
            return factors, losses, True
    return factors, losses, False


def _has_stalled(losses: list[float], tolerance: float) -> bool:
    if len(losses) <= _WINDOW:
        return False
    return (losses[-1 - _WINDOW] - losses[-1]) / _WINDOW <= tolerance * max(losses[-1], _LEAST_LOSS_SHARE * losses[0])


def _step(factors: Factors, loss: Loss, previous: Any, push: float) -> tuple[Factors, float]:
    engine = factors.engine
    trial = engine.call(_pushed, factors.basis, previous, push, loss.multiplicative)
    steps = [engine.call(loss.step_rows, *pair, trial) for pair in zip(factors.blocks, factors.rows, strict=True)]
    rows, sums = ([engine.call(getitem, step, place) for step in steps] for place in (0, 1))
    outcome = engine.call(loss.step_basis, engine.total(sums), trial)
    rows, basis, value = engine.keep((rows, engine.call(getitem, outcome, 0), engine.call(getitem, outcome, 1)))
    return replace(factors, rows=rows, basis=basis), engine.fetch(value)


def _pushed(basis: Floats, previous: Floats, push: float, multiplicative: bool) -> Floats:
    if multiplicative:
        growth = np.clip(basis / np.maximum(previous, FLOOR), 1 / _MOST_GROWTH_RATIO, _MOST_GROWTH_RATIO)
        pushed: Floats = np.maximum(basis * growth**push, FLOOR)
    else:
        pushed = np.maximum(basis + push * (basis - previous), 0)
    return pushed


def merge_by_squares(factors: Factors, rank: int) -> Factors:
    """Lower the rank by replacing the cheapest pairs with their closest single components in squared error.

    A descent keeps the division of the data that it starts with. Starting with spare components and merging them lets
    the loss choose that division, which leads to lower minima. The choice needs only the two factors' Gram matrices.
    """
    grams = factors.row_sum(_gram), factors.engine.call(_gram, factors.basis)
    return factors.changed(_map_rows, _map_basis, factors.engine.call(_merging_maps, *grams, rank))


def merge_by_mass(factors: Factors, rank: int) -> Factors:
    """For the KL divergence: pairs are chosen on the factors' square roots (Hellinger's distance), and added."""
    grams = factors.row_sum(_root_gram), factors.engine.call(_root_gram, factors.basis)
    return factors.changed(_map_rows, _map_basis, factors.engine.call(_adding_maps, *grams, rank))


def _gram(factor: Floats) -> Floats:
    return (factor.T @ factor).astype(np.float64)


def _root_gram(factor: Floats) -> Floats:
    return _gram(np.sqrt(factor))


def _map_rows(rows: Floats, maps: tuple[Floats, Floats]) -> Floats:
    return rows @ maps[0].astype(rows.dtype)


def _map_basis(basis: Floats, maps: tuple[Floats, Floats]) -> Floats:
    return basis @ maps[1].astype(basis.dtype)


def _merging_maps(row_gram: Floats, basis_gram: Floats, rank: int) -> tuple[Floats, Floats]:
    """Two nonnegative matrices that take the rows and the basis to `rank` columns."""
    grams, maps = [row_gram.copy(), basis_gram.copy()], [np.eye(len(row_gram)), np.eye(len(row_gram))]
    while len(grams[0]) > rank:
        pair = _cheapest_pair(*grams)
        others = np.delete(np.arange(len(grams[0])), pair[1])
        for side, blend in enumerate(_best_blends(*(gram[pair][:, pair] for gram in grams))):
            gram = grams[side]
            maps[side][:, pair[0]] = maps[side][:, pair] @ blend
            gram[:, pair[0]] = gram[:, pair] @ blend
            gram[pair[0]] = blend @ gram[pair]
            grams[side], maps[side] = gram[others][:, others], maps[side][:, others]
    return maps[0], maps[1]


def _cheapest_pair(row_gram: Floats, basis_gram: Floats) -> list[int]:
    """Two components make a matrix of rank two, and merging them loses its smaller squared singular value."""
    row_squares, basis_squares = row_gram.diagonal(), basis_gram.diagonal()
    sizes = row_squares * basis_squares
    trace = sizes[:, None] + sizes + 2 * row_gram * basis_gram
    determinant = (np.outer(row_squares, row_squares) - row_gram**2) * (
        np.outer(basis_squares, basis_squares) - basis_gram**2
    )
    costs = trace - np.sqrt(np.maximum(trace**2 - 4 * determinant, 0))
    np.fill_diagonal(costs, np.inf)
    return sorted(divmod(int(costs.argmin()), len(costs)))


def _best_blends(row_gram: Floats, basis_gram: Floats) -> tuple[Floats, Floats]:
    """The blends of a pair's rows and of its basis columns that give its leading singular pair."""
    values, vectors = np.linalg.eig(row_gram @ basis_gram)
    blend = np.abs(vectors[:, values.real.argmax()].real)
    blend /= max(np.sqrt(blend @ basis_gram @ blend), FLOOR)
    return basis_gram @ blend, blend


def _adding_maps(row_gram: Floats, basis_gram: Floats, rank: int) -> tuple[Floats, Floats]:
    groups = np.eye(rank)[_merging_maps(row_gram, basis_gram, rank)[1].argmax(axis=1)]
    row_totals, basis_totals = row_gram.diagonal(), basis_gram.diagonal()
    masses = (row_totals * basis_totals) @ groups
    return groups * basis_totals[:, None], groups * row_totals[:, None] / np.maximum(masses, FLOOR**2)
