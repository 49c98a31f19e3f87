"""Write a run's topics, or its document rows, to one file for other tools."""

import io
from collections.abc import Iterator
from pathlib import PurePosixPath

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from anchorflow.errors import InputError
from anchorflow.jobs.catalog import Summary
from anchorflow.jobs.settings import ExportSettings
from anchorflow.model.model import Model, load
from anchorflow.model.words import top_words
from anchorflow.runs.kept import in_schema, kept_columns, kept_schema, kept_types, portable
from anchorflow.runs.places import check_file_place, check_outside
from anchorflow.runs.rows import read_rows, with_columns
from anchorflow.runs.table_files import MOST_SHEET_ROWS, WRITERS, as_sheet, write_tables
from anchorflow.runs.versions import pieces_of, readable_again
from anchorflow.runtime import storage
from anchorflow.runtime.secrets import redact

# A workbook is for reading, so it has only each topic's first words.
_WORKBOOK_WORDS = 30


def run(settings: ExportSettings) -> Summary:
    suffix = _checked_suffix(settings)
    model, out = load(settings.run, settings.version), redact(settings.out)
    check_file_place(settings.out)
    model.tree.ids(settings.level)
    if suffix == ".xlsx" and settings.documents and (n_rows := model.record.facts["documents"]) > MOST_SHEET_ROWS:
        raise InputError(f"A sheet holds {MOST_SHEET_ROWS:,} rows, and the run has {n_rows:,}. Use .csv or .parquet.")
    if suffix != ".npz":
        check_outside(model.record.corpus, settings.out)
    try:
        _write(model, settings, suffix)
    except PermissionError as error:
        raise InputError(f"Cannot write {out} ({error}). Check the path and its permissions.") from None
    what = "document rows" if settings.documents else "trends" if settings.trends else model.record.kind
    return Summary(f"Wrote the {what} of version {model.version} to {out}.", {"out": out, "version": model.version})


def _write(model: Model, settings: ExportSettings, suffix: str) -> None:
    if suffix == ".npz":
        storage.write_bytes(settings.out, _arrays(model, settings.level))
    else:
        write_tables(settings.out, suffix, _tables(model, settings, suffix))


def _tables(model: Model, settings: ExportSettings, suffix: str) -> Iterator[pa.Table]:
    if settings.documents:
        places = _places(model)
        yield from (_with_places(rows, places, model) for rows in _document_tables(model, settings.keep))
    elif settings.trends:
        # Only this table needs the report's code.
        from anchorflow.report.trends import trend_table

        yield trend_table(model, settings.level)
    elif settings.tree:
        yield model.topic_table()
    elif suffix == ".xlsx":
        nodes = model.topic_table()
        yield as_sheet("topics", nodes if settings.level is None else nodes.filter(pc.field("level") == settings.level))
        # With names on one sheet alone, the workbook can go back to `name --from`.
        for table in _word_tables(model, settings.level, _WORKBOOK_WORDS):
            yield as_sheet("words", table.drop_columns(["name", "share"]))
    else:
        yield from _word_tables(model, settings.level, len(model.words))


def _checked_suffix(settings: ExportSettings) -> str:
    suffix, out = PurePosixPath(settings.out).suffix.lower(), redact(settings.out)
    allowed = [*WRITERS] if settings.documents or settings.tree or settings.trends else [*WRITERS, ".npz"]
    if suffix not in allowed:
        raise InputError(f"Cannot tell the format of {out}. End its name with one of {', '.join(allowed)}.")
    return suffix


def _arrays(model: Model, level: int | None) -> bytes:
    ids, (table, shares) = model.tree.ids(level), model.level(level)
    arrays = {
        "components": table if isinstance(table, np.ndarray) else table.toarray(),
        "vocabulary": np.array(model.words, np.str_),
        "topic_ids": np.array(ids, np.int32),
        "names": np.array([model.names.get(node, "") for node in ids], np.str_),
        "shares": shares,
        "paths": np.array([model.tree.path(node) for node in ids], np.int32),
    }
    archive = io.BytesIO()
    np.savez(archive, allow_pickle=False, **arrays, **(model.fitted.exported() if model.tree.is_topic(ids[0]) else {}))
    return archive.getvalue()


def _word_tables(model: Model, level: int | None, most: int) -> Iterator[pa.Table]:
    """A row for each topic and word, likeliest first. A sparse model has none for words that a topic does not use."""
    words, (table, shares) = pa.array(model.words, pa.string()), model.level(level)
    for row, (node, share) in enumerate(zip(model.tree.ids(level), shares, strict=True)):
        own = table[[row]]
        (columns,), (chances,) = top_words(own, min(most, own.size))
        yield pa.table(
            {
                "topic": np.full(len(columns), node, np.int32),
                "name": pa.repeat(pa.scalar(model.names.get(node), pa.string()), len(columns)),
                "share": np.full(len(columns), share, np.float32),
                "rank": np.arange(1, len(columns) + 1, dtype=np.int32),
                "word": words.take(columns),
                "probability": chances,
            }
        )


def _places(model: Model) -> pa.Table:
    """For each topic, its name or label, the ids of its groups, and the name or label of each of those."""
    ids = model.record.topic_ids
    paths = [model.tree.path(topic_id) for topic_id in ids]
    columns = {"topic_name": [*map(model.title, ids)], "topic_path": pa.array(paths, pa.list_(pa.int32()))}
    for level, groups in enumerate(zip(*paths, strict=True), 1):
        columns[f"topic_group_{level}"] = [*map(model.title, groups)]
    return pa.table(columns)


def _with_places(rows: pa.Table, places: pa.Table, model: Model) -> pa.Table:
    own = places.take(pc.index_in(rows["topic"], pa.array(model.topic_ids)))
    kept = [f"input_{name}" if name.lower() in own.column_names else name for name in rows.column_names]
    return pa.Table.from_arrays([*rows.columns, *own.columns], [*kept, *own.column_names])


def _document_tables(model: Model, keep: tuple[str, ...]) -> Iterator[pa.Table]:
    parts, reading = model.run.parts(model.record.folder), model.reading
    pieces = readable_again(model.run, model.record) if keep else pieces_of(model.run, parts)
    schema = kept_schema(kept_types(piece, reading, keep) for piece in pieces if keep)
    for part, piece in zip(parts, pieces, strict=True):
        rows = read_rows(model.run, part)
        rows = in_schema(rows, pa.schema([(each.name, portable(each.type)) for each in rows.schema]))
        yield with_columns(rows, kept_columns(piece, reading, schema)) if len(schema) else rows
