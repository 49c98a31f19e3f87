"""Refuse Delta, Iceberg and Hudi tables: their folders keep superseded files, and only a log says which are current."""

import re
from collections.abc import Iterable, Iterator

from anchorflow.errors import InputError
from anchorflow.runtime import storage
from anchorflow.runtime.secrets import redact

_LOG = re.compile(
    r"(?P<table>|.*/)(?:(?P<Delta>_delta_log)|(?P<Hudi>\.hoodie)|(?P<Iceberg>metadata/.*\.metadata\.json))"
)
_PARTITION_OR_DATA = re.compile(r".*=.*|data|\d+")


def refuse_table_in(folder: str, names: Iterable[str]) -> None:
    """`names` are paths below the folder."""
    for log in filter(None, map(_LOG.match, names)):
        raise InputError(
            f"{redact(storage.join(folder, log['table']))} is a table in {log.lastgroup} format, whose folder "
            "also holds superseded rows. Export its current rows to plain Parquet, or load them with the format's "
            "own library and pass the table to anchorflow.fit."
        )


def refuse_table_at(folders: Iterable[str]) -> None:
    for folder in folders:
        try:
            names = storage.list_names(folder)
            logs = storage.list_names(storage.join(folder, "metadata")) if "metadata" in names else []
        except PermissionError:
            continue  # Access is often granted to the corpus's own prefix alone.
        refuse_table_in(folder, [*names, *(f"metadata/{name}" for name in logs)])


def possible_tables_above(folder: str) -> Iterator[str]:
    """The parents of a folder that is named like a part of a table."""
    parent, _, name = folder.rpartition("/")
    if _PARTITION_OR_DATA.fullmatch(name) and parent and not parent.endswith("/"):
        yield parent
        yield from possible_tables_above(parent)
