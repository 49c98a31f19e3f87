"""The moments of absent symptoms, stored or projected, and the causes that they give.

To leading order, the matrix is the sum over causes of variance * G (x) G and the tensor of skew * G (x) G (x) G, where
variance = p (1 - p) and skew = variance (1 - 2p) for a prior p, and G = F / (1 - p F) for strengths F.
Entries with a repeated symptom do not follow this, and are filled in from the fit.
"""

import math
from dataclasses import dataclass

import numpy as np
from dask.delayed import Delayed
from scipy.sparse import csr_array

from anchorflow.arrays import Floats, Integers
from anchorflow.kernels.diagnosis import absent_triples, count_together, project_triples, sum_over_triples
from anchorflow.kernels.products import gram_times, times, transposed_times
from anchorflow.kernels.tensors import Cubes, Squares, symmetrized
from anchorflow.methods.decomposition.solvers import power_components
from anchorflow.methods.decomposition.tensors import DenseTensor
from anchorflow.moments.spectrum import Spectrum, exact_spectrum, leading_spectrum
from anchorflow.runtime.sharded import ShardedMatrix
from anchorflow.runtime.tasks import compute, shared, task

LARGEST_STRENGTH = 0.999
# Added to each symptom's count when scaling, so that a chance meeting of two rare symptoms is not a cause.
_DAMPING_RECORDS = 10
_FILL_ROUNDS = 20
_SPAN_PER_CAUSE = 4

_MOST_ROUNDS = 15
_TOLERANCE = 1e-3

_PRODUCTS = 7
_REPEAT_ROUNDS = 3


@dataclass(frozen=True)
class SymptomRates:
    """How often each symptom is present; never 0 or 1."""

    presence: Floats
    n_records: int

    @property
    def absence(self) -> Floats:
        return 1 - self.presence

    @property
    def scales(self) -> Floats:
        """Scaled by these on both sides, the PMI matrix is close to the symptoms' correlations."""
        scales: Floats = self.absence / np.sqrt(self.presence * self.absence + _DAMPING_RECORDS / self.n_records)
        return scales

    @property
    def noise_edge(self) -> float:
        """A little over the largest eigenvalue that independent symptoms would give (Marchenko and Pastur)."""
        return 1.1 * float((1 + np.sqrt(len(self.presence) / self.n_records)) ** 2 - 1)


@dataclass(frozen=True)
class Estimate:
    strengths: Floats
    priors: Floats

    @property
    def loadings(self) -> Floats:
        """G, symptoms x causes."""
        return self.strengths / (1 - self.priors * self.strengths)

    @property
    def variances(self) -> Floats:
        return self.priors * (1 - self.priors)

    @property
    def skews(self) -> Floats:
        return self.variances * (1 - 2 * self.priors)


@dataclass(frozen=True)
class Whitening:
    forward: Floats
    """Symptoms x causes. It takes the matrix to the identity, and so makes the tensor's components orthogonal."""
    backward: Floats

    @classmethod
    def of(cls, spectrum: Spectrum, rates: SymptomRates) -> "Whitening":
        # More causes than the data shows would otherwise divide by nothing.
        roots = np.sqrt(np.maximum(spectrum.values, rates.noise_edge / 10))
        scales = rates.scales[:, None]
        return cls(spectrum.vectors * scales / roots, spectrum.vectors / scales * roots)


def with_diagonal(hollow: Spectrum, rank: int) -> Spectrum:
    """The leading eigenpairs of a matrix that came with a zero diagonal, once that is filled by repeated fits."""
    fit = Spectrum(hollow.vectors[:, :rank], hollow.values[:rank])
    for _ in range(_FILL_ROUNDS):
        diagonal = np.square(fit.vectors) @ np.maximum(fit.values, 0)
        inner = exact_spectrum(np.diag(hollow.values) + hollow.vectors.T * diagonal @ hollow.vectors, rank)
        fit = Spectrum(hollow.vectors @ inner.vectors, inner.values)
    return fit


def cubes(points: Floats, weights: Floats) -> Floats:
    return symmetrized(Cubes(points, weights).half_dense())


def read_causes(tensor: Floats, whitening: Whitening, rates: SymptomRates, seed: int) -> Estimate:
    """A whitened component's weight is the skewness of its cause, which gives the prior."""
    rank = len(tensor)
    found = power_components(DenseTensor(tensor, symmetric=True), rank, seed)
    # Causes with a prior of one half have no skew; they lie in what the other components leave.
    rest = np.linalg.qr(found.factors[0], mode="complete").Q[:, len(found) :]
    columns = whitening.backward @ np.hstack([found.factors[0], rest])
    signs = np.where(((columns * rates.scales[:, None]) ** 3).sum(axis=0) < 0, -1, 1)
    skewness = np.pad(found.weights, (0, rank - len(found))) * signs
    priors = np.clip((1 - skewness / np.hypot(skewness, 2)) / 2, 1 / rates.n_records, 0.9)
    loadings = np.maximum(columns * signs, 0) / np.sqrt(priors * (1 - priors))
    return Estimate(np.minimum(loadings / (1 + priors * loadings), LARGEST_STRENGTH), priors)


