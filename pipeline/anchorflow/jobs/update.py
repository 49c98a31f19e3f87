"""Refit a run to its changed corpus, starting from the current model, and publish the result as a new version."""

from dataclasses import dataclass, replace
from glob import has_magic
from typing import Any

from anchorflow.corpus.counted import CountedCorpus, count_corpus
from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.reading.pieces import Piece
from anchorflow.errors import InputError
from anchorflow.jobs.catalog import Summary, quantity
from anchorflow.jobs.dry_run import plan_summary, skipped_notes
from anchorflow.jobs.pipeline import Plan, Request, build_version, make_plan, published_summary
from anchorflow.jobs.settings import UpdateSettings
from anchorflow.model.guards import check_fit, check_vanished
from anchorflow.model.model import Model, load
from anchorflow.model.updating import Findings, refitted
from anchorflow.options import restored
from anchorflow.report.options import ReportOptions
from anchorflow.runs.folder import TOKENS, RunFolder
from anchorflow.runs.places import check_places
from anchorflow.runs.records import Changes, Manifest, Part
from anchorflow.runs.versions import commit_and_prune, pieces_of, retained, shards_in
from anchorflow.runtime import storage


def run(settings: UpdateSettings) -> Summary:
    if settings.dry_run:
        current = load(settings.run)
        return plan_summary(*_input(current, settings), settings, len(current), len(current.words), _read_by(current))
    folder = RunFolder.at(settings.run)
    folder.published()
    with folder.building(settings) as found:
        manifest = found.model_copy(update={"retain": settings.retain or found.retain})
        current = Model.read(folder, folder.entry(manifest).folder, manifest.names, settings.tokenizer)
        record, (source, reading) = current.record, _input(current, settings)
        reporting = restored(ReportOptions, record.report_settings)
        request = Request(folder, manifest, source, reading, reporting, record.settings, record.setting_files, current)
        plan, start = make_plan(request, _read_by(current)), current
        if plan.is_unchanged and settings.grow and record.changes.themes:
            start = _before_the_themes(manifest, current)
            plan = replace(plan, known=_read_by(start))
        elif plan.is_unchanged and not (settings.rescore and _has_older_rows(current)):
            if manifest.retain != found.retain:
                versions = retained(manifest.versions, manifest.retain, [manifest.current])
                commit_and_prune(folder, manifest.model_copy(update={"versions": versions}))
            folder.show(record.folder)
            facts = {"run": str(folder), "version": current.version, "published": False}
            message = f"Nothing new: version {current.version} of {folder} stands."
            return Summary(message, facts, notes=skipped_notes(plan.layout))
        request = replace(request, intent=[settings.grow, settings.rescore, start.version])
        is_refit = not plan.is_unchanged or (settings.grow and bool(record.changes.themes))
        return _summary(build_version(_Update(request, settings, current, start if is_refit else None), plan))


@dataclass(frozen=True)
class _Update:
    request: Request
    settings: UpdateSettings
    current: Model
    start: Model | None
    """The version to refit from. With none, the topics stay as they are."""

    def count(self, plan: Plan) -> CountedCorpus:
        lexicon, cache = self.current.lexicon, self.current.run.path(TOKENS)
        corpus = count_corpus(plan.layout.pieces, self.request.reading, lexicon.options, cache, lexicon)
        if not self.settings.force:
            check_vanished(self.current, plan.gone, plan.fresh, corpus)
        return corpus if self.start else replace(corpus, lexicon=lexicon)

    def learn(self, plan: Plan, corpus: CountedCorpus) -> Findings:
        current, next_id = self.current, self.request.manifest.next_topic_id
        if self.start:
            findings = refitted(current, self.start, corpus, plan.fresh, next_id, self.settings.grow)
        else:
            themes = Changes(themes=current.record.changes.themes)
            findings = Findings(current.fitted, current.record.topic_ids, changes=themes)
        return replace(findings, facts=_shard_changes(plan) | findings.facts)

    def standing_parts(self, plan: Plan, model: Model) -> list[Part]:
        if not self.settings.force:
            check_fit(self.current, model)
        fresh = {piece.key for piece in plan.fresh}
        parts = [] if self.settings.rescore else model.run.parts(self.current.record.folder)
        return [part for part in parts if part.key not in fresh]


def _read_by(model: Model) -> list[Piece]:
    return pieces_of(model.run, model.run.parts(model.record.folder))


def _has_older_rows(model: Model) -> bool:
    return any(not part.rows.startswith(model.record.folder) for part in model.run.parts(model.record.folder))


def _input(current: Model, settings: UpdateSettings) -> tuple[Any, ReadOptions]:
    current.as_topics("update", "Run noisy-or with --overwrite.")
    source = current.record.corpus if settings.corpus is None else settings.corpus
    if source is None:
        raise InputError(f"{current.run} was fitted to data in memory. Give the whole corpus as it is now: --corpus.")
    if settings.corpus is None and not has_magic(source) and not storage.exists(source):
        raise InputError(f"The corpus of {current.run} is no longer at {source}. Give its new place with --corpus.")
    check_places(source, current.run.url)
    skipping = {"skip_bad_shards": True} if settings.skip_bad_shards else {}
    return source, restored(ReadOptions, current.record.settings | skipping)


def _before_the_themes(manifest: Manifest, current: Model) -> Model:
    """The refit that reported the themes has also begun to absorb them, so growing starts from its parent."""
    folders = [entry.folder for entry in manifest.versions if entry.version == current.record.parent]
    return Model.read(current.run, folders[0], current.names) if folders else current


def _shard_changes(plan: Plan) -> dict[str, int]:
    before, after = shards_in(plan.known), shards_in(plan.layout.pieces)
    return {
        "shards_added": len(after.keys() - before.keys()),
        "shards_changed": sum(before[name] != after[name] for name in before.keys() & after.keys()),
        "shards_removed": len(before.keys() - after.keys()),
    }


def _summary(model: Model) -> Summary:
    facts = model.record.facts
    summary = published_summary(
        model,
        f"Published version {model.version} of {model.run}: {quantity(facts['shards_added'], 'shard')} added, "
        f"{facts['shards_changed']:,} changed and {facts['shards_removed']:,} removed.",
    )
    return replace(summary, facts=summary.facts | model.record.changes.model_dump(mode="json"))
