"""What the report needs from the documents: sums that workers make as they score, of a size that levels off."""

import io
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array, hstack

from anchorflow.arrays import Array, Floats, Integers
from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.reading.pieces import Piece
from anchorflow.methods.topics import Topics
from anchorflow.model.metrics import TOP_WORDS, pair_counts
from anchorflow.model.model import Model
from anchorflow.report.columns import RowLabels, read_labels
from anchorflow.report.dates import NESTED_UNITS, evident_unit, fitting_unit, period_label, period_starts
from anchorflow.report.examples import CANDIDATE, candidates, ranks, shortlisted
from anchorflow.report.options import ReportOptions
from anchorflow.report.prevalence import MOST_TOPICS_SOLVED, FirstMoment, WeightSums, prevalence_rows
from anchorflow.runs.rows import main_topics

AUTO_PERIODS = 120

# Two documents look made from one template if they share this many words, and this part of the words in either.
_TEMPLATE_WORDS, _TEMPLATE_OVERLAP = 8, 0.5
_ROWS_COMPARED = 16


@dataclass(frozen=True)
class ReportContext:
    """The little that a worker needs to know of the model and the job."""

    top_words: Integers
    """Topics x words: each topic's likeliest words, as columns of the counts."""
    members: csr_array
    """Topics x (topics, then groups of topics): 1 where a topic is, or belongs to, the other."""
    first_moment: FirstMoment | None
    reading: ReadOptions
    options: ReportOptions

    @classmethod
    def of(cls, model: Model, reading: ReadOptions, options: ReportOptions) -> "ReportContext":
        # Only where words alone decide a mix is it linear in their frequencies.
        is_linear = isinstance(model.fitted, Topics) and model.vectors is None
        is_solved = options.has_prevalence and is_linear and len(model) <= MOST_TOPICS_SOLVED
        first_moment = FirstMoment.of(model.components, model.shares) if is_solved else None
        return cls(model.top_words(TOP_WORDS)[0], all_levels(model)[1], first_moment, reading, options)


def all_levels(model: Model) -> tuple[Integers, csr_array]:
    """The ids of the topics and then of the groups from the top, and which topics each of them holds."""
    tree = model.tree
    levels = [len(tree.levels), *range(1, len(tree.levels))]
    members = hstack([tree.membership(level) for level in levels], "csr", np.float32)
    return np.concatenate([tree.ids(level) for level in levels]), members


@dataclass(frozen=True)
class Aggregates:
    """Sums over some rows under one model, with topics in the model's order. They hold no word and no text."""

    n_rows: int
    n_repeated: int
    """Rows that were delivered again. They are in no other count."""
    n_weak: int
    n_scored: int
    """Rows that have topics and are not weak."""
    leading: Integers
    """For each topic, the rows whose main topic it is."""
    meetings: Integers
    """Topics x words x words: the rows that hold both of two top words."""
    compared: Integers
    """For each topic, how many pairs of the rows that it leads were compared."""
    templated: Integers
    """How many of those pairs had most of their words in common."""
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

    @property
    def pairs(self) -> Integers:
        """The meetings as `pair_counts` gives them."""
        first = np.diagonal(self.meetings, axis1=1, axis2=2)[:, :, None]
        return np.stack(np.broadcast_arrays(self.meetings, first, np.int64(self.n_rows - self.n_repeated)))

    def prevalence_table(self, members: csr_array, ids: Integers) -> pa.Table:
        """One row for each column of `members` in each period, then in each group."""
        periods, groups = self.by_period.with_documents(), self.by_group.with_documents()
        starts, unit = periods.keys.tolist(), self.shown_unit
        labels: list[object] = [period_label(start, unit) for start in starts]
        return pa.concat_tables(
            [
                prevalence_rows(periods, members, ids, period=labels, period_start=starts),
                prevalence_rows(groups, members, ids, group=groups.keys.tolist()),
            ]
        )

    def to_bytes(self) -> bytes:
        arrays = {name: value for name, value in vars(self).items() if not isinstance(value, WeightSums)}
        arrays |= self.by_period.arrays("by_period") | self.by_group.arrays("by_group")
        archive, packed = io.BytesIO(), pa.BufferOutputStream()
        # In NumPy 2.2 a date type that came from a worker has empty metadata, and saving that gives a warning.
        dates = {name: value for name, value in arrays.items() if np.asarray(value).dtype.kind == "M"}
        arrays |= {name: value.view(value.dtype.str) for name, value in dates.items()}
        np.savez(archive, allow_pickle=False, **arrays)
        with pa.CompressedOutputStream(packed, "zstd") as stream:
            stream.write(archive.getbuffer())
        return bytes(packed.getvalue())

    @classmethod
    def from_bytes(cls, data: bytes) -> "Aggregates":
        arrays = np.load(io.BytesIO(pa.input_stream(pa.py_buffer(data), "zstd").read()))
        if "offered." in arrays:
            return _from_format_1(arrays)
        values: list[Any] = [
            WeightSums.from_arrays(arrays, field.name) if field.type is WeightSums else arrays[field.name]
            for field in fields(cls)
        ]
        return cls(*(value.item() if getattr(value, "ndim", 1) == 0 else value for value in values))


