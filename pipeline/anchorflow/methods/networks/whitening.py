"""From a matrix and a tensor of absences to causes: the steps that the stored and the projected form share.

To leading order, the matrix is the sum over causes of variance * G (x) G and the tensor of skew * G (x) G (x) G, where
variance = p (1 - p) and skew = variance (1 - 2p) for a prior p, and G = F / (1 - p F) for strengths F.
Entries with a repeated symptom do not follow this, and are filled in from the fit.
"""

from dataclasses import dataclass

import numpy as np

from anchorflow.arrays import Floats
from anchorflow.kernels.tensors import Cubes, symmetrized
from anchorflow.methods.decomposition.solvers import power_components
from anchorflow.methods.decomposition.tensors import DenseTensor
from anchorflow.moments.spectrum import Spectrum, exact_spectrum

LARGEST_STRENGTH = 0.999
# Added to each symptom's count when scaling, so that a chance meeting of two rare symptoms is not a cause.
_DAMPING_RECORDS = 10
_FILL_ROUNDS = 20


@dataclass(frozen=True)
class Margins:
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
    def of(cls, spectrum: Spectrum, margins: Margins) -> "Whitening":
        # More causes than the data shows would otherwise divide by nothing.
        roots = np.sqrt(np.maximum(spectrum.values, margins.noise_edge / 10))
        scales = margins.scales[:, None]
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


def read_causes(tensor: Floats, whitening: Whitening, margins: Margins, seed: int) -> Estimate:
    """A whitened component's weight is the skewness of its cause, which gives the prior."""
    rank = len(tensor)
    found = power_components(DenseTensor(tensor, symmetric=True), rank, seed)
    # Causes with a prior of one half have no skew; they lie in what the other components leave.
    rest = np.linalg.qr(found.factors[0], mode="complete").Q[:, len(found) :]
    columns = whitening.backward @ np.hstack([found.factors[0], rest])
    signs = np.where(((columns * margins.scales[:, None]) ** 3).sum(axis=0) < 0, -1, 1)
    skewness = np.pad(found.weights, (0, rank - len(found))) * signs
    priors = np.clip((1 - skewness / np.hypot(skewness, 2)) / 2, 1 / margins.n_records, 0.9)
    loadings = np.maximum(columns * signs, 0) / np.sqrt(priors * (1 - priors))
    return Estimate(np.minimum(loadings / (1 + priors * loadings), LARGEST_STRENGTH), priors)
