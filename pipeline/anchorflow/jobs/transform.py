"""Score a corpus into a sink, and keep the sink in step with the corpus."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import dask.bag
import pyarrow as pa
import pyarrow.compute as pc

from anchorflow.corpus.columns import folded
from anchorflow.corpus.lakes.data_files import decode_columns, fields_behind, identity_of
from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.reading.pieces import Layout, Piece, plan_pieces
from anchorflow.corpus.reading.sources import Source, open_source
from anchorflow.corpus.shards import fingerprint_of
from anchorflow.corpus.tokenizing.blocks import TokenBlock
from anchorflow.corpus.tokenizing.cache import TokenCache
from anchorflow.corpus.tokenizing.encoding import encode
from anchorflow.corpus.tokenizing.tokens import token_blocks, tokenize_piece
from anchorflow.errors import InputError
from anchorflow.jobs.catalog import Summary, quantity
from anchorflow.jobs.dry_run import plan_summary, skipped_notes
from anchorflow.jobs.settings import RowOptions, TransformSettings
from anchorflow.model.model import Model, load
from anchorflow.model.scoring import Scorer
from anchorflow.options import restored
from anchorflow.runs.folder import TOKENS
from anchorflow.runs.kept import kept_columns, kept_schema, kept_types, portable
from anchorflow.runs.places import check_outside, check_places, location
from anchorflow.runs.rows import ROW_FIELDS, Status, input_name, with_columns
from anchorflow.runs.sinks import open_sink
from anchorflow.runs.sinks.parts import (
    STAGING,
    TOPICS_SUFFIX,
    Header,
    Part,
    Plan,
    Sink,
    Stock,
    Written,
    as_text,
    from_text,
    sample_in,
)
from anchorflow.runs.vanished import check_vanished, may_have_vanished
from anchorflow.runtime import storage
from anchorflow.runtime.progress import stage
from anchorflow.runtime.secrets import redact
from anchorflow.runtime.tasks import compute, task

_IN_MEMORY = "memory"
# Every input row gets an output row, and damage is an error, unless this job itself is told otherwise.
_NOT_INHERITED = ("filter", "skip_bad_shards")


def run(settings: TransformSettings) -> Summary:
    model = load(settings.run, settings.version, settings.tokenizer)
    inherited = {name: value for name, value in model.record.settings.items() if name not in _NOT_INHERITED}
    chosen = inherited | {name: getattr(settings, name) for name in settings.model_fields_set}
    reading, min_weight = restored(ReadOptions, chosen), restored(RowOptions, chosen).min_weight
    out = storage.absolute(settings.out)
    check_places(settings.corpus, out)
    sink = open_sink(out, settings.format)
    sink.check_usable()
    planner = _Planner(settings, model, open_source(settings.corpus), reading, min_weight, sink.is_table)
    if settings.dry_run:
        known = [piece for part in planner.still_valid(sink.stock()) for piece in part.known]
        return plan_summary(settings.corpus, reading, settings, model, known)
    staging = storage.join(sink.guard.folder, STAGING)
    # Staged copies of the input are Parquet too, so they go when the job ends.
    with sink.guard.working(settings, clear_up=lambda: storage.remove([staging])):
        stock = sink.stock(verify=settings.rescore)
        layout, plan = planner.plan(stock, staging)
        if not settings.force:
            _check_vanished(stock, layout, plan, sink.guard.folder, redact(out))
        with stage("Scoring"):
            written = sink.write(plan)
        notes = skipped_notes(layout)
        topics = _write_topics(sink, out, model, location(settings.corpus), notes)
    return _summary(redact(out), model.version, layout, written, topics, notes)


class _BorrowedCache(TokenCache):
    """This job does not hold the run's guard, so what the cache lacks is tokenized and not kept."""

    def store(self, piece: Piece) -> pa.Buffer:
        return encode(tokenize_piece(piece, self.reading, self.options))


@dataclass(frozen=True)
class _ScoredRows:
    scorer: Scorer
    reading: ReadOptions
    kept: pa.Schema
    partition_columns: Sequence[str]
    cache: TokenCache | None
    """The run's, if this is the run's own corpus."""

    def blocks(self, pieces: Sequence[Piece]) -> dask.bag.Bag:
        if self.cache:
            return self.cache.blocks(pieces)
        return token_blocks(pieces, self.reading, self.scorer.lexicon.options)

    def rows(self, block: TokenBlock, counts: Counter[str]) -> Iterator[pa.Table]:
        kept = kept_columns(block.piece, self.reading, self.kept, self.partition_columns) if len(self.kept) else None
        for scored in self.scorer.slices(block):
            rows = scored.rows
            counts.update({each["values"]: each["counts"] for each in pc.value_counts(rows["status"]).to_pylist()})
            counts.update(tokens=round(scored.counts.sum()), unknown=round(scored.unknown.sum()))
            yield rows if kept is None else with_columns(rows, kept.slice(scored.first_row, len(rows)))


