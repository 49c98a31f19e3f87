"""Merge, split or drop topics, as a new version of the same documents."""

from collections import Counter
from dataclasses import dataclass, replace

from anchorflow.corpus.counted import CountedCorpus, grown_lexicon
from anchorflow.corpus.reading.pieces import Layout
from anchorflow.errors import InputError
from anchorflow.jobs.catalog import Summary
from anchorflow.jobs.pipeline import Plan, Request, build_version, published_summary
from anchorflow.jobs.report import show_report
from anchorflow.jobs.settings import EditSettings
from anchorflow.model.editing import Edits, edited
from anchorflow.model.model import Model
from anchorflow.model.updating import Findings
from anchorflow.options import restored
from anchorflow.report.options import ReportOptions
from anchorflow.runs.folder import TOKENS, RunFolder
from anchorflow.runs.versions import readable_again


def run(settings: EditSettings) -> Summary:
    folder, asked = RunFolder.at(settings.run), settings.as_flags()
    folder.published()
    with folder.building(settings):
        manifest = folder.published()
        current = Model.read(folder, folder.entry(manifest).folder, manifest.names, settings.tokenizer)
        record = current.record
        # A scheduler's retry asks for the edit that made the current version.
        if record.facts.get("topics_were") == "edited" and record.facts["last_edit"] == asked:
            show_report(current)
            return _summary(current, f"Version {current.version} of {folder} already has this edit.", is_new=False)
        edits, pieces = _checked(current, settings), readable_again(folder, record)
        reporting = restored(ReportOptions, record.report_settings)
        saved = record.settings, record.setting_files
        request = Request(folder, manifest, record.corpus, current.reading, reporting, *saved, current, intent=edits)
        shards = {shard.name: shard for piece in pieces for shard in piece.shards}
        layout = Layout([*shards.values()], pieces, [], record.facts.get("snapshot"))
        model = build_version(_Edit(request, current, edits, asked), Plan(layout, pieces))
    return _summary(model, f"Published version {model.version} of {folder}. `anchorflow rollback` undoes the edit.")


@dataclass(frozen=True)
class _Edit:
    request: Request
    current: Model
    edits: Edits
    asked: str

    def count(self, plan: Plan) -> CountedCorpus:
        """In the words that the topics have."""
        lexicon = self.current.lexicon
        corpus = grown_lexicon(lexicon, plan.layout.pieces, self.request.reading, self.current.run.path(TOKENS))
        return replace(corpus, lexicon=lexicon, document_frequency=corpus.document_frequency[: len(lexicon)])

    def learn(self, plan: Plan, corpus: CountedCorpus) -> Findings:
        findings = edited(self.current, corpus, self.edits, self.request.manifest.next_topic_id)
        skipped = self.current.record.facts.get("skipped_shards", [])
        facts = {"topics_were": "edited", "last_edit": self.asked, "skipped_shards": skipped}
        return replace(findings, facts=facts, notes=_notes(self.edits, findings.changes.added))


def _checked(model: Model, settings: EditSettings) -> Edits:
    """A dropped group stands for all of its topics."""
    model.as_topics("edit", "Run noisy-or again with another --causes.")
    changed = [*(topic_id for merge in settings.merge for topic_id in merge), *settings.split]
    for node in (*changed, *settings.drop):
        if node in model.record.dropped:
            raise InputError(f"Topic {node} has been dropped. `anchorflow rollback` goes back to a version with it.")
        if not model.tree.is_topic(node) and node in changed:
            raise InputError(f"{node} is a group, and only topics are merged or split. `anchorflow topics` lists them.")
    drops = sorted({model.record.topic_ids[row] for node in settings.drop for row in model.tree.rows(node)})
    topic_id, times = Counter([*changed, *drops]).most_common(1)[0]
    if times > 1:
        raise InputError(f"Topic {topic_id} is in {times} edits. Give it one, and edit the result afterwards.")
    if len(drops) == len(model):
        raise InputError("That would drop every topic. Leave at least one.")
    return Edits(settings.merge, settings.split, drops)


def _notes(edits: Edits, added: list[int]) -> list[str]:
    ids = iter(added)
    notes = [f"Merged {', '.join(map(str, merge))} into {next(ids)}." for merge in edits.merges]
    notes += [f"Split {topic_id} into {next(ids)} and {next(ids)}." for topic_id in edits.splits]
    if edits.drops:
        notes.append(f"Dropped {', '.join(map(str, edits.drops))}. Such rows now have the status `dropped`.")
    return notes


def _summary(model: Model, message: str, is_new: bool = True) -> Summary:
    """Its table has only the new topics."""
    summary, changes = published_summary(model, message, is_new), model.record.changes
    rows = [topic for topic in model.topics() if topic["id"] in changes.added]
    return replace(summary, facts=summary.facts | {"added": changes.added, "retired": changes.retired}, rows=rows)
