"""Rectify the second moment in low-rank form: move it toward a matrix that a topic model could have produced.

Such a matrix has rank k, no negative eigenvalue, no negative entry, and the observed row sums. Each cycle lifts the
negative entries to zero and projects back on the other three conditions. No words x words matrix is held.
"""

import numpy as np

from anchorflow.arrays import Floats, Integers
from anchorflow.moments.spectrum import Spectrum, exact_spectrum

_CYCLES = 15
# Only the longest rows are checked: the product of two short rows cannot be far below zero.
_CHECKED_ROWS = 1000
_CHECKED_ROWS_PER_TOPIC = 10
_BATCH_ROWS = 256


def rectified(spectrum: Spectrum, row_sums: Floats) -> Spectrum:
    mean = np.sqrt(row_sums).astype(np.float32)[:, None]
    others = _centred(spectrum, row_sums)
    vectors, values = others.vectors, np.maximum(others.values, 0)
    n_checked = _CHECKED_ROWS + _CHECKED_ROWS_PER_TOPIC * len(spectrum.values)
    for _ in range(_CYCLES):
        factor = np.hstack([mean, vectors * np.sqrt(values).astype(np.float32)])
        checked = np.argsort(-np.linalg.norm(factor, axis=1), kind="stable")[:n_checked]
        image = vectors * values.astype(np.float32) + _lift_times(factor, checked, vectors)
        # One step of subspace iteration a cycle is enough, because the matrix moves slowly.
        vectors, values, _ = np.linalg.svd(image - mean @ (mean.T @ image), full_matrices=False)
    return Spectrum(np.hstack([mean, vectors]), np.concatenate([[1.0], values]))


def _centred(spectrum: Spectrum, row_sums: Floats) -> Spectrum:
    """The other eigenpairs, one fewer, made exactly orthogonal to the mean's eigenvector sqrt(p), of value 1.

    Dropping the first would not do: groups of words that never meet each add another eigenvalue of 1.
    """
    mean = np.sqrt(row_sums).astype(np.float32)
    overlap = mean @ spectrum.vectors
    others = np.linalg.qr(overlap[:, None].astype(np.float64), mode="complete").Q[:, 1:]
    inner = exact_spectrum(others.T * spectrum.values @ others, others.shape[1])
    return Spectrum(spectrum.vectors @ (others @ inner.vectors).astype(np.float32), inner.values)


def _lift_times(factor: Floats, checked: Integers, thin: Floats) -> Floats:
    """E @ thin, where E lifts the negative entries of factor @ factor.T to zero in the checked rows and columns."""
    by_rows, by_columns = np.zeros_like(thin), np.zeros_like(thin)
    for start in range(0, len(checked), _BATCH_ROWS):
        rows = checked[start : start + _BATCH_ROWS]
        lift = np.maximum(-factor[rows] @ factor.T, 0)
        by_rows[rows] = lift @ thin
        by_columns += lift.T @ thin[rows]
    by_columns[checked] = by_rows[checked]
    return by_columns
