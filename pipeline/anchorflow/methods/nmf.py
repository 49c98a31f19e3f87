"""Nonnegative factorization of a sharded matrix, from a separable start to convergence, and topics by it."""

import math
import warnings
from dataclasses import dataclass, replace

import numpy as np
from dask.delayed import Delayed
from scipy.sparse import csr_array, vstack

from anchorflow.arrays import Floats
from anchorflow.errors import ConvergenceWarning, InputError
from anchorflow.kernels.alternation import FLOOR
from anchorflow.kernels.simplex import furthest_rows, nonnegative_mixes
from anchorflow.methods.nmf_descent import (
    AS_TASKS,
    DIRECTLY,
    Block,
    Divergence,
    Engine,
    Factors,
    Loss,
    SquaredError,
    choose_loss,
    descend,
    left_product,
    merge_by_mass,
    merge_by_squares,
    right_product,
)
from anchorflow.methods.options import MethodOptions
from anchorflow.methods.sample import document_frequency
from anchorflow.methods.topics import Topics, dirichlet_prior
from anchorflow.moments.spectrum import Spectrum, leading_spectrum
from anchorflow.runtime.sharded import Documents, ShardedMatrix
from anchorflow.runtime.tasks import compute, shared, task

# NMF leaves most weights at exactly zero, where one stray word would rule a topic out of a document.
_BACKGROUND_SHARE = 0.01
# The topics' shares and correlations are averages, for which this many documents are plenty.
_MIX_DOCUMENTS = 20_000

MOST_ITERATIONS = 2000
# Under this many entries times topics, a step takes less time than to schedule its tasks, so one task does them all.
_LEAST_SHARED_WORK = 20_000_000

# The start has spare components, which are merged away in two rounds. Each round has this many steps before it.
_SPARE_SHARES = (0.6, 0.2)
_SQUARED_STEPS = (6, 4)
_DIVERGENCE_STEPS = (12, 6)
# The share of each factor that is spread evenly before multiplicative steps, on first meeting them and after a merge.
_FIRST_SMOOTHING = 0.5
_LATER_SMOOTHING = 0.05

# Squared error runs on dense float64 blocks when they are this full or the matrix this small. That is no slower,
# and resolves losses near zero.
_DENSE_SHARE = 0.3
_SMALL_CELLS = 20_000

_PRODUCTS = 4
# Light columns are mostly noise once normalized, so only the heaviest compete to be anchors.
_CANDIDATES_PER_ANCHOR = 3


def nmf_starts(matrix: ShardedMatrix, documents: Documents, n_topics: int, options: MethodOptions) -> list[Topics]:
    return [nmf_topics(matrix, n_topics, options)]


