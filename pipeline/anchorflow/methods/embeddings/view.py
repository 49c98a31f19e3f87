"""What a model keeps of the vectors, and the scores of documents by their vectors and words together."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from anchorflow.arrays import Array, Floats, Integers
from anchorflow.errors import InputError

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_PREFIX = "vectors_"
# Scores are cosines. A lead of 0.1 makes a topic 20 times as heavy in the mix.
_SHARPNESS = 30
# Under 1, this power keeps a topic's first word from drowning the others.
_WORD_POWER = 0.75
# The words of more topics than this stay in a sparse table.
_MOST_DENSE_TOPICS = 450
_LEAST_WEIGHT = 1e-3
# Rows x topics scored at a time, so that the scores stay in cache.
_CHUNK_CELLS = 500_000


@dataclass(frozen=True)
class VectorView:
    """A document's point is its vector at unit length, less `center`, at unit length again, times `axes`."""

    center: Floats
    axes: Floats
    """The vectors' width x dimensions. They whiten the spread within topics, and give points a mean length of 1."""
    means: Floats
    """Topics x dimensions: each topic's mean point."""
    idf: Floats
    word_weight: float
    """A topic's score is the cosine of the point to its mean, plus this times the tf-idf cosine to its words."""
    cut: float
    """A document whose best score is lower is weak."""
    is_scored: bool = True
    """False where only a sample was embedded. Rows are then scored by their words."""
    probe: Floats | None = None
    """What the model of `--embed` made of a fixed text. It tells when that name has come to mean another model."""
    wordless_cut: float | None = None
    """The cut for a document with no known word, whose score has only its vector's part."""

    @property
    def width(self) -> int:
        return len(self.center)

    def cuts(self, counts: "csr_array") -> Floats:
        wordless = self.cut if self.wordless_cut is None else self.wordless_cut
        return np.where(np.diff(counts.indptr) > 0, self.cut, wordless)

    def take(self, order: Integers) -> "VectorView":
        return replace(self, means=self.means[order])

    def arrays(self) -> dict[str, Array]:
        return {_PREFIX + name: np.asarray(value) for name, value in vars(self).items() if value is not None}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> "VectorView":
        stored = {field.name: arrays[_PREFIX + field.name] for field in fields(cls) if _PREFIX + field.name in arrays}
        values: dict[str, Any] = {name: array if array.ndim else array.item() for name, array in stored.items()}
        return cls(**values)


@dataclass(frozen=True)
class Directions:
    """Topics laid out for scoring: dimensions x topics, and words x topics unless words have no say."""

    of_points: Floats
    of_words: "Floats | csr_array | None" = None

    @classmethod
    def of(cls, of_points: Floats, words: "Floats | csr_array", idf: Floats, word_weight: float) -> "Directions":
        """`words` is topics x words, at any scale."""
        from anchorflow.kernels.vectors import padded

        of_points = np.ascontiguousarray(of_points, np.float32)
        if not word_weight:
            return cls(of_points)
        of_words = (word_weight * word_directions(words, idf)).T
        if isinstance(of_words, np.ndarray):
            return cls(of_points, padded(of_words))
        is_large = words.shape[0] > _MOST_DENSE_TOPICS
        return cls(of_points, of_words.tocsr() if is_large else padded(of_words.toarray(order="C")))

    def scores(self, points: Floats, weighted: "csr_array") -> Floats:
        scores: Floats = points @ self.of_points
        if self.of_words is not None:
            scores += self.word_scores(weighted)
        return scores

    def word_scores(self, weighted: "csr_array") -> Floats:
        from anchorflow.kernels.products import times

        if isinstance(self.of_words, np.ndarray):
            return times(weighted, self.of_words)[:, : self.of_points.shape[1]]
        scores: Floats = (weighted @ self.of_words).toarray()
        return scores


