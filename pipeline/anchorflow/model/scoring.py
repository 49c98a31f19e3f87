"""Score a piece's rows. `fit`, `update` and `transform` all come through here, so their rows are equal."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from anchorflow.arrays import Flags, Floats, Integers
from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.tokenizing.blocks import TokenBlock
from anchorflow.corpus.vocabulary.lexicon import Lexicon
from anchorflow.methods.fitted import Fitted
from anchorflow.methods.inference import Scorer as TopicScorer
from anchorflow.methods.topics import Topics
from anchorflow.model.model import Model
from anchorflow.model.trust import assumed_trust, confidences, row_fits, row_slices
from anchorflow.runs.records import Trust
from anchorflow.runs.rows import Status, document_rows, main_topics

if TYPE_CHECKING:
    from anchorflow.corpus.vectors import Vectors
    from anchorflow.methods.embeddings.view import VectorScorer, VectorView

# This many numbers of vectors are held at once.
_SLICE_VALUES = 4_000_000


class Scored(NamedTuple):
    first_row: int
    counts: csr_array
    mixes: Floats | csr_array
    rows: pa.Table
    weak: Flags
    unknown: Floats
    """Each row's tokens that are neither in the vocabulary nor stop words. The known ones are in `counts`."""


@dataclass(frozen=True)
class Scorer:
    """What a worker needs of a model."""

    lexicon: Lexicon
    fitted: Fitted
    topic_ids: Integers
    version: int
    min_weight: float
    trust: Trust | None
    shown_rows: Integers | None = None
    """If topics were dropped, the others' rows in `fitted`. Mixes come out with those columns alone."""
    view: "VectorView | None" = None
    vectors: "Vectors | None" = None

    @classmethod
    def of(
        cls,
        model: Model,
        lexicon: Lexicon,
        min_weight: float,
        reading: ReadOptions | None = None,
        embedding_column: str | None = None,
    ) -> "Scorer":
        """`reading` is for a corpus other than the run's own, which may keep its vectors in another column."""
        trust = model.record.trust or (assumed_trust(model.fitted) if isinstance(model.fitted, Topics) else None)
        shown_rows = model.shown_rows if model.record.dropped else None
        scorer = cls(lexicon, model.whole.fitted, model.topic_ids, model.version, min_weight, trust, shown_rows)
        if model.vectors is None and embedding_column is None:
            return scorer
        from anchorflow.model.embeddings import vectors_for

        return replace(scorer, view=model.vectors, vectors=vectors_for(model, reading, embedding_column))

    def slices(self, block: TokenBlock) -> Iterator[Scored]:
        """Consecutive runs of the block's rows; one run, of no rows, for an empty block."""
        counts, unknown = self.lexicon.count_with_unknown(block.tokens, np.arange(len(block.tokens)))
        statuses, runs = self._statuses(block, counts), row_slices(counts.shape[0], self.fitted)
        if self.vectors:
            step = min(runs[0].stop, _SLICE_VALUES // self.vectors.width)
            runs = [slice(start, start + step) for start in range(0, max(len(statuses), 1), step)]
        each_vectors = self.vectors.runs(block.piece, runs[0].stop) if self.vectors else [None] * len(runs)
        for rows, vectors in zip(runs, each_vectors, strict=True):
            sliced = counts if len(runs) == 1 else counts[rows]
            mixes, weak, confidence = self._judge(sliced, unknown[rows], vectors)
            if vectors is not None:
                statuses[rows][vectors.any(axis=1)] = Status.OK
            if self.shown_rows is not None:
                is_dropped = ~np.isin(main_topics(mixes)[0], self.shown_rows)
                statuses[rows][is_dropped & (statuses[rows] == Status.OK)] = Status.DROPPED
                mixes = mixes[:, self.shown_rows]
            mixes = _only_rows(mixes, statuses[rows] == Status.OK)
            weak &= statuses[rows] == Status.OK
            table = document_rows(
                block.ids[rows],
                mixes,
                np.where(weak, Status.WEAK, statuses[rows]),
                self.topic_ids,
                self.version,
                self.min_weight,
                tokens=sliced.sum(axis=1),
                confidence=confidence,
            )
            yield Scored(rows.start, sliced, mixes, table, weak, unknown[rows])

    def _judge(
        self, counts: csr_array, unknown: Floats, vectors: Floats | None
    ) -> tuple[Floats | csr_array, Flags, Floats | None]:
        """The mixes, which rows are weak, and each row's confidence. The posteriors of causes speak for themselves."""
        if self.trust is None:
            return self._infer(counts), np.zeros(counts.shape[0], bool), None
        if self.view is None:
            mixes, fits = self._by_words(counts, unknown, self.trust)
            return mixes, fits < self.trust.cut, confidences(main_topics(mixes)[1], fits, self.trust.cut)
        # A row's vector says how well it fits. Only a row that has none is judged by its words.
        mixes, fits = self._with_vectors.score(counts, vectors)
        cuts = self.view.cuts(counts)
        if len(bare := np.arange(len(fits)) if vectors is None else np.flatnonzero(~vectors.any(axis=1))):
            fits[bare], cuts[bare] = self._by_words(counts[bare], unknown[bare], self.trust)[1], self.trust.cut
        return mixes, fits < cuts, confidences(main_topics(mixes)[1], fits, cuts)

    def _by_words(self, counts: csr_array, unknown: Floats, trust: Trust) -> tuple[Floats | csr_array, Floats]:
        mixes = self._layout.compact_mixes(counts)
        return mixes, row_fits(counts, self._layout.chances(counts, mixes), unknown, trust.n_words)

    @cached_property
    def _with_vectors(self) -> "VectorScorer":
        from anchorflow.methods.embeddings.view import VectorScorer

        return VectorScorer(cast("VectorView", self.view), cast(Topics, self.fitted).table)

    @cached_property
    def _layout(self) -> TopicScorer:
        return cast(Topics, self.fitted).scorer()

    @cached_property
    def _infer(self) -> Callable[[csr_array], Floats]:
        return self.fitted.inference()

    def _statuses(self, block: TokenBlock, counts: csr_array) -> Integers:
        statuses = np.full(counts.shape[0], Status.OK, np.int8)
        if not self.fitted.scores_empty_rows:
            statuses[np.diff(counts.indptr) == 0] = Status.NO_KNOWN_WORDS
            statuses[block.lengths == 0] = Status.EMPTY
        statuses[block.is_null] = Status.NULL
        return statuses


def _only_rows(mixes: Floats | csr_array, is_kept: Flags) -> Floats | csr_array:
    if isinstance(mixes, np.ndarray):
        mixes[~is_kept] = 0
    else:
        mixes.data *= np.repeat(is_kept, np.diff(mixes.indptr))
        mixes.eliminate_zeros()
    return mixes
