"""From a corpus to a published version: plan, count, learn, score, publish. Every version of a run is made here."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol

from anchorflow.corpus.counted import CountedCorpus
from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.reading.pieces import Layout, Piece, plan_pieces
from anchorflow.corpus.shards import fingerprint_of
from anchorflow.corpus.tokenizing.blocks import TokenBlock
from anchorflow.jobs.catalog import Summary
from anchorflow.jobs.dry_run import skipped_notes
from anchorflow.jobs.settings import RowOptions
from anchorflow.methods.tuning import TUNING
from anchorflow.model.model import Model
from anchorflow.model.scoring import Scorer
from anchorflow.model.updating import Findings
from anchorflow.options import restored
from anchorflow.report.aggregates import Aggregates, Aggregator, ReportContext, merge_aggregates
from anchorflow.report.columns import check_columns
from anchorflow.report.options import ReportOptions
from anchorflow.report.page import EXCERPTS_NOTICE, provenance, report_files
from anchorflow.runs.folder import PARTS_FILE, REPORT_FILE, STAGED, TOKENS, RunFolder
from anchorflow.runs.places import location
from anchorflow.runs.records import FORMAT, Manifest, Part, Parts, Version
from anchorflow.runs.rows import RowWriter, part_path
from anchorflow.runs.versions import Checkpoint, commit_and_prune, shards_in, with_version
from anchorflow.runtime import storage
from anchorflow.runtime.progress import note, stage
from anchorflow.runtime.tasks import compute, shared, task, tree_reduce

_AGGREGATES = "digests"


@dataclass(frozen=True)
class Request:
    """What a job asks to be built."""

    run: RunFolder
    manifest: Manifest
    """The run's state when the job began."""
    source: object
    reading: ReadOptions
    reporting: ReportOptions
    settings: dict[str, Any]
    setting_files: dict[str, str]
    parent: Model | None = None
    intent: object = None
    """Whatever else decides the result. A checkpoint serves only an equal request."""


@dataclass(frozen=True)
class Plan:
    """The corpus's pieces as they are now, beside those that were known."""

    layout: Layout
    known: Sequence[Piece] = field(repr=False)

    @property
    def is_unchanged(self) -> bool:
        return shards_in(self.layout.pieces) == shards_in(self.known)

    @cached_property
    def fresh(self) -> list[Piece]:
        return _missing_from(self.known, self.layout.pieces)

    @cached_property
    def gone(self) -> list[Piece]:
        return _missing_from(self.layout.pieces, self.known)


class Build(Protocol):
    """The choices that differ between `fit`, `noisy-or` and `update`."""

    @property
    def request(self) -> Request: ...

    def count(self, plan: Plan) -> CountedCorpus: ...

    def learn(self, plan: Plan, corpus: CountedCorpus) -> Findings: ...

    def standing_parts(self, plan: Plan, model: Model) -> list[Part]:
        """The parts of the parent whose rows need no new scores."""


class _Scores(NamedTuple):
    parts: list[Part]
    aggregates: Aggregates
    context: ReportContext


def make_plan(request: Request, known: Sequence[Piece] = ()) -> Plan:
    """`known` are the pieces that an earlier version read. Their shards are not opened unless they have changed."""
    with stage("Planning"):
        return Plan(plan_pieces(request.source, request.reading, request.run.path(STAGED), known), known)


def build_version(build: Build, plan: Plan) -> Model:
    """The stages after the plan, which a job may look at first. The caller is the run's writer."""
    request = build.request
    reporting = check_columns(plan.fresh, request.reading, request.reporting, whole_corpus=request.parent is None)
    corpus = build.count(plan)
    model = _learn(build, plan, corpus, reporting)
    with stage("Scoring"):
        scores = _score(model, corpus, build.standing_parts(plan, model))
    with stage("Publishing"):
        return _publish(model, plan, scores, request.manifest)


def _learn(build: Build, plan: Plan, corpus: CountedCorpus, reporting: ReportOptions) -> Model:
    """The new version's model, saved in its checkpoint."""
    request, parent = build.request, build.request.parent
    run, cached = request.run, [corpus.cached_names(piece) for piece in corpus.pieces]
    inputs = fingerprint_of(cached, corpus.lexicon.words, request.settings, request.setting_files, request.intent)
    checkpoint = Checkpoint.find(run, request.manifest, inputs)
    if checkpoint.has_model:
        note("Resuming with the model that an earlier attempt learnt.")
        return Model.read(run, checkpoint.folder, {})
    findings = build.learn(plan, corpus)
    record = Version(
        format=FORMAT,
        number=request.manifest.next_version,
        kind=findings.fitted.kind,
        topic_ids=findings.topic_ids,
        folder=checkpoint.folder,
        parent=parent.version if parent else None,
        ancestors=[*parent.record.ancestors, parent.record.folder] if parent else [],
        corpus=location(request.source),
        settings=request.settings,
        setting_files=request.setting_files,
        report_settings=reporting.model_dump(mode="json"),
        tuning=TUNING.model_dump(mode="json"),
        given_names=findings.names,
        facts=(parent.record.facts if parent else {}) | _corpus_facts(plan.layout, corpus) | findings.facts,
        notes=[*_corpus_notes(plan.layout, corpus), *findings.notes],
        changes=findings.changes,
        trust=findings.trust or (parent.record.trust if parent else None),
    )
    model = Model(run, record, findings.fitted, corpus.lexicon.words, corpus.lexicon.to_bytes())
    checkpoint.save_model(record, model.files())
    return model


