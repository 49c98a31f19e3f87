"""The first version of a run: made from what a method learnt, or confirmed when the same fit is asked for again."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from anchorflow.corpus.counted import CountedCorpus
from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.reading.pieces import Layout, plan_pieces
from anchorflow.errors import InputError
from anchorflow.jobs.settings.base import NewRunSettings
from anchorflow.jobs.stages.draft import Draft
from anchorflow.jobs.stages.outcome import corpus_facts, corpus_notes
from anchorflow.jobs.stages.places import location
from anchorflow.jobs.stages.recipe import Recipe
from anchorflow.jobs.stages.sources import read_by, shards_in
from anchorflow.methods.causes import Causes
from anchorflow.methods.topics import Topics
from anchorflow.model.model import Model
from anchorflow.model.records import Manifest, Version
from anchorflow.model.run import STAGED, RunFolder
from anchorflow.report.options import ReportOptions


@dataclass(frozen=True)
class Findings:
    fitted: Topics | Causes
    facts: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    names: Sequence[str] = ()
    """For the first topics, which also keep their places when the rest are numbered by falling share."""


def first_model(
    draft: Draft,
    findings: Findings,
    source: object,
    layout: Layout,
    corpus: CountedCorpus,
    recipe: Recipe,
    reporting: ReportOptions,
) -> Model:
    fitted, n_named = findings.fitted, len(findings.names)
    order = np.concatenate([np.arange(n_named), n_named + np.argsort(-fitted.shares[n_named:], kind="stable")])
    record = Version(
        number=draft.number,
        kind=fitted.kind,
        topic_ids=list(range(len(fitted))),
        folder=draft.folder,
        corpus=location(source),
        settings=recipe.settings,
        setting_files=recipe.files,
        report_settings=reporting.model_dump(mode="json"),
        given_names=dict(enumerate(findings.names)),
        facts=corpus_facts(layout, corpus) | findings.facts,
        notes=[*corpus_notes(layout, corpus), *findings.notes],
    )
    return Model(draft.run, record, fitted.take(order), corpus.lexicon.words, corpus.lexicon.to_bytes())


def confirmed_model(run: RunFolder, manifest: Manifest, settings: NewRunSettings, recipe: Recipe) -> Model:
    """A scheduler's retry must never renumber topics: a finished run is left as it is, or the job is refused."""
    model = Model.read(run, run.entry(manifest).folder, manifest.names)
    fix = "Add --overwrite to replace it, which renumbers the topics, or choose another --out."
    if model.record.kind != settings.finds:
        raise InputError(f"{run} is a run of {model.record.kind}, and this job finds {settings.finds}. {fix}")
    if differing := recipe.differences(Recipe(model.record.settings, model.record.setting_files)):
        raise InputError(f"{run} was fitted with other settings ({', '.join(differing)}). {fix}")
    known = read_by(model)
    layout = plan_pieces(settings.source, settings.only(ReadOptions), run.path(STAGED), known)
    if shards_in(layout.pieces) != shards_in(known):
        keeping_ids = "`anchorflow update` takes that in and keeps the topic ids; " * (model.record.kind == "topics")
        raise InputError(
            f"{run} was fitted to other input, or its shards have changed since. {keeping_ids}--overwrite starts again."
        )
    run.show(model.record.folder)
    return model
