"""The leading eigenpairs of the scaled second moment, by randomized subspace iteration."""

from dataclasses import dataclass

import numpy as np
from dask.delayed import Delayed

from anchorflow.arrays import Floats
from anchorflow.kernels.vectors import padded, padded_width
from anchorflow.moments.interface import SecondMoment
from anchorflow.runtime.tasks import shared, task

PRODUCTS = 5


@dataclass(frozen=True)
class Spectrum:
    """p^-1/2 Q p^-1/2 is close to vectors @ diag(values) @ vectors.T, where p holds Q's row sums."""

    vectors: Floats
    """Orthonormal, unless the search was damped."""
    values: Floats
    """In falling order. Those past the rank of the data are zero or negative."""

    @property
    def deviations(self) -> Floats:
        """The roots of the values. Small corpora run out of positive ones, and a floor keeps the rank whole."""
        deviations: Floats = np.sqrt(np.maximum(self.values, 1e-6))
        return deviations


def inverse_root(row_sums: Floats) -> Floats:
    """p^-1/2, and zero for a word that meets no other."""
    return np.divide(1, np.sqrt(row_sums), out=np.zeros(len(row_sums)), where=row_sums > 0)


def damped_scale(row_sums: Floats, damping: float) -> Floats:
    """`inverse_root` after adding `damping` mean row sums to each."""
    scale: Floats = inverse_root(row_sums + damping * row_sums[row_sums > 0].mean()) * (row_sums > 0)
    return scale


def exact_spectrum(matrix: Floats, rank: int) -> Spectrum:
    """The leading eigenpairs of a small symmetric matrix."""
    values, vectors = np.linalg.eigh(matrix)
    return Spectrum(vectors[:, ::-1][:, :rank], values[::-1][:rank])


def leading_spectrum(
    moments: SecondMoment,
    rank: int,
    seed: int,
    products: int = PRODUCTS,
    *,
    damping: float = 0,
    spare: int | None = None,
    self_pairs: bool = True,
) -> Delayed:
    """The search carries `spare` columns past the rank, which speed its convergence.

    Small cliques of rare words lead the plain spectrum of real text. `damping` adds that many mean row sums to each
    word's scale and leaves a word's pairs with itself in, so that themes of common words come first.
    Those pairs can outweigh the others in short texts; without `self_pairs` they play no part in the search.
    """
    width = padded_width(rank + (max(12, rank // 2) if spare is None else spare))
    row_sums = moments.row_sums
    inverse_scale = damped_scale(row_sums, damping)
    scale, diagonal = shared(_column(inverse_scale)), shared(_column(moments.self_pairs * self_pairs))
    basis = task(_random_basis, scale, width, seed)
    for _ in range(products - 1):
        # Q has negative eigenvalues, which the iteration would lock on to. With its diagonal put back it has none.
        basis = task(_next_basis, task(_with_diagonal, moments.times(basis), basis, diagonal), scale)
    product = task(_with_diagonal, moments.times(basis), basis, diagonal) if damping else moments.times(basis)
    unscale = inverse_root(inverse_scale**4 * row_sums)
    return task(_eigenpairs, product, basis, shared(_column(unscale)), rank)


def _column(values: Floats) -> Floats:
    return values.astype(np.float32)[:, None]


def _random_basis(scale: Floats, width: int, seed: int) -> Floats:
    return padded((np.random.default_rng(seed).random((len(scale), width), np.float32) - np.float32(0.5)) * scale)


def _with_diagonal(product: Floats, basis: Floats, diagonal: Floats) -> Floats:
    whole: Floats = diagonal * basis
    whole += product
    return whole


def _next_basis(product: Floats, scale: Floats) -> Floats:
    """The scale times an orthonormal basis of the scaled product, with zeros for directions lost to rounding."""
    columns = product * scale
    precise = columns.astype(np.float64)
    squares, rotation = np.linalg.eigh(precise.T @ precise)
    kept = squares > 1e-11 * squares[-1]
    basis = padded(columns @ (rotation * inverse_root(squares * kept)).astype(np.float32))
    basis *= scale
    return basis


def _eigenpairs(product: Floats, basis: Floats, unscale: Floats, rank: int) -> Spectrum:
    projected = (basis.T @ product).astype(np.float64)
    inner = exact_spectrum((projected + projected.T) / 2, rank)
    return Spectrum(basis @ inner.vectors.astype(np.float32) * unscale, inner.values)
