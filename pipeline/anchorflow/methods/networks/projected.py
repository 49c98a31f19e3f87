"""Moments of absences for any number of symptoms, as products streamed over the records.

PMI takes a logarithm entry by entry, so it cannot be projected record by record. The central moments of
(present - presence) / absence can, and they have the same leading terms. Likelihood passes remove what differs.
"""

import numpy as np
from dask.delayed import Delayed
from scipy.sparse import csr_array

from anchorflow.arrays import Floats
from anchorflow.kernels.products import gram_times, times, transposed_times
from anchorflow.kernels.tensors import Squares, symmetrized
from anchorflow.methods.networks.whitening import Estimate, Margins, Whitening, cubes, read_causes, with_diagonal
from anchorflow.moments.spectrum import Spectrum, leading_spectrum
from anchorflow.runtime.sharded import ShardedMatrix
from anchorflow.runtime.tasks import compute, shared, task

_PRODUCTS = 7
_FILL_ROUNDS = 3


class ProjectedAbsences:
    """To `leading_spectrum`, this is the symptoms' covariance less its diagonal."""

    def __init__(self, records: ShardedMatrix, margins: Margins, seed: int) -> None:
        self.records, self.margins, self.seed = records, margins, seed
        self.row_sums: Floats = np.square(margins.absence / margins.scales)
        # Half the diagonal puts the noise on both sides of zero, where the iteration sheds it fastest.
        self.self_pairs: Floats = margins.presence * margins.absence / 2

    def times(self, thin: Delayed) -> Delayed:
        return task(_centre_product, self.records.sum(_pair_product, thin), thin, shared(self.margins))

    def spectrum(self, rank: int) -> Spectrum:
        spectrum: Spectrum = compute(leading_spectrum(self, rank, self.seed, _PRODUCTS))
        return spectrum

    def estimate(self, spectrum: Spectrum, rank: int) -> Estimate:
        whitening = Whitening.of(with_diagonal(spectrum, rank), self.margins)
        tensor = self.distinct_triples(whitening.forward)
        fit = read_causes(tensor, whitening, self.margins, self.seed)
        for _ in range(_FILL_ROUNDS):
            weighted_squares = np.square(fit.loadings) * fit.skews
            squares = weighted_squares @ (fit.loadings.T @ whitening.forward)
            filling = _repeats(whitening.forward, squares, (weighted_squares * fit.loadings).sum(axis=1))
            fit = read_causes(tensor + filling, whitening, self.margins, self.seed)
        return fit

    def distinct_triples(self, forward: Floats) -> Floats:
        """The third central moment over distinct symptoms, each mode multiplied by `forward`."""
        presence, absence = self.margins.presence, self.margins.absence
        basis = forward / absence[:, None]
        sums = compute(self.records.sum(_project_records, shared(basis), presence @ basis))
        tensor, covariances = (total / self.margins.n_records for total in sums)
        # For x of 0 or 1, (x - p)^2 is (1 - 2p) x and a constant, which gives the terms that repeat a symptom.
        slopes = 1 - 2 * presence
        distinct: Floats = tensor - _repeats(basis, slopes[:, None] * covariances, slopes * presence * absence)
        return distinct


def _repeats(basis: Floats, squares: Floats, diagonal: Floats) -> Floats:
    """The projection of a tensor's entries with a repeated index, from T[i, i, :] @ basis and T[i, i, i]."""
    return symmetrized(Squares(basis, squares - 2 / 3 * diagonal[:, None] * basis).half_dense())


def _pair_product(block: csr_array, thin: Floats) -> Floats:
    return gram_times(block, np.ones(block.shape[0]), thin).astype(np.float64)


def _centre_product(product: Floats, thin: Floats, margins: Margins) -> Floats:
    presence = margins.presence
    centred: Floats = product / margins.n_records - np.outer(presence, presence @ thin)
    centred -= (presence * margins.absence)[:, None] * thin
    return centred.astype(np.float32)


def _project_records(block: csr_array, basis: Floats, mean: Floats) -> tuple[Floats, Floats]:
    points = times(block, basis) - mean.astype(np.float32)
    return cubes(points, np.ones(len(points), np.float32)).astype(np.float64), transposed_times(block, points)
