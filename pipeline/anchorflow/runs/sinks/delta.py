"""Commits to a Delta table, through deltalake."""

import datetime
import json
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from anchorflow.corpus.lakes.delta import added_files, delta_errors, file_url, load_delta, store_options
from anchorflow.corpus.lakes.snapshots import is_delta
from anchorflow.corpus.reading.listing import is_hidden
from anchorflow.errors import InputError, RunError
from anchorflow.runs.sinks.parts import Finished
from anchorflow.runs.sinks.table import OUR_FILE, Live, TableSink
from anchorflow.runtime import storage
from anchorflow.runtime.secrets import redact

APPLICATION = "anchorflow"
# Opening a table reads every commit since its last checkpoint.
_PROPERTIES = {"delta.checkpointInterval": "5"}
_LEAVE_ROWS_ALONE = {"OPTIMIZE", "VACUUM START", "VACUUM END", "SET TBLPROPERTIES", "ADD FEATURE", "UPGRADE PROTOCOL"}
_LONGEST_BOUND = 64


def open_delta(url: str) -> TableSink:
    return TableSink(url, DeltaTable)


class DeltaTable:
    data_folder = ""

    def __init__(self, url: str) -> None:
        self.root = url
        self._table: Any = None
        self.number: int | None = None
        with delta_errors(url):
            from deltalake.exceptions import TableNotFoundError

            # The log is empty if a job was killed while it made the first entry.
            with suppress(TableNotFoundError):
                self._table = load_delta(url) if is_delta(url) else None
            self.exists = self._table is not None
            if self.exists:
                self.number = self._table.transaction_version(APPLICATION)

    def latest(self) -> "DeltaTable":
        following = storage.join(
            self.root, "_delta_log", f"{self._table.version() + 1 if self.exists else 0:020d}.json"
        )
        return DeltaTable(self.root) if storage.exists(following) else self

    def check_empty_place(self) -> None:
        if path := storage.first_file(self.root, lambda name: is_hidden(name) or bool(OUR_FILE.fullmatch(name))):
            raise InputError(f"{redact(self.root)} holds {path}, and is no Delta table. Choose another --out.")

    def live_files(self) -> dict[str, Live]:
        if not self.exists:
            return {}
        with delta_errors(self.root):
            added = added_files(self._table)
        wanted = [
            name for name in ("path", "size_bytes", "num_records", "deletion_vector") if name in added.schema.names
        ]
        return {
            file_url(self.root, file["path"]).removeprefix(f"{self.root}/"): Live(
                file["size_bytes"], file.get("num_records") or 0, bool(file.get("deletion_vector"))
            )
            for file in added.select(wanted).to_pylist()
        }

    def has_columns(self, schema: pa.Schema) -> bool:
        stored = _types(self._table.schema())
        return all(stored.get(name) == kind for name, kind in _types(_delta_schema(schema)).items())

    def only_compacted(self) -> bool:
        with delta_errors(self.root):
            changes = (commit for commit in self._table.history() if commit.get("operation") not in _LEAVE_ROWS_ALONE)
            return next((commit.get(APPLICATION) for commit in changes), None) == str(self.number)

    def begin(self, schema: pa.Schema, anew: bool) -> pa.Schema:
        if self.exists:
            described = self._table.metadata()
            if described.partition_columns or described.configuration.get("delta.columnMapping.mode", "none") != "none":
                cause = (
                    f"{redact(self.root)} has been given partitions or column mapping, which transform cannot write."
                )
                raise InputError(f"{cause} Drop the table, or choose another --out.")
        self._schema, self._anew = schema, anew
        return schema

    def commit(self, added: Mapping[str, Finished], removed: Sequence[str], number: int) -> None:
        from deltalake import CommitProperties, TableFeatures, Transaction
        from deltalake.exceptions import DeltaError
        from deltalake.transaction import AddAction, RemoveAction, create_table_with_add_actions

        now, schema = time.time_ns() // 10**6, _delta_schema(self._schema)
        actions: list[Any] = [
            AddAction(path, done.file.size, {}, now, True, _statistics(done.footer)) for path, done in added.items()
        ]
        once = CommitProperties({APPLICATION: str(number)}, 0, [Transaction(APPLICATION, number)])
        with delta_errors(self.root):
            if not self.exists:
                options: dict[str, Any] = {"configuration": _PROPERTIES, "storage_options": store_options(self.root)}
                try:
                    create_table_with_add_actions(self.root, schema, actions, commit_properties=once, **options)
                except DeltaError as error:
                    if "already exists" not in str(error):
                        raise
                    raise RunError(f"Another writer made {redact(self.root)} first. Run the job again.") from None
                return
            # deltalake would commit such a column without the feature, and then refuse to open the table.
            features = self._table.protocol().reader_features or ()
            if '"timestamp_ntz"' in schema.to_json() and "timestampNtz" not in features:
                only_once = CommitProperties(max_commit_retries=0)
                self._table.alter.add_feature(TableFeatures.TimestampWithoutTimezone, True, commit_properties=only_once)
            if not self._anew:
                actions += [RemoveAction(path, True, now) for path in removed]
            mode = "overwrite" if self._anew else "append"
            self._table.create_write_transaction(actions, mode, schema, commit_properties=once)


def _delta_schema(schema: pa.Schema) -> Any:
    from deltalake import Schema

    return Schema.from_arrow(schema)


def _types(schema: Any) -> dict[str, Any]:
    return {field["name"]: field["type"] for field in json.loads(schema.to_json())["fields"]}


def _statistics(footer: pq.FileMetaData) -> str:
    """Readers skip files by these, as they would skip partitions. Only bounds that JSON holds exactly are given."""
    lows, highs, nulls = {}, {}, {}
    names = set(footer.schema.to_arrow_schema().names)
    for leaf in range(footer.num_columns):
        groups = [footer.row_group(group).column(leaf).statistics for group in range(footer.num_row_groups)]
        if (name := footer.schema.column(leaf).path) not in names or not all(groups):
            continue
        nulls[name] = sum(group.null_count for group in groups)
        filled = [group for group in groups if group.num_values]
        is_exact = groups[0].logical_type.type in ("NONE", "INT", "STRING", "DATE")
        if filled and is_exact and all(group.has_min_max for group in filled):
            try:
                low, high = min(group.min for group in filled), max(group.max for group in filled)
            except (OverflowError, ValueError):
                continue  # A date beyond Python's calendar, or text that is not UTF-8.
            if type(low) in (int, str, datetime.date) and len(f"{low}{high}") <= 2 * _LONGEST_BOUND:
                lows[name], highs[name] = low, high
    found = {"numRecords": footer.num_rows, "minValues": lows, "maxValues": highs, "nullCount": nulls}
    return json.dumps(found, default=str)
