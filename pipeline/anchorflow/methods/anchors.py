"""Anchor words: each topic has a word of its own, and every other word is a mix of those.

A word's point is its row of the second moment, normalized and denoised to rank k. Anchors are the corners of the
cloud of points. Rows stay on the workers in chunks; the client sees only the few that compete to be anchors.
"""

from dataclasses import dataclass
from typing import cast

import numpy as np
from dask.delayed import Delayed

from anchorflow.arrays import Floats, Integers
from anchorflow.kernels.simplex import challengers, furthest_rows, nonnegative_mixes
from anchorflow.methods.options import MethodOptions
from anchorflow.methods.rectify import rectified
from anchorflow.methods.sample import is_short
from anchorflow.methods.topics import Topics, dirichlet_prior
from anchorflow.methods.tuning import TUNING
from anchorflow.moments.interface import Moments
from anchorflow.moments.spectrum import Spectrum, inverse_root, leading_spectrum
from anchorflow.runtime.sharded import Documents, mean_entries
from anchorflow.runtime.tasks import compute, evenly, persist, shared, task

_CHUNK_VALUES = 500_000
_FEWEST_CHUNKS = 4


@dataclass(frozen=True)
class Rows:
    """Some words and their points."""

    words: Integers
    points: Floats

    def take(self, places: Integers) -> "Rows":
        return Rows(self.words[places], self.points[places])


def anchor_starts(moments: Moments, documents: Documents, n_topics: int, options: MethodOptions) -> list[Topics]:
    """In short texts a word's pairs with itself bring out keywords, or else drown the topics, so both are tried."""
    trials = (True, False) if options.refine != 0 and is_short(documents) else (True,)
    return [anchor_topics(moments, documents, n_topics, options, self_pairs=kept) for kept in trials]


def anchor_topics(
    moments: Moments, documents: Documents, n_topics: int, options: MethodOptions, *, self_pairs: bool = True
) -> Topics:
    """The unbiased estimate if it is the answer; one that favours common words if refinement starts from it."""
    row_sums = shared(moments.row_sums)
    is_start = options.refine != 0 and not options.rectify
    if is_start:
        damping = TUNING.anchor_damping + TUNING.anchor_short_damping / mean_entries(documents)
        products, spare = TUNING.anchor_products, TUNING.anchor_spare_vectors
        spectrum = leading_spectrum(
            moments, n_topics, options.seed, products, damping=damping, spare=spare, self_pairs=self_pairs
        )
    else:
        spectrum = leading_spectrum(moments, n_topics, options.seed)
    if options.rectify:
        spectrum = task(rectified, spectrum, row_sums)
    ranges = _word_ranges(moments, n_topics)
    chunks = persist([task(normalize_rows, spectrum, row_sums, shared(rows)) for rows in ranges])
    candidates = shared(candidate_words(documents, moments, n_topics))
    contenders = [task(_only, chunk, candidates) for chunk in chunks]
    if options.anchor_search == "lp":
        anchors = _test_anchors(contenders, n_topics)
    else:
        anchors = select_anchors(
            contenders, n_topics, moments.row_sums**TUNING.anchor_frequency_power if is_start else None
        )
    corners = shared(anchors.points)
    mixes = [task(recover_rows, chunk, corners) for chunk in chunks]
    topics: Topics = compute(task(_assemble, mixes, row_sums, shared(anchors)))
    return topics


def candidate_words(documents: Documents, moments: Moments, n_topics: int) -> Integers:
    frequency = documents.document_frequency
    present = np.flatnonzero(moments.row_sums)
    by_frequency = present[np.argsort(-frequency[present], kind="stable")]
    fewest = min(TUNING.anchor_candidate_share * documents.n_documents, TUNING.anchor_candidate_documents)
    enough = np.count_nonzero(frequency >= fewest)
    return np.sort(by_frequency[: max(int(enough), TUNING.anchor_candidates_per_topic * n_topics)])


def _word_ranges(moments: Moments, n_topics: int) -> list[range]:
    words = range(len(moments.row_sums))
    return cast(list[range], evenly(words, max(_FEWEST_CHUNKS, len(words) * n_topics // _CHUNK_VALUES)))


def normalize_rows(spectrum: Spectrum, row_sums: Floats, rows: range) -> Rows:
    words = np.array(rows)
    return Rows(words, spectrum.vectors[words] * inverse_root(row_sums[words])[:, None] * spectrum.deviations)


def _only(chunk: Rows, words: Integers) -> Rows:
    return chunk.take(np.flatnonzero(np.isin(chunk.words, words)))


def _joined(parts: list[Rows]) -> Rows:
    words, first = np.unique(np.concatenate([part.words for part in parts]), return_index=True)
    return Rows(words, np.vstack([part.points for part in parts])[first])


def propose_anchors(chunk: Rows, count: int, directions: Floats | None) -> Rows:
    """The chunk's own corners at first; later, its rows that would have won some step of the search."""
    if not len(chunk.words):
        return chunk
    if directions is None:
        return chunk.take(furthest_rows(chunk.points, min(count, len(chunk.words)))[0])
    return chunk.take(challengers(chunk.points, directions))


def select_anchors(chunks: list[Delayed], count: int, stretch: Floats | None) -> Rows:
    """Search a pool of proposals until no chunk can add to it. `stretch` multiplies each word's point.

    That gives the anchors of a search over all rows in a few rounds, where a round for each anchor would be slow.
    """
    factors = shared(stretch)
    chunks = persist([task(_stretched, chunk, factors) for chunk in chunks])
    pool = _joined(compute([task(propose_anchors, chunk, count, None) for chunk in chunks]))
    while True:
        places, directions = furthest_rows(pool.points, count)
        found = shared(directions)
        wider = _joined([pool, *compute([task(propose_anchors, chunk, count, found) for chunk in chunks])])
        if len(wider.words) == len(pool.words):
            return _stretched(pool.take(places), None if stretch is None else inverse_root(stretch**2))
        pool = wider


def _stretched(rows: Rows, factors: Floats | None) -> Rows:
    return rows if factors is None else Rows(rows.words, rows.points * factors[rows.words, None])


def _test_anchors(chunks: list[Delayed], count: int) -> Rows:
    # The default fit need not load the linear programming library.
    from anchorflow.methods.lp_anchors import lp_anchor_rows

    pool = _joined(compute(chunks))
    return pool.take(lp_anchor_rows(pool.points, count))


def recover_rows(chunk: Rows, corners: Floats) -> Floats:
    """Pr(topic | word) for each word of the chunk."""
    mixes = nonnegative_mixes(chunk.points, corners)
    shares: Floats = mixes / np.maximum(mixes.sum(axis=1, keepdims=True), 1e-30)
    return shares


def _assemble(mixes: list[Floats], row_sums: Floats, anchors: Rows) -> Topics:
    topic_given_word = np.vstack(mixes)
    topic_given_word[anchors.words] = np.eye(len(anchors.words))
    joint = topic_given_word.T * row_sums
    shares = joint.sum(axis=1)
    # Two points multiply to Q_ij / (p_i p_j), which for anchors is E[x_i x_j] over the product of their shares.
    moments = np.maximum(anchors.points @ anchors.points.T, 0) * np.outer(shares, shares)
    moments /= moments.sum()
    return Topics((joint / shares[:, None]).astype(np.float32), dirichlet_prior(moments), moments, anchors.words)