@dataclass(frozen=True)
class _Planner:
    """Decides which parts of an output still stand, and the one schema of its rows."""

    settings: TransformSettings
    model: Model
    source: Source
    reading: ReadOptions
    min_weight: float
    is_table: bool
    _types: dict[tuple[str, tuple[str, ...]], str] = field(default_factory=dict)

    def still_valid(self, stock: Stock) -> list[Part]:
        """Rows stand if the same topics scored them, in this version or in one that led to it."""
        record = self.model.record
        accepted = {record.folder, *([] if self.settings.rescore else record.ancestors)}
        same_recipe = stock.ledger.header.recipe == self._recipe
        return [part for part in stock.parts if same_recipe and accepted.issuperset(part.models)]

    def plan(self, stock: Stock, staging_url: str) -> tuple[Layout, Plan]:
        parts = self.still_valid(stock)
        while True:
            known = [piece for part in parts for piece in part.known]
            layout = plan_pieces(self.source, self.reading, staging_url, known)
            keys, partition_columns = {piece.key for piece in layout.pieces}, _partition_columns(layout.pieces)
            standing = [part for part in parts if keys.issuperset(piece.key for piece in part.known)]
            standing = standing if partition_columns == stock.ledger.header.partition_columns else []
            done = {piece.key for part in standing for piece in part.known}
            missing = [piece for piece in layout.pieces if piece.key not in done]
            # A known piece was planned without being opened. If it must be read after all, it is planned again.
            if _shards_read(missing) & _shards_read(known):
                parts = standing if len(standing) < len(parts) else []
                continue
            types = self._kept_types(missing, partition_columns)
            recorded = {each for part in standing for each in part.kept_types}
            kept = kept_schema(from_text(each) for each in sorted(recorded.union(types.values())) if each)
            header = self._header(layout, partition_columns, kept)
            if standing and header != stock.ledger.header.model_copy(update={"corpus": header.corpus}):
                parts = []
                continue
            scorer = Scorer.of(
                self.model, self.model.lexicon, self.min_weight, self.reading, self.settings.embedding_column
            )
            rows = _ScoredRows(scorer, self.reading, kept, partition_columns, self._cache())
            return layout, Plan(header, self.model.record.folder, standing, missing, types, rows)

    def _cache(self) -> TokenCache | None:
        model = self.model
        is_own = model.record.corpus and model.record.corpus == location(self.settings.corpus)
        return _BorrowedCache(model.run.path(TOKENS), self.reading, model.lexicon.options) if is_own else None

    @property
    def _recipe(self) -> str:
        settings = self.settings
        return fingerprint_of(self.model.record.topics_key, settings.keep, self.min_weight, settings.embedding_column)

    def _keep(self, partition_columns: Sequence[str]) -> tuple[str, ...]:
        """A folder has partition columns in its paths, and readers refuse them in the files as well."""
        in_paths = set(map(folded, partition_columns))
        others = tuple(name for name in self.settings.keep if folded(name) not in in_paths)
        return (*others, *partition_columns) if self.is_table else others

    def _kept_types(self, pieces: Sequence[Piece], partition_columns: Sequence[str]) -> dict[str, str]:
        """By piece key. This reads the columns, so a mistyped one fails before anything is removed."""
        if not (keep := self._keep(partition_columns)):
            return {piece.key: "" for piece in pieces}
        unread = [piece for piece in pieces if (piece.key, keep) not in self._types]
        found = compute([task(kept_types, piece, self.reading, keep, partition_columns) for piece in unread])
        self._types.update({(piece.key, keep): as_text(types) for piece, types in zip(unread, found, strict=True)})
        return {piece.key: self._types[piece.key, keep] for piece in pieces}

    def _header(self, layout: Layout, partition_columns: list[str], kept: pa.Schema) -> Header:
        fields = [(each.name, each.type) for each in (layout.pieces[0].types.field("id"), *ROW_FIELDS)]
        fields += [(input_name(each.name), each.type) for each in kept]
        columns, place = layout.pieces[0].shards[0].columns, location(self.settings.corpus)
        return Header(
            corpus=fingerprint_of(place, self.reading.filter) if place else _IN_MEMORY,
            recipe=self._recipe,
            partition_columns=partition_columns,
            columns=as_text(pa.schema([(name, portable(kind, self.is_table)) for name, kind in fields])),
            source_columns=identity_of(fields_behind(decode_columns(columns), kept.names)) if columns else "",
        )


