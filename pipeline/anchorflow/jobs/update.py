"""Bring a run up to date with its corpus. Its topics stay as they are, unless they are to grow or be refitted."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from anchorflow.corpus.counted import CountedCorpus, count_corpus, grown_lexicon
from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.reading.pieces import Piece
from anchorflow.corpus.tokenizing.cache import TokenCache
from anchorflow.errors import InputError
from anchorflow.jobs.catalog import Summary, quantity
from anchorflow.jobs.dry_run import Learning, plan_summary, skipped_notes
from anchorflow.jobs.erasure import Erasure
from anchorflow.jobs.parts import stored_sample
from anchorflow.jobs.pipeline import Plan, Request, build_version, make_plan, published_summary
from anchorflow.jobs.report import show_report
from anchorflow.jobs.settings import UpdateSettings
from anchorflow.methods.options import MethodOptions
from anchorflow.model.model import Model, load
from anchorflow.model.updating import Findings, check_fit, held_or_grown, refitted
from anchorflow.options import restored
from anchorflow.report.options import ReportOptions
from anchorflow.report.page import AGGREGATES_FILE
from anchorflow.runs.folder import MARKER, TOKENS, DamagedFileError, RunFolder
from anchorflow.runs.places import check_outside, check_places, is_missing
from anchorflow.runs.records import FORMAT, Manifest, Part
from anchorflow.runs.rows import read_rows
from anchorflow.runs.vanished import check_vanished, may_have_vanished
from anchorflow.runs.versions import other_parts, pieces_of, prune, retained, shards_in
from anchorflow.runtime import storage
from anchorflow.runtime.tasks import compute, task

# Earlier nights are looked at beside the new one, so that a theme that builds up slowly is seen. These bound the cost.
_RECENT_ROWS, _RECENT_PIECES = 20_000, 16


def run(settings: UpdateSettings) -> Summary:
    if settings.dry_run:
        current = load(settings.run)
        known = [] if settings.rescore else pieces_of(current.run, _parts(current))
        source, reading = _input(current, settings)
        if not settings.refit:
            return plan_summary(source, reading, settings, current, known)
        method = MethodOptions.applicable(current.record.settings)
        return plan_summary(source, reading, settings, Learning(current.lexicon.options, len(current), method))
    folder = RunFolder.at(settings.run)
    if not storage.exists(folder.path(MARKER)):
        folder.published()
    with folder.building(settings):
        found = folder.published()
        manifest = found.model_copy(update={"retain": settings.retain or found.retain})
        current = Model.read(folder, folder.entry(manifest).folder, manifest.names, settings.tokenizer)
        update = _Update.of(current, manifest, settings)
        plan = make_plan(update.request, pieces_of(folder, update.parts))
        if update.has_work(plan):
            return _summary(build_version(update, plan))
        others = other_parts(folder, manifest, current.record)
        if manifest.is_rolled_back:
            # Later versions may hold rows that have left the corpus since.
            Erasure(current, plan.layout.pieces).of_others(others, manifest)
        kept = retained(manifest.versions, manifest.retain, [manifest.current, current.record.parent])
        manifest = manifest.model_copy(update={"versions": kept})
        prune(folder, manifest, update.parts, others, commit=manifest != found)
        show_report(current)
    facts = {"run": str(folder), "version": current.version, "published": False}
    message = f"Nothing new: version {current.version} of {folder} stands."
    return Summary(message, facts, notes=skipped_notes(plan.layout))


@dataclass(frozen=True)
class _Update:
    request: Request
    settings: UpdateSettings
    current: Model
    parts: list[Part]

    @classmethod
    def of(cls, current: Model, manifest: Manifest, settings: UpdateSettings) -> "_Update":
        record, parts = current.record, _parts(current)
        request = Request(
            current.run,
            manifest,
            *_input(current, settings),
            restored(ReportOptions, record.report_settings),
            record.settings,
            record.setting_files,
            parent=current,
            standing=[] if settings.rescore else parts,
            intent=[settings.grow, settings.refit, settings.rescore, settings.force],
        )
        return cls(request, settings, current, parts)

    def has_work(self, plan: Plan) -> bool:
        """A scheduler's retry finds none, whatever its flags."""
        record, settings = self.current.record, self.settings
        if not plan.is_unchanged or not _has_aggregates(self.current):
            return True
        if settings.refit:
            return record.facts.get("topics_were") not in (None, "refitted")
        if settings.grow and record.changes.themes:
            return True
        return settings.rescore and not (record.format == FORMAT and self._rows_are_own_and_whole())

    def count(self, plan: Plan) -> CountedCorpus:
        """All pieces for a refit, and otherwise the recent ones."""
        lexicon, reading, cache_url = self.current.lexicon, self.request.reading, self.current.run.path(TOKENS)
        if not self.settings.force:
            self._check_vanished(plan, TokenCache(cache_url, reading, lexicon.options))
        if self.settings.refit:
            return count_corpus(plan.layout.pieces, reading, lexicon.options, cache_url, lexicon)
        return grown_lexicon(lexicon, _recent(plan, self.current.record.recent), reading, cache_url)

    def learn(self, plan: Plan, corpus: CountedCorpus) -> Findings:
        current, next_id = self.current.whole, self.request.manifest.next_topic_id
        if self.settings.refit:
            findings = refitted(current, corpus, next_id)
            heirs = findings.changes.heirs
            findings = replace(findings, dropped=[heirs[node] for node in self.current.record.dropped if node in heirs])
        else:
            n_rows = sum(piece.n_rows for piece in plan.layout.pieces)
            findings = held_or_grown(current, corpus, n_rows, next_id, self.settings.grow)
        if not self.settings.force:
            check_fit(current, findings)
        return replace(findings, facts=_shard_changes(plan) | findings.facts)

    def _check_vanished(self, plan: Plan, cache: TokenCache) -> None:
        current, n_before = self.current, self.current.record.facts["documents"]
        gone: list[tuple[int, Any]] = (
            [(piece.n_rows, None) for piece in plan.gone] if self.parts else [(n_before, None)]
        )
        if self.parts and may_have_vanished(n_before, sum(n_rows for n_rows, _ in gone)):
            parts = {part.key: part for part in self.parts}
            gone = compute([(piece.n_rows, task(stored_sample, current.run, parts[piece.key])) for piece in plan.gone])
        check_vanished(n_before, gone, plan.fresh, cache.blocks, f"version {current.version} of {current.run}")

    def _rows_are_own_and_whole(self) -> bool:
        run, folder = self.current.run, self.current.record.folder
        is_own = all(part.rows.startswith(folder) for part in self.parts)
        return is_own and all(compute([task(_is_whole, run, part) for part in self.parts]))


