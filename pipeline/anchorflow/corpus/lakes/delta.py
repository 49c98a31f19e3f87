"""A Delta table as a corpus, through deltalake."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import unquote

import fsspec.config
import numpy as np
import pyarrow as pa

from anchorflow.corpus.lakes.data_files import FIELD_ID, STORED_NAMES, UNREADABLE, with_marks
from anchorflow.corpus.lakes.snapshots import LiveFile, Snapshot, require
from anchorflow.corpus.shards import pack_rows
from anchorflow.errors import InputError, RunError
from anchorflow.runtime import storage
from anchorflow.runtime.secrets import redact

HONOURED_FEATURES = {
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "typeWidening",
    "typeWidening-preview",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    # These three concern only columns of the variant type, which are refused when a job names one.
    "variantShredding",
    "variantType",
    "variantType-preview",
}
# What fsspec's packages and deltalake call the same setting.
_STORE_SETTINGS = {
    "s3": {
        "key": "aws_access_key_id",
        "secret": "aws_secret_access_key",
        "token": "aws_session_token",
        "endpoint_url": "aws_endpoint_url",
        "region_name": "aws_region",
        "anon": "aws_skip_signature",
    },
    "abfs": {
        "account_name": "azure_storage_account_name",
        "account_key": "azure_storage_account_key",
        "sas_token": "azure_storage_sas_key",
        "client_id": "azure_client_id",
        "client_secret": "azure_client_secret",
        "tenant_id": "azure_tenant_id",
    },
}
_SAME_STORE = {"s3a": "s3", "az": "abfs", "abfss": "abfs"}


def store_options(url: str) -> dict[str, str]:
    """deltalake reads the environment itself. It is also told fsspec's settings, so that both reach one store."""
    scheme = url.partition("://")[0]
    store = _SAME_STORE.get(scheme, scheme)
    given = fsspec.config.conf.get(store, {}) | fsspec.config.conf.get(scheme, {})
    given = given.get("client_kwargs", {}) | given
    options = {ours: str(given[theirs]) for theirs, ours in _STORE_SETTINGS.get(store, {}).items() if given.get(theirs)}
    if store == "s3":
        endpoints = [options.get("aws_endpoint_url"), *map(os.environ.get, ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"))]
        if endpoint := next(filter(None, endpoints), None):
            options |= {"aws_endpoint_url": endpoint, "allow_http": str(endpoint.startswith("http://")).lower()}
    return options


@contextmanager
def delta_errors(url: str) -> Iterator[None]:
    require("deltalake", "delta", url)
    from deltalake.exceptions import CommitFailedError, DeltaError

    try:
        yield
    except CommitFailedError as error:
        cause = f"Another writer committed to {url} first, or the commit failed ({_one_line(error)})."
        raise RunError(redact(f"{cause} The table is whole. Run the job again.")) from None
    except OSError as error:
        if type(error) is not OSError or error.errno:
            raise
        fix = "Check the store's credentials, and run the job again."
        raise RunError(redact(f"Cannot reach the Delta table {url} ({_one_line(error)}). {fix}")) from None
    except DeltaError as error:
        fix = "Repair its log, or drop the table feature that is named."
        raise InputError(redact(f"Cannot use the Delta table {url} ({_one_line(error)}). {fix}")) from None


def _one_line(error: Exception) -> str:
    """A Rust backtrace may follow the message."""
    return " ".join(re.split(r"\n\s*0: ", str(error))[0].split())[:400]


def load_delta(url: str) -> Any:
    from deltalake import DeltaTable

    return DeltaTable(url, storage_options=store_options(url))


def added_files(table: Any) -> pa.Table:
    # `pa.table` would import pandas, which takes longer than reading the log.
    return pa.RecordBatchReader.from_stream(table.get_add_actions()).read_all()


def file_url(root: str, logged: str) -> str:
    """The log holds URIs: relative ones, or absolute ones in a shallow clone."""
    path = unquote(logged)
    return storage.absolute(path) if "://" in logged or logged.startswith(("/", "file:")) else f"{root}/{path}"


class DeltaSnapshot(Snapshot):
    def __init__(self, url: str) -> None:
        self.root, self.label = storage.absolute(url), redact(url)
        with delta_errors(url):
            self._table = load_delta(self.root)
            if unknown := sorted(set(self._table.protocol().reader_features or ()) - HONOURED_FEATURES):
                raise InputError(
                    f"The Delta table {self.label} uses the table feature {', '.join(unknown)}, which cannot be "
                    "honoured. Drop the feature, or copy the table to one without it."
                )
            self.snapshot = str(self._table.version())
            self.columns = _columns(self._table)

    def files(self, condition: str | None) -> list[LiveFile]:
        with delta_errors(self.label):
            added = added_files(self._table)
            urls = [file_url(self.root, path) for path in added["path"].to_pylist()]
            if condition and urls:
                # The library spells a path in several ways, but a file's own name is enough to rule it out.
                possible = {_file_name(uri) for uri in self._table.file_uris(file_pruning_predicate=condition)}
                is_possible = [_file_name(url) in possible for url in urls]
                added, urls = added.filter(is_possible), np.compress(is_possible, np.array(urls, object)).tolist()
            if not urls:
                return []
            values = {
                name: added["partition"].combine_chunks().field(name).cast(pa.string()).to_pylist()
                for name in self._table.metadata().partition_columns
            }
            deleted = self._deleted(added, urls)
        return [
            LiveFile(url, size, tuple((name, values[name][row]) for name in values), deleted.get(url, b""))
            for row, (url, size) in enumerate(zip(urls, added["size_bytes"].to_pylist(), strict=True))
        ]

    def _deleted(self, added: pa.Table, urls: list[str]) -> dict[str, bytes]:
        if "deletion_vector" not in added.column_names or added["deletion_vector"].null_count == len(added):
            return {}
        deleted = {}
        for batch in pa.RecordBatchReader.from_stream(self._table.deletion_vectors()):
            for uri, kept in zip(batch["filepath"].to_pylist(), batch["selection_vector"], strict=True):
                bits = np.unpackbits(np.frombuffer(kept.values.buffers()[1], np.uint8), bitorder="little")
                is_kept = bits[kept.values.offset :][: len(kept)]
                deleted[_place(file_url(self.root, uri))] = pack_rows(np.flatnonzero(is_kept == 0))
        has_vector = added["deletion_vector"].is_valid().to_pylist()
        # A vector that matched no file is a KeyError here, never rows that come back.
        return {url: deleted[_place(url)] for url, has in zip(urls, has_vector, strict=True) if has}


def _file_name(url: str) -> str:
    return unquote(unquote(url.rpartition("/")[2]))


def _place(url: str) -> str:
    """deltalake follows symbolic links in a local table's path."""
    path = storage.local_path(url)
    return os.path.realpath(path) if path else url.partition("://")[2]


def _columns(table: Any) -> pa.Schema:
    mode = table.metadata().configuration.get("delta.columnMapping.mode", "none")
    logged = json.loads(table.schema().to_json())["fields"]
    variants = {field["name"] for field in logged if '"variant"' in json.dumps(_types_in(field["type"]))}

    def marks(field: pa.Field) -> dict[bytes, str]:
        given = (field.metadata or {}) if mode != "none" else {}
        found = {
            STORED_NAMES: json.dumps([given.get(b"delta.columnMapping.physicalName", field.name.encode()).decode()])
        }
        number = given.get(b"delta.columnMapping.id")
        return found | {FIELD_ID: number.decode()} if mode == "id" and number else found

    fields = [with_marks(field, marks) for field in pa.schema(table.schema().to_arrow())]
    return pa.schema(
        field.with_metadata(field.metadata | {UNREADABLE: "variant"}) if field.name in variants else field
        for field in fields
    )


def _types_in(kind: Any) -> Any:
    """A type of the log's schema, without the names and comments of its fields."""
    if isinstance(kind, str):
        return kind
    inner = [field["type"] for field in kind.get("fields", [])]
    return [_types_in(each) for each in [*inner, *filter(None, map(kind.get, ("elementType", "keyType", "valueType")))]]
