"""Where `transform` writes. A new kind of output is a class that follows `parts.Sink`, and a line in `SINKS`."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Literal, NamedTuple

from anchorflow.errors import InputError
from anchorflow.runtime.secrets import redact

if TYPE_CHECKING:
    from anchorflow.runs.sinks.parts import Sink


class Output(NamedTuple):
    opener: str
    """Within this package: what makes the sink from a URL. It is imported only when it is used."""
    recognizer: str = ""
    """Within anchorflow: a function that says whether a URL names such an output."""


SINKS = {
    "parquet": Output("folder:ParquetFolder"),
    "delta": Output("delta:open_delta", "corpus.lakes.snapshots:is_delta"),
    "iceberg": Output("iceberg:open_iceberg", "corpus.lakes.snapshots:is_iceberg"),
}

if TYPE_CHECKING:
    SinkName = str
else:
    SinkName = Literal[*SINKS]


def open_sink(url: str, asked: str | None) -> "Sink":
    """Without a format, a table stays what it is, and any other place becomes a Parquet folder."""
    recognizers = {
        name: resolve_name(f"anchorflow.{each.recognizer}") for name, each in SINKS.items() if each.recognizer
    }
    found = next((name for name, recognizes in recognizers.items() if recognizes(url)), None)
    if asked and found and asked != found:
        raise InputError(f"{redact(url)} is a table in {found} format. Leave out --format, or choose another --out.")
    sink: Sink = resolve_name(f"{__name__}.{SINKS[asked or found or 'parquet'].opener}")(url)
    return sink
