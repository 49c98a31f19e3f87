"""Where `transform` writes. A new kind of output is a class that follows `parts.Sink`, and a line in `SINKS`."""

from collections.abc import Callable

from anchorflow.corpus.lakes.snapshots import is_delta, is_iceberg
from anchorflow.errors import InputError
from anchorflow.runs.sinks.delta import DeltaTable
from anchorflow.runs.sinks.folder import ParquetFolder
from anchorflow.runs.sinks.iceberg import IcebergTable
from anchorflow.runs.sinks.parts import Sink
from anchorflow.runs.sinks.table import TableSink
from anchorflow.runtime.secrets import redact

SINKS: dict[str, Callable[[str], Sink]] = {
    "parquet": ParquetFolder,
    "delta": lambda url: TableSink(url, DeltaTable),
    "iceberg": lambda url: TableSink(url, IcebergTable),
}


def open_sink(url: str, asked: str | None) -> Sink:
    """Without a format, a table stays what it is, and any other place becomes a Parquet folder."""
    found = "iceberg" if is_iceberg(url) else "delta" if is_delta(url) else None
    if asked == "iceberg" and found != asked:
        raise InputError(f"{redact(url)} names no Iceberg table. Give --out as iceberg://CATALOG/NAMESPACE.TABLE.")
    if asked and found and asked != found:
        raise InputError(f"{redact(url)} is a table in {found} format. Leave out --format, or choose another --out.")
    return SINKS[asked or found or "parquet"](url)
