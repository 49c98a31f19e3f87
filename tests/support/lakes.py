"""Delta and Iceberg tables behind one set of calls, with the commits that only Spark would make written by hand."""

import json
import struct
import uuid
import zlib
from pathlib import Path
from unittest import mock

import deltalake
import pyarrow as pa
import pyarrow.parquet as pq
import pyiceberg.catalog
from pyiceberg.expressions import In
from pyiceberg.io.pyarrow import _dataframe_to_data_files
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat, ManifestContent, ManifestWriterV2
from pyiceberg.table.snapshots import Operation
from pyiceberg.table.update import snapshot as producers
from pyiceberg.utils.config import Config
from pyroaring import BitMap64

from tests.support.runs import PLANTED


def planted_rows(day: int, count: int = 100, first: int = 0) -> pa.Table:
    rows = pa.concat_tables(PLANTED.tables(count, 40, seed=day + first, first_id=1000 * day + first))
    columns = {"id": rows["id"].cast(pa.int64()), "text": rows["text"].cast(pa.string())}
    return pa.table(columns | {"day": pa.array([day] * count, pa.int64())})


def deletion_vector(positions) -> bytes:
    """Both formats frame the bitmap alike."""
    body = struct.pack("<I", 1681511377) + BitMap64(positions).serialize()
    return struct.pack(">I", len(body)) + body + struct.pack(">I", zlib.crc32(body))


class Delta:
    format = "delta"

    def __init__(self, folder, name: str) -> None:
        self.url = f"{folder}/{name}"

    @property
    def table(self):
        return deltalake.DeltaTable(self.url)

    def append(self, rows, partition=None, **options):
        deltalake.write_deltalake(self.url, rows, mode="append", partition_by=partition, schema_mode="merge", **options)

    def delete(self, ids):
        self.table.delete(f"id in ({', '.join(map(str, ids))})")

    def merge(self, rows):
        merging = self.table.merge(rows, "s.id = t.id", source_alias="s", target_alias="t")
        merging.when_matched_update_all().when_not_matched_insert_all().execute()

    def compact(self):
        self.table.optimize.compact()

    def read(self) -> pa.Table:
        return pa.table(self.table.scan()).cast(pa.schema(self.table.schema().to_arrow()))

    def files(self) -> set[str]:
        return set(self.table.file_uris())

    def n_commits(self) -> int:
        return self.table.version() + 1

    def commit(self, *actions) -> None:
        entry = Path(self.url, "_delta_log", f"{self.table.version() + 1:020d}.json")
        entry.write_text("".join(json.dumps(action) + "\n" for action in actions))

    def logged(self, kind: str) -> list[dict]:
        lines = [
            line for log in sorted(Path(self.url).glob("_delta_log/*.json")) for line in log.read_text().splitlines()
        ]
        return [action[kind] for action in map(json.loads, lines) if kind in action]

    def need_features(self, *names: str) -> None:
        names = sorted({*names, *(self.table.protocol().reader_features or ())})
        versions = {"minReaderVersion": 3, "minWriterVersion": 7}
        self.commit({"protocol": versions | {"readerFeatures": names, "writerFeatures": names}})

    def mark_deleted(self, file: str, positions) -> None:
        """A deletion vector, which leaves the file as it is."""
        self.need_features("deletionVectors")
        added = [each for each in self.logged("add") if each["path"].endswith(Path(file).name)][-1]
        path, vector = Path(self.url, f"deletion_vector_{uuid.uuid4()}.bin"), deletion_vector(positions)
        path.write_bytes(b"\x01" + vector)
        described = {"storageType": "p", "pathOrInlineDv": path.as_uri(), "offset": 1, "sizeInBytes": len(vector) - 8}
        removed = {name: added[name] for name in ("path", "deletionVector") if added.get(name)}
        self.commit(
            {"remove": removed | {"dataChange": True, "deletionTimestamp": 1}},
            {"add": added | {"deletionVector": described | {"cardinality": len(positions)}}},
        )


def iceberg_settings(folder, warehouse: str | None = None) -> dict[str, str]:
    return {
        "PYICEBERG_CATALOG__LOCAL__URI": f"sqlite:///{folder}/catalog.db",
        "PYICEBERG_CATALOG__LOCAL__WAREHOUSE": warehouse or f"file://{folder}/warehouse",
    }


