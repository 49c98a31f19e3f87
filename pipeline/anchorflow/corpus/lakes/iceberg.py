"""An Iceberg table as a corpus, through pyiceberg and its own settings."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from anchorflow.arrays import Integers
from anchorflow.corpus.lakes.data_files import DEFAULT, FIELD_ID, STORED_NAMES, with_marks
from anchorflow.corpus.lakes.snapshots import ICEBERG_SCHEME, LiveFile, Snapshot, require
from anchorflow.corpus.shards import pack_rows
from anchorflow.errors import InputError, RunError
from anchorflow.runtime import storage
from anchorflow.runtime.secrets import redact

_NAME = re.compile(rf"{ICEBERG_SCHEME}(?P<catalog>[^/]+)/(?P<table>[^/.]+(\.[^/.]+)+)/?")
_STORE_SETTINGS = ("s3.", "client.", "gcs.", "adls.")
_DELETE_FILES_AT_ONCE = 16


@contextmanager
def iceberg_errors(url: str) -> Iterator[None]:
    require("pyiceberg", "iceberg", url)
    from pyiceberg import exceptions as known

    try:
        yield
    except (InputError, RunError, MemoryError):
        raise
    except (known.NoSuchTableError, known.NoSuchNamespaceError):
        raise InputError(f"There is no table {redact(url)}. Check its name, and the catalog's settings.") from None
    except (known.CommitFailedException, known.TableAlreadyExistsError, known.ValidationException) as error:
        cause = f"Another writer committed to {url} first ({_one_line(error)})."
        raise RunError(redact(f"{cause} The table is whole. Run the job again.")) from None
    except Exception as error:
        if "equality deletes" in str(error):
            raise _cannot_honour(url, "equality deletes", "Compact it with rewrite_data_files first.") from None
        # Each kind of catalog raises the errors of its own client library.
        is_input = isinstance(error, ValueError | ImportError | NotImplementedError | known.NotInstalledError)
        fix = "Check pyiceberg's settings and the table." if is_input else "Check the catalog, and run the job again."
        message = redact(f"Cannot use the Iceberg table {url} ({_one_line(error)}). {fix}")
        raise (InputError if is_input else RunError)(message) from None


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())[:400] or type(error).__name__


def _cannot_honour(url: str, feature: str, fix: str) -> InputError:
    return InputError(f"The Iceberg table {redact(url)} has {feature}, which cannot be honoured. {fix}")


def open_catalog(url: str) -> tuple[Any, str]:
    """The catalog, and the table's name in it."""
    from pyiceberg.catalog import load_catalog

    if not (name := _NAME.fullmatch(url)):
        raise InputError(f"{redact(url)} names no Iceberg table. Write it as iceberg://CATALOG/NAMESPACE.TABLE.")
    return load_catalog(name["catalog"]), name["table"]


def reach_files_of(location: str, properties: dict[str, str]) -> None:
    """If pyiceberg's settings or the catalog give the store's address or keys, this process uses them too."""
    if not storage.local_path(location) and any(name.startswith(_STORE_SETTINGS) for name in properties):
        from pyiceberg.io.fsspec import FsspecFileIO

        storage.use_store(location, FsspecFileIO(properties).get_fs(location.partition("://")[0]))