def _score(model: Model, corpus: CountedCorpus, standing: Sequence[Part]) -> _Scores:
    """Write a part of rows for each piece. Standing parts, and those that an earlier attempt finished, are kept."""
    run, record = model.run, model.record
    context = ReportContext.of(model, model.reading, restored(ReportOptions, record.report_settings))
    kept = {part.key: part for part in standing}
    parts = [kept.get(piece.key) or _new_part(record.folder, piece, corpus) for piece in corpus.pieces]
    finished = set(storage.list_names(run.path(record.folder, _AGGREGATES)))
    scorer = shared(Scorer.of(model, corpus.lexicon, restored(RowOptions, record.settings).min_weight))
    shared_context = shared(context)
    each_piece = [
        task(_saved_aggregates, run.path(part.digest))
        if piece.key in kept or f"{piece.key}.bin" in finished
        else task(_score_block, corpus.block(piece), scorer, shared_context, run, part)
        for piece, part in zip(corpus.pieces, parts, strict=True)
    ]
    return _Scores(parts, compute(tree_reduce(merge_aggregates, each_piece)), context)


def _publish(model: Model, plan: Plan, scores: _Scores, manifest: Manifest) -> Model:
    """Write the report, and make the version current in one step."""
    run, manifest = model.run, with_version(manifest, model.record)
    model = replace(model, names=manifest.names)
    files = report_files(model, scores.aggregates, plan.layout.pieces, scores.context, provenance(model))
    run.write(model.record.folder, files | {PARTS_FILE: Parts(parts=scores.parts).to_bytes()})
    commit_and_prune(run, manifest)
    run.show(model.record.folder)
    return model


def published_summary(model: Model, message: str, is_new: bool = True) -> Summary:
    record, report = model.record, f"{model.run}/{REPORT_FILE}"
    facts = {"run": str(model.run), "version": model.version, "published": is_new, "topics": len(model)}
    notice = [EXCERPTS_NOTICE] if record.report_settings["excerpts"] else []
    notes = [*record.notes, f"Report: {report}", *notice]
    return Summary(message, {**facts, **record.facts, "report": report}, model.topics(), notes)


def _missing_from(these: Sequence[Piece], others: Sequence[Piece]) -> list[Piece]:
    keys = {piece.key for piece in these}
    return [piece for piece in others if piece.key not in keys]


def _corpus_facts(layout: Layout, corpus: CountedCorpus) -> dict[str, Any]:
    return {
        "documents": int(corpus.n_rows),
        "shards": len(layout.shards),
        "words": len(corpus.lexicon.words),
        "duplicates": int(corpus.n_duplicates),
        "repeated_ids": int(corpus.n_repeated_ids),
        "skipped_shards": [shard.name for shard in layout.skipped],
    }


def _corpus_notes(layout: Layout, corpus: CountedCorpus) -> list[str]:
    notes = skipped_notes(layout)
    if corpus.n_duplicates:
        notes.append(f"Duplicates: {corpus.n_duplicates:,}. The fit counts a text once; every copy has its row.")
    if corpus.n_repeated_ids:
        notes.append(f"Rows that repeat an earlier id: {corpus.n_repeated_ids:,}. A join on id will multiply them.")
    return notes


def _new_part(folder: str, piece: Piece, corpus: CountedCorpus) -> Part:
    return Part(
        key=piece.key,
        piece=piece.model_dump(mode="json"),
        rows=f"{folder}/documents/{part_path(piece.partition, piece.name)}",
        digest=f"{folder}/{_AGGREGATES}/{piece.key}.bin",
        cached=[f"{TOKENS}/{name}" for name in corpus.cached_names(piece)],
    )


def _score_block(block: TokenBlock, scorer: Scorer, context: ReportContext, run: RunFolder, part: Part) -> Aggregates:
    writer, aggregator = RowWriter(), Aggregator(block.piece, context)
    for scored in scorer.slices(block):
        writer.add(scored.rows)
        aggregator.add(scored.counts, scored.mixes, scored.weak)
    writer.save(run.path(part.rows))
    # The aggregates come last, and so mark the piece as finished.
    aggregates = aggregator.result()
    storage.write_bytes(run.path(part.digest), aggregates.to_bytes())
    return aggregates


def _saved_aggregates(url: str) -> Aggregates:
    return Aggregates.from_bytes(storage.read_bytes(url))
