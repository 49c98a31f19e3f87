"""Write a run's report again: with today's names, with or without excerpts, or by another time or group column."""

from contextlib import suppress

from anchorflow.errors import InputError
from anchorflow.jobs.catalog import Summary
from anchorflow.jobs.parts import aggregate_again
from anchorflow.jobs.settings import ReportSettings
from anchorflow.model.model import Model, load
from anchorflow.options import restored
from anchorflow.report.aggregates import Aggregates, ReportContext
from anchorflow.report.columns import check_columns
from anchorflow.report.examples import Example, read_examples
from anchorflow.report.options import ReportOptions
from anchorflow.report.page import (
    AGGREGATES_FILE,
    EXAMPLES_FILE,
    EXCERPTS_NOTICE,
    prevalence_files,
    provenance,
    quoted_examples,
    render_report,
)
from anchorflow.runs.folder import PREVALENCE_FILE, REPORT_FILE, SHOWN, DamagedFileError
from anchorflow.runs.places import check_file_place, check_outside
from anchorflow.runs.versions import readable_again
from anchorflow.runtime import storage
from anchorflow.runtime.cluster import open_cluster
from anchorflow.runtime.progress import stage
from anchorflow.runtime.secrets import redact

# The options that leave the saved sums as they are.
_LOOKS = {"title", "excerpts"}


def run(settings: ReportSettings) -> Summary:
    model = load(settings.run, settings.version)
    urls = _destinations(model, settings)
    saved = restored(ReportOptions, model.record.report_settings)
    options = _changed(saved, settings)
    if options.has_prevalence:
        check_outside(model.record.corpus, urls[PREVALENCE_FILE])
    aggregates, examples = _stored(model)
    needs_sums = options.model_dump(exclude=_LOOKS) != saved.model_dump(exclude=_LOOKS)
    notes = [EXCERPTS_NOTICE] if options.excerpts else []
    if needs_sums or (options.excerpts and not examples):
        try:
            pieces = readable_again(model.run, model.record)
        except InputError:
            if needs_sums or not saved.excerpts:
                raise
            notes = ["The page has no excerpts, because this version's shards have changed since."]
        else:
            with open_cluster(settings), stage("Scoring" if needs_sums else "Fetching excerpts"):
                checked = check_columns(pieces, model.reading, options) if needs_sums else options
                context = ReportContext.of(model, model.reading, checked)
                aggregates = aggregate_again(model, pieces, context) if needs_sums else aggregates
                examples = quoted_examples(model, aggregates, pieces, context) if options.excerpts else []

    files = _rendered(model, aggregates, examples if options.excerpts else [], options)
    if urls[REPORT_FILE] == model.run.path(REPORT_FILE):
        model.run.show(model.record.folder, files)
    else:
        storage.write_many({urls[name]: data for name, data in files.items()})
    facts = {name.partition(".")[0].replace("-", "_"): redact(urls[name]) for name in files}
    return Summary(f"Wrote {', '.join(facts.values())}.", facts, notes=notes)


def show_report(model: Model) -> None:
    """Put the version's report at the top of the run, unless it is there. A page that this job wrote there stays."""
    run, record = model.run, model.record
    if run.shows(record.folder):
        return
    options = restored(ReportOptions, record.report_settings)
    try:
        files = {name: run.read(record, name) for name in (SHOWN if options.has_prevalence else [REPORT_FILE])}
    except DamagedFileError:
        files = {}
        with suppress(DamagedFileError):
            files = _rendered(model, *_stored(model), options)
    run.show(record.folder if files else "", files)


def _stored(model: Model) -> tuple[Aggregates, list[Example]]:
    """A version has no examples once rows that it quoted may have been erased."""
    aggregates = Aggregates.from_bytes(model.run.read(model.record, AGGREGATES_FILE))
    with suppress(DamagedFileError):
        return aggregates, read_examples(model.run.read(model.record, EXAMPLES_FILE))
    return aggregates, []


def _rendered(
    model: Model, aggregates: Aggregates, examples: list[Example], options: ReportOptions
) -> dict[str, bytes]:
    page = {REPORT_FILE: render_report(model, aggregates, examples, options, provenance(model)).encode()}
    return page | (prevalence_files(model, aggregates) if options.has_prevalence else {})


def _destinations(model: Model, settings: ReportSettings) -> dict[str, str]:
    """Where the page and the prevalence tables go."""
    if not settings.out and not settings.version:
        return {name: model.run.path(name) for name in SHOWN}
    page = storage.absolute(settings.out) if settings.out else model.run.path(f"report-{settings.version}.html")
    stem, _, extension = page.rpartition(".")
    if extension.lower() not in ("html", "htm"):
        raise InputError(f"The report is a web page, and {redact(page)} is not. End --out with .html.")
    check_file_place(page)
    return {name: f"{stem}.{name}" for name in SHOWN} | {REPORT_FILE: page}


def _changed(saved: ReportOptions, settings: ReportSettings) -> ReportOptions:
    given = settings.model_dump(include=set(ReportOptions.model_fields), exclude_unset=True)
    if given.get("time_column", saved.time_column) != saved.time_column:
        given = {"date_format": None, "period": "auto", **given}
    return saved.model_copy(update=given)