class IcebergSnapshot(Snapshot):
    def __init__(self, url: str) -> None:
        self.label = redact(url)
        with iceberg_errors(url):
            catalog, name = open_catalog(url)
            self._table = catalog.load_table(name)
            reach_files_of(self._table.location(), self._table.io.properties)
            self.root = storage.absolute(self._table.location())
            current = self._table.current_snapshot()
            self.snapshot = str(current.snapshot_id) if current else None
            self.columns = _columns(self._table)

    def files(self, condition: str | None) -> list[LiveFile]:
        with iceberg_errors(self.label):
            tasks = list(self._table.scan(**({"row_filter": condition} if condition else {})).plan_files())
            files = [task.file for task in tasks]
            for file in {*files, *(each for task in tasks for each in task.delete_files)}:
                if file.file_format.name not in ("PARQUET", "PUFFIN"):
                    raise _cannot_honour(self.label, f"{file.file_format.name} files", "Rewrite them as Parquet.")
                if file.key_metadata:
                    raise _cannot_honour(self.label, "encrypted files", "Copy it to a table without encryption.")
            deleted, partition_of = self._deleted(tasks), cache(self._partition)
            return [
                LiveFile(
                    storage.absolute(file.file_path),
                    file.file_size_in_bytes,
                    partition_of(file.spec_id, file.partition),
                    deleted.get(file.file_path, b""),
                )
                for file in files
            ]

    def _partition(self, spec: int, values: Any) -> tuple[tuple[str, str | None], ...]:
        """The columns that a file is partitioned by as they are, and not by their day or their hash."""
        columns = {int(field.metadata[FIELD_ID]): field for field in self.columns if _has_text_form(field.type)}
        return tuple(
            (column.name, _as_text(values[place], column.type))
            for place, field in enumerate(self._table.specs()[spec].fields)
            if str(field.transform) == "identity" and (column := columns.get(field.source_id))
        )

    def _deleted(self, tasks: list[Any]) -> dict[str, bytes]:
        applies_to = defaultdict(set)
        for task in tasks:
            for file in task.delete_files:
                applies_to[file].add(task.file.file_path)
        positions = defaultdict(list)
        with ThreadPoolExecutor(_DELETE_FILES_AT_ONCE) as pool:
            found = pool.map(partial(_deleted_rows, self._table.io), applies_to)
            for paths, rows in zip(applies_to.values(), found, strict=True):
                for path in paths & rows.keys():
                    positions[path].append(rows[path])
        return {path: pack_rows(np.concatenate(rows)) for path, rows in positions.items()}


def _deleted_rows(io: Any, file: Any) -> dict[str, Integers]:
    """The positions in a file of position deletes or of deletion vectors, by the path of their data file."""
    from pyiceberg.table.deletion_vector import deletion_vectors_from_puffin_file
    from pyiceberg.table.puffin import PuffinFile

    with io.new_input(file.file_path).open() as stream:
        data = stream.read()
    if file.file_format.name == "PUFFIN":
        vectors = deletion_vectors_from_puffin_file(PuffinFile(data))
        return {each.referenced_data_file: each.to_vector().to_numpy().astype(np.int64) for each in vectors}
    rows = pq.ParquetFile(pa.BufferReader(data)).read(["file_path", "pos"])
    grouped = rows.group_by("file_path").aggregate([("pos", "list")])
    paths = grouped["file_path"].to_pylist()
    return {path: each.values.to_numpy() for path, each in zip(paths, grouped["pos_list"], strict=True)}


def _as_text(value: Any, kind: pa.DataType) -> Any:
    return pa.array([value], kind).cast(pa.string())[0].as_py()


def _has_text_form(kind: pa.DataType) -> bool:
    return not (kind.num_fields or "binary" in str(kind) or pa.types.is_time(kind))


def _columns(table: Any) -> pa.Schema:
    from pyiceberg.io.pyarrow import schema_to_pyarrow

    schema, mapping = table.schema(), table.name_mapping()
    names, waiting = {}, list(mapping or ())
    while waiting:
        mapped = waiting.pop()
        names[mapped.field_id] = mapped.names
        waiting += mapped.fields

    def marks(field: pa.Field) -> dict[bytes, str]:
        number = int(field.metadata[FIELD_ID])
        found = {FIELD_ID: str(number)}
        if mapping is not None:
            found[STORED_NAMES] = json.dumps(names.get(number, []))
        if (default := schema.find_field(number).initial_default) is not None:
            found[DEFAULT] = _as_text(default, field.type)
        return found

    return pa.schema(with_marks(field, marks) for field in schema_to_pyarrow(schema))