def use_catalog(monkeypatch, settings: dict[str, str]) -> None:
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    # pyiceberg reads its settings once, when it is imported.
    monkeypatch.setattr(pyiceberg.catalog, "_ENV_CONFIG", Config())


class _DeleteManifest(ManifestWriterV2):
    def content(self):
        return ManifestContent.DELETES

    @property
    def _meta(self):
        return super()._meta | {"content": "deletes"}


class Iceberg:
    format = "iceberg"

    def __init__(self, folder, name: str) -> None:
        self.url, self.name = f"iceberg://local/lake.{name}", f"lake.{name}"
        self.catalog = pyiceberg.catalog.load_catalog("local")

    @property
    def table(self):
        return self.catalog.load_table(self.name)

    def append(self, rows, partition=None):
        if not self.catalog.table_exists(self.name):
            self.catalog.create_namespace_if_not_exists("lake")
            with self.catalog.create_table(self.name, rows.schema).update_spec() as spec:
                for name in partition or ():
                    spec.add_identity(name)
        if set(rows.column_names) - set(self.table.schema().column_names):
            self.table.update_schema().union_by_name(rows.schema).commit()
        self.table.append(rows)

    def delete(self, ids):
        self.table.delete(In("id", ids))

    def merge(self, rows):
        self.table.upsert(rows, ["id"])

    def compact(self):
        """pyiceberg cannot compact, so this makes the commit that Spark's rewrite_data_files would."""
        table = self.table
        with (
            table.transaction() as change,
            mock.patch.object(producers, "update_snapshot_summaries", _as_it_is),
            producers._OverwriteFiles(Operation.REPLACE, change, table.io) as snapshot,
        ):
            for task in table.scan().plan_files():
                snapshot.delete_data_file(task.file)
            for file in _dataframe_to_data_files(table.metadata, self.read(), table.io):
                snapshot.append_data_file(file)

    def read(self) -> pa.Table:
        return self.table.scan().to_arrow()

    def files(self) -> set[str]:
        return {task.file.file_path.removeprefix("file://") for task in self.table.scan().plan_files()}

    def n_commits(self) -> int:
        return len(self.table.snapshots())

    def mark_deleted(self, file: str, positions, kind: str = "positions") -> None:
        table = self.table
        data = next(task.file for task in table.scan().plan_files() if task.file.file_path.endswith(file))
        path = Path(file).with_name(f"{uuid.uuid4()}-deletes")
        if kind == "vector":
            vector = deletion_vector(positions)
            blob = {"type": "deletion-vector-v1", "fields": [], "snapshot-id": -1, "sequence-number": -1, "offset": 4}
            blob |= {"length": len(vector), "properties": {"referenced-data-file": data.file_path}}
            footer = json.dumps({"blobs": [blob]}).encode()
            path.write_bytes(b"PFA1" + vector + b"PFA1" + footer + struct.pack("<II", len(footer), 0) + b"PFA1")
        else:
            columns = [("file_path", pa.string(), b"2147483546"), ("pos", pa.int64(), b"2147483545")]
            schema = pa.schema(pa.field(name, kind, False, {"PARQUET:field_id": id}) for name, kind, id in columns)
            pq.write_table(pa.table([[data.file_path] * len(positions), list(positions)], schema=schema), path)
        deletes = DataFile.from_args(
            content=DataFileContent.EQUALITY_DELETES if kind == "equality" else DataFileContent.POSITION_DELETES,
            file_path=f"file://{path}",
            file_format=FileFormat.PUFFIN if kind == "vector" else FileFormat.PARQUET,
            partition=data.partition,
            record_count=len(positions),
            file_size_in_bytes=path.stat().st_size,
        )
        with mock.patch.object(producers, "write_manifest", _delete_manifest), table.transaction() as change:
            change.update_snapshot().fast_append().append_data_file(deletes).commit()


def _as_it_is(summary, previous_summary):
    return summary


def _delete_manifest(format_version, **settings):
    return _DeleteManifest(**settings)


def ids_in(rows: pa.Table) -> list[int]:
    return sorted(rows["id"].to_pylist())
