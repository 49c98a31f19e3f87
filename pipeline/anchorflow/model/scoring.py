"""Score a piece's rows. `fit`, `update` and `transform` all come through here, so their rows are equal."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from anchorflow.arrays import Floats, Integers
from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.reading.batches import read_piece
from anchorflow.corpus.reading.pieces import Piece
from anchorflow.corpus.tokenizing.blocks import TokenBlock
from anchorflow.corpus.vocabulary.lexicon import Lexicon
from anchorflow.methods.fitted import Fitted
from anchorflow.model.model import Model
from anchorflow.runs.rows import Status, document_rows

SLICE_CELLS = 4_000_000
"""Rows x topics held at once."""


class Scored(NamedTuple):
    first_row: int
    counts: csr_array
    mixes: Floats
    rows: pa.Table


@dataclass(frozen=True)
class Scorer:
    """What a worker needs of a model."""

    lexicon: Lexicon
    fitted: Fitted
    topic_ids: Integers
    version: int
    min_weight: float

    @classmethod
    def of(cls, model: Model, lexicon: Lexicon, min_weight: float) -> "Scorer":
        return cls(lexicon, model.fitted, model.topic_ids, model.version, min_weight)

    def slices(self, block: TokenBlock) -> Iterator[Scored]:
        """Consecutive runs of the block's rows; one run, of no rows, for an empty block."""
        counts = self.lexicon.count(block)
        statuses = self._statuses(block, counts)
        step = max(1, SLICE_CELLS // len(self.fitted))
        for start in range(0, max(len(statuses), 1), step):
            rows = slice(start, start + step)
            sliced = counts if len(statuses) <= step else counts[rows]
            mixes = self._infer(sliced)
            mixes[statuses[rows] != Status.OK] = 0
            table = document_rows(block.ids[rows], mixes, statuses[rows], self.topic_ids, self.version, self.min_weight)
            yield Scored(start, sliced, mixes, table)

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


def kept_columns(piece: Piece, reading: ReadOptions, keep: tuple[str, ...]) -> pa.Table:
    """The input columns to carry along, for all of a piece's rows."""
    batches = read_piece(piece, reading, extra=keep, text=False)
    return pa.Table.from_batches(batches).select([name for name in keep if name != "id"])
