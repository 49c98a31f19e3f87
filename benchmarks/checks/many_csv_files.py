"""Fit one corpus from many CSV files and from Parquet; print a JSON line for each.

python -m benchmarks.checks.many_csv_files CORPUS FOLDER --files 2500 --megabytes 1200

The corpus is repeated to that size, each copy with its words in another order. FOLDER keeps the files for later runs.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

FILES_IN_A_LARGE_SHARD = 32


def shuffled(texts: pa.Array, generator: np.random.Generator) -> pa.Array:
    words = pc.split_pattern(texts, " ")
    rows = pc.list_parent_indices(words).to_numpy()
    order = np.argsort(rows + generator.random(len(rows)))
    return pc.binary_join(pa.ListArray.from_arrays(words.offsets, words.values.take(order)), " ")


def write(corpus: str, folder: Path, n_files: int, n_bytes: int) -> None:
    texts = pq.read_table(corpus, columns=["text"])["text"].combine_chunks().cast(pa.string())
    n_rows, generator, waiting = len(texts) * n_bytes // texts.nbytes // n_files, np.random.default_rng(0), []
    for shape in ("csv", "parquet", "large_parquet"):
        (folder / shape).mkdir(parents=True)
    for file in range(n_files):
        ids = np.arange(file * n_rows, (file + 1) * n_rows)
        waiting.append(table := pa.table({"id": ids, "text": shuffled(texts.take(ids % len(texts)), generator)}))
        pyarrow.csv.write_csv(table, folder / f"csv/{file:05d}.csv")
        pq.write_table(table, folder / f"parquet/{file:05d}.parquet")
        if len(waiting) == FILES_IN_A_LARGE_SHARD or file == n_files - 1:
            pq.write_table(pa.concat_tables(waiting), folder / f"large_parquet/{file:05d}.parquet")
            waiting = []


def fit(corpus: Path, topics: int) -> dict[str, object]:
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "anchorflow", "fit", str(corpus), "--topics", str(topics), "--out", out]
        started = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
            lines = [(round(time.perf_counter() - started, 1), line.strip()) for line in process.stderr]
        seconds = round(time.perf_counter() - started, 1)
    if process.returncode:
        raise SystemExit(f"The fit of {corpus} failed: {lines[-1][1]}")
    planning = [line for _, line in lines if line.startswith("Planning:")]
    return {"seconds": seconds, "first_line_at": lines[0][0], "planning": planning}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--files", type=int, default=2500)
    parser.add_argument("--megabytes", type=int, default=1200)
    parser.add_argument("--topics", type=int, default=20)
    parser.add_argument("--shapes", nargs="*", default=["parquet", "large_parquet", "csv"])
    arguments = parser.parse_args()
    if not arguments.folder.exists():
        write(arguments.corpus, arguments.folder, arguments.files, arguments.megabytes * 10**6)
    for shape in arguments.shapes:
        print(json.dumps({"shape": shape} | fit(arguments.folder / shape, arguments.topics)), flush=True)


if __name__ == "__main__":
    main()
