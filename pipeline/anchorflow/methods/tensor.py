"""Spectral LDA: topics as the orthogonal components of the whitened third moment. No anchor words are needed.

Whiten so that the first axis is the mean and the others have unit covariance. Dirichlet mixes of total concentration a
then have the skewness of documents with one topic each, shrunk by 2 sqrt(a + 1) / (a + 2). So the Dirichlet corrections
to the second and third moments come down to undoing that factor, and one pass over the corpus serves every a.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from dask.delayed import Delayed

from anchorflow.arrays import Floats
from anchorflow.methods.centring import centred
from anchorflow.methods.decomposition.chunked_tensor import ChunkedTensor
from anchorflow.methods.decomposition.components import Components
from anchorflow.methods.decomposition.contractions import DenseTensor, Slices, Tensor, column_dots, unit_columns
from anchorflow.methods.decomposition.power import power_components
from anchorflow.methods.jennrich import robust_components
from anchorflow.methods.options import MethodOptions
from anchorflow.methods.topics import Topics
from anchorflow.moments.factored import FactoredMoments
from anchorflow.moments.interface import MOST_FORMED_RANK, Moments
from anchorflow.moments.spectrum import Spectrum, inverse_root, leading_spectrum
from anchorflow.runtime.memory import cluster_bytes
from anchorflow.runtime.progress import note
from anchorflow.runtime.tasks import compute, persist, shared, task

_CONCENTRATIONS = np.geomspace(0.02, 100, 600)
# Where the search starts. It is also the answer if every concentration fits, as with two topics, or if none does.
_PLAIN_CONCENTRATION = 1.0
# Shares that cannot reach this total mean text that is more skewed than any Dirichlet.
_LEAST_TOTAL_SHARE = 0.95
_POLISH_STEPS = 6


def tensor_topics(moments: Moments, n_topics: int, options: MethodOptions) -> Topics:
    return _spectral_topics(moments, n_topics, options, power_components)


def jennrich_topics(moments: Moments, n_topics: int, options: MethodOptions) -> Topics:
    return _spectral_topics(moments, n_topics, options, _jennrich_components)


@dataclass(frozen=True)
class CorrectedMoment:
    """The whitened third moment after the Dirichlet corrections: the sum of v^3 / sqrt(share) over topics."""

    skewness: Tensor
    concentration: float
    symmetric = True

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.skewness.shape[0] + 1,) * 3

    @property
    def in_memory(self) -> bool:
        return self.skewness.in_memory

    def contract(self, mode: int, first: Floats, second: Floats) -> Floats:
        return self._with_mean(first, second, self.skewness.contract(mode, first[1:], second[1:]))

    def slices(self, directions: Floats) -> Slices:
        slices = self.skewness.slices(directions[1:])
        return lambda mode, vectors: self._with_mean(directions, vectors, slices(mode, vectors[1:]))

    def _with_mean(self, first: Floats, second: Floats, skewed: Floats) -> Floats:
        others = first[0] * second[1:] + second[0] * first[1:] + skewed / _shrinkage(self.concentration)
        return np.vstack([column_dots(first, second), others])


def _spectral_topics(
    moments: Moments, n_topics: int, options: MethodOptions, solve: Callable[[Tensor, int, int], Components]
) -> Topics:
    concentration = options.concentration or _PLAIN_CONCENTRATION
    if n_topics == 1:
        return _dirichlet_topics(moments.row_sums[None], np.ones(1), concentration)
    row_sums = shared(moments.row_sums)
    spectrum = persist(task(centred, leading_spectrum(moments, n_topics, options.seed), row_sums))
    skewness = _skewness(moments, persist(task(_whitening, spectrum, row_sums)), n_topics - 1)
    found = solve(CorrectedMoment(skewness, concentration), n_topics, options.seed)
    frame = _completed(found.factors[0])
    for _ in range(_POLISH_STEPS):
        if options.concentration is None and n_topics > 2:
            concentration = _fitting_concentration(_directions_and_skews(skewness, frame)[1])
        frame = _nearest_orthogonal(CorrectedMoment(skewness, concentration).contract(0, frame, frame))
    directions, skews = _directions_and_skews(skewness, frame)
    distances = _distances(skews, concentration)
    corners = directions * distances * np.sqrt(concentration + 1)
    components = compute(task(_unwhiten, spectrum, row_sums, corners))
    return _dirichlet_topics(components, 1 / (1 + distances**2), concentration)


def _jennrich_components(tensor: Tensor, rank: int, seed: int) -> Components:
    """Real text is no exact LDA, so some components may never pass the test. Power iteration supplies those."""
    found = robust_components(tensor, rank, seed)
    if len(found) < rank:
        note(f"Jennrich's trials gave {len(found)} of {rank} topics; power iteration finds the others")
    return power_components(tensor, rank, seed, found)


def _whitening(spectrum: Spectrum, row_sums: Floats) -> Floats:
    basis: Floats = (spectrum.vectors * inverse_root(row_sums)[:, None] / spectrum.deviations).astype(np.float32)
    return basis


def _skewness(moments: Moments, basis: Delayed, size: int) -> Tensor:
    if size < MOST_FORMED_RANK or not isinstance(moments, FactoredMoments):
        return DenseTensor(compute(moments.third(basis)), symmetric=True)
    terms = moments.third_terms(basis)
    # Projected documents are kept if there is room, and otherwise made again for each contraction.
    if 4 * size * moments.matrix.n_rows < cluster_bytes() / 4:
        terms = persist(terms)
    return ChunkedTensor([(term, (0, 0, 0)) for term in terms], (size,) * 3, symmetric=True)


def _completed(vectors: Floats) -> Floats:
    """The vectors, and as many more orthogonal ones as make a square matrix."""
    return np.hstack([vectors, np.linalg.qr(vectors, mode="complete").Q[:, vectors.shape[1] :]])


def _nearest_orthogonal(vectors: Floats) -> Floats:
    left, _, right = np.linalg.svd(unit_columns(vectors))
    frame: Floats = left @ right
    return frame


def _directions_and_skews(skewness: Tensor, frame: Floats) -> tuple[Floats, Floats]:
    """Which way each topic lies from the mean, and the documents' skewness along that line."""
    directions = unit_columns(frame[1:])
    return directions, column_dots(directions, skewness.contract(0, directions, directions))


