"""Lower the rank of a factorization by merging its cheapest pairs of components.

A descent keeps the division of the data that it starts with. Starting with spare components and merging them lets
the loss choose that division, which leads to lower minima. The choice needs only the two factors' Gram matrices.
"""

import numpy as np

from anchorflow.arrays import Floats
from anchorflow.kernels.alternation import FLOOR
from anchorflow.methods.factorization.descent import Factors


def merge_by_squares(factors: Factors, rank: int) -> Factors:
    """Each merged pair is replaced by its closest single component in squared error."""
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
