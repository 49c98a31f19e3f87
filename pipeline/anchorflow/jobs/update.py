"""Refit a run to its changed corpus, starting from the current model, and publish the result as a new version."""

from collections.abc import Sequence
from dataclasses import replace
from glob import has_magic
from typing import Any

from anchorflow.corpus.counted import CountedCorpus, count_corpus
from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.reading.pieces import Layout, Piece, plan_pieces
from anchorflow.errors import InputError
from anchorflow.jobs.settings.base import restored
from anchorflow.jobs.settings.run import UpdateSettings
from anchorflow.jobs.stages.draft import Draft
from anchorflow.jobs.stages.guards import check_fit, check_vanished
from anchorflow.jobs.stages.outcome import corpus_facts, corpus_notes, published_summary
from anchorflow.jobs.stages.places import check_places, location
from anchorflow.jobs.stages.planning import plan_summary
from anchorflow.jobs.stages.publishing import publish
from anchorflow.jobs.stages.refit import refitted
from anchorflow.jobs.stages.retention import commit_and_sweep, retained
from anchorflow.jobs.stages.sources import read_by, shards_in, skipped_notes
from anchorflow.jobs.stages.workspace import working_in
from anchorflow.jobs.summary import Summary, quantity
from anchorflow.model.model import Model, load
from anchorflow.model.records import Changes, Manifest, Part
from anchorflow.model.run import STAGED, TOKENS, RunFolder
from anchorflow.report.columns import check_columns
from anchorflow.report.options import ReportOptions
from anchorflow.runtime import storage


def run(settings: UpdateSettings) -> Summary:
    if settings.dry_run:
        current = load(settings.run)
        return plan_summary(*_input(current, settings), settings, len(current), len(current.words), read_by(current))
    folder = RunFolder.at(settings.run)
    folder.published()
    with working_in(folder, settings) as found:
        manifest = found.model_copy(update={"retain": settings.retain or found.retain})
        current = Model.read(folder, folder.entry(manifest).folder, manifest.names, settings.tokenizer)
        known = read_by(current)
        layout = plan_pieces(*_input(current, settings), folder.path(STAGED), known)
        if shards_in(layout.pieces) != shards_in(known):
            return _update(manifest, current, current, layout, settings)
        if settings.grow and current.record.changes.themes:
            return _update(manifest, current, _before_the_themes(manifest, current), layout, settings)
        if settings.rescore and _has_older_rows(current):
            return _update(manifest, current, None, layout, settings)
        if manifest.retain != found.retain:
            versions = retained(manifest.versions, manifest.retain, [manifest.current])
            commit_and_sweep(folder, manifest.model_copy(update={"versions": versions}))
        folder.show(current.record.folder)
    facts = {"run": str(folder), "version": current.version, "published": False}
    return Summary(f"Nothing new: version {current.version} of {folder} stands.", facts, notes=skipped_notes(layout))


def _has_older_rows(model: Model) -> bool:
    return any(not part.rows.startswith(model.record.folder) for part in model.run.parts(model.record.folder))


def _input(current: Model, settings: UpdateSettings) -> tuple[Any, ReadOptions]:
    if current.record.kind != "topics":
        raise InputError(f"{current.run} is a noisy-OR run, and update is for topics. Run noisy-or with --overwrite.")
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


def _update(
    manifest: Manifest, current: Model, start: Model | None, layout: Layout, settings: UpdateSettings
) -> Summary:
    """Publish a child of `current`, refitted from `start`; with no start, its topics stay as they are."""
    run, (source, reading) = current.run, _input(current, settings)
    known = read_by(start or current)
    fresh, gone = _missing_from(known, layout.pieces), _missing_from(layout.pieces, known)
    reporting = check_columns(
        fresh, reading, restored(ReportOptions, current.record.report_settings), whole_corpus=False
    )
    corpus = count_corpus(layout.pieces, reading, current.lexicon.options, run.path(TOKENS), current.lexicon)
    if start is None:
        corpus = replace(corpus, lexicon=current.lexicon)
    if not settings.force:
        check_vanished(current, gone, fresh, corpus)
    draft = Draft.of(run, manifest, corpus, [settings.grow, settings.rescore, start and start.version])
    if draft.is_saved:
        model = draft.saved_model()
    else:
        child = _child(current, draft, source, layout, corpus, reporting, _shard_changes(known, layout))
        model = draft.save(
            refitted(child, start, corpus, fresh, manifest.next_topic_id, settings.grow) if start else child
        )
    if not settings.force:
        check_fit(current, model)
    kept = [] if settings.rescore else _lasting(run.parts(current.record.folder), fresh)
    return _summary(publish(model, corpus, manifest, kept))


def _child(
    parent: Model,
    draft: Draft,
    source: object,
    layout: Layout,
    corpus: CountedCorpus,
    reporting: ReportOptions,
    shard_changes: dict[str, int],
) -> Model:
    """The next version, still with its parent's topics."""
    changed = {
        "number": draft.number,
        "folder": draft.folder,
        "parent": parent.version,
        "ancestors": [*parent.record.ancestors, parent.record.folder],
        "corpus": location(source),
        "report_settings": reporting.model_dump(mode="json"),
        "given_names": {},
        "facts": parent.record.facts | corpus_facts(layout, corpus) | shard_changes,
        "notes": corpus_notes(layout, corpus),
        "changes": Changes(themes=parent.record.changes.themes),
    }
    return replace(parent, record=parent.record.model_copy(update=changed))


def _missing_from(these: Sequence[Piece], others: Sequence[Piece]) -> list[Piece]:
    keys = {piece.key for piece in these}
    return [piece for piece in others if piece.key not in keys]


def _lasting(parts: Sequence[Part], fresh: Sequence[Piece]) -> list[Part]:
    keys = {piece.key for piece in fresh}
    return [part for part in parts if part.key not in keys]


def _shard_changes(known: Sequence[Piece], layout: Layout) -> dict[str, int]:
    before, after = shards_in(known), shards_in(layout.pieces)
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