def _shrinkage(concentration: float) -> float:
    return float(2 * np.sqrt(concentration + 1) / (concentration + 2))


def _distances(skews: Floats, concentration: float) -> Floats:
    """A topic of share p lies at z = sqrt((1 - p) / p) from the mean, and its unshrunk skewness is z - 1/z."""
    distances: Floats = np.exp(np.arcsinh(skews / _shrinkage(concentration) / 2))
    return distances


def _fitting_concentration(skews: Floats) -> float:
    """The concentration at which the shares implied by the skews sum to 1, if there is one."""
    totals = np.array([np.sum(1 / (1 + _distances(skews, concentration) ** 2)) for concentration in _CONCENTRATIONS])
    if totals[0] < _LEAST_TOTAL_SHARE or totals.min() > 1:
        return _PLAIN_CONCENTRATION
    return float(_CONCENTRATIONS[np.argmax(totals <= 1)])


def _unwhiten(spectrum: Spectrum, row_sums: Floats, corners: Floats) -> Floats:
    offsets = (corners.T * spectrum.deviations).astype(np.float32) @ spectrum.vectors.T
    components: Floats = np.maximum(row_sums + offsets * np.sqrt(row_sums), 0)
    return components


def _dirichlet_topics(components: Floats, shares: Floats, concentration: float) -> Topics:
    alpha = concentration * shares / shares.sum()
    moments = (np.outer(alpha, alpha) + np.diag(alpha)) / (concentration * (concentration + 1))
    components = components / components.sum(axis=1, keepdims=True)
    return Topics(components.astype(np.float32), alpha, moments, np.full(len(alpha), -1))
