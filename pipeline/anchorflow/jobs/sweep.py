"""Compare several numbers of topics on one corpus, which is tokenized and sampled once."""

from collections.abc import Sequence
from dataclasses import asdict, fields

from anchorflow.corpus.counted import CountedCorpus, count_corpus
from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.reading.pieces import plan_pieces
from anchorflow.corpus.text_options import TextOptions
from anchorflow.errors import InputError
from anchorflow.jobs.catalog import Summary, quantity
from anchorflow.jobs.dry_run import Learning, plan_summary, skipped_notes
from anchorflow.jobs.settings import SweepSettings
from anchorflow.methods.choosing import choose_count
from anchorflow.methods.options import MethodOptions
from anchorflow.methods.sample import draw_sample
from anchorflow.model.comparison import Trial, split_in_two, try_count
from anchorflow.moments.export import write_table
from anchorflow.report.page import Provenance
from anchorflow.report.sweep_page import render_sweep
from anchorflow.runs.guard import Guard
from anchorflow.runs.places import check_places, location
from anchorflow.runtime import storage
from anchorflow.runtime.progress import note, silenced, stage
from anchorflow.runtime.secrets import redact

PAGE = "sweep.html"
TABLE = "sweep.parquet"
_SCRATCH = "_unfinished_sweep"


def run(settings: SweepSettings) -> Summary:
    out, reading, text = storage.absolute(settings.out), settings.only(ReadOptions), settings.only(TextOptions)
    check_places(settings.corpus, out)
    page, table = storage.join(out, PAGE), storage.join(out, TABLE)
    if settings.dry_run:
        learning = Learning(text, max(settings.topics), settings.only(MethodOptions))
        return plan_summary(settings.corpus, reading, settings, learning)
    guard, scratch = Guard(out), storage.join(out, _SCRATCH)
    with guard.working(settings, lambda: storage.remove([scratch])):
        layout = plan_pieces(settings.corpus, reading, storage.join(scratch, "staged"))
        corpus = count_corpus(layout.pieces, reading, text, storage.join(scratch, "tokens"))
        trials, clear = _compare(corpus, sorted(set(settings.topics)), settings.only(MethodOptions))
        verdict = _verdict(trials, clear)
        guard.check()
        write_table(table, {each.name: [getattr(trial, each.name) for trial in trials] for each in fields(Trial)})
        storage.write_bytes(
            page, render_sweep(trials, verdict, Provenance(location(settings.corpus) or "").corpus_name).encode()
        )
    facts = {
        "documents": int(corpus.n_rows),
        "clear_topics": clear,
        "plot": redact(page),
        "table": redact(table),
    }
    notes = [*skipped_notes(layout), f"Plot: {facts['plot']}"]
    return Summary(verdict, facts, [asdict(trial) for trial in trials], notes)


def _compare(corpus: CountedCorpus, counts: Sequence[int], options: MethodOptions) -> tuple[list[Trial], int | None]:
    """A trial for each count, and the count that the data shows, if it shows one."""
    with stage("Sampling"):
        sample = draw_sample(corpus, counts[-1])
    if sample.partitions.n_rows < 2 * max(counts[-1], 2):
        raise InputError(
            f"A sweep fits each half of the documents, and {quantity(sample.partitions.n_rows, 'document')} with words "
            f"are too few for {quantity(counts[-1], 'topic')}. Lower --topics, or add documents."
        )
    with stage("Counting topics"):
        choice = choose_count(corpus, sample.partitions, options.seed)
    halves, trials = split_in_two(sample), []
    for n_topics in counts:
        note(f"Trying {quantity(n_topics, 'topic')}")
        with silenced():
            trials.append(try_count(corpus, halves, n_topics, options))
    return trials, choice.n_topics if choice.is_clear else None


def _verdict(trials: Sequence[Trial], clear: int | None) -> str:
    spectrum = (
        f"The data shows {clear} topics: that many eigenvalues stand clear of the noise."
        if clear
        else "The data shows no clear number of topics, so choose by the detail that you need."
    )
    if len(trials) == 1:
        return spectrum
    fitting = min(trials, key=lambda trial: trial.perplexity)
    coherent = max(trials, key=lambda trial: trial.coherence)
    stable = max(trials, key=lambda trial: trial.stability)
    return (
        f"{spectrum} Perplexity is best at {fitting.topics}{' (the most tried)' if fitting is trials[-1] else ''}, "
        f"coherence at {coherent.topics} and stability at {stable.topics}."
    )
