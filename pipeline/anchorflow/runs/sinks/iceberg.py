"""Commits to an Iceberg table, through pyiceberg."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import pyarrow as pa

from anchorflow.corpus.lakes.iceberg import iceberg_errors, open_catalog, reach_files_of
from anchorflow.errors import InputError
from anchorflow.runs.kept import portable
from anchorflow.runs.sinks.parts import Finished
from anchorflow.runs.sinks.table import Live, TableSink
from anchorflow.runtime import storage
from anchorflow.runtime.secrets import redact

NUMBER = "anchorflow.commit"
_PROPERTIES = {
    # Planning a scan reads every manifest, and each append adds one.
    "commit.manifest-merge.enabled": "true",
    "commit.manifest.min-count-to-merge": "10",
}


def open_iceberg(url: str) -> TableSink:
    return TableSink(url, IcebergTable)


class IcebergTable:
    data_folder = "data/"

    def __init__(self, url: str) -> None:
        self._url = url
        self._files: dict[str, Any] = {}
        with iceberg_errors(url):
            from pyiceberg.exceptions import NoSuchNamespaceError, NoSuchTableError

            self._catalog, self._name = open_catalog(url)
            try:
                self._table = self._catalog.load_table(self._name)
                reach_files_of(self._table.location(), self._table.io.properties)
            except (NoSuchTableError, NoSuchNamespaceError):
                self._table = None
        self.exists = self._table is not None
        self.number = int(self._table.properties[NUMBER]) if self.exists and NUMBER in self._table.properties else None

    @property
    def root(self) -> str:
        return storage.absolute(self._location)

    @cached_property
    def _location(self) -> str:
        if self.exists:
            return str(self._table.location())
        with iceberg_errors(self._url):
            self._catalog.create_namespace_if_not_exists(self._name.rpartition(".")[0])
            # A transaction that is never committed tells where the catalog would put the table.
            staged = self._catalog.create_table_transaction(self._name, pa.schema({"id": pa.string()}))
            reach_files_of(staged.table_metadata.location, self._catalog.properties)
            return str(staged.table_metadata.location).rstrip("/")

    def latest(self) -> "IcebergTable":
        # A table that is still to be made keeps its place, since a catalog may pick a new one each time.
        table = IcebergTable(self._url)
        return table if table.exists or self.exists else self

    def check_empty_place(self) -> None:
        """A table holds only what its manifests list, so files that a dropped one left behind do no harm."""

    def live_files(self) -> dict[str, Live]:
        with iceberg_errors(self._url):
            tasks = list(self._table.scan().plan_files()) if self.exists else []
        by_path = {storage.absolute(task.file.file_path).removeprefix(f"{self.root}/"): task for task in tasks}
        self._files = {path: task.file for path, task in by_path.items()}
        return {
            path: Live(task.file.file_size_in_bytes, task.file.record_count, bool(task.delete_files))
            for path, task in by_path.items()
        }

    def has_columns(self, schema: pa.Schema) -> bool:
        return not _unlike(schema, self._table.schema())

    def only_compacted(self) -> bool:
        from pyiceberg.table.snapshots import ancestors_of

        history = (each.summary for each in ancestors_of(self._table.current_snapshot(), self._table.metadata))
        last = next((summary for summary in history if not summary or summary.operation.value != "replace"), None)
        return last is not None and last[NUMBER] == str(self.number)

    def begin(self, schema: pa.Schema, anew: bool) -> pa.Schema:
        from pyiceberg.io.pyarrow import schema_to_pyarrow

        with iceberg_errors(self._url):
            if not self.exists:
                place = {"location": self._location, "properties": _PROPERTIES}
                self._change = self._catalog.create_table_transaction(self._name, schema, **place)
            elif not self._table.spec().is_unpartitioned():
                cause = f"{redact(self._url)} has been given partitions, which transform cannot write."
                raise InputError(f"{cause} Drop the table, or choose another --out.")
            else:
                # pyiceberg would repeat an append on top of a racing job's. This setting is not saved in the table.
                once = self._table.properties | {"commit.retry.num-retries": "0"}
                self._table.metadata = self._table.metadata.model_copy(update={"properties": once})
                self._change = self._table.transaction()
                if anew:
                    self._change_columns(schema)
            stored = schema_to_pyarrow(self._change.table_metadata.schema())
        # The files carry the table's field ids.
        return pa.schema(stored.field(name) for name in schema.names)

    def _change_columns(self, schema: pa.Schema) -> None:
        current = self._table.schema()
        if not (unlike := _unlike(schema, current)) and [field.name for field in current.fields] == schema.names:
            return
        with self._change.update_schema() as update:
            for field in current.fields:
                if field.name in unlike or field.name not in schema.names:
                    update.delete_column((field.name,))
        with self._change.update_schema() as update:
            update.union_by_name(pa.schema(map(schema.field, unlike)))
        with self._change.update_schema() as update:
            for name in reversed(schema.names):
                update.move_first((name,))

    def commit(self, added: Mapping[str, Finished], removed: Sequence[str], number: int) -> None:
        with iceberg_errors(self._url):
            update = self._change.update_snapshot({NUMBER: str(number)})
            with update.overwrite() if removed else update.merge_append() as snapshot:
                for path in removed:
                    snapshot.delete_data_file(self._files[path])
                for file in self._data_files(added):
                    snapshot.append_data_file(file)
            self._change.set_properties({NUMBER: str(number)})
            self._change.commit_transaction()

    def _data_files(self, added: Mapping[str, Finished]) -> list[Any]:
        """As `add_files` describes them, from the footers that the workers sent back."""
        from pyiceberg.io import pyarrow as io
        from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
        from pyiceberg.typedef import Record

        table = self._change.table_metadata
        plan = io.compute_statistics_plan(table.schema(), table.properties)
        leaves = io.parquet_path_to_id_mapping(table.schema())
        return [
            DataFile.from_args(
                content=DataFileContent.DATA,
                file_path=f"{self._location}/{path}",
                file_format=FileFormat.PARQUET,
                partition=Record(),
                file_size_in_bytes=done.file.size,
                spec_id=table.default_spec_id,
                **io.data_file_statistics_from_parquet_metadata(done.footer, plan, leaves).to_serialized_dict(),
            )
            for path, done in added.items()
        ]


def _unlike(schema: pa.Schema, stored: Any) -> list[str]:
    """The columns that the table lacks, or has in another type."""
    types = {field.name: portable(field.type, in_table=True) for field in stored.as_arrow()}
    return [field.name for field in schema if types.get(field.name) != portable(field.type, in_table=True)]
