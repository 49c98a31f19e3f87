"""Correct refined topics by the second and third moments, if held-out documents prefer the result.

Where topics are alike or documents blend many, the E-step takes chance for signal, and refinement drives the topics too
far apart. Differences between groups of documents then look smaller than they are. The moments have no such bias: the
second gives the space that the topics span, and the third gives their places in it and the Dirichlet's concentration.
"""

import math
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np
from scipy.sparse import csr_array, vstack

from anchorflow.arrays import Floats
from anchorflow.kernels.products import times, transposed_times
from anchorflow.methods.inference import WordTopics
from anchorflow.methods.refine import Refined, held_out_halves, held_out_loss, true_anchors
from anchorflow.methods.sample import Sample, rows_between
from anchorflow.methods.topics import Topics
from anchorflow.methods.tuning import TUNING
from anchorflow.runtime.tasks import compute, persist, shared, task

_SUBSPACE_STEPS, _POWER_STEPS = 3, 100
_CUBE_ROWS = 4096
# The skewness of a Dirichlet nears 1 as its concentration nears 0, and its formula has no value beyond.
_MOST_SKEWNESS = 0.9999
# A word's probability is at least this many of its standard errors, since a zero would be taken for certainty.
_FLOOR = 0.25

AnyRefined = TypeVar("AnyRefined", bound=Refined)


class _Estimate(NamedTuple):
    components: Floats
    """Topics x words. Noise makes some entries negative."""
    variances: Floats
    shares: Floats
    concentration: float


def calibrated(refined: AnyRefined, sample: Sample) -> AnyRefined:
    """The refined topics, or their correction if that predicts held-out documents better. They keep their order."""
    if refined.held_out_perplexity is None or not 2 <= len(refined.topics) <= TUNING.most_calibrated_topics:
        return refined
    topics, blocks = shared(refined.topics), sample.partitions.blocks
    if not compute(task(_repeats_as_predicted, blocks[0], topics)):
        return refined
    share = min(1.0, TUNING.calibration_entries / sample.partitions.n_entries)
    halves = [task(_stacked, [task(_half, block, share, side) for block in blocks]) for side in (0, 1)]
    # Directions that were found in the same documents would fit their noise, and so overstate the second moment.
    estimates = [task(_estimate, topics, *pair) for pair in (halves, halves[::-1])]
    corrected = compute(task(_averaged, estimates, topics, sample.n_tokens))
    if corrected is None:
        return refined
    held_out, rivals = (
        held_out_halves(sample),
        persist([task(WordTopics.of, each) for each in (topics, shared(corrected))]),
    )
    # Mixes of topics that are alike converge slowly, so a few iterations would favour topics that are too far apart.
    (before, _), (after, _) = compute([held_out_loss(each, held_out, TUNING.scoring_iterations) for each in rivals])
    # Both rivals have seen these documents by now, so their losses compare them but are no held-out figure.
    return replace(refined, topics=corrected) if after < before else refined


def _repeats_as_predicted(counts: csr_array, topics: Topics) -> bool:
    """The moments assume that a document's tokens are independent, given its mix.

    Most prose repeats its words far more often than that, and most titles far less. They are spared the attempt.
    """
    lengths, repeats = counts.sum(axis=1, dtype=np.float64), counts.data.astype(np.float64)
    predicted = lengths @ (lengths - 1) * np.sum(topics.moments * (topics.components @ topics.components.T))
    low, high = TUNING.calibration_repeats
    return bool(low * predicted < repeats @ (repeats - 1) < high * predicted)


def _half(partition: csr_array, share: float, side: int) -> csr_array:
    size = int(partition.shape[0] * share / 2)
    return rows_between(partition, side * size, (side + 1) * size)


def _stacked(blocks: list[csr_array]) -> csr_array:
    counts = vstack(blocks, "csr")
    return counts[counts.sum(axis=1) >= 3]


