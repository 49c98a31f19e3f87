"""Time nights that each add 1% to a corpus, beside a fit of it, in one warm process.

    python benchmarks/checks/update_cost.py CORPUS --topics 100 --copies 10

CORPUS holds Parquet shards with id and text. It is written `--copies` times over, in shards of equal size; each copy
of a document loses another few words from its start, so that none is a duplicate.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import anchorflow
from anchorflow.runtime.progress import silenced

FIRST_SHARDS = 100
ADDED_SHARDS = 3


def write_shard(texts: pa.Array, copies: int, shard: int, folder: Path) -> None:
    """Every copy of a document is in one shard, so the added shards hold text that is new."""
    own = texts.take(np.arange(shard, len(texts), FIRST_SHARDS + ADDED_SHARDS))
    varied = pa.concat_arrays([pc.replace_substring_regex(own, rf"^(\S+\s+){{{3 * n}}}", "") for n in range(copies)])
    ids = shard * 10**9 + np.arange(len(varied))
    pq.write_table(pa.table({"id": ids, "text": varied}), folder / f"part-{shard:05d}.parquet", compression="zstd")


def timed(job: str, **settings: object) -> None:
    started = time.perf_counter()
    stages = anchorflow.run_job(job, **settings).seconds
    print(json.dumps({"job": job, "seconds": round(time.perf_counter() - started, 2), "stages": stages}), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    parser.add_argument("--topics", type=int, default=100)
    parser.add_argument("--copies", type=int, default=10)
    arguments = parser.parse_args()
    texts = pq.read_table(arguments.corpus, columns=["text"])["text"].combine_chunks()

    with tempfile.TemporaryDirectory() as scratch, silenced():
        corpus, run = Path(scratch, "corpus"), Path(scratch, "run")
        corpus.mkdir()
        for shard in range(FIRST_SHARDS):
            write_shard(texts, arguments.copies, shard, corpus)
        anchorflow.fit(texts[:2000].to_pylist(), 10)
        timed("fit", corpus=corpus, topics=arguments.topics, out=run)
        for shard in range(FIRST_SHARDS, FIRST_SHARDS + ADDED_SHARDS):
            write_shard(texts, arguments.copies, shard, corpus)
            timed("update", run=run)


if __name__ == "__main__":
    main()
