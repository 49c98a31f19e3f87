"""Do other engines find exactly the right rows in every output, and what does reading a Delta table cost?

python -m benchmarks.checks.lakes readers PYTHON    PYTHON has Spark and DuckDB's extensions; `make lakes` runs this
python -m benchmarks.checks.lakes speed CORPUS      a fit on a Delta table, against one on the same Parquet files
python -m benchmarks.checks.lakes requests FORMAT PARTITIONS NIGHTS    a night of transform, from and to moto's S3
"""

import datetime
import decimal
import json
import os
import shutil
import signal
import statistics
import subprocess
import sys
import time
import uuid
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import anchorflow
from anchorflow.runtime.progress import silenced
from tests.support.lakes import Delta, Iceberg, iceberg_settings, ids_in, planted_rows, use_catalog
from tests.support.runs import PLANTED
from tests.support.s3 import Traffic, s3_server

COMMAND = [sys.executable, "-m", "anchorflow"]
KILLED_BEFORE_ITS_COMMIT = """
import os, signal
from anchorflow.cli.main import main
from anchorflow.runs.sinks import delta, iceberg
delta.DeltaTable.commit = iceberg.IcebergTable.commit = lambda *arguments: os.kill(os.getpid(), signal.SIGKILL)
main()
"""


class Readers:
    def __init__(self, python):
        script = Path(__file__).with_name("other_readers.py")
        self.process = subprocess.Popen([python, script], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def ask(self, engine, *what):
        print(json.dumps([engine, list(map(str, what))]), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    def duckdb(self, table):
        place = table.url if table.format == "delta" else table.table.metadata_location
        return self.ask("duckdb", f"{table.format}_scan", place)


def ids(rows):
    return sorted(row["id"] for row in rows)


def check_nights(readers, folder, kind):
    posts, scored, run = kind(folder, "posts"), kind(folder, "scored"), folder / f"run-{kind.format}"
    transform = ["transform", str(run), posts.url, "--out", scored.url, "--format", kind.format]
    posts.append(pa.concat_tables(map(planted_rows, range(6))), ["day"])
    anchorflow.fit(posts.url, 4, run)

    def killed():
        posts.append(planted_rows(7))
        before = ids(readers.duckdb(scored)), scored.n_commits()
        assert (
            subprocess.run([sys.executable, "-c", KILLED_BEFORE_ITS_COMMIT, *transform]).returncode == -signal.SIGKILL
        )
        assert (ids(readers.duckdb(scored)), scored.n_commits()) == before

    def raced():
        posts.append(planted_rows(8))
        before = scored.n_commits()
        jobs = [subprocess.Popen([*COMMAND, *transform], stdout=subprocess.DEVNULL) for _ in range(2)]
        assert sorted(job.wait() for job in jobs) in ([0, 0], [0, 1])
        assert scored.n_commits() == before + 1

    changes = {
        "the first night": lambda: None,
        "an append": lambda: posts.append(planted_rows(5, 30, first=100)),
        "a delete": lambda: posts.delete([1000, 1001]),
        "a merge": lambda: posts.merge(planted_rows(2, 20, first=90)),
        "a compaction": posts.compact,
        "rows marked as deleted": lambda: posts.mark_deleted(next(f for f in posts.files() if "day=3" in f), [4, 5]),
        "a new column": lambda: posts.append(planted_rows(6, 10).append_column("stars", pa.array([5] * 10))),
        "a killed job": killed,
        "two racing jobs": raced,
    }
    for name, change in changes.items():
        change()
        anchorflow.run_job("update", run=run)
        facts = anchorflow.run_job("transform", run=run, corpus=posts.url, out=scored.url, format=kind.format).facts
        expected = ids_in(posts.read())
        assert ids(readers.duckdb(posts)) == ids_in(anchorflow.load(run).documents()) == expected
        assert ids_in(scored.read()) == ids(readers.duckdb(scored)) == expected
        assert ids(readers.ask("spark", *scored.files())) == expected
        print(f"{kind.format}, {name}: all readers find the table's {len(expected)} ids; {facts['scored']} were scored")
    return run


def varied_corpus(readers, folder):
    """Three shards, the first by Spark itself, and for each kept column what Spark must show in them."""
    text = planted_rows(0, 1)["text"][0].as_py()
    first = "timestamp'1650-03-04 05:06:07' as at, 4 as score, 'x' as note, 7 as code, named_struct('a', 1) as meta"
    others = "null as count, null as half, null as hour, null as key, null as price, null as times"
    others = others.replace("null", "cast(null as string)")
    readers.ask("spark-write", f"select 0L as id, '{text}' as text, {first}, {others}", folder / "place=Zürich")
    at = pa.array([1_700_000_000_123_456_789], pa.timestamp("ns", "Europe/Paris"))
    for number, place in (1, "place=a%2Fb"), (2, "loose"):
        columns = {
            "id": [number],
            "text": [text],
            "at": at if number == 1 else [datetime.date(2024, 1, 2)],
            "score": [4.5] if number == 1 else pa.array([3], pa.uint8()),
            "note": pa.nulls(1, pa.float64() if number == 1 else pa.null()),
            "code": ["a7"] if number == 1 else [True],
            "meta": [{"a": 2.5, "b": "y"}],
            "count": pa.array([2**64 - 1], pa.uint64()),
            "half": pa.array([0.5]).cast(pa.float16()),
            "hour": [datetime.time(1, 2, 3)],
            "key": pa.array([uuid.UUID(int=0).bytes], pa.uuid()),
            "price": [decimal.Decimal("1.25" if number == 1 else "100.5")],
            "times": pa.ListArray.from_arrays([0, 1], at),
        }
        (folder / place).mkdir()
        pq.write_table(pa.table(columns), folder / place / "part.parquet")
    return {
        "at": ["1650-03-04T05:06:07.000Z", "2023-11-14T22:13:20.123Z", "2024-01-02T00:00:00.000Z"],
        "score": [4, 4.5, 3],
        "note": ["x", None, None],
        "code": ["7", "a7", "true"],
        "meta": [{"a": 1}, {"a": 2.5, "b": "y"}, {"a": 2.5, "b": "y"}],
        "count": [None, 2**64 - 1, 2**64 - 1],
        "half": [None, 0.5, 0.5],
        "hour": [None, "01:02:03.000000", "01:02:03.000000"],
        "key": [None, *["A" * 22 + "=="] * 2],
        "price": [None, 1.25, 100.5],
        "times": [None, *[["2023-11-14T22:13:20.123Z"]] * 2],
    }


def check_types(readers, folder, run):
    corpus = folder / "varied"
    expected = varied_corpus(readers, corpus)

    def check(form, *paths, **more):
        rows = sorted((row for row in readers.ask("spark", *paths) if row["id"] < 3), key=lambda row: row["id"])
        for name, values in (expected | more).items():
            assert [row.get(name) for row in rows] == values, (form, name, rows)
        print(f"Spark reads {form}, with the right values in {len(expected | more)} carried columns")

    settings = {"run": run, "corpus": corpus, "keep": list(expected)}
    places = ["Zürich", "a/b", None]
    facts = anchorflow.run_job("transform", **settings, out=folder / "folder").facts
    check("a Parquet folder", folder / "folder", place=places)
    n_topics = len(readers.ask("spark", facts["topics_table"]))
    for kind in Delta, Iceberg:
        table, topics = kind(folder, "types"), kind(folder, "types_topics")
        anchorflow.run_job("transform", **settings, out=table.url, format=kind.format)
        check(f"the data files of {kind.format}", *table.files(), place=places)
        assert ids(readers.duckdb(table)) == ids_in(table.read()) == [0, 1, 2]
        assert len(readers.ask("spark", *topics.files())) == len(readers.duckdb(topics)) == n_topics >= 4

    more = planted_rows(1, 300).drop_columns("day")
    for name in expected:
        more = more.append_column(name, pa.nulls(len(more)))
    pq.write_table(more, corpus / "more.parquet")
    anchorflow.fit(corpus, 4, folder / "run-varied")
    exported = {"run": folder / "run-varied", "out": folder / "export.parquet"}
    anchorflow.run_job("export", **exported, documents=True, keep=list(expected))
    check("exported documents", folder / "export.parquet")
    anchorflow.run_job("export", **exported)
    assert {row["topic"] for row in readers.ask("spark", folder / "export.parquet")} == {0, 1, 2, 3}
    print("Spark reads exported topics, and the table of topics in all three formats")


def check_readers(folder, python):
    use_catalog(pytest.MonkeyPatch(), iceberg_settings(folder))
    readers = Readers(python)
    with readers.process:
        check_nights(readers, folder, Iceberg)
        check_types(readers, folder, check_nights(readers, folder, Delta))


def check_speed(folder, corpus, rounds=5):
    from deltalake import convert_to_deltalake

    for name in "parquet", "delta":
        shutil.copytree(
            corpus, folder / name, ignore=shutil.ignore_patterns("*.md", "*.json"), copy_function=shutil.copyfile
        )
        os.chmod(folder / name, 0o700)
    convert_to_deltalake(folder / "delta")
    seconds = {"parquet": [], "delta": []}
    for _ in range(rounds):
        for name, times in seconds.items():
            start = time.perf_counter()
            fit = ["fit", folder / name, "--topics", "20", "--out", folder / "run"]
            subprocess.run([*COMMAND, *fit], check=True, capture_output=True)
            times.append(time.perf_counter() - start)
            shutil.rmtree(folder / "run")
    parquet, delta = map(statistics.median, seconds.values())
    print(f"Medians of {rounds} whole fits: Parquet {parquet:.2f} s, Delta {delta:.2f} s, ratio {delta / parquet:.2f}")


def check_requests(folder, form, partitions, nights):
    with s3_server() as s3:
        bucket = s3.bucket()
        store = {"S3__ENDPOINT": os.environ["AWS_ENDPOINT_URL"], "PY_IO_IMPL": "pyiceberg.io.fsspec.FsspecFileIO"}
        store = {f"PYICEBERG_CATALOG__LOCAL__{name}": value for name, value in store.items()}
        use_catalog(pytest.MonkeyPatch(), iceberg_settings(folder, bucket) | store)
        anchorflow.fit(planted_rows(0, 500), 4, folder / "run")
        out = "iceberg://local/lake.scored" if form == "iceberg" else f"{bucket}/scored"
        for day in range(int(partitions) + int(nights)):
            PLANTED.write(f"{bucket}/corpus/day={day}", 9, 40, seed=day, first_id=9 * day)
            if (night := day + 1 - int(partitions)) >= 0:
                with s3.hooked(traffic := Traffic(0)):
                    anchorflow.run_job("transform", run=folder / "run", corpus=f"{bucket}/corpus", out=out, format=form)
                if night <= 1 or night > int(nights) - 10:
                    print(f"{form}, {day + 1} partitions, night {night}: {len(traffic.requests)} requests")


if __name__ == "__main__":
    checks = {"readers": check_readers, "speed": check_speed, "requests": check_requests}
    with TemporaryDirectory() as scratch, silenced():
        checks[sys.argv[1]](Path(scratch), *sys.argv[2:])
