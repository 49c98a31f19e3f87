"""Spectral LDA: topics as the orthogonal components of the whitened third moment. No anchor words are needed.

Whiten so that the first axis is the mean and the others have unit covariance. Dirichlet mixes of total concentration a
then have the skewness of documents with one topic each, shrunk by 2 sqrt(a + 1) / (a + 2). So the Dirichlet corrections
to the second and third moments come down to undoing that factor, and one pass over the corpus serves every a.
"""

from collections.abc import Callable
from dataclasses import dataclass
from operator import getitem

import numpy as np
from dask.delayed import Delayed

from anchorflow.arrays import Floats
from anchorflow.kernels.vectors import padded
from anchorflow.methods.decomposition.solvers import JENNRICH_ROUNDS, Components, power_components, robust_components
from anchorflow.methods.decomposition.tensors import (
    ChunkedTensor,
    DenseTensor,
    Slices,
    Tensor,
    column_dots,
    unit_columns,
)
from anchorflow.methods.options import MethodOptions
from anchorflow.methods.topics import Topics
from anchorflow.moments.factored import FactoredMoments
from anchorflow.moments.interface import MOST_FORMED_RANK, Moments
from anchorflow.moments.spectrum import Spectrum, damped_scale, exact_spectrum, leading_spectrum
from anchorflow.runtime.memory import cluster_bytes
from anchorflow.runtime.progress import note
from anchorflow.runtime.sharded import Documents
from anchorflow.runtime.tasks import compute, persist, shared, task

_CONCENTRATIONS = np.geomspace(0.02, 100, 600)
# Where the search starts. It is also the answer if every concentration fits, as with two topics, or if none does.
_PLAIN_CONCENTRATION = 1.0
# Shares that cannot reach this total mean text that is more skewed than any Dirichlet.
_LEAST_TOTAL_SHARE = 0.95
_POLISH_STEPS = 6
# A start for refinement favours common words. Otherwise small cliques of rare ones take the topics of short texts.
_START_DAMPING = 3
# A round of Jennrich's trials takes 22 contractions, which is dear when each is a pass over the documents.
_UNFORMED_ROUNDS = 1


def tensor_starts(moments: Moments, documents: Documents, n_topics: int, options: MethodOptions) -> list[Topics]:
    return [(jennrich_topics if options.method == "jennrich" else tensor_topics)(moments, n_topics, options)]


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
    basis, loadings = _whitened_axes(moments, n_topics, options)
    skewness = _skewness(moments, basis, n_topics - 1)
    found = solve(CorrectedMoment(skewness, concentration), n_topics, options.seed)
    frame = _completed(found.factors[0])
    for _ in range(_POLISH_STEPS):
        if options.concentration is None and n_topics > 2:
            concentration = _fitting_concentration(_directions_and_skews(skewness, frame)[1])
        frame = _nearest_orthogonal(CorrectedMoment(skewness, concentration).contract(0, frame, frame))
    directions, skews = _directions_and_skews(skewness, frame)
    distances = _distances(skews, concentration)
    corners = directions * distances * np.sqrt(concentration + 1)
    components = compute(task(_unwhiten, loadings, shared(moments.row_sums), corners))
    return _dirichlet_topics(components, 1 / (1 + distances**2), concentration)


def _jennrich_components(tensor: Tensor, rank: int, seed: int) -> Components:
    """Real text is no exact LDA, so some components may never pass the test. Power iteration supplies those."""
    found = robust_components(tensor, rank, seed, JENNRICH_ROUNDS if tensor.in_memory else _UNFORMED_ROUNDS)
    if len(found) < rank:
        note(f"Jennrich's trials gave {len(found)} of {rank} topics; power iteration finds the others")
    return power_components(tensor, rank, seed, found)


def _whitened_axes(moments: Moments, n_topics: int, options: MethodOptions) -> tuple[Delayed, Delayed]:
    """Two matrices of words x (topics - 1): from word shares to whitened coordinates, and back."""
    damping = 0 if options.refine == 0 else _START_DAMPING
    spectrum = leading_spectrum(moments, n_topics, options.seed, damping=damping)
    axes = task(_centred_axes, spectrum, shared(moments.row_sums), damping)
    whitened = task(_whiten, axes, moments.times(axes), n_topics - 1)
    return persist((task(getitem, whitened, 0), task(getitem, whitened, 1)))


def _centred_axes(spectrum: Spectrum, row_sums: Floats, damping: float) -> Floats:
    """The basis that the spectrum was found in, shifted so that the mean document lies at zero."""
    axes = spectrum.vectors * (np.sqrt(row_sums) * damped_scale(row_sums, damping) ** 2)[:, None]
    return padded(axes - row_sums @ axes)


def _whiten(axes: Floats, product: Floats, size: int) -> tuple[Floats, Floats]:
    covariance = (axes.T @ product).astype(np.float64)
    leading = exact_spectrum((covariance + covariance.T) / 2, size)
    whitening = (leading.vectors / leading.deviations).astype(np.float32)
    return axes @ whitening, product @ whitening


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


def _unwhiten(loadings: Floats, row_sums: Floats, corners: Floats) -> Floats:
    components: Floats = np.maximum(row_sums + corners.T.astype(np.float32) @ loadings.T, 0)
    return components


def _dirichlet_topics(components: Floats, shares: Floats, concentration: float) -> Topics:
    alpha = concentration * shares / shares.sum()
    moments = (np.outer(alpha, alpha) + np.diag(alpha)) / (concentration * (concentration + 1))
    components = components / components.sum(axis=1, keepdims=True)
    return Topics(components.astype(np.float32), alpha, moments, np.full(len(alpha), -1))
