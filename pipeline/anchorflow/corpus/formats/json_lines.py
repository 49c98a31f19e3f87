"""JSON Lines, or one JSON array of objects."""

import re
from collections.abc import Iterator
from typing import Any

import duckdb
import pyarrow as pa
from duckdb.sqltypes import VARCHAR, DuckDBPyType

from anchorflow.corpus.columns import folded
from anchorflow.corpus.formats.database import connect
from anchorflow.corpus.limits import MOST_DOCUMENT_BYTES, document_too_large
from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.shards import CHUNK_CHARACTERS, Shard, open_text, scratch_file
from anchorflow.errors import InputError

BATCH_ROWS = 512
_FILE = "$path, format = $format, maximum_object_size = $size"
_READ = f"read_json({_FILE}, records = true, {{}})"
_KEYS = f"SELECT DISTINCT unnest(json_keys(json)) FROM read_json_objects({_FILE})"
_FROM_ALL_ROWS = "sample_size = -1, map_inference_threshold = -1, field_appearance_threshold = 0"


def read_json_lines(shard: Shard, options: ReadOptions) -> Iterator[pa.RecordBatch]:
    with scratch_file() as (copy, path), connect() as connection:
        with open_text(shard, options.encoding) as text:
            top = text.read(4096)
            copy.write(top.encode())
            while chunk := text.read(CHUNK_CHARACTERS):
                copy.write(chunk.encode())
        copy.flush()
        if top.strip() in ("", "[]") and len(top) < 4096:
            return
        layout: dict[str, object] = {
            "path": path,
            "format": _layout_of(top.lstrip()),
            "size": min(copy.tell() + 1, MOST_DOCUMENT_BYTES),
        }
        try:
            yield from _read(connection, layout, options)
        except (duckdb.InvalidInputException, duckdb.BinderException, duckdb.NotImplementedException) as error:
            if '"maximum_object_size"' in str(error):
                raise document_too_large() from None
            raise InputError(f"{_fault(error, path)}. Give one JSON object on each line.") from None


def _read(
    connection: duckdb.DuckDBPyConnection, layout: dict[str, object], options: ReadOptions
) -> Iterator[pa.RecordBatch]:
    found = connection.execute(f"FROM {_READ.format(_FROM_ALL_ROWS)} LIMIT 0", layout).description
    id_name = folded(options.id_column or "id").rpartition(".")[2]
    columns = {name: str(_as_typed(name, guess, id_name)) for name, guess, *_ in found}
    # DuckDB numbers a key that differs from another only in case, and would then read it as missing.
    if any(name.endswith("_1") for name in columns):
        keys = [folded(key) for (key,) in connection.execute(_KEYS, layout).fetchall()]
        for name in (*options.text_column, options.id_column or "id"):
            if keys.count(folded(name)) > 1:
                raise InputError(f"Its objects write the key {name!r} in different letter cases. Make them alike.")
    rows = connection.sql(f"FROM {_READ.format('columns = $columns')}", params=layout | {"columns": columns})
    yield from rows.to_arrow_reader(BATCH_ROWS)


def _fault(error: duckdb.Error, path: str) -> str:
    """DuckDB's account, without the copy's name or advice on options that our users cannot set."""
    account = str(error).replace(f' in file "{path}"', "").partition("Error: ")[2]
    # Its line numbers can be one too high.
    account = re.sub(r"at byte \d+ in line", "at or just above line", account)
    return re.split(r"\n|,?\s+[Tt]ry (?:setting|ignore|auto|increasing)", account)[0][:200].rstrip(". ")


def _layout_of(start: str) -> str:
    if start.startswith("["):
        return "array"
    return "unstructured" if start.startswith("{\n") else "newline_delimited"


def _as_typed(name: str, guess: Any, id_name: str) -> DuckDBPyType:
    """Undo the guesses that change a value: dates and UUIDs seen in strings, and long ids rounded to floats."""
    if guess.id == "struct":
        return duckdb.struct_type({field: _as_typed(field, inner, id_name) for field, inner in guess.children})
    if guess.id == "list":
        return duckdb.list_type(_as_typed(name, guess.children[0][1], id_name))
    exact = guess.id in ("boolean", "bigint", "ubigint") or (guess.id == "double" and folded(name) != id_name)
    return guess if exact else VARCHAR
