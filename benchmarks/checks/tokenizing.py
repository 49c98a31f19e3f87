"""Read and tokenize each corpus on one core, beside pyarrow with scikit-learn's CountVectorizer.

`to_counts` is the whole way to a count matrix: the cache, duplicates, stop words, templates and the vocabulary too.
Name a corpus as FOLDER, or as FOLDER:SCRIPT to give the peer tokens that suit it (`marks` or `unspaced`).
"""

import argparse
import json
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import regex
from icu4py.breakers import WordBreaker
from sklearn.feature_extraction.text import CountVectorizer

from anchorflow.corpus.counted import count_corpus
from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.reading.pieces import plan_pieces
from anchorflow.corpus.text_options import TextOptions
from anchorflow.corpus.tokenizing.tokens import tokenize_piece
from anchorflow.runtime.cluster import open_cluster
from anchorflow.runtime.options import ClusterOptions
from anchorflow.runtime.progress import silenced
from anchorflow.runtime.tasks import compute

PEERS = {
    "": {},
    "marks": {"tokenizer": regex.compile(r"\w\w+").findall, "token_pattern": None},
    "unspaced": {"tokenizer": lambda text: list(WordBreaker(text, "und")), "token_pattern": None},
}


def cpu_seconds(work: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        started = time.process_time()
        work()
        times.append(time.process_time() - started)
    return round(min(times), 3)


def measure(folder: str, script: str) -> dict:
    reading, options = ReadOptions(), TextOptions()
    pieces = plan_pieces(folder, reading, tempfile.gettempdir()).pieces

    def tokenize() -> None:
        for piece in pieces:
            tokenize_piece(piece, reading, options)

    def to_counts() -> None:
        with tempfile.TemporaryDirectory() as cache:
            compute(count_corpus(pieces, reading, options, cache).matrix().blocks)

    def peer() -> None:
        texts = pq.read_table(folder, columns=["text"])["text"].drop_null().to_pylist()
        CountVectorizer(**PEERS[script]).fit_transform(texts)

    ours, whole, theirs = cpu_seconds(tokenize, 5), cpu_seconds(to_counts, 2), cpu_seconds(peer, 5)
    return {"tokenize": ours, "to_counts": whole, "count_vectorizer": theirs, "times_faster": round(theirs / ours, 1)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", nargs="+")
    pa.set_cpu_count(1)
    with open_cluster(ClusterOptions(workers=1)), silenced():
        for corpus in parser.parse_args().corpora:
            folder, _, script = corpus.partition(":")
            print(json.dumps({"corpus": Path(folder).name, "peer": script, **measure(folder, script)}), flush=True)
