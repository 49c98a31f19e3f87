"""Find columns by the names that users give, and bring other writers' types to a few plain ones."""

import unicodedata
from collections.abc import Iterable, Sequence
from typing import TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from anchorflow.corpus import limits
from anchorflow.errors import InputError

TEXT = pa.large_string()
TOKEN_LIST = pa.large_list(TEXT)
MOST_NAMES_SHOWN = 40

ColumnPath: TypeAlias = tuple[str, ...]
"""A column's name, followed by those of nested fields."""


def folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip().casefold()


def find_name(wanted: str, names: Sequence[str]) -> str | None:
    """An exact match, or else one that differs only in letter case and surrounding space."""
    found = [name for name in names if name == wanted] or [name for name in names if folded(name) == folded(wanted)]
    if len(found) > 1:
        raise InputError(f"{len(found)} columns are named {wanted!r}. Rename all but one.")
    return found[0] if found else None


def find_column(wanted: str, fields: pa.Schema | pa.StructType) -> ColumnPath | None:
    if (name := find_name(wanted, fields.names)) is not None:
        return (name,)
    outer, _, inner = wanted.partition(".")
    if inner and (name := find_name(outer, fields.names)) and pa.types.is_struct(fields.field(name).type):
        rest = find_column(inner, fields.field(name).type)
        return (name, *rest) if rest else None
    return None


def require_column(wanted: str, schema: pa.Schema, fix: str) -> ColumnPath:
    if path := find_column(wanted, schema):
        return path
    names = _dotted_names(schema)
    shown = ", ".join(f"{name!r:.60}" for name in names[:MOST_NAMES_SHOWN]) + ", ..." * (len(names) > MOST_NAMES_SHOWN)
    raise InputError(f"There is no column {wanted!r}. The columns are {shown}. {fix}")


def _dotted_names(fields: Iterable[pa.Field]) -> list[str]:
    return [
        name
        for field in fields
        for name in (_dotted_names(field.flatten()) if pa.types.is_struct(field.type) else [field.name])
    ]


def column_type(schema: pa.Schema, path: ColumnPath) -> pa.DataType:
    found = schema
    for name in path:
        found = found.field(name).type
    return plain_type(found)


def column_values(batch: pa.RecordBatch, path: ColumnPath) -> pa.Array:
    values = batch.column(path[0])
    for name in path[1:]:
        values = pc.struct_field(values, [name])
    wanted = plain_type(values.type)
    return values if values.type == wanted else values.cast(wanted)


def plain_type(stored: pa.DataType) -> pa.DataType:
    """The type without dictionary coding or views, which few of Arrow's functions take."""
    if pa.types.is_dictionary(stored):
        return plain_type(stored.value_type)
    if pa.types.is_string_view(stored) or isinstance(stored, pa.JsonType):
        return pa.string()
    return pa.binary() if pa.types.is_binary_view(stored) else stored


def common_type(types: Iterable[pa.DataType]) -> pa.DataType:
    """A type that holds the values of all these: text, if nothing closer does."""
    schemas = [pa.schema({"column": each}) for each in set(types)]
    try:
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except (pa.ArrowTypeError, pa.ArrowInvalid):
        return pa.string()


def is_binary(stored: pa.DataType) -> bool:
    return stored in (pa.binary(), pa.large_binary()) or bool(pa.types.is_fixed_size_binary(stored))


def is_text(stored: pa.DataType) -> bool:
    return stored in (pa.string(), TEXT) or is_binary(stored)


def is_list(stored: pa.DataType) -> bool:
    return isinstance(stored, pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.ListViewType)


def as_text(values: pa.Array, name: str, encoding: str) -> pa.LargeStringArray:
    """Valid UTF-8. A column without values passes in any type: pandas writes one as floats."""
    if values.null_count == len(values):
        return pa.nulls(len(values), TEXT)
    if not is_text(values.type):
        raise InputError(f"Column {name!r} holds {values.type}, not text. Choose another with --text-column.")
    if is_binary(values.type) and encoding != "utf-8":
        return pa.array([None if raw is None else raw.decode(encoding) for raw in values.to_pylist()], TEXT)
    try:
        # Parquet's reader takes a string column on trust; a cast from bytes checks it.
        return values.cast(pa.large_binary()).cast(TEXT)
    except pa.ArrowInvalid:
        raise UnicodeError(f"column {name!r} is not UTF-8") from None


def as_tokens(values: pa.Array, name: str, encoding: str) -> pa.LargeListArray:
    """Lists of text. Whole numbers count as tokens too, as item codes often are."""
    if values.null_count == len(values):
        return pa.nulls(len(values), TOKEN_LIST)
    if not is_list(values.type):
        raise InputError(f"Column {name!r} holds {values.type}, but token lists in other shards. Make them alike.")
    lists = values.cast(pa.large_list(plain_type(values.type.value_type)))
    tokens = lists.values.cast(TEXT) if pa.types.is_integer(lists.type.value_type) else lists.values
    return with_values(lists, as_text(tokens, name, encoding))


def with_values(lists: pa.LargeListArray, tokens: pa.LargeStringArray) -> pa.LargeListArray:
    """The same lists over other tokens, one for each of `lists.values`."""
    return pa.Array.from_buffers(TOKEN_LIST, len(lists), lists.buffers()[:2], offset=lists.offset, children=[tokens])


def as_documents(columns: dict[str, pa.Array], tokens: bool, encoding: str) -> pa.Array:
    """The text columns of a batch as one column of TEXT, or of TOKEN_LIST."""
    if len(columns) > 1:
        documents = _joined(columns, encoding)
    else:
        ((name, values),) = columns.items()
        documents = (as_tokens if tokens else as_text)(values, name, encoding)
    if documents.get_total_buffer_size() > limits.MOST_DOCUMENT_BYTES:
        # A token takes eight bytes in a list, besides its letters.
        longest = pc.max(pc.list_value_length(documents) if tokens else pc.binary_length(documents)).as_py() or 0
        limits.check_document_size(8 * longest if tokens else longest)
    return documents


def _joined(columns: dict[str, pa.Array], encoding: str) -> pa.LargeStringArray:
    space, line_break = pa.scalar(" ", TEXT), pa.scalar("\n", TEXT)
    first, *others = (
        pc.binary_join(as_tokens(values, name, encoding), space)
        if is_list(values.type)
        else as_text(values, name, encoding)
        for name, values in columns.items()
    )
    for other in others:
        first = pc.coalesce(pc.binary_join_element_wise(first, other, line_break), first, other)
    return first