class Sets:
    """The pairs a < b and triples a < b < c of symptoms, in the packed order of the counts."""

    def __init__(self, n_symptoms: int) -> None:
        self.n_symptoms = n_symptoms
        self.high, self.low = np.tril_indices(n_symptoms, -1)
        self.n_triples = math.comb(n_symptoms, 3)

    def square(self, pairs: Floats) -> Floats:
        matrix = np.zeros((self.n_symptoms,) * 2)
        matrix[self.low, self.high] = matrix[self.high, self.low] = pairs
        return matrix

    def over_pairs(self, singles: Floats) -> Floats:
        """For each pair, the sum over its two symptoms."""
        sums: Floats = singles[self.low] + singles[self.high]
        return sums

    def over_triples(self, singles: Floats, pairs: Floats) -> Floats:
        """For each triple, the sum over its three symptoms and its three pairs."""
        sums = np.empty(self.n_triples)
        sum_over_triples(singles, pairs, sums)
        return sums

    def project(self, triples: Floats, basis: Floats) -> Floats:
        """The symmetric tensor with these entries, each mode multiplied by the basis."""
        by_pair = np.empty((len(self.low), basis.shape[1]))
        project_triples(triples, np.ascontiguousarray(basis.T), by_pair)
        tensor = np.zeros((self.n_symptoms, self.n_symptoms, basis.shape[1]), np.float32)
        tensor[self.high, self.low] = by_pair
        for _ in range(2):
            tensor = np.tensordot(tensor, basis.astype(np.float32), (0, 0))
        return symmetrized(tensor)


@dataclass(frozen=True)
class Pmi:
    pairs: Floats
    triples: Floats

    @classmethod
    def of(cls, sets: Sets, singles: Floats, pairs: Floats, triples: Floats) -> "Pmi":
        """From the chances that all the symptoms of a set are absent."""
        log_singles, log_pairs = np.log(singles), np.log(pairs)
        return cls(
            log_pairs - sets.over_pairs(log_singles), sets.over_triples(-log_singles, log_pairs) - np.log(triples)
        )


class StoredAbsences:
    """The PMI matrix and tensor, from counts of all pairs and triples."""

    def __init__(self, records: ShardedMatrix, rates: SymptomRates, seed: int) -> None:
        self.rates, self.seed = rates, seed
        self.sets = sets = Sets(records.n_columns)
        pairs, triples = (counts / rates.n_records for counts in compute(records.sum(_count_sets)))
        # Inclusion and exclusion turn presences into absences. Half a record stands in where none was seen.
        least = 0.5 / rates.n_records
        absent_pairs = np.maximum(1 - sets.over_pairs(rates.presence) + pairs, least)
        triples = np.maximum(1 + sets.over_triples(-rates.presence, pairs) - triples, least)
        self.pmi = Pmi.of(sets, rates.absence, absent_pairs, triples)

    def spectrum(self, rank: int) -> Spectrum:
        """The eigenpairs of the causes, and some more in whose span the diagonal is filled."""
        kept = min(_SPAN_PER_CAUSE * rank, self.sets.n_symptoms)
        return exact_spectrum(self._scaled(self.sets.square(self.pmi.pairs)), kept)

    def estimate(self, spectrum: Spectrum, rank: int) -> Estimate:
        """Decompose; then swap the fit's exact PMI for its leading terms in both moments, and decompose again.

        At the true network that leaves the leading terms alone, so more records remove all the error.
        """
        whitening = Whitening.of(with_diagonal(spectrum, rank), self.rates)
        fit = read_causes(self.sets.project(self.pmi.triples, whitening.forward), whitening, self.rates, self.seed)
        best, least_misfit = fit, np.inf
        for _ in range(_MOST_ROUNDS):
            modelled = _model_pmi(self.sets, fit)
            excess = Pmi(self.pmi.pairs - modelled.pairs, self.pmi.triples - modelled.triples)
            misfit = float(np.square(self._scaled(self.sets.square(excess.pairs))).sum())
            if misfit > (1 - _TOLERANCE) * least_misfit:
                return fit if misfit < least_misfit else best
            best, least_misfit, fit = fit, misfit, self._corrected(fit, excess)
        return best

    def _corrected(self, fit: Estimate, excess: Pmi) -> Estimate:
        matrix = self.sets.square(excess.pairs) + fit.loadings * fit.variances @ fit.loadings.T
        whitening = Whitening.of(exact_spectrum(self._scaled(matrix), len(fit.priors)), self.rates)
        tensor = self.sets.project(excess.triples, whitening.forward)
        tensor += cubes(fit.loadings.T @ whitening.forward, fit.skews)
        return read_causes(tensor, whitening, self.rates, self.seed)

    def _scaled(self, matrix: Floats) -> Floats:
        return matrix * np.outer(self.rates.scales, self.rates.scales)


