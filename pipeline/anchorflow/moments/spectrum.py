"""The leading eigenpairs of the scaled second moment, by randomized subspace iteration."""

from dataclasses import dataclass

import numpy as np
from dask.delayed import Delayed

from anchorflow.arrays import Floats
from anchorflow.kernels.padding import WIDTH, padded
from anchorflow.moments.interface import Moments
from anchorflow.runtime.tasks import shared, task

PRODUCTS = 5


@dataclass(frozen=True)
class Spectrum:
    """p^-1/2 Q p^-1/2 is close to vectors @ diag(values) @ vectors.T, where p holds Q's row sums."""

    vectors: Floats
    values: Floats
    """In falling order. Those past the rank of the data are zero or negative."""


def inverse_root(row_sums: Floats) -> Floats:
    """p^-1/2, and zero for a word that meets no other."""
    return np.divide(1, np.sqrt(row_sums), out=np.zeros(len(row_sums)), where=row_sums > 0)


def leading_spectrum(moments: Moments, rank: int, seed: int, products: int = PRODUCTS) -> Delayed:
    # The columns past the rank speed convergence; those up to a whole vector are free.
    width = -(-(rank + max(12, rank // 2)) // WIDTH) * WIDTH
    row_sums, self_pairs = shared(moments.row_sums), shared(moments.self_pairs)
    basis = task(_random_basis, row_sums, width, seed)
    for _ in range(products - 1):
        basis = task(_next_basis, moments.times(basis), basis, row_sums, self_pairs)
    return task(_eigenpairs, moments.times(basis), basis, row_sums, rank)


def _scaled_basis(columns: Floats, row_sums: Floats) -> Floats:
    """p^-1/2 times an orthonormal basis of the columns, with zeros in place of directions lost to rounding."""
    precise = columns.astype(np.float64)
    squares, rotation = np.linalg.eigh(precise.T @ precise)
    kept = squares > 1e-11 * squares[-1]
    basis = padded(columns @ (rotation * inverse_root(squares * kept)).astype(np.float32))
    basis *= inverse_root(row_sums)[:, None].astype(np.float32)
    return basis


def _random_basis(row_sums: Floats, width: int, seed: int) -> Floats:
    noise = np.random.default_rng(seed).random((len(row_sums), width), np.float32) - np.float32(0.5)
    return padded(noise * inverse_root(row_sums)[:, None].astype(np.float32))


def _next_basis(product: Floats, basis: Floats, row_sums: Floats, self_pairs: Floats) -> Floats:
    # Q has negative eigenvalues, which the iteration would lock on to. With its diagonal put back it has none.
    columns = product + self_pairs[:, None].astype(np.float32) * basis
    columns *= inverse_root(row_sums)[:, None].astype(np.float32)
    return _scaled_basis(columns, row_sums)


def _eigenpairs(product: Floats, basis: Floats, row_sums: Floats, rank: int) -> Spectrum:
    projected = (basis.T @ product).astype(np.float64)
    values, rotation = np.linalg.eigh((projected + projected.T) / 2)
    leading = slice(-1, -rank - 1, -1)
    vectors = basis @ rotation[:, leading].astype(np.float32)
    return Spectrum(vectors * np.sqrt(row_sums)[:, None].astype(np.float32), values[leading])