def nmf_topics(matrix: ShardedMatrix, n_topics: int, options: MethodOptions) -> Topics:
    loss = choose_loss(options.loss, options.solver)
    if matrix.n_entries * n_topics < _LEAST_SHARED_WORK:
        matrix = replace(matrix, blocks=[task(vstack, list(matrix.blocks), "csr")]).persisted()
    frequency, n_documents = compute(matrix.sum(document_frequency))
    if options.tfidf:
        rarity = 1 + np.log((1 + n_documents) / (1 + frequency))
        matrix = replace(matrix, blocks=matrix.map(_tfidf, shared(rarity.astype(np.float32)))).persisted()
    components = factorize(matrix, n_topics, loss, options.seed).components

    totals = components.sum(axis=1)
    stride = max(1, n_documents // _MIX_DOCUMENTS)
    moments = compute(matrix.sum(_mix_products, loss, shared(components.T), totals, stride)) + 1e-6 * np.eye(n_topics)
    moments /= moments.sum()
    background = frequency / frequency.sum()
    words = components / np.maximum(totals, 1e-30)[:, None] + _BACKGROUND_SHARE * background
    words /= words.sum(axis=1, keepdims=True)
    return Topics(words.astype(np.float32), dirichlet_prior(moments), moments, np.full(n_topics, -1))


def _tfidf(block: csr_array, rarity: Floats) -> csr_array:
    """Counts times idf, with each document scaled to unit length."""
    values = block.data * rarity[block.indices]
    squares = csr_array((values**2, block.indices, block.indptr), shape=block.shape)
    values /= np.repeat(np.sqrt(squares.sum(axis=1)), np.diff(block.indptr))
    return csr_array((values, block.indices, block.indptr), shape=block.shape)


def _mix_products(block: csr_array, loss: Loss, basis: Floats, totals: Floats, stride: int) -> Floats:
    masses = loss.best_rows(block[::stride], basis) * totals
    mixes = masses / np.maximum(masses.sum(axis=1, keepdims=True), 1e-30)
    products: Floats = mixes.T @ mixes
    return products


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
    column_sums, n_rows, n_entries = compute(matrix.sum(_sizes))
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


def _sizes(block: csr_array) -> tuple[Floats, int, int]:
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
        factors = _smoothed(factors, _LATER_SMOOTHING)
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
    for share, steps, rank in zip((_FIRST_SMOOTHING, _LATER_SMOOTHING), _DIVERGENCE_STEPS, ranks, strict=True):
        factors = merge_by_mass(descend(_smoothed(factors, share), Divergence(), steps)[0], rank)
    return factors


def _smoothed(factors: Factors, share: float) -> Factors:
    """The factors with no zeros, and each column of the basis at unit sum."""
    totals = factors.engine.call(_power_sums, factors.basis, 1)
    return factors.changed(_smooth_rows, _smooth_basis, totals, share)


def _smooth_rows(rows: Floats, basis_totals: Floats, share: float) -> Floats:
    return _spread(rows * basis_totals.astype(rows.dtype), share)


def _smooth_basis(basis: Floats, basis_totals: Floats, share: float) -> Floats:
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


class _Gram:
    """X'X in the guise of a second moment that needs no scaling and has lost no diagonal."""

    def __init__(self, matrix: ShardedMatrix) -> None:
        self.matrix = matrix
        self.row_sums: Floats = np.ones(matrix.n_columns)
        self.self_pairs: Floats = np.zeros(matrix.n_columns)

    def times(self, thin: Delayed) -> Delayed:
        return self.matrix.sum(_gram_product, thin)


def separable_basis(matrix: ShardedMatrix, column_sums: Floats, rank: int, seed: int) -> Delayed:
    """Columns x rank: every column as a nonnegative mix of anchor columns. Each component has unit length.

    Topic anchors scale each word by its frequency. Here columns keep their sizes, because the loss does.
    """
    spectrum = leading_spectrum(_Gram(matrix), min(rank, matrix.n_columns), seed, _PRODUCTS)
    return task(_mix_anchors, spectrum, column_sums, rank, seed)


def _gram_product(block: Block, thin: Floats) -> Floats:
    return left_product(block, right_product(block, thin)).astype(np.float32, copy=False)


def _mix_anchors(spectrum: Spectrum, column_sums: Floats, rank: int, seed: int) -> Floats:
    points = spectrum.vectors * np.sqrt(np.maximum(spectrum.values, 0))
    used = np.flatnonzero(column_sums)
    candidates = used[np.argsort(-np.square(points[used]).sum(axis=1), kind="stable")[: _CANDIDATES_PER_ANCHOR * rank]]
    normalized = points[candidates] / column_sums[candidates, None]
    anchors = candidates[furthest_rows(normalized, min(rank, len(candidates)))[0]]
    mixes = nonnegative_mixes(points, points[anchors])
    mixes[anchors] = np.eye(len(anchors))
    beyond_anchors = np.random.default_rng(seed).random((len(points), rank - len(anchors)))
    basis = np.hstack([mixes, beyond_anchors])
    unit: Floats = (basis / np.linalg.norm(basis, axis=0)).astype(np.float32)
    return unit
