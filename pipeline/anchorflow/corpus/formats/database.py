"""DuckDB, which parses CSV and JSON."""

from functools import cache

import duckdb

MOST_THREADS = 4
"""Each of DuckDB's threads holds a buffer of twice the largest document allowed."""


def connect() -> duckdb.DuckDBPyConnection:
    """A connection for one file. All share a database, since starting one takes longer than reading a small file."""
    return _database().cursor().execute("SET enable_progress_bar = false")


@cache
def _database() -> duckdb.DuckDBPyConnection:
    """It is given local copies in UTF-8, and so needs no extension. It must not cache them: their names recur."""
    switched_off = ("autoinstall_known_extensions", "autoload_known_extensions", "enable_external_file_cache")
    return duckdb.connect(config={**dict.fromkeys(switched_off, False), "temp_directory": "", "threads": MOST_THREADS})
