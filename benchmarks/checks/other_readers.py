"""Read outputs with Spark and DuckDB, for `lakes.py`. This runs in an environment of its own, without anchorflow.

Each line of input names an engine and what to read. Each line of output holds the rows, as JSON.
"""

import json
import os
import sys
import tempfile
from functools import cache

import duckdb
import duckdb_extensions
from pyspark.sql import SparkSession

SCRATCH = tempfile.TemporaryDirectory()


@cache
def spark():
    os.environ |= {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable, "TZ": "UTC"}
    settings = {
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.host": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.log.level": "ERROR",
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.warehouse.dir": SCRATCH.name,
    }
    return SparkSession.builder.master("local[1]").config(map=settings).getOrCreate()


@cache
def duck():
    settings = {"extension_directory": SCRATCH.name, "autoinstall_known_extensions": False}
    connection = duckdb.connect(config=settings)
    for name in "avro", "delta", "iceberg":
        duckdb_extensions.import_extension(name, con=connection)
        connection.load_extension(name)
    return connection


def answer(engine, what):
    if engine == "spark-write":
        spark().sql(what[0]).write.parquet(what[1])
        return []
    if engine == "spark":
        return [json.loads(row) for row in spark().read.parquet(*what).toJSON().collect()]
    return [json.loads(row) for (row,) in duck().execute(f"select to_json(t) from {what[0]}(?) t", what[1:]).fetchall()]


if __name__ == "__main__":
    for line in sys.stdin:
        print(json.dumps(answer(*json.loads(line))), flush=True)
