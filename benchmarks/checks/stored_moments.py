"""The stored moments: speed beside SciPy, and builds on two worker processes with little memory.

forms CORPUS    cut a million short texts from the corpus, and time each form beside the planner's choice
speed CORPUS    build the matrix on all cores; SciPy's X.T @ X runs whole, and in one band of rows for each core
matrix CORPUS   build a matrix larger than a worker's memory limit, and find anchor topics from it
tensor CORPUS   build the tensor, and find topics by power iteration
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from tempfile import TemporaryDirectory

import pyarrow as pa
import pyarrow.parquet as pq
from dask.utils import key_split, parse_bytes
from distributed import Client, LocalCluster, get_task_stream
from scipy.sparse import vstack

from anchorflow.corpus.counted import count_corpus
from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.reading.pieces import plan_pieces
from anchorflow.corpus.text_options import TextOptions
from anchorflow.methods.anchors import anchor_topics
from anchorflow.methods.options import MethodOptions
from anchorflow.methods.sample import draw_sample
from anchorflow.methods.tensor import tensor_topics
from anchorflow.moments.interface import WordTotals
from anchorflow.moments.planner import cheaper_form, plan_moments
from anchorflow.moments.stored import StoredMoments, row_chunks
from anchorflow.runtime.cluster import open_cluster
from anchorflow.runtime.options import ClusterOptions
from anchorflow.runtime.tasks import compute, task, tree_sum


def best_seconds(work, repeats: int = 3) -> float:
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return round(min(times), 3)


def chunk_bytes(chunk) -> int:
    return chunk.data.nbytes + chunk.coords.nbytes


def write_short_texts(corpus: str, folder: str, length: int, n_texts: int = 1_000_000) -> str:
    documents = (text.split() for text in pq.read_table(corpus, columns=["text"])["text"].to_pylist())
    texts = (" ".join(words[at : at + length]) for words in documents for at in range(0, len(words), length))
    table = pa.table({"text": list(itertools.islice(texts, n_texts))})
    pq.write_table(table, f"{folder}/short.parquet", row_group_size=50_000)
    return f"{folder}/short.parquet"


def import_seconds() -> float:
    """What a fit pays once for the stored form."""
    code = "import time, anchorflow.jobs.fit; t = time.perf_counter(); import anchorflow.moments.stored"
    return float(subprocess.check_output([sys.executable, "-c", f"{code}; print(time.perf_counter() - t)"]))


def forms(corpus, topic_counts: list[int]) -> None:
    """Time the two steps of a default fit of short texts that the form changes: the moments and the anchors."""
    loading = import_seconds()
    for n_topics in topic_counts:
        matrix = draw_sample(corpus, n_topics).partitions

        def solve(form, matrix=matrix, n_topics=n_topics):
            moments = plan_moments(matrix, "counts", form, 2, n_topics)
            for kept in (True, False):
                anchor_topics(moments, corpus, n_topics, MethodOptions(), self_pairs=kept)

        seconds = {form: best_seconds(partial(solve, form), 2) for form in ("stored", "factored")}
        seconds["stored"] = round(seconds["stored"] + loading, 3)
        chosen = cheaper_form(matrix, WordTotals.of(matrix, "counts"), 2, n_topics)
        sizes = {"texts": matrix.n_rows, "entries": matrix.n_entries, "words": matrix.n_columns, "topics": n_topics}
        print(json.dumps({**sizes, **seconds, "chosen": chosen, "faster": min(seconds, key=seconds.get)}), flush=True)


def speed(corpus) -> None:
    matrix, cores = corpus.matrix().persisted(), len(os.sched_getaffinity(0))
    counts = vstack(compute(matrix.blocks), format="csr")

    def in_bands():
        by_word = counts.T.tocsr()
        with ThreadPoolExecutor(cores) as pool:
            list(pool.map(lambda core: by_word[core::cores] @ counts, range(cores)))

    builds = {
        "anchorflow": lambda: StoredMoments(matrix, "counts").conditional,
        "scipy": lambda: counts.T @ counts,
        "scipy_in_bands": in_bands,
    }
    seconds = {name: best_seconds(build) for name, build in builds.items()}
    print(json.dumps({"words": matrix.n_columns, "cores": cores, **seconds}))


def on_two_workers(corpus, order: int, n_topics: int, memory_limit: str) -> None:
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, memory_limit=memory_limit, **local) as cluster,
        Client(cluster, set_as_default=False) as client,
        open_cluster(ClusterOptions(cluster=cluster.scheduler_address)),
        get_task_stream(client) as stream,
    ):
        started, workers = time.perf_counter(), set(client.nthreads())
        moments = StoredMoments(corpus.matrix(), "presence")
        chunks = [chunk for _, chunk in row_chunks(moments.conditional if order == 2 else moments.triples)]
        built = time.perf_counter()
        if order == 2:
            topics = anchor_topics(moments, corpus, n_topics, MethodOptions(refine=0))
        else:
            topics = tensor_topics(moments, n_topics, MethodOptions())
        result = {
            "build_seconds": round(built - started, 1),
            "solve_seconds": round(time.perf_counter() - built, 1),
            "words": len(corpus.lexicon),
            "topics": len(topics),
            "stored_mb": compute(tree_sum([task(chunk_bytes, chunk) for chunk in chunks])) // 10**6,
            "worker_limit_mb": parse_bytes(memory_limit) // 10**6,
            "workers_lost": len(workers - set(client.nthreads())),
        }
    for step in ("count_rows", "power_iterations"):
        by_worker = Counter(event["worker"] for event in stream.data if key_split(event["key"]).startswith(step))
        result[f"{step}_tasks_by_worker"] = sorted(by_worker.values())
    print(json.dumps(result))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("check", choices=["forms", "speed", "matrix", "tensor"])
    parser.add_argument("corpus")
    parser.add_argument("--words", type=int, default=10_000)
    parser.add_argument("--topics", type=int, nargs="+", default=[20])
    parser.add_argument("--length", type=int, default=12, help="of a short text, in words")
    parser.add_argument("--memory-limit", default="1GB", help="of each worker")
    arguments = parser.parse_args()
    with TemporaryDirectory() as scratch, open_cluster(ClusterOptions()):
        source = arguments.corpus
        if arguments.check == "forms":
            source = write_short_texts(source, scratch, arguments.length)
        pieces = plan_pieces(source, ReadOptions(), f"{scratch}/staged").pieces
        corpus = count_corpus(pieces, ReadOptions(), TextOptions(max_words=arguments.words), f"{scratch}/tokens")
        if arguments.check == "forms":
            forms(corpus, arguments.topics)
        elif arguments.check == "speed":
            speed(corpus)
        else:
            order = 2 if arguments.check == "matrix" else 3
            on_two_workers(corpus, order, arguments.topics[0], arguments.memory_limit)


if __name__ == "__main__":
    main()
