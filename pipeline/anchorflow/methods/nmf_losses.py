"""The two losses of X ~ rows @ basis.T, and the steps that lower them. Nothing here knows about tasks.

A step on a block's rows also returns the sums that the step on the basis needs, which do not grow with the rows.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, Protocol, TypeAlias

import numpy as np
from scipy.sparse import csr_array

from anchorflow.arrays import Floats
from anchorflow.errors import InputError
from anchorflow.kernels.alternation import FLOOR, divergence_steps, hals, multiplicative
from anchorflow.kernels.products import times, transposed_times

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
