"""How a corpus is read, and the formats that it may have."""

import codecs
import io
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from pydantic import Field, field_validator

from anchorflow.options import Options


class Format(NamedTuple):
    file_names: str
    """A pattern of the names that show it, without the ending of a compression."""
    holds: Literal["table", "counts", "lines", "document"]
    """Only a table has columns that its writer named. A file that holds one document is read in place."""
    reader: str = ""
    """A function in `corpus.formats`, from a shard and the options to Arrow batches."""
    rank: int = 2
    """A folder of several formats is read in those of the lowest rank."""


# A file's format is the first whose pattern matches its name.
FORMATS = {
    "parquet": Format(r".*\.(parquet|parq|pq)", "table", rank=0),
    "csv": Format(r".*\.(csv|tsv|tab|psv)", "table", "delimited:read_delimited"),
    "jsonl": Format(r".*\.(jsonl|ndjson|json)", "table", "json_lines:read_json_lines"),
    "excel": Format(r".*\.(xlsx|xlsm|xlsb|xls|ods)", "table", "workbook:read_workbook", rank=3),
    "mbox": Format(r".*\.mbox|mbox", "table", "mail:read_mailbox"),
    "uci": Format(r"docword\b.*|.*\.uci", "counts", "count_matrix:read_counts", rank=1),
    "mtx": Format(r".*\.(mtx|mm)", "counts", "count_matrix:read_counts", rank=1),
    "text": Format(r".*\.(txt|text|md|rst|html?|eml)|[^.]*(\.\d+)*", "document", "plain_text:read_document"),
    "lines": Format("", "lines", "plain_text:read_lines"),
}

if TYPE_CHECKING:
    FormatName = str
else:
    FormatName = Literal[*FORMATS]


class ReadOptions(Options):
    text_column: tuple[str, ...] = Field(
        ("text",),
        min_length=1,
        description="The column of text or of token lists. Several are joined; a.b and a[k=v].b name nested fields.",
    )
    id_column: str | None = Field(
        None, description="The column of ids. By default `id`, or the shard and row where there is none."
    )
    filter: str | None = Field(None, description="Read only some rows, such as: lang = 'en' and year >= 2020")
    input_format: FormatName | None = Field(None, description="The files' format, where their names do not show it.")
    encoding: str = Field("utf-8", description="The encoding of text that is not in UTF-8, such as cp1252.")
    skip_bad_shards: bool = Field(False, description="Leave out and record unreadable shards instead of failing.")
    items: bool = Field(False, description="Read rows as records of items: lists, separated items or 0/1 columns.")
    item_separator: str | None = Field(
        None, min_length=1, description="What stands between items in text. By default white space, ',', ';' or '|'."
    )

    @field_validator("text_column", mode="before")
    @classmethod
    def _one_or_several(cls, given: Any) -> Any:
        return tuple(name.strip() for name in given.split(",")) if isinstance(given, str) else given

    @field_validator("filter")
    @classmethod
    def _well_formed(cls, given: str | None) -> str | None:
        if given:
            from anchorflow.corpus.filters import parse_filter

            parse_filter(given)
        return given or None

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, given: str) -> str:
        try:
            return codecs.lookup(io.TextIOWrapper(io.BytesIO(), given).encoding).name
        except LookupError:
            raise ValueError("no such text encoding; common ones are cp1252, latin-1 and utf-16") from None