def _check_vanished(stock: Stock, layout: Layout, plan: Plan, folder: str, out: str) -> None:
    """Another corpus or filter, or a corpus in memory, is the user's own choice of other rows."""
    if plan.header.corpus == _IN_MEMORY or stock.ledger.header.corpus not in ("", plan.header.corpus):
        return
    present = _shards_read(layout.pieces)
    gone = [part for part in stock.ledger.parts if not _shards_read(part.known) <= present]
    untouched = _shards_read([piece for part in stock.ledger.parts for piece in part.known])
    untouched -= _shards_read([piece for part in gone for piece in part.known])
    fresh = [piece for piece in layout.pieces if not _shards_read([piece]) <= untouched]
    n_gone = stock.n_rows - sum(piece.n_rows for piece in layout.pieces) + sum(piece.n_rows for piece in fresh)
    if may_have_vanished(stock.n_rows, n_gone):
        # A compacted file holds no sample, so its rows are only counted.
        sampled = [part for part in gone if len(part.pieces) == 1]
        samples = compute([task(sample_in, storage.join(folder, min(part.files))) for part in sampled])
        lost = [(part.n_rows, sample) for part, sample in zip(sampled, samples, strict=True)]
        rest = n_gone - sum(n_rows for n_rows, _ in lost)
        check_vanished(stock.n_rows, [*lost, (rest, None)], fresh, plan.source.blocks, out)


def _shards_read(pieces: Sequence[Piece]) -> set[tuple[str, str]]:
    return {(shard.fingerprint, piece.settings) for piece in pieces for shard in piece.shards}


def _partition_columns(pieces: Sequence[Piece]) -> list[str]:
    """All that the corpus's folders name. Of a table whose partitioning has changed, those that every file has."""
    each = sorted({piece.shards[0].partition_columns for piece in pieces}, key=lambda names: (-len(names), names))
    named = list(dict.fromkeys(name for names in each for name in names))
    return [name for name in named if all(name in names for names in each)] if pieces[0].shards[0].columns else named


def _write_topics(sink: Sink, out: str, model: Model, corpus: str | None, notes: list[str]) -> str | None:
    """The rows are published by now, and a job may have leave to write only within its output."""
    try:
        if not storage.local_path(out) and "/" not in out.partition("://")[2]:
            raise InputError("Nothing lies beside a bucket. Give --out a folder in it.")
        check_outside(corpus, f"{out}{TOPICS_SUFFIX}{'' if sink.is_table else '.parquet'}", is_folder=sink.is_table)
        return redact(sink.write_topics(model.topic_table()))
    except (InputError, PermissionError) as error:
        notes.append(redact(f"The table of topics was not written. {error}"))
        return None


def _summary(out: str, version: int, layout: Layout, written: Written, topics: str | None, notes: list[str]) -> Summary:
    scored, counts, n_removed = written
    n_rows, n_scored = (sum(piece.n_rows for piece in pieces) for pieces in (layout.pieces, scored))
    removed = f" and removed {quantity(n_removed, 'stale part')}" if n_removed else ""
    done = f"Scored {quantity(n_scored, 'row')} with version {version}{removed}" if scored or removed else "Nothing new"
    statuses = {status.name.lower(): counts[status.name.lower()] for status in Status}
    unknown = counts["unknown"] / max(counts["tokens"] + counts["unknown"], 1)
    facts: dict[str, Any] = {
        "out": out,
        "topics_table": topics,
        "version": version,
        "snapshot": layout.snapshot,
        "documents": n_rows,
        "scored": n_scored,
        "statuses": statuses,
        "unknown_share": round(unknown, 4) if n_scored else None,
        "parts": len(layout.pieces),
        "parts_written": len(scored),
        "parts_removed": n_removed,
        "skipped_shards": [shard.name for shard in layout.skipped],
    }
    if n_scored:
        by_status = ", ".join(f"{count:,} {name}" for name, count in statuses.items() if count)
        notes = [f"Rows: {by_status}. Of their words, {unknown:.1%} are unknown to the model.", *notes]
    return Summary(f"{done}. {out} holds {quantity(n_rows, 'row')}.", facts, notes=notes)
