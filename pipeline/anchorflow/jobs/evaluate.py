"""Measure a run's topics on a corpus: perplexity, coherence, diversity, and agreement with labels."""

import math
import operator
import uuid
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from anchorflow.arrays import Integers
from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.reading.pieces import Piece, plan_pieces
from anchorflow.corpus.shards import fingerprint_of
from anchorflow.corpus.tokenizing.tokens import token_blocks
from anchorflow.errors import InputError
from anchorflow.jobs.catalog import Summary, quantity
from anchorflow.jobs.dry_run import plan_summary, skipped_notes
from anchorflow.jobs.settings import EvaluateSettings
from anchorflow.model.measuring import Evaluation, FittedDocuments, Totals, measure_block
from anchorflow.model.metrics import TOP_WORDS, diversity, nmi, npmi
from anchorflow.model.model import Model, load
from anchorflow.model.scoring import Scorer
from anchorflow.options import restored
from anchorflow.runs.places import location
from anchorflow.runs.versions import readable_again
from anchorflow.runtime.cluster import open_cluster
from anchorflow.runtime.progress import stage
from anchorflow.runtime.tasks import compute, shared

# A few stock phrases and notices recur in any two corpora.
_MOST_SEEN_IF_HELD_OUT = 0.01


def run(settings: EvaluateSettings) -> Summary:
    model = load(settings.run, settings.version, settings.tokenizer)
    topics = model.whole.as_topics("evaluate", "NoisyOr.score measures causes.")
    reading, words = _reading(model, settings), model.top_words(TOP_WORDS, settings.level)[0]
    if settings.dry_run:
        return _plan(model, reading, settings)
    # Data in memory has no place by which a rerun could be known.
    scratch = fingerprint_of(
        location(settings.corpus) or uuid.uuid4().hex, model.version, reading, settings.label_column
    )
    with model.run.scratch(scratch) as staging, open_cluster(settings):
        pieces, notes = _pieces(model, settings.corpus, reading, staging)
        with stage("Measuring"):
            scorer, fitted = Scorer.of(model, model.lexicon, 1, reading), FittedDocuments.of(model)
            evaluation = shared(Evaluation(scorer, topics, words, reading, settings.label_column, fitted))
            measured = token_blocks(pieces, reading, model.lexicon.options).map(measure_block, evaluation)
            totals: Totals = compute(measured.fold(operator.add))
    if not totals.n_hidden_tokens:
        raise InputError("The corpus has too few of the model's words to measure it. Check --text-column.")
    if settings.label_column and not totals.labels:
        raise InputError(f"Column {settings.label_column!r} labels no document with a known word. Choose another.")
    facts = _facts(model, totals, words, settings.level, is_own_corpus=settings.corpus is None)
    return Summary(_message(facts), facts, _rows(model, totals, words, settings.level), [_exposure(facts), *notes])


def _reading(model: Model, settings: EvaluateSettings) -> ReadOptions:
    """The run's filter chose the documents to learn from, so another corpus does not inherit it."""
    given = settings.model_dump(include=set(ReadOptions.model_fields), exclude_unset=True)
    if settings.corpus is not None:
        return restored(ReadOptions, model.record.settings | {"filter": None, "skip_bad_shards": False} | given)
    if given:
        raise InputError(f"--{min(given).replace('_', '-')} says how to read a corpus. Name one after the run.")
    return model.reading


def _plan(model: Model, reading: ReadOptions, settings: EvaluateSettings) -> Summary:
    source = model.record.corpus if settings.corpus is None else settings.corpus
    if source is None:
        raise InputError(f"{model.run} was fitted to data in memory, so a dry run has no corpus to plan. Name one.")
    return plan_summary(source, reading, settings, model)


def _pieces(model: Model, corpus: Any, reading: ReadOptions, staging: str) -> tuple[Sequence[Piece], list[str]]:
    if corpus is None:
        return readable_again(model.run, model.record), []
    layout = plan_pieces(corpus, reading, staging)
    return layout.pieces, skipped_notes(layout)


def _facts(model: Model, totals: Totals, words: Integers, level: int | None, is_own_corpus: bool) -> dict[str, Any]:
    levels = range(1, len(model.tree.levels) + 1)
    by_level = [nmi(_as_table(totals.labels, model.tree.owners(each))) for each in levels if totals.labels]
    perplexity = math.exp(totals.loss / totals.n_hidden_tokens)
    seen = 1.0 if is_own_corpus else totals.n_seen / totals.n_checked if totals.n_checked else None
    return {
        "version": model.version,
        "documents": totals.n_scored,
        "seen_share": seen,
        "is_held_out": seen is not None and seen <= _MOST_SEEN_IF_HELD_OUT,
        "perplexity": perplexity,
        "fit_held_out_perplexity": model.record.facts.get("held_out_perplexity"),
        "npmi": float(npmi(totals.pairs).mean()),
        "diversity": diversity(words),
        "nmi": by_level[(level or 0) - 1] if by_level else None,
        "nmi_by_level": by_level or None,
        "level": level or len(levels),
        "labelled_documents": totals.labels.total(),
    }


def _as_table(cells: Counter[tuple[str, int]], owners: Integers) -> Integers:
    """Labels x groups. A document is in the group of its main topic."""
    labels, topics = zip(*cells, strict=True)
    rows = np.unique(labels, return_inverse=True)[1]
    table = np.zeros((rows.max() + 1, owners.max() + 1), np.int64)
    np.add.at(table, (rows, owners[list(topics)]), list(cells.values()))
    return table


def _rows(model: Model, totals: Totals, words: Integers, level: int | None) -> list[dict[str, Any]]:
    return [
        {"id": topic_id, "name": model.names.get(topic_id), "npmi": score, "words": [model.words[at] for at in columns]}
        for topic_id, score, columns in zip(model.tree.ids(level), npmi(totals.pairs).tolist(), words, strict=True)
    ]


def _message(facts: dict[str, Any]) -> str:
    agreement = "" if facts["nmi"] is None else f", NMI {facts['nmi']:.3f} on {facts['labelled_documents']:,} labelled"
    if len(facts["nmi_by_level"] or ()) > 1:
        agreement += f" (by level from the top: {', '.join(f'{each:.3f}' for each in facts['nmi_by_level'])})"
    return (
        f"Version {facts['version']} on {quantity(facts['documents'], 'document')}: perplexity "
        f"{facts['perplexity']:,.1f}, NPMI {facts['npmi']:.3f}, diversity {facts['diversity']:.3f}{agreement}."
    )


def _exposure(facts: dict[str, Any]) -> str:
    """Whether the perplexity can be taken at its word."""
    seen, at_fit = facts["seen_share"], facts["fit_held_out_perplexity"]
    if facts["is_held_out"]:
        return f"The perplexity is held out: {seen:.1%} of these documents were in the run's corpus."
    exposure = (
        "The run's token cache cannot tell whether the fit saw these documents, so the perplexity may not be held out."
        if seen is None
        else f"The perplexity is not held out: {seen:.1%} of these documents were in the run's corpus."
    )
    return f"{exposure} On documents that the fit set aside, it was {at_fit:,.1f}." if at_fit else exposure
