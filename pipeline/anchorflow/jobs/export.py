"""Write a run's topics, or its document rows, to one file for other tools."""

import io
from pathlib import PurePosixPath

import numpy as np

from anchorflow.errors import InputError
from anchorflow.jobs.settings.run import ExportSettings
from anchorflow.jobs.stages.places import check_file_place, check_outside
from anchorflow.jobs.summary import Summary
from anchorflow.methods.topics import Topics
from anchorflow.model.model import Model, load
from anchorflow.runtime import storage
from anchorflow.runtime.secrets import redact


def run(settings: ExportSettings) -> Summary:
    suffix = _checked_suffix(settings)
    model, out = load(settings.run, settings.version), redact(settings.out)
    check_file_place(settings.out)
    if suffix != ".npz":
        check_outside(model.record.corpus, settings.out)
    try:
        _write(model, settings, suffix)
    except PermissionError as error:
        raise InputError(f"Cannot write {out} ({error}). Check the path and its permissions.") from None
    what = "document rows" if settings.documents else model.record.kind
    return Summary(f"Wrote the {what} of version {model.version} to {out}.", {"out": out, "version": model.version})


def _write(model: Model, settings: ExportSettings, suffix: str) -> None:
    if suffix == ".npz":
        storage.write_bytes(settings.out, _arrays(model))
        return
    # Imported here, because .npz needs neither Arrow nor the corpus.
    from anchorflow.jobs.stages.tables import document_tables, topic_tables, write_tables

    tables = document_tables(model, settings.keep) if settings.documents else topic_tables(model)
    write_tables(settings.out, suffix, tables)


def _checked_suffix(settings: ExportSettings) -> str:
    suffix, out = PurePosixPath(settings.out).suffix.lower(), redact(settings.out)
    allowed = (".parquet", ".csv") if settings.documents else (".parquet", ".csv", ".npz")
    if suffix not in allowed:
        raise InputError(f"Cannot tell the format of {out}. End its name with one of {', '.join(allowed)}.")
    return suffix


def _arrays(model: Model) -> bytes:
    arrays = {
        "components": model.components,
        "vocabulary": np.array(model.words, np.str_),
        "topic_ids": model.topic_ids,
        "names": np.array([model.names.get(topic_id, "") for topic_id in model.record.topic_ids], np.str_),
    }
    fitted = model.fitted
    arrays |= {"topic_moments": fitted.moments, "alpha": fitted.alpha} if isinstance(fitted, Topics) else vars(fitted)
    archive = io.BytesIO()
    np.savez(archive, allow_pickle=False, **arrays)
    return archive.getvalue()
