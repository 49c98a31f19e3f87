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

N_TOPICS = 10
N_GROUPS = 40
CONCENTRATION = 1.0
# Documents in a group, and words in a document.
SHAPES = [(30, 100), (200, 100), (2000, 100), (200, 15), (2000, 15)]


def coverage(folder: Path, group_size: int, length: int) -> float:
    planted = plant(1000, N_TOPICS)
    random = np.random.default_rng(0)
    truth = random.dirichlet(np.full(N_TOPICS, 4.0), N_GROUPS)
    words = np.array(planted.words, object)
    texts = [
        " ".join(np.repeat(words, counts))
        for mean in truth
        for counts in random.multinomial(
            length, random.dirichlet(CONCENTRATION * mean, group_size) @ planted.components
        )
    ]
    groups = np.repeat([f"{group:03d}" for group in range(N_GROUPS)], group_size)
    pq.write_table(pa.table({"text": texts, "group": groups}), folder / "corpus.parquet")
    model = anchorflow.fit(folder / "corpus.parquet", N_TOPICS, folder / "run", by="group")
    anchors = [model.words.index(word) for word in words[planted.anchors[:, 0]]]
    matches = model.components[:, anchors].argmax(axis=0)
    table = pq.read_table(folder / "run/prevalence.parquet")
    low, high = (table[bound].to_numpy().reshape(N_GROUPS, N_TOPICS)[:, matches] for bound in ("low", "high"))
    return float(((low <= truth) & (truth <= high)).mean())


if __name__ == "__main__":
    for group_size, length in SHAPES:
        with TemporaryDirectory() as scratch:
            covered = coverage(Path(scratch), group_size, length)
        print(json.dumps({"documents_in_group": group_size, "words_in_document": length, "coverage": covered}))
