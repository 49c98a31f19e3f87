"""Find columns by the names that users give, and bring other writers' types to a few plain ones."""

import json
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from anchorflow.corpus import limits
from anchorflow.errors import InputError

TEXT = pa.large_string()
TOKEN_LIST = pa.large_list(TEXT)
MOST_NAMES_SHOWN = 40

DOCUMENT_SCHEMA = pa.schema(
    {"id": pa.string(), "text": TEXT, "subject": TEXT, "from": TEXT, "date": pa.timestamp("us", "UTC")}
)
"""The columns of a file that is one document. The last three are null but for mail."""

ColumnPath: TypeAlias = tuple[str, ...]
"""A column's name, followed by those of nested fields, and by picks from lists such as `[role=user]`."""

_PICK = re.compile(r"""\[\s*(?P<key>[^]=]+?)\s*==?\s*['"]?(?P<value>[^]]*?)['"]?\s*\]""")
_TEXT_KEYS = ("text", "content", "body", "value")


class MissingColumnError(InputError):
    """A file lacks a column that the job names."""


def folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip().casefold()


def find_name(wanted: str, names: Sequence[str]) -> str | None:
    """An exact match, or else one that differs only in letter case and surrounding space."""
    found = [name for name in names if name == wanted] or [name for name in names if folded(name) == folded(wanted)]
    if len(found) > 1:
        raise InputError(f"{len(found)} columns are named {wanted!r}. Rename all but one.")
    return found[0] if found else None


def find_column(wanted: str, fields: pa.Schema | pa.StructType) -> ColumnPath | None:
    """Names may hold dots and brackets themselves, so the longest that exists is tried first."""
    for end in [len(wanted), *(place for place in range(len(wanted) - 1, 0, -1) if wanted[place] in ".[")]:
        name = find_name(wanted[:end], fields.names)
        if name is not None and (rest := _find_inside(wanted[end:], fields.field(name).type)) is not None:
            return (name, *rest)
    return None


def _find_inside(rest: str, stored: pa.DataType) -> ColumnPath | None:
    inner = _element_type(stored)
    if not rest:
        return ()
    if isinstance(inner, pa.JsonType):
        return tuple(re.findall(r"\[[^]]*\]|[^.\[]+", rest))
    if not pa.types.is_struct(inner):
        return None
    if is_list(stored) and (pick := _PICK.match(rest)):
        key, below = find_name(pick["key"], inner.names), _find_inside(rest[pick.end() :], stored)
        return None if key is None or below is None else (f"[{key}={pick['value']}]", *below)
    return find_column(rest[1:], inner) if rest[0] == "." else None


def _element_type(stored: pa.DataType) -> pa.DataType:
    return _element_type(stored.value_type) if is_list(stored) else stored


def require_column(wanted: str, schema: pa.Schema, fix: str) -> ColumnPath:
    if path := find_column(wanted, schema):
        return path
    raise MissingColumnError(f"There is no column {wanted!r}. The columns are {_listed(_dotted_names(schema))}. {fix}")


def _listed(names: list[str]) -> str:
    return ", ".join(f"{name!r:.60}" for name in names[:MOST_NAMES_SHOWN]) + ", ..." * (len(names) > MOST_NAMES_SHOWN)


def _dotted_names(fields: Iterable[pa.Field], outer: str = "") -> list[str]:
    names: list[str] = []
    for field in fields:
        inner, name = _element_type(field.type), outer + field.name
        names += _dotted_names(inner, f"{name}.") if pa.types.is_struct(inner) else [name]
    return names


def stored_name(schema: pa.Schema, path: ColumnPath) -> str:
    """What to ask of the Parquet reader, which takes a list whole."""
    stored, depth = schema.field(path[0]).type, 1
    while depth < len(path) and pa.types.is_struct(stored):
        stored, depth = stored.field(path[depth]).type, depth + 1
    return ".".join(path[:depth])


def column_type(schema: pa.Schema, path: ColumnPath) -> pa.DataType:
    """A path through lists gives one flat list."""
    stored, in_list = schema.field(path[0]).type, False
    for step in path[1:]:
        stored, in_list = _element_type(stored), in_list or is_list(stored)
        if pa.types.is_struct(stored) and step in stored.names:
            stored = stored.field(step).type
    return pa.large_list(plain_type(_element_type(stored))) if in_list else plain_type(stored)


def column_values(batch: pa.RecordBatch, path: ColumnPath, as_prose: bool = False) -> pa.Array:
    """`as_prose` takes the text out of JSON values, and makes one list of lists within lists."""
    return _follow(batch.column(path[0]), path[1:], as_prose)


