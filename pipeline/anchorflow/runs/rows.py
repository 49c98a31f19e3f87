"""Document rows: from mixes to Arrow, and to and from Parquet. Columns are built from buffers, never row by row."""

import re
from contextlib import suppress
from enum import IntEnum
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from anchorflow.arrays import Array, Flags, Floats, Integers
from anchorflow.corpus.buffers import arrow_nulls, to_arrow, to_numpy
from anchorflow.runs.folder import RunFolder
from anchorflow.runs.records import Part, checksum
from anchorflow.runtime import storage

if TYPE_CHECKING:
    from scipy.sparse import csr_array

ROW_FIELDS = [
    pa.field("topic", pa.int32()),
    pa.field("weights", pa.list_(pa.struct([("topic", pa.int32()), ("weight", pa.float32())]))),
    pa.field("status", pa.string()),
    pa.field("version", pa.int32()),
    pa.field("weight", pa.float32()),
    pa.field("tokens", pa.int32()),
    pa.field("confidence", pa.float32()),
]
"""The columns after `id`, whose type is the input's."""
COLUMNS = ("id", *(field.name for field in ROW_FIELDS))
PART_NAME = re.compile(r"(.*/)?part-[-A-Za-z0-9]*-[0-9a-f]{8}-\d{5,}\.parquet")
"""The paths that `part_path` gives to pieces."""


class Status(IntEnum):
    """Rows hold these names in lower case."""

    OK = 0
    NULL = 1
    EMPTY = 2
    NO_KNOWN_WORDS = 3
    WEAK = 4
    DROPPED = 5


def document_rows(
    ids: pa.Array,
    mixes: "Floats | csr_array",
    statuses: Integers,
    topic_ids: Integers,
    version: int,
    min_weight: float,
    *,
    tokens: Floats,
    confidence: Floats | None,
) -> pa.Table:
    scored = (statuses == Status.OK) | (statuses == Status.WEAK)
    main, main_weights = main_topics(mixes)
    columns = [
        ids,
        to_arrow(topic_ids[main].astype(np.int32), valid=scored),
        _weights(*_listed(mixes, main, scored, min_weight), len(ids), topic_ids),
        _status_names(statuses),
        to_arrow(np.full(len(ids), version, np.int32)),
        to_arrow(main_weights.astype(np.float32), valid=scored),
        to_arrow(np.ceil(tokens, dtype=np.float64).clip(max=2**31 - 1).astype(np.int32)),
        pa.nulls(len(ids), pa.float32()) if confidence is None else to_arrow(confidence, valid=scored),
    ]
    return pa.Table.from_arrays(columns, COLUMNS)


def main_topics(mixes: "Floats | csr_array") -> tuple[Integers, Floats]:
    """Each row's heaviest topic, and its weight."""
    if isinstance(mixes, np.ndarray):
        main = mixes.argmax(axis=1)
        return main, mixes[np.arange(len(mixes)), main]
    # SciPy's argmax is a Python loop over the rows.
    weights, main = mixes.max(axis=1).toarray(), np.zeros(mixes.shape[0], np.int64)
    rows = np.repeat(np.arange(len(main)), np.diff(mixes.indptr))
    places = np.flatnonzero(mixes.data == weights[rows])
    places = places[np.diff(rows[places], prepend=-1) > 0]
    main[rows[places]] = mixes.indices[places]
    return main, weights


def with_columns(rows: pa.Table, kept: pa.Table) -> pa.Table:
    for name, column in zip(kept.column_names, kept.columns, strict=True):
        rows = rows.append_column(input_name(name), column)
    return rows


def input_name(column: str) -> str:
    """What an input column is called beside the rows' own. Most readers of Parquet ignore letter case."""
    return f"input_{column}" if column.lower() in COLUMNS else column


def part_path(partition: str, name: str) -> str:
    """Where a piece's rows go within a folder of parts. Readers turn `key=value` folders into columns."""
    levels = [level.partition("=") for level in partition.split("/") if level]
    return "/".join([*(f"{input_name(key)}={value}" for key, _, value in levels), f"{name}.parquet"])