def _from_format_1(arrays: Mapping[str, Array]) -> Aggregates:
    def sums(name: str) -> WeightSums:
        keys, documents = arrays[f"{name}.keys"], arrays[f"{name}.documents"]
        weights, squares = csr_array(arrays[f"{name}.weights"]), csr_array(arrays[f"{name}.squares"])
        return WeightSums(keys, documents, np.zeros_like(documents), weights, weights, squares)

    n_rows, leading, stored = arrays["n_rows."].item(), arrays["leading."], arrays["shortlist."]
    shortlist = np.zeros(len(stored), CANDIDATE)
    shortlist[list(stored.dtype.names or ())] = stored
    shortlist["day"] = np.datetime64("NaT")
    # After an update, a pair of words may have been counted in only some of the rows.
    both, _, counted = arrays["pairs."]
    return Aggregates(
        n_rows=n_rows,
        n_repeated=0,
        n_weak=0,
        n_scored=arrays["n_scored."].item(),
        leading=leading,
        meetings=np.rint(both * (n_rows / np.maximum(counted, 1))).astype(np.int64),
        compared=np.zeros_like(leading),
        templated=np.zeros_like(leading),
        shortlist=shortlisted(shortlist, len(leading)),
        period=arrays["period."].item(),
        unit=arrays["unit."].item(),
        by_period=sums("by_period"),
        by_group=sums("by_group"),
    )


class Aggregator:
    """Sums up a piece from the counts and mixes of its rows, slice after slice."""

    def __init__(self, piece: Piece, context: ReportContext) -> None:
        self._piece, self._context = piece, context
        self._labels = read_labels(piece, context.reading, context.options)
        self._so_far: Aggregates | None = None

    def add(
        self, counts: csr_array, mixes: Floats | csr_array, weak: Array | None = None, repeated: Array | None = None
    ) -> None:
        """A row of zeros has no topics. `weak` marks the rows to count apart, and `repeated` those not to count."""
        weak, repeated = (np.zeros(counts.shape[0], bool) if mask is None else mask for mask in (weak, repeated))
        part = self._slice(counts, mixes, weak & ~repeated, repeated)
        self._so_far = merge_aggregates([self._so_far, part]) if self._so_far else part

    def result(self) -> Aggregates:
        if self._so_far:
            return self._so_far
        top_words, no_rows = self._context.top_words, np.empty(0, bool)
        return self._slice(csr_array((0, top_words.max() + 1)), np.empty((0, len(top_words))), no_rows, no_rows)

    def _slice(self, counts: csr_array, mixes: Floats | csr_array, weak: Array, repeated: Array) -> Aggregates:
        context, (n_rows, n_topics) = self._context, mixes.shape
        first_row = self._so_far.n_rows if self._so_far else 0
        labels = RowLabels(*(None if each is None else each[first_row : first_row + n_rows] for each in self._labels))
        mains, main_weights = main_topics(mixes)
        counted = (main_weights > 0) & ~weak & ~repeated

        n_words = np.diff(counts.indptr)
        rows = np.flatnonzero(counted & (n_words > 0))
        topics, weights = mains[rows], main_weights[rows]
        days = np.datetime64("NaT") if labels.days is None else labels.days[rows]
        purity = weights / mixes.sum(axis=1)[rows]
        found = candidates(self._piece, first_row + rows, topics, weights, purity, n_words[rows], days)
        compared, templated = _template_evidence(counts, rows, topics, n_topics)
        unit, by_period, by_group = _cell_sums(labels, counted, weak, counts, mixes, context)
        return Aggregates(
            n_rows=n_rows,
            n_repeated=int(repeated.sum()),
            n_weak=int(weak.sum()),
            n_scored=int(counted.sum()),
            leading=np.bincount(mains[counted], minlength=n_topics),
            meetings=pair_counts(counts[~repeated] if repeated.any() else counts, context.top_words)[0].copy(),
            compared=compared,
            templated=templated,
            shortlist=shortlisted(found, n_topics),
            period=context.options.period,
            unit=unit,
            by_period=by_period,
            by_group=by_group,
        )


