"""Write a run's report again: with today's names, with or without excerpts, or by another time or group column."""

from anchorflow.corpus.reading.pieces import Piece
from anchorflow.corpus.tokenizing.cache import TokenCache
from anchorflow.errors import InputError
from anchorflow.jobs.catalog import Summary
from anchorflow.jobs.settings import ReportSettings
from anchorflow.model.model import Model, load
from anchorflow.model.scoring import Scorer
from anchorflow.options import restored
from anchorflow.report.aggregates import Aggregates, ReportContext, aggregate_piece, merge_aggregates
from anchorflow.report.columns import check_columns
from anchorflow.report.examples import Example, read_examples
from anchorflow.report.options import ReportOptions
from anchorflow.report.page import (
    AGGREGATES_FILE,
    EXAMPLES_FILE,
    EXCERPTS_NOTICE,
    prevalence_parquet,
    provenance,
    quoted_examples,
    render_report,
)
from anchorflow.runs.folder import PREVALENCE_FILE, REPORT_FILE, TOKENS
from anchorflow.runs.places import check_file_place, check_outside
from anchorflow.runs.versions import readable_again
from anchorflow.runtime import storage
from anchorflow.runtime.cluster import open_cluster
from anchorflow.runtime.progress import stage
from anchorflow.runtime.secrets import redact
from anchorflow.runtime.tasks import compute, shared, task, tree_reduce

# The options that leave the saved sums as they are.
_LOOKS = {"title", "excerpts"}


def run(settings: ReportSettings) -> Summary:
    model = load(settings.run, settings.version)
    page_url, table_url = _destinations(model, settings)
    saved = restored(ReportOptions, model.record.report_settings)
    options = _changed(saved, settings)
    has_table = options.has_prevalence
    if has_table:
        check_outside(model.record.corpus, table_url)
    digest = Aggregates.from_bytes(model.run.read(model.record.folder, AGGREGATES_FILE))
    examples = read_examples(model.run.read(model.record.folder, EXAMPLES_FILE)) if options.excerpts else []
    needs_sums = options.model_dump(exclude=_LOOKS) != saved.model_dump(exclude=_LOOKS)
    needs_examples = options.excerpts and not saved.excerpts
    if needs_sums or needs_examples:
        with open_cluster(settings):
            digest = _digest_again(model, options) if needs_sums else digest
            examples = _examples(model, digest) if options.excerpts else []

    storage.write_bytes(page_url, render_report(model, digest, examples, options, provenance(model)).encode())
    facts = {"report": redact(page_url)}
    if has_table:
        storage.write_bytes(table_url, prevalence_parquet(model, digest))
        facts["prevalence"] = redact(table_url)
    return Summary(f"Wrote {' and '.join(facts.values())}.", facts, notes=[EXCERPTS_NOTICE] if options.excerpts else [])


def _destinations(model: Model, settings: ReportSettings) -> tuple[str, str]:
    """Where the page and the prevalence table go."""
    if not settings.out and not settings.version:
        return model.run.path(REPORT_FILE), model.run.path(PREVALENCE_FILE)
    page = storage.absolute(settings.out) if settings.out else model.run.path(f"report-{settings.version}.html")
    stem, _, extension = page.rpartition(".")
    if extension.lower() not in ("html", "htm"):
        raise InputError(f"The report is a web page, and {redact(page)} is not. End --out with .html.")
    check_file_place(page)
    return page, f"{stem}.{PREVALENCE_FILE}"


def _changed(saved: ReportOptions, settings: ReportSettings) -> ReportOptions:
    given = settings.model_dump(include=set(ReportOptions.model_fields), exclude_unset=True)
    if given.get("time_column", saved.time_column) != saved.time_column:
        given = {"date_format": None, "period": "auto", **given}
    return saved.model_copy(update=given)


def _examples(model: Model, digest: Aggregates) -> list[Example]:
    with stage("Fetching excerpts"):
        context = ReportContext.of(model, model.reading, ReportOptions())
        return quoted_examples(model, digest, readable_again(model.run, model.record), context)


def _digest_again(model: Model, options: ReportOptions) -> Aggregates:
    pieces, reading = readable_again(model.run, model.record), model.reading
    context = shared(ReportContext.of(model, reading, check_columns(pieces, reading, options)))
    scorer = shared(Scorer.of(model, model.lexicon, min_weight=1))
    cache = TokenCache(model.run.path(TOKENS), reading, model.lexicon.options)
    digests = [task(_digest, piece, scorer, cache, context) for piece in pieces]
    with stage("Scoring"):
        digest: Aggregates = compute(tree_reduce(merge_aggregates, digests))
    return digest


def _digest(piece: Piece, scorer: Scorer, cache: TokenCache, context: ReportContext) -> Aggregates:
    block = cache.block(piece)
    return aggregate_piece(
        piece, ((scored.counts, scored.mixes, scored.weak) for scored in scorer.slices(block)), context
    )
