"""DuckDB, which parses CSV and JSON."""

from functools import cache

import duckdb


def connect(threads: int = 1) -> duckdb.DuckDBPyConnection:
    """A connection for one file. All share a database, since starting one takes longer than reading a small file."""
    return _database(threads).cursor().execute("SET enable_progress_bar = false")


@cache
def _database(threads: int) -> duckdb.DuckDBPyConnection:
    """It is given local copies in UTF-8, and so needs no extension. It must not cache them: their names recur."""
    switched_off = ("autoinstall_known_extensions", "autoload_known_extensions", "enable_external_file_cache")
    return duckdb.connect(config={**dict.fromkeys(switched_off, False), "temp_directory": "", "threads": threads})
