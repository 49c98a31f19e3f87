"""Pieces as Arrow batches."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa

from anchorflow.corpus.columns import common_type
from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.reading.pieces import Piece
from anchorflow.corpus.reading.selection import Selection
from anchorflow.corpus.reading.slices import read_slice
from anchorflow.corpus.reading.staging import BATCH_BYTES, open_parquet
from anchorflow.corpus.shards import prefetch
from anchorflow.errors import InputError


def read_piece(
    piece: Piece, options: ReadOptions, extra: Sequence[str] = (), text: bool = True
) -> list[pa.RecordBatch]:
    """Batches of one schema: `id`, `text` (valid UTF-8 or token lists; nullable) and the extra columns."""
    if "id" in extra and options.id_column not in (None, "id"):
        raise InputError(f"Column 'id' clashes with the ids taken from {options.id_column!r}. Leave it out.")
    extra = [name for name in extra if name != "id" and not (text and name == "text")]
    types = piece.types
    prefetch(shard for shard in piece.shards_in_place if text or shard.holds != "document")
    found = [batch for part in piece.slices for batch in read_slice(part, options, types, extra, text) if len(batch)]
    if len(piece.slices) > 1:
        found = _in_one_schema(found, piece) if extra else found
        # Every batch costs its reader some Python, which would dominate with tiny shards.
        if piece.n_bytes < len(found) * BATCH_BYTES // 8:
            found = [pa.concat_batches(found)]
    return found


def _in_one_schema(found: list[pa.RecordBatch], piece: Piece) -> list[pa.RecordBatch]:
    names = found[0].schema.names
    schema = pa.schema({name: common_type(batch.column(name).type for batch in found) for name in names})
    try:
        return [batch.cast(schema) for batch in found]
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise InputError(f"Shards {piece.origin} give a column types that clash ({error}). Make them alike.") from None


def pick_rows(piece: Piece, options: ReadOptions, rows: Iterable[int]) -> Iterator[tuple[int, Any, str]]:
    """The position, id and text of a few rows, in order. Shards that hold none of them stay closed."""
    waiting = sorted(set(rows), reverse=True)
    start = 0
    for part in piece.slices:
        if waiting and waiting[-1] < start + part.n_rows:
            table = pa.Table.from_batches(read_slice(part, options, piece.types))
            while waiting and waiting[-1] < start + part.n_rows:
                row = waiting.pop()
                document, text = (table[name][row - start].as_py() for name in ("id", "text"))
                parts = [text] if isinstance(text, str) else filter(None, text or ())
                yield row, document, (", " if options.items else " ").join(parts)
        start += part.n_rows


def column_names(piece: Piece) -> list[str]:
    """The columns of the piece's first shard, and those in its path."""
    part = piece.slices[0]
    if part.shard.holds == "document":
        return ["text", *part.shard.path_values]
    with open_parquet(part.shard, part.staged_url) as file:
        return list(dict.fromkeys([*file.schema_arrow.names, *part.shard.path_values]))


def item_names(piece: Piece, options: ReadOptions) -> list[str]:
    """The item columns of a wide table, which alone show an item that is never present; otherwise none."""
    part = piece.slices[0]
    if part.shard.holds == "document":
        return []
    with open_parquet(part.shard, part.staged_url) as file:
        selection = Selection(part.shard, file.schema_arrow, options)
    return [".".join(path) for path in selection.text] if selection.is_wide else []
