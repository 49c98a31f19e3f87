"""From a corpus to a published version: plan, count, learn, score, publish. Every version of a run is made here."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol

from anchorflow.corpus.counted import CountedCorpus
from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.reading.pieces import Layout, Piece, plan_pieces
from anchorflow.corpus.shards import fingerprint_of
from anchorflow.jobs.catalog import Summary
from anchorflow.jobs.dry_run import skipped_notes
from anchorflow.jobs.erasure import Erasure
from anchorflow.jobs.parts import Scores, score_pieces
from anchorflow.methods.tuning import TUNING
from anchorflow.model.model import Model
from anchorflow.model.updating import Findings
from anchorflow.options import restored
from anchorflow.report.aggregates import Aggregates, ReportContext
from anchorflow.report.columns import check_columns
from anchorflow.report.options import ReportOptions
from anchorflow.report.page import AGGREGATES_FILE, EXAMPLES_FILE, EXCERPTS_NOTICE, provenance, report_files
from anchorflow.runs.folder import PARTS_FILE, REPORT_FILE, STAGED, DamagedFileError, RunFolder
from anchorflow.runs.places import location
from anchorflow.runs.records import FORMAT, Manifest, Part, Parts, Version
from anchorflow.runs.versions import checkpoints, other_parts, prune, shards_in, with_version
from anchorflow.runtime.progress import note, stage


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
    standing: Sequence[Part] = ()
    """The parent's parts, whose rows need no new scores if the topics stay as they are."""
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


def make_plan(request: Request, known: Sequence[Piece] = ()) -> Plan:
    """`known` are the pieces that an earlier version read. Their shards are not opened unless they have changed."""
    run = request.run
    with stage("Planning"):
        # Planning may copy the corpus into the run.
        run.restrict_to([request.source] if isinstance(request.source, str) else [])
        plan = Plan(plan_pieces(request.source, request.reading, run.path(STAGED), known), known)
        run.restrict_to(shard.url for piece in plan.fresh for shard in piece.shards)
    return plan


def build_version(build: Build, plan: Plan) -> Model:
    """The stages after the plan, which a job may look at first. The caller is the run's writer."""
    request = build.request
    reporting = check_columns(plan.fresh, request.reading, request.reporting, whole_corpus=request.parent is None)
    corpus = build.count(plan)
    model = _learn(build, plan, corpus, reporting)
    with stage("Scoring"):
        context = ReportContext.of(model, model.reading, restored(ReportOptions, model.record.report_settings))
        scores = score_pieces(model, corpus, plan.layout.pieces, context, *_standing(request, plan, model))
    with stage("Publishing"):
        return _publish(model, request, plan, scores, context)


def _learn(build: Build, plan: Plan, corpus: CountedCorpus, reporting: ReportOptions) -> Model:
    """The new version's model, saved in its checkpoint."""
    request, parent, run = build.request, build.request.parent, build.request.run
    pieces = [corpus.cached_names(piece) for piece in plan.layout.pieces]
    inputs = fingerprint_of(pieces, corpus.lexicon.words, request.settings, request.setting_files, request.intent)
    attempts, folder = checkpoints(run, request.manifest, inputs)
    for attempt in attempts:
        with suppress(DamagedFileError):
            model = Model.read(run, attempt, {}, corpus.lexicon.options.tokenizer)
            note("Resuming with the model that an earlier attempt learnt.")
            return model
    findings = build.learn(plan, corpus)
    lexicon, view = findings.lexicon or corpus.lexicon, findings.vectors
    if parent and parent.vectors and not view:
        from anchorflow.model.embeddings import carried_view

        view = carried_view(parent.whole, findings.fitted, findings.topic_ids, corpus)
    facts, notes = _about_corpus(plan.layout, corpus)
    hidden = {*findings.dropped, *(parent.record.dropped if parent else ())}
    record = Version(
        format=FORMAT,
        number=request.manifest.next_version,
        kind=findings.fitted.kind,
        topic_ids=[topic_id for topic_id in findings.topic_ids if topic_id not in hidden],
        groups=dict(findings.groups),
        dropped={topic_id: row for row, topic_id in enumerate(findings.topic_ids) if topic_id in hidden},
        folder=folder,
        parent=parent.version if parent else None,
        ancestors=[*parent.record.ancestors, parent.record.folder] if parent else [],
        corpus=location(request.source),
        settings=request.settings,
        setting_files=request.setting_files,
        report_settings=reporting.model_dump(mode="json"),
        tuning=TUNING.model_dump(mode="json"),
        given_names=findings.names,
        facts=(parent.record.facts if parent else {}) | facts | {"words": len(lexicon)} | findings.facts,
        notes=[*notes, *findings.notes],
        changes=findings.changes,
        trust=findings.trust or (parent.record.trust if parent else None),
        topics_from=findings.topics_from,
        recent=findings.recent,
    )
    model = Model(
        run, record, findings.fitted, lexicon.words, lexicon.to_bytes(), {}, lexicon.options.tokenizer, vectors=view
    )
    return replace(model, record=run.save(record, model.files() | findings.files)).hiding_dropped()


