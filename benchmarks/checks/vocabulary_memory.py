"""Peak memory of one process that builds the vocabulary of a corpus flooded with one-off tokens."""

import argparse
import json
import resource
import tempfile
import time

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from anchorflow.corpus.counted import count_corpus
from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.reading.pieces import plan_pieces
from anchorflow.corpus.text_options import TextOptions
from anchorflow.runtime.cluster import open_cluster
from anchorflow.runtime.options import ClusterOptions

TOKENS_PER_SHARD = 1_000_000
ONE_OFFS_PER_DOCUMENT = 100
ROWS_PER_REAL_WORD = 20


def write_shard(path: str, first: int) -> None:
    """Each document has one real word, which twenty documents share, and then tokens that occur nowhere else."""
    numbers = np.arange(first, first + TOKENS_PER_SHARD)
    letters = np.full((TOKENS_PER_SHARD, 10), ord(" "), np.uint8)
    for place in range(9):
        letters[:, place] = ord("a") + numbers // 26**place % 26
    rows = letters.reshape(-1, 10 * ONE_OFFS_PER_DOCUMENT)
    real = (first // ONE_OFFS_PER_DOCUMENT + np.arange(len(rows))) // ROWS_PER_REAL_WORD
    texts = [f"real{word} {row.tobytes().decode()}" for word, row in zip(real, rows, strict=True)]
    pq.write_table(pa.table({"text": texts}), path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--millions", type=int, default=50)
    parser.add_argument("--workers", type=int, default=2)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as corpus, tempfile.TemporaryDirectory() as cache:
        for shard in range(arguments.millions):
            write_shard(f"{corpus}/{shard:04d}.parquet", shard * TOKENS_PER_SHARD)
        started = time.perf_counter()
        with open_cluster(ClusterOptions(workers=arguments.workers)):
            pieces = plan_pieces(corpus, ReadOptions(), cache).pieces
            counted = count_corpus(pieces, ReadOptions(), TextOptions(), cache)
        result = {
            **vars(arguments),
            "words": len(counted.lexicon.words),
            "real_words": counted.n_rows // ROWS_PER_REAL_WORD,
            "peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1000,
            "seconds": round(time.perf_counter() - started, 1),
        }
    print(json.dumps(result))
