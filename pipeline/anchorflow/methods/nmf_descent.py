"""The two losses of X ~ rows @ basis.T, and their alternating minimization with momentum.

Each block's rows stay with the block. A step on them also returns the sums that the step on the basis needs, so only
those sums and the basis travel, and neither grows with the rows.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from operator import getitem
from typing import Any, Literal, Protocol, TypeAlias

import numpy as np
from scipy.sparse import csr_array

from anchorflow.arrays import Floats
from anchorflow.errors import InputError
from anchorflow.kernels.alternation import FLOOR, divergence_steps, hals, multiplicative
from anchorflow.kernels.products import times, transposed_times
from anchorflow.runtime.tasks import add, compute, persist, task, tree_sum

Block: TypeAlias = csr_array | Floats
"""Sparse in float32, or dense in float64."""
Sums: TypeAlias = tuple[Any, ...]
LossName: TypeAlias = Literal["frobenius", "kullback-leibler"]
SolverName: TypeAlias = Literal["auto", "hals", "mu"]

# A product with the matrix costs more than an update of a factor, so each product serves several updates.
_ROW_UPDATES = 2
_BASIS_UPDATES = 3
_UPDATES_PER_CHECK = 10
_MOST_CHECKS = 200

_WINDOW = 4
_FIRST_MOMENTUM = 0.5
_MOMENTUM_GROWTH = 1.1
_MOMENTUM_CUT = 1.5
_MOST_GROWTH_RATIO = 4.0
# A loss that heads for zero never stalls in relative terms. Gains are judged against at least this share of the first.
_LEAST_LOSS_SHARE = 1e-5


class Loss(Protocol):
    @property
    def multiplicative(self) -> bool:
        """True if the steps scale the factors, and so cannot move a zero."""

    @property
    def tolerance(self) -> float:
        """The relative gain per iteration below which more iterations are not worth their time."""

    def step_rows(self, block: Block, rows: Floats, basis: Floats) -> tuple[Floats, Sums]: ...

    def step_basis(self, sums: Sums, basis: Floats) -> tuple[Floats, float]:
        """The next basis, and a loss that it attains or betters with the rows that gave the sums."""

    def best_rows(self, block: csr_array, basis: Floats) -> Floats:
        """The rows of least loss under a fixed basis, in float64. Each depends on its own row of the block alone."""

    def measure(self, block: csr_array, rows: Floats, basis: Floats) -> float: ...


def choose_loss(loss: LossName, solver: SolverName) -> Loss:
    if loss == "frobenius":
        return SquaredError(multiplicative=solver == "mu")
    if solver == "hals":
        raise InputError("HALS minimizes only the frobenius loss. For kullback-leibler, set the solver to mu or auto.")
    return Divergence()


def right_product(block: Block, thin: Floats) -> Floats:
    return block @ thin if isinstance(block, np.ndarray) else times(block, thin)


def left_product(block: Block, thin: Floats) -> Floats:
    return block.T @ thin if isinstance(block, np.ndarray) else transposed_times(block, thin)


@dataclass(frozen=True)
class SquaredError:
    """Half the sum of squared errors."""

    multiplicative: bool = False
    tolerance = 3e-7

    def step_rows(self, block: Block, rows: Floats, basis: Floats) -> tuple[Floats, Sums]:
        basis = basis.astype(block.dtype, copy=False)
        rows = self._improve(rows, right_product(block, basis), basis.T @ basis, _ROW_UPDATES)
        return rows, (left_product(block, rows), rows.T @ rows, _sum_of_squares(block))

    def step_basis(self, sums: Sums, basis: Floats) -> tuple[Floats, float]:
        products, gram, squares = sums
        basis = self._improve(basis, products, gram, _BASIS_UPDATES)
        return basis, _squared_error(squares, basis, products, gram)

    def best_rows(self, block: csr_array, basis: Floats) -> Floats:
        basis = basis.astype(np.float64)
        products, gram = block @ basis, basis.T @ basis
        start = np.maximum(products @ np.linalg.pinv(gram, rcond=1e-10, hermitian=True), 0)
        return _settle(start, lambda rows, which: hals(rows, products[which], gram, _UPDATES_PER_CHECK), 1e-7)

    def measure(self, block: csr_array, rows: Floats, basis: Floats) -> float:
        precise = block.astype(np.float64)
        return _squared_error(_sum_of_squares(precise), basis.astype(np.float64), precise.T @ rows, rows.T @ rows)

    def _improve(self, factor: Floats, products: Floats, gram: Floats, updates: int) -> Floats:
        return (multiplicative if self.multiplicative else hals)(factor, products, gram, updates)


@dataclass(frozen=True)
class Divergence:
    """The generalized Kullback-Leibler divergence: the sum of x log(x / fitted) - x + fitted."""

    multiplicative = True
    tolerance = 1e-5

    def step_rows(self, block: csr_array, rows: Floats, basis: Floats) -> tuple[Floats, Sums]:
        return _divergence_sums(block, rows, basis, _ROW_UPDATES)

    def step_basis(self, sums: Sums, basis: Floats) -> tuple[Floats, float]:
        pulls, row_totals, loss = sums
        return np.maximum(basis * pulls / row_totals.astype(np.float32), FLOOR), loss

    def best_rows(self, block: csr_array, basis: Floats) -> Floats:
        # Rows are fitted at unit sum, so that the floor means the same on every scale.
        basis = np.maximum(basis, FLOOR, dtype=np.float32)
        totals = block @ np.ones(block.shape[1])
        shares = block.copy()
        shares.data /= np.repeat(totals, np.diff(block.indptr))
        start = np.ones((len(totals), basis.shape[1]), np.float32)
        rows = _settle(
            start, lambda rows, which: divergence_steps(shares[which], rows, basis, _UPDATES_PER_CHECK)[0], 1e-4
        )
        scaled: Floats = rows * totals[:, None]
        return scaled

    def measure(self, block: csr_array, rows: Floats, basis: Floats) -> float:
        return float(_divergence_sums(block, np.maximum(rows, FLOOR), np.maximum(basis, FLOOR), 0)[1][2])


def _sum_of_squares(block: Block) -> float:
    values = block.ravel() if isinstance(block, np.ndarray) else block.data
    return float(values @ values)


def _squared_error(squares: float, basis: Floats, products: Floats, gram: Floats) -> float:
    excess = (basis * (basis @ gram - 2 * products)).sum(dtype=np.float64)
    return max(float(squares + excess) / 2, 0.0)


def _divergence_sums(block: csr_array, rows: Floats, basis: Floats, steps: int) -> tuple[Floats, Sums]:
    rows, ratios, pulls = divergence_steps(block, rows, basis, steps)
    totals = rows.sum(axis=0, dtype=np.float64)
    entries = (block.data * (np.log(np.maximum(ratios, FLOOR)) - 1)).sum(dtype=np.float64)
    return rows, (pulls, totals, max(float(entries + totals @ basis.sum(axis=0, dtype=np.float64)), 0.0))


def _settle(rows: Floats, improve: Callable[..., Floats], tolerance: float) -> Floats:
    """Improve the rows in place, each until it stops moving."""
    moving = np.arange(len(rows))
    for _ in range(_MOST_CHECKS):
        before = rows[moving]
        rows[moving] = after = improve(before, moving)
        moving = moving[np.abs(after - before).sum(axis=1) > tolerance * after.sum(axis=1)]
        if not len(moving):
            break
    return rows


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
