"""What Delta and Iceberg sources share: from the files of one snapshot to shards."""

import re
from abc import ABC, abstractmethod
from importlib.util import find_spec
from typing import Any, NamedTuple

import pyarrow as pa

from anchorflow.corpus.buffers import constant
from anchorflow.corpus.columns import find_name
from anchorflow.corpus.filters import compared_values, filter_columns, in_type, is_typed, matching_rows, parse_filter
from anchorflow.corpus.lakes.data_files import encode_columns, fields_behind, identity_of
from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.shards import Shard
from anchorflow.errors import InputError
from anchorflow.runtime import storage
from anchorflow.runtime.secrets import redact

ICEBERG_SCHEME = "iceberg://"
_ORDERINGS = {"lt": ("<", ">="), "lte": ("<=", ">"), "gt": (">", "<="), "gte": (">=", "<")}
"""Each comparison, and its negation."""


def is_iceberg(url: str) -> bool:
    return url.startswith(ICEBERG_SCHEME)


def is_delta(url: str) -> bool:
    if url.startswith(("http://", "https://", ICEBERG_SCHEME)):
        return False
    try:
        return storage.exists(storage.join(url, "_delta_log"))
    except PermissionError:
        # The listing that follows names the cause, and refuses a table's folder.
        return False


def require(package: str, extra: str, url: str) -> None:
    if find_spec(package) is None:
        raise InputError(f'The table {redact(url)} needs the {extra} extra: pip install ".[{extra}]".')


class LiveFile(NamedTuple):
    url: str
    size: int
    partition: tuple[tuple[str, str | None], ...]
    """Each value as Arrow writes it in text."""
    deleted: bytes


class Snapshot(ABC):
    """One version of a table. It is fixed when the table is opened, so later commits do not reach the job."""

    label: str
    snapshot: str | None
    root: str
    columns: pa.Schema
    """With the metadata that `data_files` reads."""

    @abstractmethod
    def files(self, condition: str | None) -> list[LiveFile]:
        """Those that may hold rows which meet this SQL condition."""

    def shards(self, options: ReadOptions, staging_url: str) -> list[Shard]:
        if options.input_format not in (None, "parquet"):
            raise InputError(f"{self.label} is a table, so --input-format does not apply. Leave it out.")
        tested = filter_columns(options.filter) if options.filter else []
        files = self.files(_pruning(parse_filter(options.filter), self.columns) if options.filter else None)
        if options.filter:
            matching = {each for each in {file.partition for file in files} if self._may_match(options.filter, each)}
            files = [file for file in files if file.partition in matching]
        # Only the columns that are read count toward a shard's version, so a new column changes no shard.
        read = fields_behind(self.columns, [*options.text_column, options.id_column or "id", *tested])
        version, columns = identity_of(self.columns if options.items else read), encode_columns(self.columns)
        shards = [
            Shard(
                url=file.url,
                name=redact(file.url.removeprefix(f"{self.root}/")),
                size=file.size,
                version=version,
                partition_values=file.partition,
                deleted=file.deleted,
                pinned=True,
                columns=columns,
            )
            for file in files
        ]
        return sorted(shards, key=lambda shard: shard.name)

    def _may_match(self, row_filter: str, partition: tuple[tuple[str, str | None], ...]) -> bool:
        values = dict(partition)
        names = {column: find_name(column, self.columns.names) for column in filter_columns(row_filter)}
        known = {
            column: constant(values[name], self.columns.field(name).type, 1)
            for column, name in names.items()
            if name in values
        }
        return not known or len(matching_rows(row_filter, known)) > 0


def _pruning(node: Any, columns: pa.Schema, negated: bool = False) -> str | None:
    """SQL that both libraries parse and that every row which passes the filter meets. None rules out nothing."""
    if node.key in ("not", "paren"):
        return _pruning(node.this, columns, negated != (node.key == "not"))
    if node.key in ("and", "or"):
        terms = [_pruning(child, columns, negated) for child in node.flatten()]
        if (node.key == "and") != negated:
            return " AND ".join(filter(None, terms)) or None
        return f"({' OR '.join(f'({term})' for term in terms)})" if all(terms) else None
    name = find_name(node.this.name, columns.names)
    negated ^= node.key == "neq" or bool(node.args.get("negate"))
    if name is None or not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) or node.key == "is":
        return None
    kind = columns.field(name).type
    values = compared_values(node)
    is_text = kind in (pa.string(), pa.large_string())
    if not (literals := _literals(values, kind, is_text)) or (is_text and any(map(is_typed, node.iter_expressions()))):
        return None
    if node.key not in _ORDERINGS:
        return None if negated else f'"{name}" IN ({", ".join(literals)})'
    # The filter orders text as numbers when it is given one, and a table's statistics never do.
    if is_text and re.fullmatch(r"[-+\d.]+", values[0]) and values[0].count("-", 1) == 0:
        return None
    return f'"{name}" {_ORDERINGS[node.key][negated]} {literals[0]}'


def _literals(values: list[str], kind: pa.DataType, is_text: bool) -> list[str]:
    if is_text:
        return [] if re.search(r"['\\\s]", "".join(values).replace(" ", "")) else [f"'{value}'" for value in values]
    if not (pa.types.is_integer(kind) or pa.types.is_date(kind) or pa.types.is_timestamp(kind)):
        return []
    try:
        typed = in_type(values, kind).to_pylist()
    except pa.ArrowInvalid:
        # Reading the rows will say that the value does not fit its column.
        return []
    return [str(value) if isinstance(value, int) else f"'{value.isoformat()}'" for value in typed]