def _parts(model: Model) -> list[Part]:
    """If their list is damaged, every piece counts as new."""
    with suppress(DamagedFileError):
        return model.run.parts(model.record.folder)
    return []


def _has_aggregates(model: Model) -> bool:
    with suppress(DamagedFileError):
        return bool(model.run.read(model.record, AGGREGATES_FILE))
    return False


def _is_whole(run: RunFolder, part: Part) -> bool:
    with suppress(DamagedFileError):
        return read_rows(run, part) is not None
    return False


def _recent(plan: Plan, looked_at: Sequence[str]) -> list[Piece]:
    """The new pieces, after the newest of those that the last update looked at. There is always at least one."""
    by_key = {piece.key: piece for piece in plan.layout.pieces}
    fresh = {piece.key for piece in plan.fresh}
    earlier = [by_key[key] for key in looked_at if key in by_key and key not in fresh]
    if fresh:
        earlier = earlier[-_RECENT_PIECES:]
        while sum(piece.n_rows for piece in earlier) > _RECENT_ROWS:
            earlier.pop(0)
    return [*earlier, *plan.fresh] or plan.layout.pieces[-1:]


def _input(current: Model, settings: UpdateSettings) -> tuple[Any, ReadOptions]:
    current.as_topics("update", "Run noisy-or with --overwrite.")
    source = current.record.corpus if settings.corpus is None else settings.corpus
    if source is None:
        raise InputError(f"{current.run} was fitted to data in memory. Give the whole corpus as it is now: --corpus.")
    if settings.corpus is not None:
        check_places(source, current.run.url)
    elif is_missing(source):
        raise InputError(f"The corpus of {current.run} is no longer at {source}. Give its new place with --corpus.")
    else:
        check_outside(source, current.run.url, is_folder=True)
    skipping = {"skip_bad_shards": True} if settings.skip_bad_shards else {}
    return source, restored(ReadOptions, current.record.settings | skipping)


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
        f"{facts['shards_changed']:,} changed and {facts['shards_removed']:,} removed. "
        f"The topics were {facts['topics_were']}.",
    )
    return replace(summary, facts=summary.facts | model.record.changes.model_dump(mode="json"))
