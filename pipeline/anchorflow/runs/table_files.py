"""Stream tables into one file. A new kind of file is a function and a line in `WRITERS`."""

import json
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import csv

from anchorflow.runtime import storage
from anchorflow.runtime.scratch import temporary_folder

_FORMULA = r"^(\s*[=+\-@]|[\t\r])"
_NUMBER = r"^[+-]?\d+(\.\d+)?$"


def write_tables(url: str, suffix: str, tables: Iterator[pa.Table]) -> None:
    """One table is in memory at a time, and the file appears whole or not at all."""
    with temporary_folder() as scratch:
        path = Path(scratch, "export")
        WRITERS[suffix](path, tables)
        storage.write_bytes(url, storage.read_buffer(str(path)))


def write_parquet(path: Path, tables: Iterator[pa.Table]) -> None:
    first = next(tables)
    with pq.ParquetWriter(path, first.schema, compression="zstd") as writer:
        for table in chain([first], tables):
            writer.write_table(table)


def write_csv(path: Path, tables: Iterable[pa.Table]) -> None:
    """Write CSV that a spreadsheet shows as it is, and does not run."""
    with path.open("wb") as file:
        for number, table in enumerate(tables):
            columns = [_cells(name, table[name].combine_chunks()) for name in table.column_names]
            names = _defused(pa.array(table.column_names)).to_pylist()
            csv.write_csv(pa.table(columns, names), file, csv.WriteOptions(include_header=number == 0))


WRITERS: dict[str, Callable[[Path, Iterator[pa.Table]], None]] = {".parquet": write_parquet, ".csv": write_csv}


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
