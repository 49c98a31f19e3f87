"""What the report needs from the documents: sums that workers make as they score, of a size that levels off."""

import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from anchorflow.arrays import Array, Floats, Integers
from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.reading.pieces import Piece
from anchorflow.model.metrics import TOP_WORDS, pair_counts
from anchorflow.model.model import Model
from anchorflow.model.periods import NESTED_UNITS, evident_unit, fitting_unit, period_starts
from anchorflow.model.prevalence import WeightSums
from anchorflow.model.words import likeliest_words
from anchorflow.report.columns import Columns, read_columns
from anchorflow.report.options import ReportOptions
from anchorflow.report.shortlist import merge_shortlists, shortlist_block

AUTO_PERIODS = 120


@dataclass(frozen=True)
class DigestContext:
    """The little that a worker needs to know of the model and the job."""

    topic_ids: Integers
    top_words: Integers
    """Topics x words: each topic's likeliest words, as columns of the counts."""
    top_spellings: Array
    reading: ReadOptions
    options: ReportOptions


def digest_context(model: Model, reading: ReadOptions, options: ReportOptions) -> DigestContext:
    top_words = likeliest_words(model.components, TOP_WORDS)
    spellings = np.array([[model.words[word] for word in topic] for topic in top_words], np.str_)
    return DigestContext(np.asarray(model.topic_ids, np.int64), top_words, spellings, reading, options)


@dataclass(frozen=True)
class Digest:
    """Topics are known by id and words by spelling, so a saved digest outlives the model that made it."""

    topic_ids: Integers
    top_spellings: Array
    n_rows: int
    n_scored: int
    """Rows that have topics."""
    offered: Integers
    """For each topic, the rows that were scored by a model that had it."""
    leading: Integers
    """For each topic, the rows whose main topic it is."""
    pairs: Integers
    """`pair_counts` of the top words."""
    shortlist: Array
    period: str
    """The setting, which may be "auto"."""
    unit: str
    """The unit that `by_period` has come to."""
    by_period: WeightSums
    by_group: WeightSums

    @property
    def shown_unit(self) -> str:
        return evident_unit(self.by_period.keys, self.unit) if self.period == "auto" else self.unit

    def to_bytes(self) -> bytes:
        arrays = {}
        for name, value in vars(self).items():
            parts = vars(value).items() if isinstance(value, WeightSums) else [("", value)]
            arrays.update({f"{name}.{part}": array for part, array in parts})
        archive, packed = io.BytesIO(), pa.BufferOutputStream()
        np.savez(archive, allow_pickle=False, **arrays)
        with pa.CompressedOutputStream(packed, "zstd") as stream:
            stream.write(archive.getbuffer())
        return bytes(packed.getvalue())

    @classmethod
    def from_bytes(cls, data: bytes) -> "Digest":
        arrays = np.load(io.BytesIO(pa.input_stream(pa.py_buffer(data), "zstd").read()))
        values: list[Any] = []
        for field in fields(cls):
            if field.type is WeightSums:
                values.append(WeightSums(*(arrays[f"{field.name}.{part.name}"] for part in fields(WeightSums))))
            else:
                array = arrays[f"{field.name}."]
                values.append(array if array.ndim else array.item())
        return cls(*values)

    def restated(self, context: DigestContext) -> "Digest":
        """The same sums for a later model: a topic added since has none of these rows, and a retired one drops out."""
        matches = context.topic_ids[:, None] == self.topic_ids
        source, known = matches.argmax(axis=1), matches.any(axis=1)

        def carried(sums: WeightSums) -> WeightSums:
            return replace(sums, weights=sums.weights[:, source] * known, squares=sums.squares[:, source] * known)

        shortlist = self.shortlist[matches.any(axis=0)[self.shortlist["topic"]]]
        shortlist["topic"] = matches.argmax(axis=0)[shortlist["topic"]]
        same_word = (context.top_spellings[:, :, None] == self.top_spellings[source, None, :]) & known[:, None, None]
        return replace(
            self,
            topic_ids=context.topic_ids,
            top_spellings=context.top_spellings,
            offered=self.offered[source] * known,
            leading=self.leading[source] * known,
            pairs=same_word @ self.pairs[:, source] @ same_word.transpose(0, 2, 1),
            shortlist=shortlist,
            by_period=carried(self.by_period),
            by_group=carried(self.by_group),
        )


