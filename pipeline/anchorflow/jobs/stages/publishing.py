"""Turn a learnt model into the current version of a run: score the rows, write the report, commit."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime

from anchorflow.corpus.counted import CountedCorpus
from anchorflow.corpus.options import ReadOptions
from anchorflow.jobs.settings.base import restored
from anchorflow.jobs.stages.provenance import provenance
from anchorflow.jobs.stages.retention import commit_and_sweep, retained
from anchorflow.jobs.stages.version_rows import write_rows
from anchorflow.model.model import Model
from anchorflow.model.records import Entry, Manifest, Part, Parts
from anchorflow.model.run import PARTS_FILE
from anchorflow.report.aggregates import ReportContext
from anchorflow.report.options import ReportOptions
from anchorflow.report.page import report_files
from anchorflow.runtime import storage
from anchorflow.runtime.progress import stage


def publish(model: Model, corpus: CountedCorpus, manifest: Manifest, kept: Sequence[Part] = ()) -> Model:
    """Add the model to `manifest` as its current version. Pieces that have a kept part are not scored again."""
    run, record = model.run, model.record
    model = replace(model, names={**record.given_names, **manifest.names})
    context = ReportContext.of(
        model, restored(ReadOptions, record.settings), restored(ReportOptions, record.report_settings)
    )
    with stage("Scoring"):
        parts, digest = write_rows(model, corpus, context, kept)
    with stage("Publishing"):
        files = report_files(model, digest, corpus.pieces, context, provenance(model))
        for name, data in {**files, PARTS_FILE: Parts(parts=parts).to_bytes()}.items():
            storage.write_bytes(run.path(record.folder, name), data)
        commit_and_sweep(run, _with_version(manifest, model))
        run.show(record.folder)
    return model


def _with_version(manifest: Manifest, model: Model) -> Manifest:
    record = model.record
    entry = Entry(version=record.number, folder=record.folder, published=f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}")
    return manifest.model_copy(
        update={
            "current": record.number,
            "versions": retained([*manifest.versions, entry], manifest.retain, [record.number, record.parent]),
            "names": model.names,
            "next_topic_id": max(manifest.next_topic_id, max(record.topic_ids) + 1),
        }
    )
