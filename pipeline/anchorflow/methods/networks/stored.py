"""The PMI matrix and tensor of absences, from counts of all pairs and triples, and their debiased decomposition."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from anchorflow.arrays import Floats, Integers
from anchorflow.kernels.presence import count_together
from anchorflow.kernels.tensors import symmetrized
from anchorflow.methods.networks.whitening import Estimate, Margins, Whitening, cubes, read_causes, with_diagonal
from anchorflow.moments.spectrum import Spectrum, exact_spectrum
from anchorflow.runtime.sharded import ShardedMatrix
from anchorflow.runtime.tasks import compute

_MOST_ROUNDS = 15
_TOLERANCE = 1e-3


class Sets:
    """The pairs a < b and triples a < b < c of symptoms, in the packed order of the counts."""

    def __init__(self, n_symptoms: int) -> None:
        self.n_symptoms = n_symptoms
        self.high, self.low = np.tril_indices(n_symptoms, -1)
        self.pairs_below = [math.comb(last, 2) for last in range(n_symptoms)]
        self.last = np.repeat(np.arange(n_symptoms), self.pairs_below)
        self.first_pair = np.concatenate([np.arange(count) for count in self.pairs_below])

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
        with_last = self.square(pairs)
        own = pairs + self.over_pairs(singles)
        return np.concatenate(
            [
                own[:count] + singles[last] + with_last[last][self.low[:count]] + with_last[last][self.high[:count]]
                for last, count in enumerate(self.pairs_below)
            ]
        )

    def project(self, triples: Floats, basis: Floats) -> Floats:
        """The symmetric tensor with these entries, each mode multiplied by the basis."""
        ordered = np.zeros((self.n_symptoms,) * 3, np.float32)
        ordered[self.last, self.high[self.first_pair], self.low[self.first_pair]] = triples
        tensor: Floats = ordered
        for _ in range(3):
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
    def __init__(self, records: ShardedMatrix, margins: Margins, seed: int) -> None:
        self.margins, self.seed = margins, seed
        self.sets = sets = Sets(records.n_columns)
        pairs, triples = (counts / margins.n_records for counts in compute(records.sum(_count_sets)))
        # Inclusion and exclusion turn presences into absences. Half a record stands in where none was seen.
        least = 0.5 / margins.n_records
        absent_pairs = np.maximum(1 - sets.over_pairs(margins.presence) + pairs, least)
        absent_triples = np.maximum(1 + sets.over_triples(-margins.presence, pairs) - triples, least)
        self.pmi = Pmi.of(sets, margins.absence, absent_pairs, absent_triples)

    def spectrum(self, rank: int) -> Spectrum:
        """All the eigenpairs, whatever the rank."""
        return exact_spectrum(self._scaled(self.sets.square(self.pmi.pairs)), self.sets.n_symptoms)

    def estimate(self, spectrum: Spectrum, rank: int) -> Estimate:
        """Decompose; then swap the fit's exact PMI for its leading terms in both moments, and decompose again.

        At the true network that leaves the leading terms alone, so more records remove all the error.
        """
        whitening = Whitening.of(with_diagonal(spectrum, rank), self.margins)
        fit = read_causes(self.sets.project(self.pmi.triples, whitening.forward), whitening, self.margins, self.seed)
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
        whitening = Whitening.of(exact_spectrum(self._scaled(matrix), len(fit.priors)), self.margins)
        tensor = self.sets.project(excess.triples, whitening.forward)
        tensor += cubes(fit.loadings.T @ whitening.forward, fit.skews)
        return read_causes(tensor, whitening, self.margins, self.seed)

    def _scaled(self, matrix: Floats) -> Floats:
        return matrix * np.outer(self.margins.scales, self.margins.scales)


def _count_sets(block: csr_array) -> tuple[Integers, Integers]:
    pairs, triples = (np.zeros(math.comb(block.shape[1], size), np.int64) for size in (2, 3))
    ordered = block.sorted_indices()
    count_together(ordered.indptr, ordered.indices, pairs, triples)
    return pairs, triples


def _model_pmi(sets: Sets, fit: Estimate) -> Pmi:
    """Leaks cancel in PMI, so they are left out."""
    misses = np.ascontiguousarray(1 - fit.strengths.T)
    priors = fit.priors[:, None]
    pair_misses = priors * misses[:, sets.low] * misses[:, sets.high]
    triples = [
        (1 - priors + pair_misses[:, :count] * misses[:, last, None]).prod(axis=0)
        for last, count in enumerate(sets.pairs_below)
    ]
    singles, pairs = (1 - priors + priors * misses).prod(axis=0), (1 - priors + pair_misses).prod(axis=0)
    return Pmi.of(sets, singles, pairs, np.concatenate(triples))
