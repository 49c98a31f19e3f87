"""How often the 95% intervals of a whole fit cover the planted prevalence.

python benchmarks/checks/report_coverage.py
"""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import anchorflow
from anchorflow.synthetic import plant

N_GROUPS = 40
# Documents in a group, words in a document, topics, and the sum of the Dirichlet prior of a document's mix.
SHAPES = [
    (30, 100, 10, 1.0),
    (200, 100, 10, 1.0),
    (200, 15, 10, 1.0),
    (2000, 100, 10, 1.0),
    (2000, 15, 10, 1.0),
    (2000, 40, 20, 0.3),
    (2000, 40, 5, 3.0),
]


def coverage(folder: Path, group_size: int, length: int, n_topics: int, concentration: float) -> float:
    planted = plant(1000, n_topics)
    random = np.random.default_rng(0)
    truth = random.dirichlet(np.full(n_topics, 4.0), N_GROUPS)
    words = np.array(planted.words, object)
    texts = [
        " ".join(np.repeat(words, counts))
        for mean in truth
        for counts in random.multinomial(
            length, random.dirichlet(concentration * mean, group_size) @ planted.components
        )
    ]
    groups = np.repeat([f"{group:03d}" for group in range(N_GROUPS)], group_size)
    pq.write_table(pa.table({"text": texts, "group": groups}), folder / "corpus.parquet")
    model = anchorflow.fit(folder / "corpus.parquet", n_topics, folder / "run", by="group")
    anchors = [model.words.index(word) for word in words[planted.anchors[:, 0]]]
    matches = model.components[:, anchors].argmax(axis=0)
    table = pq.read_table(folder / "run/prevalence.parquet")
    low, high = (table[bound].to_numpy().reshape(N_GROUPS, n_topics)[:, matches] for bound in ("low", "high"))
    return float(((low <= truth) & (truth <= high)).mean())


if __name__ == "__main__":
    for shape in SHAPES:
        with TemporaryDirectory() as scratch:
            covered = coverage(Path(scratch), *shape)
        names = "documents_in_group", "words_in_document", "topics", "concentration"
        print(json.dumps({**dict(zip(names, shape, strict=True)), "coverage": covered}))
