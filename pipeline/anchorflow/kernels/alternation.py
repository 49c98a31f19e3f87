"""The inner steps of nonnegative factorization: improve one factor while the other stands still."""

import numpy as np
from scipy.sparse import csr_array

from anchorflow.arrays import Floats, Integers
from anchorflow.kernels.compiler import kernel
from anchorflow.kernels.products import csr_parts
from anchorflow.kernels.vectors import WIDTH, larger, load, padded, padded_zeros, spread, store, total

# Multiplicative updates cannot revive a zero. Products of two values this small are still normal in float32.
FLOOR = 1e-12
# Rows are independent, so HALS takes this many at once, one in each vector lane.
_TILE = 64


@kernel
def _sweep_tile(tile: Floats, targets: Floats, couplings: Floats, work: Floats, sweeps: int) -> None:
    for _ in range(sweeps):
        for component in range(len(tile)):
            for lane in range(_TILE):
                work[lane] = targets[component, lane]
            for other in range(len(tile)):
                coupling = couplings[component, other]
                for lane in range(_TILE):
                    work[lane] -= coupling * tile[other, lane]
            for lane in range(_TILE):
                tile[component, lane] = work[lane] if work[lane] > 0 else 0


@kernel
def _hals(factor: Floats, products: Floats, couplings: Floats, scales: Floats, sweeps: int, out: Floats) -> None:
    rank = len(scales)
    tile, targets = np.zeros((rank, _TILE), out.dtype), np.zeros((rank, _TILE), out.dtype)
    work = np.empty(_TILE, out.dtype)
    for first in range(0, len(factor), _TILE):
        lanes = min(_TILE, len(factor) - first)
        for lane in range(lanes):
            for component in range(rank):
                tile[component, lane] = factor[first + lane, component]
                targets[component, lane] = products[first + lane, component] * scales[component]
        _sweep_tile(tile, targets, couplings, work, sweeps)
        for lane in range(lanes):
            for component in range(rank):
                out[first + lane, component] = tile[component, lane]


def hals(factor: Floats, products: Floats, gram: Floats, sweeps: int) -> Floats:
    """Lower |X - factor @ other.T|, one column at a time, given X @ other and other.T @ other."""
    squares = gram.diagonal()
    scales = np.divide(1, squares, out=np.zeros_like(squares), where=squares > FLOOR**2)
    couplings = gram * scales[:, None]
    # A column whose partner is zero keeps its values, so that the pair can come back into use.
    np.fill_diagonal(couplings, np.where(scales > 0, 0, -1))
    out = np.empty(factor.shape, gram.dtype)
    factor, products = (np.require(matrix, gram.dtype, ("C", "W")) for matrix in (factor, products))
    _hals(factor, products, couplings, scales, sweeps, out)
    return out


def multiplicative(factor: Floats, products: Floats, gram: Floats, sweeps: int) -> Floats:
    """The same by Lee and Seung's rule."""
    for _ in range(sweeps):
        factor = np.maximum(factor, FLOOR, dtype=gram.dtype)
        factor *= products / np.maximum(factor @ gram, FLOOR**2)
    return factor


@kernel
def _fit_entries(first: int, last: int, columns: Integers, rows: Floats, row: int, basis: Floats, out: Floats) -> None:
    for entry in range(first, last):
        terms = spread(0.0)
        for at in range(0, rows.shape[1], WIDTH):
            terms = terms + load(rows, row, at) * load(basis, columns[entry], at)
        out[entry] = total(terms)


@kernel
def _divergence_steps(
    starts: Integers,
    columns: Integers,
    values: Floats,
    rows: Floats,
    basis: Floats,
    scales: Floats,
    steps: int,
    ratios: Floats,
    sums: Floats,
) -> None:
    for row in range(len(rows)):
        first, last = starts[row], starts[row + 1]
        for step in range(steps + 1):
            _fit_entries(first, last, columns, rows, row, basis, ratios)
            for entry in range(first, last):
                ratios[entry] = values[entry] / ratios[entry]
            for at in range(0, rows.shape[1], WIDTH):
                weights = load(rows, row, at)
                if step < steps:
                    pull = spread(0.0)
                    for entry in range(first, last):
                        pull = pull + spread(ratios[entry]) * load(basis, columns[entry], at)
                    store(rows, row, at, larger(weights * pull * load(scales, 0, at), spread(FLOOR)))
                else:
                    for entry in range(first, last):
                        column = columns[entry]
                        store(sums, column, at, load(sums, column, at) + spread(ratios[entry]) * weights)


def divergence_steps(block: csr_array, rows: Floats, basis: Floats, steps: int) -> tuple[Floats, Floats, Floats]:
    """Lee and Seung's steps on `rows` for the KL divergence of the block from rows @ basis.T; `basis` is positive.

    Returns the new rows, each entry over its fitted value, and the transpose of those ratios times the new rows.
    """
    rank = basis.shape[1]
    improved, sums = padded_zeros(*rows.shape), padded_zeros(*basis.shape)
    improved[:, :rank] = rows
    ratios = np.empty(block.nnz, np.float32)
    scales = padded(1 / basis.sum(axis=0, keepdims=True, dtype=np.float64))
    _divergence_steps(*csr_parts(block), improved, padded(basis), scales, steps, ratios, sums)
    return improved[:, :rank], ratios, sums[:, :rank]