class DigestBuilder:
    """Digests a piece from the counts and mixes of its rows, slice after slice. A row of zeros has no topics."""

    def __init__(self, piece: Piece, context: DigestContext) -> None:
        self._piece, self._context = piece, context
        self._columns = read_columns(piece, context.reading, context.options)
        self._so_far: Digest | None = None

    def add(self, counts: csr_array, mixes: Floats) -> None:
        first_row = self._so_far.n_rows if self._so_far else 0
        digest = _digest_slice(self._piece, first_row, counts, mixes, self._columns, self._context)
        self._so_far = merge_digests([self._so_far, digest]) if self._so_far else digest

    def result(self) -> Digest:
        if self._so_far:
            return self._so_far
        context = self._context
        nothing = csr_array((0, context.top_words.max() + 1)), np.empty((0, len(context.topic_ids)), np.float32)
        return _digest_slice(self._piece, 0, *nothing, self._columns, context)


def digest_block(piece: Piece, slices: Iterable[tuple[csr_array, Floats]], context: DigestContext) -> Digest:
    builder = DigestBuilder(piece, context)
    for counts, mixes in slices:
        builder.add(counts, mixes)
    return builder.result()


def _digest_slice(
    piece: Piece, first_row: int, counts: csr_array, mixes: Floats, columns: Columns, context: DigestContext
) -> Digest:
    n_rows, n_topics = mixes.shape
    main_topics = mixes.argmax(axis=1)
    scored = mixes[np.arange(n_rows), main_topics] > 0
    days, groups = (None if column is None else column[first_row : first_row + n_rows] for column in columns)
    unit, by_period = _sums_by_period(days, scored, mixes, context.options.period)
    return Digest(
        topic_ids=context.topic_ids,
        top_spellings=context.top_spellings,
        n_rows=n_rows,
        n_scored=int(scored.sum()),
        offered=np.full(n_topics, scored.sum()),
        leading=np.bincount(main_topics[scored], minlength=n_topics),
        pairs=pair_counts(counts, context.top_words),
        shortlist=shortlist_block(
            piece.key, first_row, mixes, np.where(scored, main_topics, -1), np.diff(counts.indptr)
        ),
        period=context.options.period,
        unit=unit,
        by_period=by_period,
        by_group=_sums_by_group(groups, scored, mixes),
    )


def _sums_by_period(days: Array | None, scored: Array, mixes: Floats, period: str) -> tuple[str, WeightSums]:
    rows = np.empty(0, int) if days is None else np.flatnonzero(scored & ~np.isnat(days))
    dated = np.empty(0, "datetime64[D]") if days is None else days[rows]
    unit = fitting_unit(np.unique(dated), "day", AUTO_PERIODS) if period == "auto" else period
    return unit, WeightSums.of(period_starts(dated, unit), mixes[rows])


def _sums_by_group(groups: Array | None, scored: Array, mixes: Floats) -> WeightSums:
    if groups is None:
        return WeightSums.of(np.empty(0, np.str_), mixes[:0])
    rows = scored & (groups != "")
    return WeightSums.of(groups[rows], mixes[rows])


def merge_digests(digests: Sequence[Digest]) -> Digest:
    """Join digests that were made, or restated, for one context."""
    first = digests[0]
    by_period, unit = WeightSums.merged([digest.by_period for digest in digests]), first.unit
    if first.period == "auto":
        coarsest = max((digest.unit for digest in digests), key=NESTED_UNITS.index)
        unit = fitting_unit(by_period.keys, coarsest, AUTO_PERIODS)
    return replace(
        first,
        n_rows=sum(digest.n_rows for digest in digests),
        n_scored=sum(digest.n_scored for digest in digests),
        offered=np.sum([digest.offered for digest in digests], axis=0),
        leading=np.sum([digest.leading for digest in digests], axis=0),
        pairs=np.sum([digest.pairs for digest in digests], axis=0),
        shortlist=merge_shortlists([digest.shortlist for digest in digests]),
        unit=unit,
        by_period=by_period.regrouped(period_starts(by_period.keys, unit)),
        by_group=WeightSums.merged([digest.by_group for digest in digests]),
    )