def _standing(request: Request, plan: Plan, model: Model) -> tuple[Sequence[Part], Aggregates | None]:
    """The parts that need no new scores, and their sums if the parent's total is still theirs."""
    parent, gone = request.parent, {piece.key for piece in plan.gone}
    if not parent or model.record.topics_key != parent.record.topics_key:
        return [], None
    if request.standing and not gone:
        with suppress(DamagedFileError):
            return request.standing, Aggregates.from_bytes(parent.run.read(parent.record, AGGREGATES_FILE))
    return [part for part in request.standing if part.key not in gone], None


def _publish(model: Model, request: Request, plan: Plan, scores: Scores, context: ReportContext) -> Model:
    """Erase what removed rows left behind, write the report, and make the version current in one step."""
    run, parent, manifest = model.run, request.parent, with_version(request.manifest, model.record)
    erasure = Erasure(model, plan.layout.pieces)
    if parent and scores.used_words is not None:
        model = erasure.of_current(scores.used_words)
    elif parent:
        kept = {entry.folder for entry in request.manifest.versions}
        includes = [folder for folder in (*parent.record.includes, parent.record.folder) if folder in kept]
        model = replace(model, record=model.record.model_copy(update={"includes": includes}))
    model = replace(model, record=_with_row_counts(model.record, scores.aggregates), names=manifest.names)
    model = replace(model, suggested_by=manifest.suggested_by)
    quoted = None
    with suppress(DamagedFileError):
        quoted = run.read(parent.record, EXAMPLES_FILE) if parent else None
    files = report_files(model, scores.aggregates, plan.layout.pieces, context, provenance(model), quoted)
    model = replace(model, record=run.save(model.record, files | {PARTS_FILE: Parts(parts=scores.parts).to_bytes()}))
    others = other_parts(run, manifest, model.record)
    # A night that only adds rows to the newest version leaves nothing to erase.
    if scores.used_words is not None or request.manifest.is_rolled_back:
        erasure.of_others(others, manifest)
    prune(run, manifest, scores.parts, others)
    run.show(model.record.folder, files)
    return model


def published_summary(model: Model, message: str, is_new: bool = True) -> Summary:
    record, report = model.record, f"{model.run}/{REPORT_FILE}"
    facts = {"run": str(model.run), "version": model.version, "published": is_new, "topics": len(model)}
    notice = [EXCERPTS_NOTICE] if record.report_settings["excerpts"] else []
    if n_again := record.facts.get("redelivered"):
        notice.insert(0, f"Rows delivered again with the same id and text: {n_again:,}. Prevalence counts each once.")
    notes = [*record.notes, f"Report: {report}", *notice]
    return Summary(message, {**facts, **record.facts, "report": report}, model.topics(), notes)


def _missing_from(these: Sequence[Piece], others: Sequence[Piece]) -> list[Piece]:
    keys = {piece.key for piece in these}
    return [piece for piece in others if piece.key not in keys]


def _about_corpus(layout: Layout, corpus: CountedCorpus) -> tuple[dict[str, Any], list[str]]:
    """Facts and notes. Copies are known only if the whole corpus was counted."""
    facts: dict[str, Any] = {
        "documents": sum(piece.n_rows for piece in layout.pieces),
        "snapshot": layout.snapshot,
        "shards": len(layout.shards),
        "skipped_shards": [shard.name for shard in layout.skipped],
    }
    notes = skipped_notes(layout)
    if len(corpus.pieces) == len(layout.pieces):
        facts |= {"duplicates": int(corpus.n_duplicates), "repeated_ids": int(corpus.n_repeated_ids)}
        facts["near_copies"] = int(corpus.n_near_copies)
        if corpus.n_duplicates:
            notes.append(f"Duplicates: {corpus.n_duplicates:,}. The fit counts a text once; every copy has its row.")
        if n_near := int(corpus.n_near_copies):
            share = f"{n_near / corpus.n_rows:.1%} of the rows"
            notes.append(f"Near copies: {n_near:,} ({share}). The fit learns from one of each family and few others.")
        if corpus.n_repeated_ids:
            notes.append(f"Rows that repeat an earlier id: {corpus.n_repeated_ids:,}. A join on id will multiply them.")
    return facts, notes


def _with_row_counts(record: Version, aggregates: Aggregates) -> Version:
    counts = {"redelivered": aggregates.n_repeated, "weak": aggregates.n_weak}
    return record.model_copy(update={"facts": record.facts | counts})
