"""Find the topics of a corpus, and publish them with a row for every document as a new run."""

import os
import weakref
from contextlib import ExitStack
from tempfile import TemporaryDirectory
from typing import Any

from anchorflow.corpus.counted import CountedCorpus
from anchorflow.corpus.text_options import TextOptions
from anchorflow.errors import InputError
from anchorflow.jobs.settings.fit import FitSettings
from anchorflow.jobs.stages.fitting import Outcome, fit_run
from anchorflow.jobs.stages.outcome import learning_facts
from anchorflow.jobs.summary import Summary
from anchorflow.methods.learn import learn_topics
from anchorflow.methods.options import MethodOptions
from anchorflow.model.model import Model, load
from anchorflow.runtime.progress import note


def run(settings: FitSettings) -> Summary:
    return fit_run(settings, settings.only(TextOptions), lambda corpus: _learn(corpus, settings))


def fit(corpus: Any, topics: int | str = "auto", out: str | os.PathLike[str] | None = None, **settings: Any) -> Model:
    """Fit a path or URL, a list of texts, or a pandas, Arrow or Dask frame. Keywords are the flags of `fit`.

    Without `out`, the run lives in a temporary folder for as long as the model does.
    """
    if settings.get("dry_run"):
        raise InputError("A dry run gives no model. Call anchorflow.run_job('fit', ..., dry_run=True) for the plan.")
    if out is not None:
        return _fit_into(out, {**settings, "corpus": corpus, "topics": topics})
    with ExitStack() as cleanup:
        scratch = cleanup.enter_context(TemporaryDirectory(prefix="anchorflow-"))
        model = fit(corpus, topics, scratch, **settings)
        weakref.finalize(model, cleanup.pop_all().close)
    return model


def _fit_into(out: str | os.PathLike[str], given: dict[str, Any]) -> Model:
    settings = FitSettings.checked({**given, "out": out})
    run(settings)
    model = load(out, tokenizer=settings.tokenizer)
    for line in model.record.notes:
        note(line)
    return model


def _learn(corpus: CountedCorpus, settings: FitSettings) -> Outcome:
    seeds: dict[str, list[int]] = {}
    if settings.seeds:
        from anchorflow.model.seeds import read_seeds

        seeds = read_seeds(settings.seeds, corpus.lexicon)
    learned = learn_topics(corpus, settings.topics, settings.only(MethodOptions), list(seeds.values()))
    notes = [learned.remark] if learned.remark else []
    return Outcome(learned.topics, learning_facts(learned, settings.method), notes, list(seeds))
