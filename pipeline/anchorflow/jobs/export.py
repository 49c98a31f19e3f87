"""Write a run's topics, or its document rows, to one file for other tools."""

import io
from collections.abc import Iterator
from pathlib import PurePosixPath

import numpy as np
import pyarrow as pa

from anchorflow.errors import InputError
from anchorflow.jobs.catalog import Summary
from anchorflow.jobs.settings import ExportSettings
from anchorflow.model.model import Model, load
from anchorflow.runs.kept import in_schema, kept_columns, kept_schema, kept_types, portable
from anchorflow.runs.places import check_file_place, check_outside
from anchorflow.runs.rows import read_rows, with_columns
from anchorflow.runs.table_files import WRITERS, write_tables
from anchorflow.runs.versions import pieces_of, readable_again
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
    else:
        tables = _document_tables(model, settings.keep) if settings.documents else _topic_tables(model)
        write_tables(settings.out, suffix, tables)


def _checked_suffix(settings: ExportSettings) -> str:
    suffix, out = PurePosixPath(settings.out).suffix.lower(), redact(settings.out)
    allowed = [*WRITERS] if settings.documents else [*WRITERS, ".npz"]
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
    archive = io.BytesIO()
    np.savez(archive, allow_pickle=False, **arrays, **model.fitted.exported())
    return archive.getvalue()


def _topic_tables(model: Model) -> Iterator[pa.Table]:
    """A row for each topic and word, likeliest first."""
    words = pa.array(model.words, pa.string())
    for topic_id, share, chances in zip(model.record.topic_ids, model.shares, model.components, strict=True):
        order = np.argsort(-chances, kind="stable")
        yield pa.table(
            {
                "topic": np.full(len(order), topic_id, np.int32),
                "name": pa.repeat(pa.scalar(model.names.get(topic_id), pa.string()), len(order)),
                "share": np.full(len(order), share, np.float32),
                "rank": np.arange(1, len(order) + 1, dtype=np.int32),
                "word": words.take(order),
                "probability": chances[order],
            }
        )


def _document_tables(model: Model, keep: tuple[str, ...]) -> Iterator[pa.Table]:
    parts, reading = model.run.parts(model.record.folder), model.reading
    pieces = readable_again(model.run, model.record) if keep else pieces_of(model.run, parts)
    schema = kept_schema(kept_types(piece, reading, keep) for piece in pieces if keep)
    for part, piece in zip(parts, pieces, strict=True):
        rows = read_rows(model.run, part)
        rows = in_schema(rows, pa.schema([(each.name, portable(each.type)) for each in rows.schema]))
        yield with_columns(rows, kept_columns(piece, reading, schema)) if len(schema) else rows
