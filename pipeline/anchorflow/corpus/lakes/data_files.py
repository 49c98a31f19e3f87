"""A table's data file, read as if it had the table's columns of today.

A file keeps the names and types that it was written with. So each shard carries the table's Arrow schema, and the
metadata of each field in it says how to find that field in a file.
"""

import json
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from anchorflow.arrays import Integers
from anchorflow.corpus.buffers import constant
from anchorflow.corpus.columns import ColumnPath, folded
from anchorflow.corpus.shards import Shard, fingerprint_of
from anchorflow.errors import InputError

FIELD_ID = b"PARQUET:field_id"
STORED_NAMES = b"names"
"""A JSON list of the names that the field has in files without field ids."""
DEFAULT = b"default"
"""The value, as text, in files that are older than the field."""
UNREADABLE = b"unreadable"
"""The name of a type that Arrow cannot stand for."""


def encode_columns(schema: pa.Schema) -> bytes:
    return zlib.compress(schema.serialize())


@lru_cache(maxsize=8)
def decode_columns(encoded: bytes) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(zlib.decompress(encoded)))


def fields_behind(schema: pa.Schema, paths: Iterable[str]) -> list[pa.Field]:
    """The columns that these names, or paths into nested columns, may refer to."""
    starts = {folded(path[: end.start()]) for path in paths for end in re.finditer(r"[.\[]|$", path)}
    return [field for field in schema if folded(field.name) in starts]


def identity_of(fields: Iterable[pa.Field]) -> str:
    """Changes when a column's type does, or when its name comes to mean another column."""

    def described(field: pa.Field) -> tuple[Any, ...]:
        marks = field.metadata or {}
        children = [described(field.type.field(child)) for child in range(field.type.num_fields)]
        return field.name, str(field.type), marks.get(FIELD_ID) or marks.get(STORED_NAMES), children

    return fingerprint_of(*sorted(map(described, fields)))


def with_marks(field: pa.Field, marks: Callable[[pa.Field], dict[bytes, str]]) -> pa.Field:
    """The field and all within it, with this metadata in place of their own. Any may be null in an older file."""
    kind = field.type
    if pa.types.is_struct(kind):
        kind = pa.struct([with_marks(child, marks) for child in kind])
    elif pa.types.is_map(kind):
        kind = pa.map_(with_marks(kind.key_field, marks).type, with_marks(kind.item_field, marks).type)
    elif kind.num_fields:
        kind = pa.list_(with_marks(kind.value_field, marks).type)
    elif isinstance(kind, pa.BaseExtensionType):
        kind = kind.storage_type
    return pa.field(field.name, kind, metadata=marks(field))


def without_deleted(batches: Iterable[pa.RecordBatch], deleted: Integers) -> Iterator[pa.RecordBatch]:
    """A file's batches with nulls for its deleted rows, so that a copy keeps the positions and none of their text."""
    start = 0
    for batch in batches:
        rows, gone = np.arange(len(batch)), deleted[slice(*np.searchsorted(deleted, [start, start + len(batch)]))]
        nullable = pa.schema(with_marks(field, lambda each: each.metadata or {}) for field in batch.schema)
        yield batch.cast(nullable).take(pa.array(rows, mask=np.isin(start + rows, gone)))
        start += len(batch)


class DataFile(pq.ParquetFile):  # type: ignore[misc]
    def __init__(self, source: Any, shard: Shard, **options: Any) -> None:
        super().__init__(source, **options)
        self._columns = decode_columns(shard.columns)
        self._partition = dict(shard.partition_values or ())

    @property
    def schema_arrow(self) -> pa.Schema:
        return self._columns

    @cached_property
    def _stored(self) -> list[pa.Field]:
        return list(super().schema_arrow)

    def _stored_field(self, name: str) -> pa.Field | None:
        """The file's own column for a column of the table, if it has one."""
        place = None if name in self._partition else _find(self._columns.field(name), self._stored)
        return None if place is None else self._stored[place]

    def stored_names(self, names: Iterable[str]) -> list[str]:
        """The file's own names for the columns behind these."""
        found = (self._stored_field(field.name) for field in fields_behind(self._columns, names))
        return [field.name for field in found if field]

    def stored_paths(self, paths: Mapping[str, ColumnPath]) -> dict[str, ColumnPath]:
        """Those of these columns whose statistics in the file hold for the table's column, by their names there."""
        found = {name: self._stored_field(path[0]) for name, path in paths.items() if len(path) == 1}
        return {
            name: (field.name,)
            for name, field in found.items()
            if field and field.type == self._columns.field(paths[name][0]).type
        }

    def iter_batches(
        self, batch_size: int, row_groups: Sequence[int], columns: Sequence[str] | None = None, **options: Any
    ) -> Iterator[pa.RecordBatch]:
        fields = list(self._columns) if columns is None else fields_behind(self._columns, columns)
        stored = {field.name: found.name for field in fields if (found := self._stored_field(field.name))}
        for batch in super().iter_batches(batch_size, row_groups, list(stored.values()), **options):
            for field in fields:
                if columns is not None and (kind := _mark(field, UNREADABLE)):
                    raise InputError(f"Column {field.name!r} has the type {kind}, which cannot be read. Leave it out.")
            arrays = [
                _conformed(batch.column(stored[field.name]), field.type)
                if field.name in stored
                else constant(self._partition.get(field.name, _mark(field, DEFAULT)), field.type, len(batch))
                for field in fields
            ]
            yield pa.RecordBatch.from_arrays(arrays, [field.name for field in fields]) if fields else batch


def _mark(field: pa.Field, key: bytes) -> str | None:
    value = (field.metadata or {}).get(key)
    return None if value is None else str(value.decode())


def _find(field: pa.Field, stored: Sequence[pa.Field]) -> int | None:
    ids = [_mark(each, FIELD_ID) for each in stored]
    if (wanted := _mark(field, FIELD_ID)) and any(ids):
        return ids.index(wanted) if wanted in ids else None
    if (names := _mark(field, STORED_NAMES)) is None:
        raise InputError("The file has no field ids, and its table has no name mapping. Rewrite the file.")
    # Spark does not tell names apart by letter case.
    wanted_names = {name.lower() for name in json.loads(names)}
    return next((place for place, each in enumerate(stored) if each.name.lower() in wanted_names), None)


def _conformed(values: pa.Array, wanted: pa.DataType) -> pa.Array:
    """Nested fields are renamed, added and widened just as columns are."""
    if values.null_count == len(values):
        return pa.nulls(len(values), wanted)
    if not wanted.num_fields:
        # Both formats count in microseconds, so the nanoseconds of an imported file are dropped.
        return values.cast(wanted, safe=not (pa.types.is_timestamp(values.type) and values.type.unit == "ns"))
    mask = values.is_null() if values.null_count else None
    if pa.types.is_struct(wanted):
        places = [_find(field, list(values.type)) for field in wanted]
        children = [
            constant(_mark(field, DEFAULT), field.type, len(values))
            if place is None
            else _conformed(values.field(place), field.type)
            for field, place in zip(wanted, places, strict=True)
        ]
        return pa.StructArray.from_arrays(children, fields=list(wanted), mask=mask)
    if pa.types.is_map(wanted):
        keys, items = _conformed(values.keys, wanted.key_type), _conformed(values.items, wanted.item_type)
        return pa.MapArray.from_arrays(values.offsets, keys, items, wanted, mask=mask)
    lists = values.cast(pa.large_list(values.type.value_field))
    return pa.LargeListArray.from_arrays(lists.offsets, _conformed(lists.values, wanted.value_type), mask=mask).cast(
        wanted
    )
