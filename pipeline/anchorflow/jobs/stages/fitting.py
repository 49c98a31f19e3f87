"""Start a run. `fit` and `noisy-or` differ only in what they learn from the counts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from anchorflow.corpus.counted import CountedCorpus, count_corpus
from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.reading.pieces import Layout, plan_pieces
from anchorflow.corpus.text_options import TextOptions
from anchorflow.errors import InputError
from anchorflow.jobs.settings.base import NewRunSettings
from anchorflow.jobs.stages.outcome import corpus_facts, corpus_notes, published_summary
from anchorflow.jobs.stages.planning import plan_summary
from anchorflow.jobs.stages.publishing import drafted, publish
from anchorflow.jobs.stages.recipe import Recipe, recipe_of
from anchorflow.jobs.stages.workspace import check_places, location, read_by, shards_in, working_in
from anchorflow.jobs.summary import Summary, counted
from anchorflow.methods.causes import Causes
from anchorflow.methods.topics import Topics
from anchorflow.model.model import Model
from anchorflow.model.records import Manifest, Version
from anchorflow.model.run import STAGED, TOKENS, RunFolder
from anchorflow.report.columns import check_columns
from anchorflow.report.options import ReportOptions


@dataclass(frozen=True)
class Outcome:
    fitted: Topics | Causes
    facts: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    names: Sequence[str] = ()
    """For the first topics, which also keep their places when the rest are numbered by falling share."""


Learner = Callable[[CountedCorpus], Outcome]


def fit_run(settings: NewRunSettings, text: TextOptions, learn: Learner) -> Summary:
    run, reading = RunFolder.at(settings.out), settings.only(ReadOptions)
    run.check_usable()
    check_places(settings.source, run.url)
    recipe = recipe_of(settings, text)
    if settings.dry_run:
        return plan_summary(settings.source, reading, settings, settings.planned_size, text.max_words)
    with working_in(run, settings, is_new=True) as manifest:
        if manifest.versions and not settings.overwrite:
            return _confirm(run, manifest, settings, recipe)
        layout = plan_pieces(settings.source, reading, run.path(STAGED))
        reporting = check_columns(layout.pieces, reading, settings.only(ReportOptions))
        corpus = count_corpus(layout.pieces, reading, text, run.path(TOKENS))
        record = partial(
            Version,
            number=manifest.next_version,
            corpus=location(settings.source),
            settings=recipe.settings,
            setting_files=recipe.files,
            report_settings=reporting.model_dump(mode="json"),
        )
        model = drafted(
            run, manifest, corpus, recipe, lambda folder: _first(run, folder, record, layout, corpus, learn(corpus))
        )
        # What --overwrite replaces stays whole until this manifest, which lists none of it, is committed.
        model = publish(model, corpus, Manifest(sequence=manifest.sequence))
    documents = counted(corpus.n_rows, "document" if model.record.kind == "topics" else "record")
    return published_summary(model, f"Fitted {_size(model)} to {documents}: version {model.version} of {run}.")


def _first(
    run: RunFolder, folder: str, record: Callable[..., Version], layout: Layout, corpus: CountedCorpus, outcome: Outcome
) -> Model:
    fitted, n_named = outcome.fitted, len(outcome.names)
    shares = fitted.shares if isinstance(fitted, Topics) else fitted.priors
    order = np.concatenate([np.arange(n_named), n_named + np.argsort(-shares[n_named:], kind="stable")])
    version = record(
        kind="topics" if isinstance(fitted, Topics) else "causes",
        topic_ids=list(range(len(fitted))),
        folder=folder,
        given_names=dict(enumerate(outcome.names)),
        facts=corpus_facts(layout, corpus) | outcome.facts,
        notes=[*corpus_notes(layout, corpus), *outcome.notes],
    )
    return Model(run, version, fitted.take(order), corpus.lexicon.words, corpus.lexicon.to_bytes())


def _confirm(run: RunFolder, manifest: Manifest, settings: NewRunSettings, recipe: Recipe) -> Summary:
    """A scheduler's retry must never renumber topics: a finished run is left as it is, or the job is refused."""
    model = Model.read(run, run.entry(manifest).folder, manifest.names)
    if differing := recipe.differences(Recipe(model.record.settings, model.record.setting_files)):
        raise InputError(
            f"{run} was fitted with other settings ({', '.join(differing)}). "
            "Add --overwrite to replace it, which renumbers the topics, or choose another --out."
        )
    known = read_by(model)
    layout = plan_pieces(settings.source, settings.only(ReadOptions), run.path(STAGED), known)
    if shards_in(layout.pieces) != shards_in(known):
        raise InputError(
            f"{run} was fitted to other input, or its shards have changed since. `anchorflow update` takes that in "
            "and keeps the topic ids; --overwrite starts again."
        )
    run.show(model.record.folder)
    return published_summary(model, f"{run} already holds this fit: {_size(model)}, version {model.version}.", False)


def _size(model: Model) -> str:
    return counted(len(model), model.record.kind.removesuffix("s"))
