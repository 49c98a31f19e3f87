"""Score a piece's rows. `fit`, `update` and `transform` all come through here, so their rows are equal."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from anchorflow.arrays import Flags, Floats, Integers
from anchorflow.corpus.tokenizing.blocks import TokenBlock
from anchorflow.corpus.vocabulary.lexicon import Lexicon
from anchorflow.methods.fitted import Fitted
from anchorflow.methods.inference import Scorer as TopicScorer
from anchorflow.methods.topics import Topics
from anchorflow.model.model import Model
from anchorflow.model.trust import assumed_trust, confidences, row_fits, row_slices
from anchorflow.runs.records import Trust
from anchorflow.runs.rows import Status, document_rows, main_topics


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

    @classmethod
    def of(cls, model: Model, lexicon: Lexicon, min_weight: float) -> "Scorer":
        trust = model.record.trust or (assumed_trust(model.fitted) if isinstance(model.fitted, Topics) else None)
        shown_rows = model.shown_rows if model.record.dropped else None
        return cls(lexicon, model.whole.fitted, model.topic_ids, model.version, min_weight, trust, shown_rows)

    def slices(self, block: TokenBlock) -> Iterator[Scored]:
        """Consecutive runs of the block's rows; one run, of no rows, for an empty block."""
        counts, unknown = self.lexicon.count_with_unknown(block.tokens, np.arange(len(block.tokens)))
        statuses, runs = self._statuses(block, counts), row_slices(counts.shape[0], self.fitted)
        for rows in runs:
            sliced = counts if len(runs) == 1 else counts[rows]
            mixes, weak, confidence = self._judge(sliced, unknown[rows])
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

    def _judge(self, counts: csr_array, unknown: Floats) -> tuple[Floats | csr_array, Flags, Floats | None]:
        """The mixes, which rows are weak, and each row's confidence. The posteriors of causes speak for themselves."""
        if self.trust is None:
            return self._infer(counts), np.zeros(counts.shape[0], bool), None
        mixes = self._layout.compact_mixes(counts)
        fits = row_fits(counts, self._layout.chances(counts, mixes), unknown, self.trust.n_words)
        return mixes, fits < self.trust.cut, confidences(main_topics(mixes)[1], fits, self.trust)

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