def _count_sets(block: csr_array) -> tuple[Integers, Integers]:
    pairs, triples = (np.zeros(math.comb(block.shape[1], size), np.int64) for size in (2, 3))
    ordered = block.sorted_indices()
    count_together(ordered.indptr, ordered.indices, pairs, triples)
    return pairs, triples


def _model_pmi(sets: Sets, fit: Estimate) -> Pmi:
    """Leaks cancel in PMI, so they are left out."""
    misses = np.ascontiguousarray(1 - fit.strengths.T, np.float64)
    priors = fit.priors[:, None]
    pair_misses = priors * misses[:, sets.low] * misses[:, sets.high]
    triples = np.ones(sets.n_triples)
    absent_triples(misses, fit.priors.astype(np.float64), triples)
    singles, pairs = (1 - priors + priors * misses).prod(axis=0), (1 - priors + pair_misses).prod(axis=0)
    return Pmi.of(sets, singles, pairs, triples)


class ProjectedAbsences:
    """Moments for any number of symptoms, as products streamed over the records.

    PMI takes a logarithm entry by entry, so it cannot be projected record by record. The central moments of
    (present - presence) / absence can, and they have the same leading terms. Likelihood passes remove what differs.
    To `leading_spectrum`, this is the symptoms' covariance less its diagonal.
    """

    def __init__(self, records: ShardedMatrix, rates: SymptomRates, seed: int) -> None:
        self.records, self.rates, self.seed = records, rates, seed
        self.row_sums: Floats = np.square(rates.absence / rates.scales)
        # Half the diagonal puts the noise on both sides of zero, where the iteration sheds it fastest.
        self.self_pairs: Floats = rates.presence * rates.absence / 2

    def times(self, thin: Delayed) -> Delayed:
        return task(_centre_product, self.records.sum(_pair_product, thin), thin, shared(self.rates))

    def spectrum(self, rank: int) -> Spectrum:
        spectrum: Spectrum = compute(leading_spectrum(self, rank, self.seed, _PRODUCTS))
        return spectrum

    def estimate(self, spectrum: Spectrum, rank: int) -> Estimate:
        whitening = Whitening.of(with_diagonal(spectrum, rank), self.rates)
        tensor = self.distinct_triples(whitening.forward)
        fit = read_causes(tensor, whitening, self.rates, self.seed)
        for _ in range(_REPEAT_ROUNDS):
            weighted_squares = np.square(fit.loadings) * fit.skews
            squares = weighted_squares @ (fit.loadings.T @ whitening.forward)
            filling = _repeats(whitening.forward, squares, (weighted_squares * fit.loadings).sum(axis=1))
            fit = read_causes(tensor + filling, whitening, self.rates, self.seed)
        return fit

    def distinct_triples(self, forward: Floats) -> Floats:
        """The third central moment over distinct symptoms, each mode multiplied by `forward`."""
        presence, absence = self.rates.presence, self.rates.absence
        basis = forward / absence[:, None]
        sums = compute(self.records.sum(_project_records, shared(basis), presence @ basis))
        tensor, covariances = (total / self.rates.n_records for total in sums)
        # For x of 0 or 1, (x - p)^2 is (1 - 2p) x and a constant, which gives the terms that repeat a symptom.
        slopes = 1 - 2 * presence
        distinct: Floats = tensor - _repeats(basis, slopes[:, None] * covariances, slopes * presence * absence)
        return distinct


def _repeats(basis: Floats, squares: Floats, diagonal: Floats) -> Floats:
    """The projection of a tensor's entries with a repeated index, from T[i, i, :] @ basis and T[i, i, i]."""
    return symmetrized(Squares(basis, squares - 2 / 3 * diagonal[:, None] * basis).half_dense())


def _pair_product(block: csr_array, thin: Floats) -> Floats:
    return gram_times(block, np.ones(block.shape[0]), thin).astype(np.float64)


def _centre_product(product: Floats, thin: Floats, rates: SymptomRates) -> Floats:
    presence = rates.presence
    centred: Floats = product / rates.n_records - np.outer(presence, presence @ thin)
    centred -= (presence * rates.absence)[:, None] * thin
    return centred.astype(np.float32)


def _project_records(block: csr_array, basis: Floats, mean: Floats) -> tuple[Floats, Floats]:
    points = times(block, basis) - mean.astype(np.float32)
    return cubes(points, np.ones(len(points), np.float32)).astype(np.float64), transposed_times(block, points)
