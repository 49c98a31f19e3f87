"""JSON Lines, an array of objects, or one object around a list of records."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from typing import IO, Any

import duckdb
import ijson
import pyarrow as pa
from duckdb.sqltypes import VARCHAR, DuckDBPyType

from anchorflow.corpus.columns import folded
from anchorflow.corpus.formats.database import connect
from anchorflow.corpus.limits import MOST_DOCUMENT_BYTES, check_document_size, document_too_large
from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.shards import CHUNK_CHARACTERS, Shard, open_text
from anchorflow.errors import InputError
from anchorflow.runtime.scratch import scratch_file

BATCH_ROWS = 512
MOST_THREADS = 4
"""Each of DuckDB's threads holds a buffer of twice the largest document allowed."""
_FILE = "$path, format = $format, maximum_object_size = $size"
_READ = f"read_json({_FILE}, records = true, {{}})"
_KEYS = f"SELECT DISTINCT unnest(json_keys(json)) FROM read_json_objects({_FILE})"
_FROM_ALL_ROWS = "sample_size = -1, map_inference_threshold = -1, field_appearance_threshold = 0"
_LONE_SURROGATE = re.compile(r"\\u(?i:d(?:[89ab]\w\w(?!\\ud[c-f])|(?<!\\ud[89ab]\w\w\\ud)[c-f]\w\w))")


def read_json_lines(shard: Shard, options: ReadOptions) -> Iterator[pa.RecordBatch]:
    with ExitStack() as stack:
        copy, path = stack.enter_context(scratch_file())
        with open_text(shard, options.encoding) as text:
            copy.writelines(_LONE_SURROGATE.sub(_replaced, chunk).encode() for chunk in _whole_escapes(text))
        size = copy.tell()
        if (form := _form_of(copy)) is None:
            return
        if form == "unstructured" and (records := _find_records(copy, shard, options)):
            lines, path = stack.enter_context(scratch_file())
            lines.writelines(_as_lines(copy, *records, options))
            copy, form, size = lines, "newline_delimited", lines.tell()
        copy.flush()
        layout = {"path": path, "format": form, "size": min(size + 1, MOST_DOCUMENT_BYTES)}
        try:
            yield from _read(stack.enter_context(connect(MOST_THREADS)), layout, options)
        except (duckdb.InvalidInputException, duckdb.BinderException, duckdb.NotImplementedException) as error:
            if '"maximum_object_size"' in str(error):
                raise document_too_large() from None
            raise InputError(f"{_fault(error, path)}. Give one JSON object on each line.") from None


def _whole_escapes(text: IO[str]) -> Iterator[str]:
    """Chunks that end at a quote or a space, and so never inside an escape or between the halves of a pair."""
    rest, since_quote = "", 0
    while chunk := text.read(CHUNK_CHARACTERS):
        end = max(chunk.rfind('"'), chunk.rfind(" ")) + 1
        if end:
            yield rest + chunk[:end]
        rest = chunk[end:] if end else rest + chunk
        since_quote = 0 if '"' in chunk else since_quote + len(chunk)
        check_document_size(since_quote)
    yield rest


def _replaced(surrogate: re.Match[str]) -> str:
    """Text that was cut in the middle of an emoji keeps half of it, which is no character."""
    start = before = surrogate.start()
    while before and surrogate.string[before - 1] == "\\":
        before -= 1
    return surrogate[0] if (start - before) % 2 else "\\ufffd"


def _form_of(copy: IO[bytes]) -> str | None:
    """DuckDB's name for the file's layout, or None if it is empty."""
    copy.seek(0)
    lines = (line.strip() for line in iter(lambda: copy.readline(MOST_DOCUMENT_BYTES), b"") if not line.isspace())
    first, second = next(lines, b""), next(lines, b"")
    if first + second in (b"", b"[]"):
        return None
    if first.startswith(b"["):
        return "array"
    return "newline_delimited" if first.endswith(b"}") and second.startswith(b"{") else "unstructured"


def _find_records(copy: IO[bytes], shard: Shard, options: ReadOptions) -> tuple[str, str] | None:
    """Where in the file's object the records with the text are: ijson's prefix, and the path that a user would write.

    An object that itself has the text column is one document, such as a chat, unless the file is the whole corpus.
    """
    wanted = folded(options.text_column[0])
    holders: Counter[tuple[str, str]] = Counter()
    is_document = has_ended = False
    copy.seek(0)
    with suppress(ijson.JSONError):
        for prefix, event, key in ijson.parse(copy, multiple_values=True, buf_size=CHUNK_CHARACTERS):
            if has_ended:
                return None
            has_ended = (prefix, event) == ("", "end_map")
            if event == "map_key" and folded(key) in wanted:
                steps = prefix.split(".")
                outer = "".join(f"{step}." for step in steps if step not in ("item", ""))
                by_path = bool(re.match(rf"{re.escape(folded(outer + key))}($|[.\[])", wanted))
                is_document |= by_path and not prefix
                if "item" in steps and (by_path or re.match(rf"{re.escape(folded(key))}($|[.\[])", wanted)):
                    holders[prefix, outer if by_path else ""] += 1
    if not has_ended or not holders:
        return None
    # The outermost list holds the records; those inside it belong to one record.
    records = min(holders, key=lambda found: (found[0].split(".").count("item"), -holders[found]))
    return records if not is_document or (shard.is_whole_corpus and holders[records] > 1) else None