def _follow(values: pa.Array, steps: ColumnPath, as_prose: bool) -> pa.Array:
    if isinstance(values.type, pa.JsonType) and (steps or as_prose):
        return pa.array([_prose(each, steps) for each in values.storage.to_pylist()], pa.string())
    if is_list(values.type) and (steps or (as_prose and _holds_more(values.type.value_type))):
        return _follow_list(values, steps, as_prose)
    if steps:
        return _follow(pc.struct_field(values, [steps[0]]), steps[1:], as_prose)
    wanted = plain_type(values.type)
    return values if values.type == wanted else values.cast(wanted)


def _holds_more(stored: pa.DataType) -> bool:
    return is_list(stored) or isinstance(stored, pa.JsonType)


def _follow_list(lists: pa.Array, steps: ColumnPath, as_prose: bool) -> pa.LargeListArray:
    items = lists.flatten()
    rows = np.repeat(np.arange(len(lists)), pc.list_value_length(lists).fill_null(0).to_numpy())
    if steps and pa.types.is_struct(items.type) and (pick := _PICK.fullmatch(steps[0])):
        keys = _follow(items, (pick["key"],), as_prose=True)
        picked = pc.equal(keys.cast(TEXT), pick["value"]).fill_null(False)
        items, rows, steps = items.filter(picked), rows[picked.to_numpy(zero_copy_only=False)], steps[1:]
    items = _follow(items, steps, as_prose)
    if is_list(items.type):
        items, rows = items.flatten(), np.repeat(rows, pc.list_value_length(items).fill_null(0).to_numpy())
    offsets = pa.array(np.searchsorted(rows, np.arange(len(lists) + 1)), pa.int64())
    return pa.LargeListArray.from_arrays(offsets, items, mask=lists.is_null())


def _prose(value: str | None, steps: ColumnPath) -> str | None:
    try:
        return value and ("\n".join(_strings(json.loads(value), steps)) or None)
    except (ValueError, RecursionError):
        return value


def _strings(value: Any, steps: ColumnPath, is_text_field: bool = True) -> Iterator[str]:
    """The text in a value of any type. Keys are no text, and neither are one-word tags such as a part's type."""
    if isinstance(value, list):
        for item in value:
            yield from _strings(item, steps, is_text_field)
    elif not isinstance(value, dict):
        if value is not None and (is_text_field or len(str(value).split()) > 1):
            yield str(value)
    elif steps and (pick := _PICK.fullmatch(steps[0])):
        yield from _strings(value if str(value.get(pick["key"])) == pick["value"] else None, steps[1:])
    elif steps:
        yield from _strings(value.get(steps[0]), steps[1:])
    elif named := [value[key] for key in _TEXT_KEYS if value.get(key)]:
        yield from _strings(named, ())
    else:
        yield from _strings(list(value.values()), (), is_text_field=False)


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
    if pa.types.is_struct(values.type):
        fields = _listed(_dotted_names(values.type, f"{name}."))
        raise InputError(f"Column {name!r} holds objects. Name the field with the text in --text-column: {fields}.")
    if not is_text(values.type):
        raise InputError(f"Column {name!r} holds {values.type}, not text. Choose another with --text-column.")
    stored = values.cast(pa.large_binary())
    if encoding == "utf-8" or not is_binary(values.type):
        # Parquet's reader takes a string column on trust; a cast from bytes checks it.
        with suppress(pa.ArrowInvalid):
            return stored.cast(TEXT)
    return pa.array([None if raw is None else raw.decode(encoding) for raw in stored.to_pylist()], TEXT)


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
        documents = as_tokens(values, name, encoding) if tokens else _as_one_text(values, name, encoding, "\n")
    if documents.get_total_buffer_size() > limits.MOST_DOCUMENT_BYTES:
        # A token takes eight bytes in a list, besides its letters.
        longest = pc.max(pc.list_value_length(documents) if tokens else pc.binary_length(documents)).as_py() or 0
        limits.check_document_size(8 * longest if tokens else longest)
    return documents


def _as_one_text(values: pa.Array, name: str, encoding: str, separator: str) -> pa.LargeStringArray:
    if not is_list(values.type):
        return as_text(values, name, encoding)
    lists = as_tokens(values, name, encoding)
    # One missing passage would make the whole text null.
    return pc.binary_join(with_values(lists, lists.values.fill_null("")), pa.scalar(separator, TEXT))


def _joined(columns: dict[str, pa.Array], encoding: str) -> pa.LargeStringArray:
    line_break = pa.scalar("\n", TEXT)
    first, *others = (_as_one_text(values, name, encoding, " ") for name, values in columns.items())
    for other in others:
        first = pc.coalesce(pc.binary_join_element_wise(first, other, line_break), first, other)
    return first
