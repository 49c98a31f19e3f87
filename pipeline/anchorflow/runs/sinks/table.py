"""A lake table of scored rows. Workers write the files, and one commit publishes them together with their ledger.

Each commit records a number, which names its ledger. A commit is never retried: if any other came in between, the job
fails, and the next one plans again from what the table then holds.
"""

import re
import time
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple, Protocol

import pyarrow as pa

from anchorflow.corpus.shards import fingerprint_of
from anchorflow.errors import InputError
from anchorflow.runs.guard import Guard
from anchorflow.runs.kept import in_schema
from anchorflow.runs.sinks.parts import (
    TOPICS_SUFFIX,
    File,
    Finished,
    Ledger,
    Part,
    PartWriter,
    Plan,
    Stamp,
    Stock,
    Written,
    examine,
    from_text,
    list_files,
    read_if_there,
    store_file,
    topics_file,
    undamaged,
)
from anchorflow.runtime import storage
from anchorflow.runtime.secrets import redact

# Vacuuming and the removal of orphan files pass over folders that start with an underscore.
LEDGERS = "_anchorflow"
OUR_FILE = re.compile(r"(data/)?scored-(?P<base>\d+)-[0-9a-f]{32}\.parquet")


class Live(NamedTuple):
    size: int
    n_rows: int
    has_deletes: bool


class Table(Protocol):
    """A table as it was when it was opened, or the place for a new one."""

    exists: bool
    number: int | None
    """That of our last commit, if there has been one."""
    data_folder: str
    """Below the root: empty, or a name and a slash."""

    @property
    def root(self) -> str: ...

    def latest(self) -> "Table":
        """The table as it is now."""

    def check_empty_place(self) -> None:
        """Refuse to make a table among other files."""

    def live_files(self) -> dict[str, Live]:
        """By their paths below the root."""

    def has_columns(self, schema: pa.Schema) -> bool: ...

    def only_compacted(self) -> bool:
        """Whether the commits since ours have left the rows as they were."""

    def begin(self, schema: pa.Schema, anew: bool) -> pa.Schema:
        """Start a change, and give the schema for its files. `anew` says that no file stays."""

    def commit(self, added: Mapping[str, Finished], removed: Sequence[str], number: int) -> None: ...


class TableSink:
    is_table = True

    def __init__(self, url: str, open_table: Callable[[str], Table]) -> None:
        self.url, self._open = url, open_table
        self._table = open_table(url)
        self._live: dict[str, Live] = {}
        self._listed: dict[str, File] = {}

    @cached_property
    def guard(self) -> Guard:
        return Guard(self._table.root)

    def check_usable(self) -> None:
        _check_ours(self._table, self.url)

    def stock(self, verify: bool = False) -> Stock:
        # Another job may have committed before this one got the guard.
        table = self._table = self._table.latest()
        _check_ours(table, self.url)
        self._live = table.live_files()
        if table.number is None:
            return Stock(Ledger(), [], 0)
        self._listed = list_files(table.root)
        ledger = Ledger.read(read_if_there(self._ledger_url(table.number)))
        n_rows = sum(part.n_rows for part in ledger.parts) or sum(file.n_rows for file in self._live.values())
        parts = self._after_other_commits(ledger.parts)
        if not parts or not table.has_columns(from_text(ledger.header.columns)):
            return Stock(ledger, [], n_rows)
        return Stock(ledger, undamaged(parts, table.root, self._listed, verify), n_rows)

    def write(self, plan: Plan) -> Written:
        table, base = self._table, self._table.number or 0
        removed = sorted(self._live.keys() - {path for part in plan.standing for path in part.files})
        schema = from_text(plan.header.columns)
        if not plan.missing and not removed:
            return PartWriter(self.guard, plan, schema, {}).write(0)
        if not table.exists:
            self._listed = list_files(table.root)
        schema = table.begin(schema, anew=not plan.standing)
        # A retry from the same commit picks the same names, and so finds its finished files. No name is used twice.
        made = plan.header.model_dump(), plan.model
        paths = {piece.key: _file_path(table, base, piece.key, made) for piece in plan.missing}
        writer = PartWriter(self.guard, plan, schema, paths)
        writer.adopt(examine(table.root, self._listed.keys() & paths.values()))
        storage.remove_partial_files(table.root, [LEDGERS, table.data_folder or LEDGERS])
        written, number = writer.write(len(removed)), _next_number(table)
        storage.write_bytes(self._ledger_url(number), writer.ledger().to_bytes())
        self.guard.check()
        table.commit(writer.finished, removed, number)
        # No job that started from the same commit can publish now, so what such jobs wrote is of no use.
        unused = [path for path in self._listed if _base_of(path) == base and path not in writer.finished]
        ledgers = [path for path in self._listed if path.startswith(f"{LEDGERS}/")]
        storage.remove_files(storage.join(table.root, path) for path in [*unused, *ledgers])
        return written

    def write_topics(self, topics: pa.Table) -> str:
        url = f"{self.url}{TOPICS_SUFFIX}"
        table = self._open(url)
        _check_ours(table, url)
        live, schema = table.live_files(), table.begin(topics.schema, anew=True)
        data = topics_file(in_schema(topics, schema))
        is_whole = len(live) == 1 and not any(file.has_deletes for file in live.values())
        if not is_whole or read_if_there(storage.join(table.root, *live)) != data.to_pybytes():
            number = _next_number(table)
            path = _file_path(table, table.number or 0, number)
            finished = store_file(storage.join(table.root, path), data, Stamp())
            self.guard.check()
            table.commit({path: finished}, sorted(live), number)
        return url

    def _ledger_url(self, number: int) -> str:
        return storage.join(self._table.root, LEDGERS, f"{number}.json")

    def _after_other_commits(self, parts: list[Part]) -> list[Part]:
        """The parts that the table still holds. After a compaction, those that it merged are one part."""
        live = self._live
        whole = [part for part in parts if part.files.keys() <= live.keys()]
        gone = [part for part in parts if not part.files.keys() <= live.keys()]
        others = live.keys() - {path for part in whole for path in part.files}
        strange = others - {path for part in gone for path in part.files}
        n_strange = sum(live[path].n_rows for path in strange if not OUR_FILE.fullmatch(path))
        if parts and n_strange > sum(part.n_rows for part in gone):
            fix = "Restore the table to the version before they came, or choose another --out."
            raise InputError(f"{redact(self.url)} holds rows that transform did not write. {fix}")
        if any(file.has_deletes for file in live.values()):
            return []
        if not gone or not self._table.only_compacted():
            return whole
        merged = Part(
            files={path: File(size=live[path].size) for path in sorted(others)},
            pieces=[piece for part in gone for piece in part.pieces],
            kept_types=[each for part in gone for each in part.kept_types],
            models=sorted({model for part in gone for model in part.models}),
        )
        return [*whole, merged]


def _check_ours(table: Table, url: str) -> None:
    if not table.exists:
        table.check_empty_place()
    elif table.number is None:
        raise InputError(f"{redact(url)} is a table that transform did not write. Drop it, or choose another --out.")


def _next_number(table: Table) -> int:
    """It rises, and differs between two jobs that start from the same commit."""
    return max((table.number or 0) + 1, time.time_ns())


def _file_path(table: Table, base: int, *made_from: object) -> str:
    return f"{table.data_folder}scored-{base}-{fingerprint_of(*made_from)}.parquet"


def _base_of(path: str) -> int | None:
    return int(name["base"]) if (name := OUR_FILE.fullmatch(path)) else None
