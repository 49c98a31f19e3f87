"""Time an update with 5% more shards beside a full fit, and compare their perplexity on documents that neither saw.

    python benchmarks/checks/update_cost.py CORPUS --topics 100 --copies 10

CORPUS holds Parquet shards with id and text. It is written `--copies` times over, in shards of equal size; each copy
of a document loses another few words from its start, so that none is a duplicate. Times are of whole processes.
"""

import argparse
import json
import math
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import anchorflow
from anchorflow.methods.inference import completion_loss

FIRST_SHARDS = 100
ADDED_SHARDS = 5
HELD_OUT = 2000


def write_shard(texts: pa.Array, copies: int, shard: int, folder: Path) -> None:
    """Every copy of a document is in one shard, so the added shards hold text that is new."""
    own = texts.take(np.arange(shard, len(texts), FIRST_SHARDS + ADDED_SHARDS))
    varied = pa.concat_arrays([pc.replace_substring_regex(own, rf"^(\S+\s+){{{3 * n}}}", "") for n in range(copies)])
    ids = shard * 10**9 + np.arange(len(varied))
    pq.write_table(pa.table({"id": ids, "text": varied}), folder / f"part-{shard:05d}.parquet", compression="zstd")


def timed(*arguments: object) -> dict:
    started = time.perf_counter()
    command = [sys.executable, "-m", "anchorflow", *map(str, arguments), "--json"]
    summary = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    return {"seconds": round(time.perf_counter() - started, 1), "stages": summary["seconds"]}


def perplexities(runs: list[Path], texts: pa.Array) -> list[float]:
    """On the words that both models know."""
    models = [anchorflow.load(run) for run in runs]
    common = set.intersection(*(set(model.words) for model in models))
    found = []
    for model in models:
        counts = model.lexicon.count_texts(texts)
        counts.data *= np.array([word in common for word in model.words])[counts.indices]
        counts.eliminate_zeros()
        loss, n_tokens = completion_loss(model.fitted, counts)
        found.append(round(math.exp(loss / n_tokens), 1))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    parser.add_argument("--topics", type=int, default=100)
    parser.add_argument("--copies", type=int, default=10)
    arguments = parser.parse_args()
    texts = pq.read_table(arguments.corpus, columns=["text"])["text"].combine_chunks()
    held_out, texts = texts[:HELD_OUT], texts[HELD_OUT:]

    with tempfile.TemporaryDirectory() as scratch:
        corpus, updated, refitted = (Path(scratch, name) for name in ("corpus", "updated", "refitted"))
        corpus.mkdir()
        for shard in range(FIRST_SHARDS):
            write_shard(texts, arguments.copies, shard, corpus)
        timed("fit", corpus, "--topics", arguments.topics, "--out", updated)
        for shard in range(FIRST_SHARDS, FIRST_SHARDS + ADDED_SHARDS):
            write_shard(texts, arguments.copies, shard, corpus)
        results = {
            "update": timed("update", updated),
            "full fit": timed("fit", corpus, "--topics", arguments.topics, "--out", refitted),
        }
        for (job, cost), perplexity in zip(results.items(), perplexities([updated, refitted], held_out), strict=True):
            print(json.dumps({"job": job, "perplexity": perplexity, **cost}))


if __name__ == "__main__":
    main()