def aggregate_piece(piece: Piece, slices: Iterable[tuple[Any, ...]], context: ReportContext) -> Aggregates:
    """Each slice holds the arguments of `Aggregator.add`."""
    aggregator = Aggregator(piece, context)
    for each in slices:
        aggregator.add(*each)
    return aggregator.result()


def _template_evidence(counts: csr_array, rows: Integers, topics: Integers, n_topics: int) -> tuple[Integers, Integers]:
    """Compare a few of the rows that each topic leads, two by two."""
    # Neighbouring rows are often alike for other reasons, so the rows are shuffled.
    order = np.lexsort((np.random.default_rng(0).random(len(rows)), topics))
    place = ranks(topics[order])
    seconds = np.flatnonzero((place % 2 == 1) & (place < _ROWS_COMPARED))
    first, second = (counts[rows[order[each]]].astype(bool) for each in (seconds - 1, seconds))
    common = np.diff(first.multiply(second).indptr)
    either = np.diff(first.indptr) + np.diff(second.indptr) - common
    alike, topics = (common >= _TEMPLATE_WORDS) & (common >= _TEMPLATE_OVERLAP * either), topics[order[seconds]]
    return np.bincount(topics, minlength=n_topics), np.bincount(topics[alike], minlength=n_topics)


def _cell_sums(
    labels: RowLabels, counted: Array, weak: Array, counts: csr_array, mixes: Floats | csr_array, context: ReportContext
) -> tuple[str, WeightSums, WeightSums]:
    """The unit of time, and the sums by period and by group."""
    if not context.options.has_prevalence or not len(counted):
        counted, weak, estimates = counted[:0], weak[:0], (mixes := mixes[:0])
    elif context.first_moment:
        estimates = context.first_moment.estimates(counts, mixes if isinstance(mixes, np.ndarray) else mixes.toarray())
    else:
        estimates = mixes
    terms = mixes, estimates, (estimates @ context.members) ** 2
    days = np.full(len(counted), "NaT", "datetime64[D]") if labels.days is None else labels.days
    groups = np.full(len(counted), "") if labels.groups is None else labels.groups
    dated, grouped, unit = ~np.isnat(days), groups != "", context.options.period
    fitted = fitting_unit(np.unique(days[dated & (counted | weak)]), "day", AUTO_PERIODS) if unit == "auto" else unit
    return (
        fitted,
        WeightSums.of(period_starts(days, fitted), counted & dated, weak & dated, *terms),
        WeightSums.of(groups, counted & grouped, weak & grouped, *terms),
    )


def merge_aggregates(parts: Sequence[Aggregates]) -> Aggregates:
    """Join aggregates that were made for one model and one choice of columns."""
    first = parts[0]
    by_period, unit = WeightSums.merged([part.by_period for part in parts]), first.unit
    if first.period == "auto":
        coarsest = max((part.unit for part in parts), key=NESTED_UNITS.index)
        unit = fitting_unit(by_period.keys, coarsest, AUTO_PERIODS)
    counts = "n_rows", "n_repeated", "n_weak", "n_scored", "leading", "meetings", "compared", "templated"
    sums: dict[str, Any] = {name: sum(getattr(part, name) for part in parts) for name in counts}
    return replace(
        first,
        **sums,
        shortlist=shortlisted(np.concatenate([part.shortlist for part in parts]), len(first.leading)),
        unit=unit,
        by_period=by_period.regrouped(period_starts(by_period.keys, unit)),
        by_group=WeightSums.merged([part.by_group for part in parts]),
    )