class RowWriter:
    """Encodes each table as it comes, so that only compressed rows pile up. `save` needs at least one."""

    def __init__(self) -> None:
        self._sink = pa.BufferOutputStream()
        self._writer: pq.ParquetWriter = None

    def add(self, rows: pa.Table) -> None:
        if self._writer is None:
            # Ids and weights hardly repeat, so a dictionary of them only costs time.
            repeating = ["weights.list.element.topic", *set(rows.column_names) - {"id", "weight", "confidence"}]
            self._writer = pq.ParquetWriter(self._sink, rows.schema, use_dictionary=repeating, write_page_checksum=True)
        self._writer.write_table(rows)

    def finish(self, metadata: dict[str, str] | None = None) -> pa.Buffer:
        self._writer.add_key_value_metadata(metadata or {})
        self._writer.close()
        return self._sink.getvalue()

    def save(self, url: str) -> int:
        """Returns the file's checksum."""
        data = self.finish()
        storage.write_bytes(url, data)
        return checksum(memoryview(data))


def numbers(rows: pa.Table, column: str, null: float = 0) -> Array:
    """A column of numbers, with `null` in place of those that are missing."""
    values = rows[column].combine_chunks()
    return np.where(arrow_nulls(values), null, to_numpy(values))


def listed_weights(rows: pa.Table, n_ids: int) -> "csr_array":
    """Rows x topic ids below `n_ids`: the weights that the rows list."""
    from scipy.sparse import csr_array

    listed = rows["weights"].combine_chunks()
    topics, weights = (to_numpy(listed.values.field(name)) for name in ("topic", "weight"))
    shape = len(rows), max(n_ids, int(topics.max(initial=0)) + 1)
    return csr_array((weights, topics, to_numpy(listed.offsets)), shape, copy=True)[:, :n_ids]


def read_rows(run: RunFolder, part: Part) -> pa.Table:
    try:
        data = storage.read_buffer(run.path(part.rows))
    except FileNotFoundError:
        raise run.damaged(part.rows, "is missing") from None
    # Parts of format 1 have no checksum, so only Parquet's own structure can show damage.
    with suppress(pa.ArrowInvalid, OSError):
        if part.checksum in (None, checksum(memoryview(data))):
            return pq.ParquetFile(pa.BufferReader(data)).read().replace_schema_metadata()
    raise run.damaged(part.rows)


def _listed(
    mixes: "Floats | csr_array", main: Integers, scored: Flags, min_weight: float
) -> tuple[Integers, Integers, Floats]:
    """The row, the topic and the weight of each scored row's main topic, and of those that reach `min_weight`."""
    if isinstance(mixes, np.ndarray):
        listed = mixes >= min_weight
        listed[np.arange(len(mixes)), main] = True
        listed[~scored] = False
        places = np.flatnonzero(listed)
        return *np.divmod(places, mixes.shape[1]), mixes.ravel()[places].astype(np.float32)
    rows = np.repeat(np.arange(len(main)), np.diff(mixes.indptr))
    places = np.flatnonzero(((mixes.data >= min_weight) | (mixes.indices == main[rows])) & scored[rows])
    return rows[places], mixes.indices[places], mixes.data[places].astype(np.float32)


def _weights(rows: Integers, topics: Integers, weights: Floats, n_rows: int, topic_ids: Integers) -> pa.ListArray:
    """Each row's listed topics, heaviest first."""
    # A float32's bits sort as it does, so one integer key orders by row and then by falling weight.
    order = np.argsort((rows << 32) - weights.view(np.int32), kind="stable")
    pairs = [to_arrow(topic_ids[topics[order]].astype(np.int32)), to_arrow(weights[order])]
    offsets = np.searchsorted(rows, np.arange(n_rows + 1)).astype(np.int32)
    return pa.ListArray.from_arrays(to_arrow(offsets), pa.StructArray.from_arrays(pairs, ["topic", "weight"]))


def _status_names(statuses: Integers) -> pa.Array:
    padded = np.array([status.name.lower() for status in Status], np.bytes_)[statuses]
    letters = padded.view(np.uint8)
    offsets = np.append(0, np.cumsum(np.strings.str_len(padded))).astype(np.int32)
    return pa.StringArray.from_buffers(len(statuses), pa.py_buffer(offsets), pa.py_buffer(letters[letters > 0]))
