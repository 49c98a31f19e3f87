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
from anchorflow.model.words import likeliest_words
from anchorflow.report.columns import RowLabels, read_labels
from anchorflow.report.dates import NESTED_UNITS, evident_unit, fitting_unit, period_label, period_starts
from anchorflow.report.examples import Example, fetch_examples, merge_shortlists, shortlist_block
from anchorflow.report.options import ReportOptions
from anchorflow.report.prevalence import WeightSums, prevalence_rows

AUTO_PERIODS = 120


@dataclass(frozen=True)
class ReportContext:
    """The little that a worker needs to know of the model and the job."""

    topic_ids: Integers
    top_words: Integers
    """Topics x words: each topic's likeliest words, as columns of the counts."""
    top_spellings: Array
    reading: ReadOptions
    options: ReportOptions

    @classmethod
    def of(cls, model: Model, reading: ReadOptions, options: ReportOptions) -> "ReportContext":
        top_words = likeliest_words(model.components, TOP_WORDS)
        spellings = np.array([[model.words[word] for word in topic] for topic in top_words], np.str_)
        return cls(np.asarray(model.topic_ids, np.int64), top_words, spellings, reading, options)


@dataclass(frozen=True)
class Aggregates:
    """Topics are known by id and words by spelling, so saved sums outlive the model that made them."""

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

    def prevalence_table(self) -> pa.Table:
        """One row for each topic in each period, then in each group."""
        starts, unit = self.by_period.keys.tolist(), self.shown_unit
        labels: list[object] = [period_label(start, unit) for start in starts]
        periods = prevalence_rows(self.by_period, self.topic_ids, period=labels, period_start=starts)
        groups = prevalence_rows(self.by_group, self.topic_ids, group=self.by_group.keys.tolist())
        return pa.concat_tables([periods, groups])

    def examples(self, pieces: Sequence[Piece], reading: ReadOptions) -> list[Example]:
        return fetch_examples(self.shortlist, self.topic_ids, self.top_spellings, pieces, reading)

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
    def from_bytes(cls, data: bytes) -> "Aggregates":
        arrays = np.load(io.BytesIO(pa.input_stream(pa.py_buffer(data), "zstd").read()))
        values: list[Any] = []
        for field in fields(cls):
            if field.type is WeightSums:
                values.append(WeightSums(*(arrays[f"{field.name}.{part.name}"] for part in fields(WeightSums))))
            else:
                array = arrays[f"{field.name}."]
                values.append(array if array.ndim else array.item())
        return cls(*values)

    def restated(self, context: ReportContext) -> "Aggregates":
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


class Aggregator:
    """Sums up a piece from the counts and mixes of its rows, slice after slice. A row of zeros has no topics."""

    def __init__(self, piece: Piece, context: ReportContext) -> None:
        self._piece, self._context = piece, context
        self._labels = read_labels(piece, context.reading, context.options)
        self._so_far: Aggregates | None = None

    def add(self, counts: csr_array, mixes: Floats) -> None:
        first_row = self._so_far.n_rows if self._so_far else 0
        part = _aggregate_slice(self._piece, first_row, counts, mixes, self._labels, self._context)
        self._so_far = merge_aggregates([self._so_far, part]) if self._so_far else part

    def result(self) -> Aggregates:
        if self._so_far:
            return self._so_far
        context = self._context
        nothing = csr_array((0, context.top_words.max() + 1)), np.empty((0, len(context.topic_ids)), np.float32)
        return _aggregate_slice(self._piece, 0, *nothing, self._labels, context)


def aggregate_piece(piece: Piece, slices: Iterable[tuple[csr_array, Floats]], context: ReportContext) -> Aggregates:
    builder = Aggregator(piece, context)
    for counts, mixes in slices:
        builder.add(counts, mixes)
    return builder.result()


def _aggregate_slice(
    piece: Piece, first_row: int, counts: csr_array, mixes: Floats, labels: RowLabels, context: ReportContext
) -> Aggregates:
    n_rows, n_topics = mixes.shape
    main_topics = mixes.argmax(axis=1)
    scored = mixes[np.arange(n_rows), main_topics] > 0
    days, groups = (None if column is None else column[first_row : first_row + n_rows] for column in labels)
    unit, by_period = _sums_by_period(days, scored, mixes, context.options.period)
    return Aggregates(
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


def merge_aggregates(parts: Sequence[Aggregates]) -> Aggregates:
    """Join aggregates that were made, or restated, for one context."""
    first = parts[0]
    by_period, unit = WeightSums.merged([part.by_period for part in parts]), first.unit
    if first.period == "auto":
        coarsest = max((part.unit for part in parts), key=NESTED_UNITS.index)
        unit = fitting_unit(by_period.keys, coarsest, AUTO_PERIODS)
    return replace(
        first,
        n_rows=sum(part.n_rows for part in parts),
        n_scored=sum(part.n_scored for part in parts),
        offered=np.sum([part.offered for part in parts], axis=0),
        leading=np.sum([part.leading for part in parts], axis=0),
        pairs=np.sum([part.pairs for part in parts], axis=0),
        shortlist=merge_shortlists([part.shortlist for part in parts]),
        unit=unit,
        by_period=by_period.regrouped(period_starts(by_period.keys, unit)),
        by_group=WeightSums.merged([part.by_group for part in parts]),
    )
