"""Nonnegative factorization of a sharded matrix, from the separable start to convergence."""

import math
import warnings
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from anchorflow.arrays import Floats
from anchorflow.errors import ConvergenceWarning, InputError
from anchorflow.kernels.alternation import FLOOR
from anchorflow.methods.factorization.descent import AS_TASKS, DIRECTLY, Engine, Factors, descend
from anchorflow.methods.factorization.losses import Block, Divergence, Loss, SquaredError
from anchorflow.methods.factorization.merging import merge_by_mass, merge_by_squares
from anchorflow.methods.factorization.start import separable_basis
from anchorflow.runtime.sharded import ShardedMatrix
from anchorflow.runtime.tasks import compute, task

MOST_ITERATIONS = 2000

# The start has spare components, which are merged away in two rounds. Each round has this many steps before it.
_SPARE_SHARES = (0.6, 0.2)
_SQUARED_STEPS = (6, 4)
_DIVERGENCE_STEPS = (12, 6)
# The share of each factor that is spread evenly before multiplicative steps, on first meeting them and after a merge.
_FIRST_SOFTENING = 0.5
_LATER_SOFTENING = 0.05

# Squared error runs on dense float64 blocks when they are this full or the matrix this small. That is no slower,
# and resolves losses near zero.
_DENSE_SHARE = 0.3
_SMALL_CELLS = 20_000


@dataclass(frozen=True)
class Factorization:
    components: Floats
    """Rank x columns, heaviest first. Rows have unit length for squared error, and unit sum for the divergence."""
    losses: list[float]
    """The loss after each iteration at the full rank asked for."""


@dataclass(frozen=True)
class _Goal:
    loss: Loss
    most_iterations: int
    tolerance: float


def factorize(
    matrix: ShardedMatrix,
    rank: int,
    loss: Loss,
    seed: int,
    most_iterations: int = MOST_ITERATIONS,
    tolerance: float | None = None,
) -> Factorization:
    """The workers hold the matrix and its row factor until the end."""
    column_sums, n_rows, n_entries = compute(matrix.sum(_margins))
    if not n_entries:
        raise InputError("The matrix holds only zeros, or values too small for float32. Rescale it, or check it.")
    # Entries near 1 keep float32 clear of overflow, and a power of two costs no precision.
    scale = 2.0 ** round(math.log2(column_sums.sum() / n_entries))
    cells = n_rows * matrix.n_columns
    dense = isinstance(loss, SquaredError) and (n_entries > _DENSE_SHARE * cells or cells < _SMALL_CELLS)
    scaled = replace(matrix, blocks=matrix.map(_working_block, scale, dense)).persisted()

    most_useful = max(rank, min(n_rows, int(np.count_nonzero(column_sums))))
    ranks = [*(min(rank + math.ceil(share * rank), most_useful) for share in _SPARE_SHARES), rank]
    basis = separable_basis(scaled, column_sums, ranks[0], seed)
    goal = _Goal(loss, most_iterations, loss.tolerance if tolerance is None else tolerance)
    if len(scaled.blocks) == 1:
        components, losses, converged = compute(task(_solve, DIRECTLY, scaled.blocks, basis, ranks, goal))
    else:
        components, losses, converged = _solve(AS_TASKS, scaled.blocks, basis, ranks, goal)
    if not converged:
        message = f"NMF's loss was still falling after {most_iterations} iterations."
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    unit = scale**2 if isinstance(loss, SquaredError) else scale
    return Factorization(components, [value * unit for value in losses])


def _margins(block: csr_array) -> tuple[Floats, int, int]:
    return np.ones(block.shape[0]) @ block, block.shape[0], block.nnz


def _working_block(block: csr_array, scale: float, dense: bool) -> Block:
    scaled = csr_array((block.data / np.float32(scale), block.indices, block.indptr), shape=block.shape)
    return scaled.astype(np.float64).toarray() if dense else scaled


def _solve(
    engine: Engine, blocks: list[Block], basis: Floats, ranks: list[int], goal: _Goal
) -> tuple[Floats, list[float], bool]:
    rows, basis = engine.keep(([engine.call(_no_rows, block, ranks[0]) for block in blocks], basis))
    start = _divergence_start if isinstance(goal.loss, Divergence) else _squared_start
    factors = start(Factors(engine, blocks, rows, basis), ranks[1:])
    if goal.loss.multiplicative:
        factors = _softened(factors, _LATER_SOFTENING)
    factors, losses, converged = descend(factors, goal.loss, goal.most_iterations, goal.tolerance)
    order = 1 if isinstance(goal.loss, Divergence) else 2
    components = engine.call(_ranked_components, factors.basis, factors.row_sum(_power_sums, order), order)
    return engine.fetch(components), losses, converged


def _no_rows(block: Block, rank: int) -> Floats:
    return np.zeros((block.shape[0], rank), block.dtype)


def _squared_start(factors: Factors, ranks: list[int]) -> Factors:
    for steps, rank in zip(_SQUARED_STEPS, ranks, strict=True):
        factors = merge_by_squares(descend(factors, SquaredError(), steps)[0], rank)
    return factors


def _divergence_start(factors: Factors, ranks: list[int]) -> Factors:
    factors = descend(factors, SquaredError(), _SQUARED_STEPS[0])[0]
    for share, steps, rank in zip((_FIRST_SOFTENING, _LATER_SOFTENING), _DIVERGENCE_STEPS, ranks, strict=True):
        factors = merge_by_mass(descend(_softened(factors, share), Divergence(), steps)[0], rank)
    return factors


def _softened(factors: Factors, share: float) -> Factors:
    """The factors with no zeros, and each column of the basis at unit sum."""
    totals = factors.engine.call(_power_sums, factors.basis, 1)
    return factors.changed(_soften_rows, _soften_basis, totals, share)


def _soften_rows(rows: Floats, basis_totals: Floats, share: float) -> Floats:
    return _spread(rows * basis_totals.astype(rows.dtype), share)


def _soften_basis(basis: Floats, basis_totals: Floats, share: float) -> Floats:
    return _spread(basis / np.maximum(basis_totals, FLOOR).astype(basis.dtype), share)


def _spread(factor: Floats, share: float) -> Floats:
    spread: Floats = np.maximum((1 - share) * factor + share * factor.mean(axis=1, keepdims=True), FLOOR)
    return spread


def _power_sums(factor: Floats, order: int) -> Floats:
    sums: Floats = (factor**order).sum(axis=0, dtype=np.float64)
    return sums


def _ranked_components(basis: Floats, row_sums: Floats, order: int) -> Floats:
    basis_sums = _power_sums(basis, order)
    components: Floats = (basis / np.maximum(basis_sums ** (1 / order), FLOOR)).T
    return components[np.argsort(-row_sums * basis_sums, kind="stable")]
