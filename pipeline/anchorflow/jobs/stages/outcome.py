"""What a version says about itself: facts for its record, and the summary of the job that published it."""

from typing import Any

from anchorflow.corpus.counted import CountedCorpus
from anchorflow.corpus.reading.pieces import Layout
from anchorflow.jobs.stages.sources import skipped_notes
from anchorflow.jobs.summary import Summary
from anchorflow.methods.learn import Learned
from anchorflow.model.model import Model
from anchorflow.model.run import REPORT_FILE
from anchorflow.report.page import EXCERPTS_NOTICE


def corpus_facts(layout: Layout, corpus: CountedCorpus) -> dict[str, Any]:
    return {
        "documents": int(corpus.n_rows),
        "shards": len(layout.shards),
        "words": len(corpus.lexicon.words),
        "duplicates": int(corpus.n_duplicates),
        "repeated_ids": int(corpus.n_repeated_ids),
        "skipped_shards": [shard.name for shard in layout.skipped],
    }


def corpus_notes(layout: Layout, corpus: CountedCorpus) -> list[str]:
    notes = skipped_notes(layout)
    if corpus.n_duplicates:
        notes.append(f"Duplicates: {corpus.n_duplicates:,}. The fit counts a text once; every copy has its row.")
    if corpus.n_repeated_ids:
        notes.append(f"Rows that repeat an earlier id: {corpus.n_repeated_ids:,}. A join on id will multiply them.")
    return notes


def learning_facts(learned: Learned, method: str) -> dict[str, Any]:
    return {
        "method": method,
        "moments": learned.form,
        "passes": learned.passes,
        "held_out_perplexity": learned.held_out_perplexity,
    }


def published_summary(model: Model, message: str, is_new: bool = True) -> Summary:
    record, report = model.record, f"{model.run}/{REPORT_FILE}"
    facts = {"run": str(model.run), "version": model.version, "published": is_new, "topics": len(model)}
    notice = [EXCERPTS_NOTICE] if record.report_settings["excerpts"] else []
    return Summary(
        message,
        {**facts, **record.facts, "report": report},
        model.topics(),
        [*record.notes, f"Report: {report}", *notice],
    )
