"""Find the topics of a corpus, and publish them with a row for every document as a new run."""

from collections.abc import Callable
from typing import TypeVar

from anchorflow.corpus.counted import CountedCorpus, count_corpus
from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.reading.pieces import plan_pieces
from anchorflow.corpus.text_options import TextOptions
from anchorflow.jobs.settings.base import NewRunSettings
from anchorflow.jobs.settings.fit import FitSettings
from anchorflow.jobs.stages.draft import Draft
from anchorflow.jobs.stages.first_version import Findings, confirmed_model, first_model
from anchorflow.jobs.stages.outcome import learning_facts, published_summary
from anchorflow.jobs.stages.places import check_places
from anchorflow.jobs.stages.planning import plan_summary
from anchorflow.jobs.stages.publishing import publish
from anchorflow.jobs.stages.recipe import recipe_of
from anchorflow.jobs.stages.workspace import working_in
from anchorflow.jobs.summary import Summary, quantity
from anchorflow.methods.learn import learn_topics
from anchorflow.methods.options import MethodOptions
from anchorflow.model.model import Model
from anchorflow.model.records import Manifest
from anchorflow.model.run import STAGED, TOKENS, RunFolder
from anchorflow.model.seeds import read_seeds
from anchorflow.report.columns import check_columns
from anchorflow.report.options import ReportOptions

Settings = TypeVar("Settings", bound=NewRunSettings)


def run(settings: FitSettings) -> Summary:
    return fit_run(settings, settings.only(TextOptions), _find_topics)


def fit_run(settings: Settings, text: TextOptions, learn: Callable[[CountedCorpus, Settings], Findings]) -> Summary:
    """The stages of a first fit. `noisy-or` has the same, with its own way to `learn`."""
    folder, source, reading = RunFolder.at(settings.out), settings.source, settings.only(ReadOptions)
    check_places(source, folder.url)
    folder.check_usable()
    recipe = recipe_of(settings, text)
    if settings.dry_run:
        return plan_summary(source, reading, settings, settings.planned_size, text)

    with working_in(folder, settings) as manifest:
        if manifest.versions and not settings.overwrite:
            model = confirmed_model(folder, manifest, settings, recipe)
            message = f"{folder} already holds this fit: {_size(model)}, version {model.version}."
            return published_summary(model, message, is_new=False)

        layout = plan_pieces(source, reading, folder.path(STAGED))
        reporting = check_columns(layout.pieces, reading, settings.only(ReportOptions))
        corpus = count_corpus(layout.pieces, reading, text, folder.path(TOKENS))
        draft = Draft.of(folder, manifest, corpus, recipe)
        if draft.is_saved:
            model = draft.saved_model()
        else:
            findings = learn(corpus, settings)
            model = draft.save(first_model(draft, findings, source, layout, corpus, recipe, reporting))
        # What --overwrite replaces stays whole until this manifest, which lists none of it, is committed.
        model = publish(model, corpus, Manifest(sequence=manifest.sequence))

    documents = quantity(corpus.n_rows, "document" if model.record.kind == "topics" else "record")
    return published_summary(model, f"Fitted {_size(model)} to {documents}: version {model.version} of {folder}.")


def _find_topics(corpus: CountedCorpus, settings: FitSettings) -> Findings:
    seeds = read_seeds(settings.seeds, corpus.lexicon) if settings.seeds else {}
    learned = learn_topics(corpus, settings.topics, settings.only(MethodOptions), list(seeds.values()))
    notes = [learned.remark] if learned.remark else []
    return Findings(learned.topics, learning_facts(learned, settings.method), notes, list(seeds))


def _size(model: Model) -> str:
    return quantity(len(model), model.record.kind.removesuffix("s"))
