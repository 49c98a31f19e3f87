"""F1 of seeded topics against five newsgroups, beside that of the best unseeded topic for each.

python benchmarks/checks/seed_words.py NEWSGROUPS [RANDOM_SEEDS]
"""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow.parquet as pq

import anchorflow

SETS = [
    {
        "sci.space": "space nasa orbit",
        "rec.sport.hockey": "hockey nhl playoffs",
        "sci.crypt": "encryption clipper key",
        "sci.med": "doctor disease patients",
        "rec.motorcycles": "bike motorcycle ride",
    },
    {
        "rec.sport.baseball": "baseball pitcher inning",
        "rec.autos": "car engine dealer",
        "talk.politics.guns": "gun firearms weapons",
        "talk.politics.mideast": "israel arab armenian",
        "soc.religion.christian": "god jesus church",
    },
    {
        "comp.graphics": "graphics image jpeg",
        "comp.sys.mac.hardware": "mac apple quadra",
        "misc.forsale": "sale shipping offer",
        "sci.electronics": "circuit voltage amp",
        "alt.atheism": "atheism atheist atheists",
    },
]


def f1_by_topic(model, labels, label):
    topics = model.documents().sort_by("id")["topic"].fill_null(len(model)).to_numpy()
    hits, sizes = (np.bincount(rows, minlength=len(model) + 1)[:-1] for rows in (topics[labels == label], topics))
    return 2 * hits / (sizes + np.count_nonzero(labels == label))


def compare(corpus, seed, folder):
    labels = pq.read_table(corpus, columns=["id", "label"]).sort_by("id")["label"].to_numpy()
    free = anchorflow.fit(corpus, 20, seed=seed)
    for number, groups in enumerate(SETS):
        (folder / "seeds.yaml").write_text(json.dumps(groups))
        seeded = anchorflow.fit(corpus, 20, seed=seed, seeds=folder / "seeds.yaml")
        scores = {
            "seeded": [f1_by_topic(seeded, labels, label)[topic] for topic, label in enumerate(groups)],
            "unseeded": [f1_by_topic(free, labels, label).max() for label in groups],
        }
        means = {f"mean_{name}": round(np.mean(each), 3) for name, each in scores.items()}
        each = {name: np.round(values, 3).tolist() for name, values in scores.items()}
        print(json.dumps({"seed": seed, "set": number, **means, **each}), flush=True)


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        for random_seed in range(int(sys.argv[2]) if len(sys.argv) > 2 else 3):
            compare(sys.argv[1], random_seed, Path(scratch))
