"""Input columns that are carried into an output, in one type each, which Spark, DuckDB and Arrow all read."""

from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from anchorflow.corpus.columns import common_type, plain_type
from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.reading.batches import read_piece
from anchorflow.corpus.reading.pieces import Piece
from anchorflow.errors import InputError

_NO_VALUES, _LONG_NUMBERS = b"no values", b"long numbers"
_MOST_EXACT_IN_A_FLOAT = 2**53
_MOST_DECIMAL_DIGITS = 38
_ANY_INTEGER = pa.decimal128(20, 0)
_CAST_ERRORS = (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError)


def kept_types(piece: Piece, reading: ReadOptions, keep: Sequence[str], optional: Sequence[str] = ()) -> pa.Schema:
    """A field for each type that a column has in the piece's shards, marked with what its values allow."""
    fields = {}
    for table in _by_shard(piece, reading, keep, optional):
        for name, values in zip(table.column_names, table.columns, strict=True):
            mark = _mark(values)
            fields[name, values.type, mark] = pa.field(name, values.type, metadata={mark: ""})
    return pa.schema(fields.values())


def kept_schema(found: Iterable[pa.Schema]) -> pa.Schema:
    """From the `kept_types` of all pieces, the one type of each column."""
    fields: dict[str, list[pa.Field]] = {}
    for schema in found:
        for field in schema:
            fields.setdefault(field.name, []).append(field)
    return pa.schema({name: portable(_one_type(name, each)) for name, each in fields.items()})


def kept_columns(piece: Piece, reading: ReadOptions, schema: pa.Schema, optional: Sequence[str] = ()) -> pa.Table:
    """These columns, for all of a piece's rows. The optional ones are partition columns, null outside partitions."""
    tables = _by_shard(piece, reading, schema.names, optional)
    try:
        return pa.concat_tables(in_schema(table, schema) for table in tables)
    except _CAST_ERRORS as error:
        cause = f"A kept column of {piece.origin} does not fit the type that it has in other shards ({error})."
        raise InputError(f"{cause} Give it one type, or leave it out of --keep.") from None


def in_schema(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """The columns are taken in order. Times lose what is finer than the schema's unit."""

    def converted(values: pa.ChunkedArray, wanted: pa.DataType) -> pa.Array | pa.ChunkedArray:
        if values.type == wanted and not wanted.num_fields:
            return values
        if values.null_count == len(values):
            return pa.nulls(len(values), wanted)
        return values.cast(options=pc.CastOptions(wanted, allow_time_truncate=True))

    columns = [converted(values, field.type) for values, field in zip(table.columns, schema, strict=True)]
    return pa.Table.from_arrays(columns, schema=schema)


def portable(kind: pa.DataType, in_table: bool = False) -> pa.DataType:
    """The nearest type that Spark reads from Parquet, or that both Delta and Iceberg have."""
    kind, types = plain_type(kind), pa.types
    if isinstance(kind, pa.BaseExtensionType):
        return portable(kind.storage_type, in_table)
    if types.is_struct(kind):
        return pa.struct({field.name: portable(field.type, in_table) for field in kind})
    if types.is_map(kind):
        return pa.map_(portable(kind.key_type, in_table), portable(kind.item_type, in_table))
    if kind.num_fields:
        return pa.list_(portable(kind.value_type, in_table))
    if types.is_timestamp(kind) and (in_table or kind.unit == "ns"):
        return pa.timestamp("us", kind.tz and ("UTC" if in_table else kind.tz))
    if types.is_null(kind) or types.is_time(kind) or (types.is_decimal(kind) and kind.precision > _MOST_DECIMAL_DIGITS):
        return pa.string()
    if types.is_float16(kind):
        return pa.float32()
    return _in_table(kind) if in_table else kind


def _in_table(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_integer(kind):
        bits = kind.bit_width + pa.types.is_unsigned_integer(kind)
        return pa.int32() if bits <= 32 else pa.int64() if bits <= 64 else _ANY_INTEGER
    if pa.types.is_decimal(kind):
        return pa.decimal128(kind.precision, kind.scale)
    if pa.types.is_duration(kind):
        return pa.int64()
    if pa.types.is_fixed_size_binary(kind):
        return pa.binary()
    return {pa.large_string(): pa.string(), pa.large_binary(): pa.binary(), pa.date64(): pa.date32()}.get(kind, kind)


def _by_shard(piece: Piece, reading: ReadOptions, keep: Sequence[str], optional: Sequence[str]) -> Iterator[pa.Table]:
    """Each shard is read alone, so that its values go to their final type in one step."""
    for part in piece.slices:
        absent = () if part.shard.columns else set(optional) - part.shard.path_values.keys()
        alone = piece.model_copy(update={"slices": (part,)})
        table = pa.Table.from_batches(read_piece(alone, reading, [n for n in keep if n not in absent], text=False))
        names = [name for name in keep if name != "id"]
        yield pa.Table.from_arrays([pa.nulls(len(table)) if name in absent else table[name] for name in names], names)


def _mark(values: pa.ChunkedArray) -> bytes:
    if values.null_count == len(values):
        return _NO_VALUES
    if values.type in (pa.int64(), pa.uint64()):
        ends = pc.min_max(values).as_py().values()
        return _LONG_NUMBERS if max(map(abs, ends)) > _MOST_EXACT_IN_A_FLOAT else b"values"
    return b"values"


def _one_type(name: str, fields: list[pa.Field]) -> pa.DataType:
    # A column without values may have any type: pandas writes one as floats.
    kinds = {field.type for field in fields if _NO_VALUES not in field.metadata}
    if len(kinds) < 2:
        return kinds.pop() if kinds else common_type(field.type for field in fields)
    if all(pa.types.is_timestamp(kind) or pa.types.is_date(kind) for kind in kinds):
        zones = {kind.tz for kind in kinds if pa.types.is_timestamp(kind)}
        return pa.timestamp("us", zones.pop() if len(zones) == 1 else "UTC") if zones else pa.date32()
    common = common_type(map(portable, kinds))
    if pa.types.is_floating(common) and any(map(pa.types.is_integer, kinds)):
        common = pa.string() if any(_LONG_NUMBERS in field.metadata for field in fields) else pa.float64()
    elif pa.types.is_integer(common) and pa.uint64() in kinds and any(map(pa.types.is_signed_integer, kinds)):
        common = _ANY_INTEGER
    if not common.num_fields and any(kind.num_fields for kind in kinds):
        listed = " and ".join(sorted(map(str, kinds)))
        raise InputError(f"Column {name!r} holds {listed} in different shards. Give it one type, or do not keep it.")
    return common
