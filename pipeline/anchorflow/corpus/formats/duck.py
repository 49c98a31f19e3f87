"""DuckDB, set up to parse one local file and to touch nothing else."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb
import pyarrow as pa

from anchorflow.errors import InputError

BATCH_ROWS = 512
NO_EXTENSIONS = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}


@contextmanager
def scratch_database() -> Iterator[tuple[duckdb.DuckDBPyConnection, Path]]:
    """A connection, and the path at which to put the file. A copy in UTF-8 spares DuckDB every extension."""
    with (
        tempfile.TemporaryDirectory(prefix="anchorflow-") as folder,
        duckdb.connect(config={**NO_EXTENSIONS, "temp_directory": folder}) as connection,
    ):
        connection.execute("SET enable_progress_bar = false")
        yield connection, Path(folder, "input")


def stream(
    connection: duckdb.DuckDBPyConnection, query: str, parameters: dict[str, object]
) -> Iterator[pa.RecordBatch]:
    yield from connection.sql(query, params=parameters).to_arrow_reader(BATCH_ROWS)


def parse_error(error: duckdb.Error, copy: Path, fix: str) -> InputError:
    """DuckDB's account of the fault, without its advice on options that our users cannot set."""
    fault = re.split(
        r"\n\s*\n|\nPossible|\nLINE|,?\s+[Tt]ry (?:setting|ignore|auto|increasing)",
        str(error).replace(f' in file "{copy}"', ""),
    )[0]
    lines = [f"{line:.160}".strip().rstrip(".") for line in fault.removeprefix("Invalid Input Error: ").splitlines()]
    return InputError(f"{'; '.join(lines if len(lines) <= 3 else [*lines[:2], lines[-1]])}. {fix}")