def _as_lines(copy: IO[bytes], prefix: str, outer: str, options: ReadOptions) -> Iterator[bytes]:
    """ijson streams the records, which DuckDB would take for one huge row. Keys are named as the user named them."""
    named = {
        folded(re.split(r"[.\[]", name[len(outer) :])[0])
        for name in (*options.text_column, options.id_column)
        if name and folded(name).startswith(folded(outer))
    }
    copy.seek(0)
    for record in ijson.items(copy, prefix, buf_size=CHUNK_CHARACTERS):
        if isinstance(record, dict):
            record = {outer + key if folded(key) in named else key: value for key, value in record.items()}
        yield json.dumps(record, default=float, ensure_ascii=False).encode() + b"\n"


def _read(
    connection: duckdb.DuckDBPyConnection, layout: dict[str, Any], options: ReadOptions
) -> Iterator[pa.RecordBatch]:
    found = connection.execute(f"FROM {_READ.format(_FROM_ALL_ROWS)} LIMIT 0", layout)
    guesses = {name: guess for name, guess, *_ in found.description}
    found.fetchall()
    id_name = folded(options.id_column or "id").rpartition(".")[2]
    texts = [f"{folded(name)}.".replace("[", ".") for name in options.text_column]
    columns = {
        name: _as_typed(name, guess, id_name, any(text.startswith(f"{folded(name)}.") for text in texts))
        for name, guess in guesses.items()
    }
    # DuckDB numbers a key that differs from another only in case, and would then read it as missing.
    if any(name.endswith("_1") for name in columns):
        keys = [folded(key) for (key,) in connection.execute(_KEYS, layout).fetchall()]
        for name in (*options.text_column, options.id_column or "id"):
            if keys.count(folded(name)) > 1:
                raise InputError(f"Its objects write the key {name!r} in different letter cases. Make them alike.")
    named = {name: str(kind) for name, kind in columns.items()}
    rows = connection.sql(f"FROM {_READ.format('columns = $columns')}", params=layout | {"columns": named})
    batches = rows.arrow(BATCH_ROWS)
    schema = pa.schema(_marked(field, kind) for field, kind in zip(batches.schema, columns.values(), strict=True))
    yield from batches if schema == batches.schema else (batch.cast(schema) for batch in batches)


def _fault(error: duckdb.Error, path: str) -> str:
    """DuckDB's account, without the copy's name or advice on options that our users cannot set."""
    account = str(error).replace(f' in file "{path}"', "").partition("Error: ")[2]
    # Its line numbers can be one too high.
    account = re.sub(r"at byte \d+ in (line|record)(/value)?", r"at or just above \1", account)
    return re.split(r"\n|,?\s+[Tt]ry (?:setting|ignore|auto|increasing)", account)[0][:200].rstrip(". ")


def _as_typed(name: str, guess: Any, id_name: str, holds_text: bool) -> DuckDBPyType:
    """Undo the guesses that change a value: dates and UUIDs seen in strings, and long ids rounded to floats.

    Text of mixed type stays JSON, so that its keys can be told from its words.
    """
    if guess.id == "struct":
        fields = {field: _as_typed(field, inner, id_name, holds_text) for field, inner in guess.children}
        return duckdb.struct_type(fields)
    if guess.id == "list":
        return duckdb.list_type(_as_typed(name, guess.children[0][1], id_name, holds_text))
    is_id = folded(name).rpartition(".")[2] == id_name
    exact = guess.id in ("boolean", "bigint", "ubigint") or (guess.id == "double" and not is_id)
    return guess if exact or (holds_text and str(guess) == "JSON" and not is_id) else VARCHAR


def _marked(field: pa.Field, kind: Any) -> pa.Field:
    """DuckDB hands JSON to Arrow as plain strings."""
    if kind.id == "struct":
        inner = zip(field.type, kind.children, strict=True)
        return field.with_type(pa.struct([_marked(child, child_kind) for child, (_, child_kind) in inner]))
    if kind.id == "list":
        return field.with_type(pa.list_(_marked(field.type.value_field, kind.children[0][1])))
    return field.with_type(pa.json_()) if str(kind) == "JSON" else field
