"""Anchor words: each topic has a word of its own, and every other word is a mix of those.

A word's point is its row of the second moment, normalized and denoised to rank k. Anchors are the corners of the
cloud of points. Rows stay on the workers in chunks; the client sees only the few that compete to be anchors.
"""

from dataclasses import dataclass

import numpy as np
from dask.delayed import Delayed

from anchorflow.arrays import Floats, Integers
from anchorflow.errors import InputError
from anchorflow.kernels.simplex import challengers, furthest_rows, nonnegative_mixes
from anchorflow.methods.options import MethodOptions
from anchorflow.methods.topics import Topics, dirichlet_prior
from anchorflow.moments.interface import Moments
from anchorflow.moments.spectrum import Spectrum, inverse_root, leading_spectrum
from anchorflow.runtime.tasks import compute, persist, shared, task

# A rare word's row is noisy, and noise lies far from everything. Candidates occur in this share of the documents,
# or in this many, whichever is less, and each topic gets at least this many candidates.
_CANDIDATE_SHARE = 0.005
_CANDIDATE_DOCUMENTS = 500
_CANDIDATES_PER_TOPIC = 10

_CHUNK_VALUES = 500_000
_FEWEST_CHUNKS = 4


@dataclass(frozen=True)
class Rows:
    """Some words and their points."""

    words: Integers
    points: Floats

    def take(self, places: Integers) -> "Rows":
        return Rows(self.words[places], self.points[places])


def anchor_topics(
    moments: Moments, document_frequency: Integers, n_documents: int, n_topics: int, options: MethodOptions
) -> Topics:
    spectrum = leading_spectrum(moments, n_topics, options.seed)
    row_sums = shared(moments.row_sums)
    n_chunks = max(_FEWEST_CHUNKS, len(document_frequency) * n_topics // _CHUNK_VALUES)
    spans = np.array_split(np.arange(len(document_frequency)), min(n_chunks, len(document_frequency)))
    chunks = persist([task(normalize_rows, spectrum, row_sums, words[0], words[-1] + 1) for words in spans])
    candidates = candidate_words(document_frequency * (moments.row_sums > 0), n_documents, n_topics)
    anchors = _select_anchors([task(_only, chunk, shared(candidates)) for chunk in chunks], n_topics)
    corners = shared(anchors.points)
    mixes = [task(recover_rows, chunk, corners) for chunk in chunks]
    topics: Topics = compute(task(_assemble, mixes, row_sums, shared(anchors)))
    return topics


def candidate_words(document_frequency: Integers, n_documents: int, n_topics: int) -> Integers:
    present = np.flatnonzero(document_frequency)
    if len(present) < n_topics:
        raise InputError(
            f"{n_topics} topics need as many words that occur with others, and there are {len(present)}. "
            "Ask for fewer topics, or add documents."
        )
    by_frequency = present[np.argsort(-document_frequency[present], kind="stable")]
    enough = np.count_nonzero(document_frequency >= min(_CANDIDATE_SHARE * n_documents, _CANDIDATE_DOCUMENTS))
    return np.sort(by_frequency[: max(int(enough), _CANDIDATES_PER_TOPIC * n_topics)])


def normalize_rows(spectrum: Spectrum, row_sums: Floats, start: int, stop: int) -> Rows:
    # Small corpora run out of positive eigenvalues; a floor keeps the points at full rank.
    lengths = np.sqrt(np.maximum(spectrum.values, 1e-6))
    return Rows(
        np.arange(start, stop), spectrum.vectors[start:stop] * inverse_root(row_sums[start:stop])[:, None] * lengths
    )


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
        return chunk.take(furthest_rows(chunk.points, min(count, len(chunk.words)), chunk.points[:0])[0])
    return chunk.take(challengers(chunk.points, directions))


def _select_anchors(chunks: list[Delayed], count: int) -> Rows:
    """Search a pool of proposals until no chunk can add to it.

    That gives the anchors of a search over all rows in a few rounds, where a round for each anchor would be slow.
    """
    pool = _joined(compute([task(propose_anchors, chunk, count, None) for chunk in chunks]))
    while True:
        places, directions = furthest_rows(pool.points, count, pool.points[:0])
        found = shared(directions)
        wider = _joined([pool, *compute([task(propose_anchors, chunk, count, found) for chunk in chunks])])
        if len(wider.words) == len(pool.words):
            return pool.take(places)
        pool = wider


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