class VectorScorer:
    """Fixed topics, ready to score documents by their vectors, their words or both."""

    def __init__(self, view: VectorView, table: "Floats | csr_array") -> None:
        # Words that joined the vocabulary later are as rare as any.
        self._idf = np.pad(view.idf, (0, table.shape[1] - len(view.idf)), mode="maximum")
        self._directions = Directions.of(view.axes @ unit(view.means).T, table, self._idf, 1)
        self._view, self._is_sparse = view, not isinstance(table, np.ndarray)

    def mixes(self, counts: "csr_array", vectors: Floats | None) -> Floats:
        mixes = self.score(counts, vectors)[0]
        return mixes if isinstance(mixes, np.ndarray) else mixes.toarray()

    def score(self, counts: "csr_array", vectors: Floats | None) -> tuple["Floats | csr_array", Floats]:
        """Each document's mix, and its best score. One whose vector is zero, or not given, goes by its words alone.

        The mixes of a sparse table are sparse too.
        """
        from scipy.sparse import vstack

        if not self._is_sparse:
            return self._score(counts, vectors)
        step, mixes, best = max(_CHUNK_CELLS // len(self._view.means), 256), [], []
        for start in range(0, max(counts.shape[0], 1), step):
            rows = slice(start, start + step)
            dense, scores = self._score(counts[rows], None if vectors is None else vectors[rows])
            mixes.append(compacted(dense))
            best.append(scores)
        return vstack(mixes, "csr"), np.concatenate(best)

    def _score(self, counts: "csr_array", vectors: Floats | None) -> tuple[Floats, Floats]:
        has_vector = np.zeros(counts.shape[0], bool) if vectors is None else np.asarray(vectors.any(axis=1))
        weighted = tfidf(counts, self._idf)
        weighted.data *= np.repeat(np.where(has_vector, self._view.word_weight, 1), np.diff(weighted.indptr))
        weighted.eliminate_zeros()
        scores = self._directions.word_scores(weighted)
        if vectors is not None:
            scores += (centered(vectors, self._view.center) * has_vector[:, None]) @ self._directions.of_points
        mixes = as_mixes(scores)
        mixes[~has_vector & (np.diff(counts.indptr) == 0)] = 0
        return mixes, np.maximum(scores.max(axis=1), 0)


def checked_vectors(given: Any, n_rows: int, width: int | None = None) -> Floats:
    """Vectors from Python as a float32 matrix: an array, or a list or column of rows."""
    try:
        vectors = np.asarray(given if getattr(given, "ndim", 1) == 2 else list(given), np.float32)
    except (TypeError, ValueError):
        raise InputError("vectors must be rows of numbers, all of one width. Give zeros for a missing one.") from None
    if vectors.ndim != 2 or not vectors.shape[1] or vectors.shape != (n_rows, width or vectors.shape[1]):
        raise InputError(
            f"vectors must be {n_rows} rows x {width or 'their width'}, and their shape is {vectors.shape}."
        )
    if not (is_finite := np.isfinite(vectors).all(axis=1)).all():
        raise InputError(f"Row {is_finite.argmin()} of vectors holds NaN or infinity. Give zeros for a missing vector.")
    return vectors


def unit(rows: Floats) -> Floats:
    """Each row at unit length, in float32. A row of zeros stays as it is."""
    lengths = np.sqrt(np.vecdot(rows, rows))[:, None]
    units: Floats = np.divide(rows, np.maximum(lengths, 1e-18), dtype=np.float32)
    return units


def word_directions(words: Any, idf: Floats) -> Any:
    """Topics x words, dense or sparse, with each topic at unit length."""
    if isinstance(words, np.ndarray):
        return unit(words**_WORD_POWER * idf)
    return _unit_weights(words, words.data**_WORD_POWER, idf)


def centered(vectors: Floats, center: Floats) -> Floats:
    return unit(unit(vectors) - center)


def tfidf(counts: "csr_array", idf: Floats) -> "csr_array":
    """Damped counts times idf, with each document at unit length."""
    return _unit_weights(counts, np.log1p(counts.data, dtype=np.float32), idf)


def _unit_weights(like: "csr_array", values: Floats, idf: Floats) -> "csr_array":
    weighted = like.astype(np.float32)
    weighted.data = np.multiply(values, idf[like.indices], dtype=np.float32)
    squares = type(weighted)((weighted.data**2, weighted.indices, weighted.indptr), weighted.shape)
    weighted.data /= np.repeat(np.sqrt(squares.sum(axis=1)).clip(1e-18), np.diff(weighted.indptr))
    return weighted


def as_mixes(scores: Floats) -> Floats:
    # The floor keeps the weights clear of denormal numbers, which are slow.
    mixes: Floats = np.exp(np.maximum(_SHARPNESS * (scores - scores.max(axis=1, keepdims=True)), -30))
    mixes /= mixes.sum(axis=1, keepdims=True)
    return mixes


def compacted(mixes: Floats) -> "csr_array":
    """The mixes without their faint weights. Each keeps its largest, and still sums to 1 unless it is all zeros."""
    from scipy.sparse import csr_array

    is_kept, rows, best = mixes >= _LEAST_WEIGHT, np.arange(len(mixes)), mixes.argmax(axis=1)
    is_kept[rows, best] = mixes[rows, best] > 0
    rows, columns = np.divmod(np.flatnonzero(is_kept), mixes.shape[1])
    weights = mixes[rows, columns]
    weights /= np.bincount(rows, weights)[rows]
    return csr_array((weights, (rows.astype(np.int32), columns.astype(np.int32))), mixes.shape)
