"""Write CSV that a spreadsheet shows as it is, and does not run."""

import json
from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

_FORMULA = r"^(\s*[=+\-@]|[\t\r])"
_NUMBER = r"^[+-]?\d+(\.\d+)?$"


def write_csv(path: Path, tables: Iterable[pa.Table]) -> None:
    with path.open("wb") as file:
        for number, table in enumerate(tables):
            columns = [_cells(name, table[name].combine_chunks()) for name in table.column_names]
            names = _defused(pa.array(table.column_names)).to_pylist()
            csv.write_csv(pa.table(columns, names), file, csv.WriteOptions(include_header=number == 0))


def _cells(name: str, values: pa.Array) -> pa.Array:
    kind = values.type
    if name == "weights":
        return _weights_as_json(values)
    if pa.types.is_dictionary(kind):
        return _cells(name, values.dictionary_decode())
    if pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind):
        return _defused(values.cast(pa.large_string()))
    if pa.types.is_primitive(kind) or pa.types.is_decimal(kind):
        return values
    return _defused(pa.array([_as_text(value) for value in values.to_pylist()], pa.large_string()))


def _defused(texts: pa.Array) -> pa.Array:
    """An apostrophe goes before what would be taken for a formula."""
    is_formula = pc.and_not(pc.match_substring_regex(texts, _FORMULA), pc.match_substring_regex(texts, _NUMBER))
    return pc.if_else(is_formula, pc.utf8_replace_slice(texts, 0, 0, "'"), texts)


def _weights_as_json(weights: pa.ListArray) -> pa.Array:
    topics, amounts = (weights.values.field(name).cast(pa.string()) for name in ("topic", "weight"))
    pairs = pc.binary_join_element_wise('{"topic":', topics, ',"weight":', amounts, "}", "")
    return pc.binary_join_element_wise(
        "[", pc.binary_join(pa.ListArray.from_arrays(weights.offsets, pairs), ","), "]", ""
    )


def _as_text(value: object) -> str | None:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return None if value is None else str(value)