def _estimate(start: Topics, searched: csr_array, counts: csr_array) -> _Estimate | None:
    """Topics from the moments of `counts`, along directions found in `searched`. None if the data are too few."""
    rank, frequencies = len(start) - 1, start.shares @ start.components
    if min(searched.shape[0], counts.shape[0], counts.shape[1]) <= len(start):
        return None
    # Each word gets a point, and a document's mean point is linear in its mix.
    roots = np.sqrt(frequencies)[:, None]
    points = (start.components[:rank] - frequencies).T / roots**2
    for _ in range(_SUBSPACE_STEPS):
        points = np.linalg.qr(_cross_moment(searched, points)[-1] / roots)[0] / roots
    points, sums, cross = _cross_moment(counts, points)
    values, vectors = np.linalg.eigh(points.T @ cross)
    if values[0] <= 0:
        return None
    points, sums, cross = (each @ (vectors / np.sqrt(values)) for each in (points, sums, cross))

    lengths = counts.sum(axis=1, dtype=np.float64)
    places, shares, skewness = _simplex(_third_moment(counts, points, sums), start.components @ points)
    if not skewness > 0:
        return None
    # A Dirichlet's skewness is 2 r / (r^2 + 1), where r^2 is 1 more than its concentration.
    reach = (1 + math.sqrt(1 - skewness**2)) / skewness
    frequencies = counts.sum(axis=0, dtype=np.float64) / lengths.sum()
    noise = lengths @ (sums @ places.T / (lengths - 1)[:, None]) ** 2 * (reach / lengths.sum()) ** 2
    return _Estimate(frequencies + reach * places @ cross.T, np.outer(noise, frequencies), shares, reach**2 - 1)


def _cross_moment(counts: csr_array, points: Floats) -> tuple[Floats, Floats, Floats]:
    """The centred points, each document's sum of them, and for each word the moment with the other tokens' points."""
    lengths = counts.sum(axis=1, dtype=np.float64)
    weights = 1 / ((lengths - 1) * lengths.sum())
    points = points - counts.sum(axis=0, dtype=np.float64) @ points / lengths.sum()
    sums = times(counts, points.astype(np.float32)).astype(np.float64)
    cross = transposed_times(counts, (sums * weights[:, None]).astype(np.float32))
    return points, sums, cross - (weights @ counts)[:, None] * points


def _third_moment(counts: csr_array, points: Floats, sums: Floats) -> Floats:
    """The mean outer product of the points of three distinct tokens of one document."""
    lengths = counts.sum(axis=1, dtype=np.float64)
    weights = 1 / ((lengths - 1) * (lengths - 2) * lengths.sum())
    weighted = sums * weights[:, None]
    twice = _cube(points, transposed_times(counts, weighted.astype(np.float32)))
    thrice = _cube(points, (weights @ counts)[:, None] * points)
    moment: Floats = _cube(sums, weighted) - twice - twice.transpose(0, 2, 1) - twice.transpose(2, 1, 0) + 2 * thrice
    return moment


def _cube(squared: Floats, third: Floats) -> Floats:
    """The sum over rows of squared x squared x third."""
    rank = third.shape[1]
    total = np.zeros((rank * rank, rank))
    for first in range(0, len(third), _CUBE_ROWS):
        rows = squared[first : first + _CUBE_ROWS]
        total += (rows[:, :, None] * rows[:, None, :]).reshape(len(rows), -1).T @ third[first : first + _CUBE_ROWS]
    return total.reshape(rank, rank, rank)


def _simplex(moment: Floats, start: Floats) -> tuple[Floats, Floats, float]:
    """Places and shares with mean 0 and unit covariance whose third moment, times the skewness, is nearest to this.

    With a leading 1, and scaled by the roots of their shares, the places are orthonormal. So this is the tensor power
    method on all components at once.
    """
    basis = np.column_stack([np.ones(len(start)), start / np.sqrt(np.mean(start**2))])
    for _ in range(_POWER_STEPS):
        left, _, right = np.linalg.svd(basis)
        basis = left @ right
        shares, places = basis[:, 0] ** 2, basis[:, 1:] / basis[:, :1]
        images = np.einsum("ija,aj->ai", moment @ places.T, places)
        skewness = shares @ (images * places).sum(axis=1) / (shares @ (places @ places.T) ** 3 @ shares)
        basis = np.column_stack([1 + (places**2).sum(axis=1), images / skewness + 2 * places]) * shares[:, None] ** 1.5
    return places, shares, min(float(skewness), _MOST_SKEWNESS)


def _averaged(estimates: list[_Estimate | None], start: Topics, n_tokens: float) -> Topics | None:
    first, second = estimates
    if first is None or second is None:
        return None
    shares, concentration = (first.shares + second.shares) / 2, (first.concentration + second.concentration) / 2
    floor = _FLOOR * np.sqrt(first.variances + second.variances) / 2 + start.components.min()
    components = np.maximum((first.components + second.components) / 2, floor)
    components = (components / components.sum(axis=1, keepdims=True)).astype(np.float32)
    moments = (np.diag(shares) + concentration * np.outer(shares, shares)) / (1 + concentration)
    tokens = components * (shares * n_tokens)[:, None]
    return Topics(components, np.maximum(concentration, 0.01) * shares, moments, true_anchors(tokens, start.anchors))
