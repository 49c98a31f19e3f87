"""Topics with and without vectors, against labels. The corpus needs the columns id, text, label and embedding.

python benchmarks/checks/embeddings.py CORPUS
python benchmarks/checks/embeddings.py plant FOLDER ROWS [TOPICS]     writes such a corpus, for timing
python benchmarks/checks/embeddings.py peer evoc|umap FOLDER ROWS     times a peer; needs evoc or umap-learn
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from sklearn.cluster import HDBSCAN
from sklearn.metrics import normalized_mutual_info_score

WIDTH, SHARD_ROWS = 384, 50_000


def nmi(table, topics):
    return round(normalized_mutual_info_score(table["label"].to_pylist(), topics), 3)


def by_words(model, table):
    mixes = model.transform(table["text"])
    return nmi(table, np.where(mixes.any(axis=1), mixes.argmax(axis=1), -1))


def measure(corpus):
    import anchorflow

    table = pq.read_table(corpus)
    n_topics, results = len(table["label"].unique()), {"corpus": Path(corpus).name, "rows": len(table)}
    for name, settings in ("words", {}), ("vectors", {"embedding_column": "embedding"}):
        started = time.process_time()
        fits = [anchorflow.fit(corpus, n_topics, seed=seed, **settings) for seed in range(3)]
        seconds = round((time.process_time() - started) / 3, 1)
        scores = [nmi(table, model.documents()["topic"].fill_null(-1).to_numpy()) for model in fits]
        with tempfile.TemporaryDirectory() as folder:
            pq.write_table(table[: 2 * len(table) // 3], path := Path(folder, "train.parquet"))
            held_out = by_words(anchorflow.fit(path, n_topics, **settings), table[2 * len(table) // 3 :])
        results[name] = {"nmi": round(np.mean(scores), 3), "cpu_seconds": seconds, "held_out_by_words": held_out}
        results[name]["unassigned"] = max(model.documents()["topic"].null_count for model in fits)
    print(json.dumps(results))


def plant(folder, n_rows, n_topics=200):
    """Each row has 8 words, half of them its topic's own, and a vector that is a third topic and the rest noise."""
    Path(folder).mkdir(parents=True)
    random = np.random.default_rng(0)
    centers = random.standard_normal((n_topics, WIDTH), np.float32)
    letters = "bcdfghjklm"
    words = np.array(["".join(letters[int(digit)] + "a" for digit in f"{word:05}") for word in range(30 * n_topics)])
    for first in range(0, n_rows, SHARD_ROWS):
        labels = random.integers(n_topics, size=min(SHARD_ROWS, n_rows - first))
        shape = (len(labels), 8)
        own = 30 * labels[:, None] + random.integers(30, size=shape)
        tokens = words[np.where(random.random(shape) < 0.5, own, random.integers(len(words), size=shape))]
        vectors = centers[labels] + 2**0.5 * random.standard_normal((len(labels), WIDTH), np.float32)
        columns = {"id": first + np.arange(len(labels)), "text": list(map(" ".join, tokens.tolist())), "label": labels}
        embedding = pa.FixedSizeListArray.from_arrays(vectors.ravel(), WIDTH)
        pq.write_table(pa.table(columns | {"embedding": embedding}), Path(folder, f"part-{first:09}.parquet"))


def evoc_topics(vectors, n_topics):
    from evoc import EVoC

    layers = EVoC(random_state=0).fit(vectors).cluster_layers_
    return layers[np.argmin([abs(layer.max() + 1 - n_topics) for layer in layers])]


def umap_topics(vectors, _):
    from umap import UMAP

    points = UMAP(n_neighbors=15, n_components=5, metric="cosine", min_dist=0, random_state=0).fit_transform(vectors)
    return HDBSCAN(min_cluster_size=10, copy=False).fit_predict(points)


def time_peer(name, folder, n_rows):
    """The clock leaves out reading, and the compiling that a small first run does."""
    table = pq.read_table(folder, columns=["embedding", "label"])[: int(n_rows)]
    vectors = table["embedding"].combine_chunks().flatten().to_numpy().reshape(len(table), -1)
    vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    cluster, n_topics = {"evoc": evoc_topics, "umap": umap_topics}[name], len(table["label"].unique())
    cluster(vectors[:5000].copy(), n_topics)
    wall, cpu = time.perf_counter(), time.process_time()
    topics = cluster(vectors, n_topics)
    seconds = {"seconds": round(time.perf_counter() - wall, 1), "cpu_seconds": round(time.process_time() - cpu, 1)}
    print(json.dumps({"peer": name, "rows": len(table), **seconds, "nmi": nmi(table, topics)}))


if __name__ == "__main__":
    first, *rest = sys.argv[1:]
    if first == "plant":
        plant(rest[0], *map(int, rest[1:]))
    elif first == "peer":
        time_peer(*rest)
    else:
        measure(first)
