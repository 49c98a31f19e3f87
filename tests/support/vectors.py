"""Short texts with vectors, about planted labels."""

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score

WIDTH = 24
WORDS = np.array([f"{first}o{second}ix" for first in "bcdfghjklmnprstvz" for second in "bcdfghjklmnprstvz"])
CENTERS = np.random.default_rng(0).normal(size=(8, WIDTH))


def planted(n_rows, seed, labels=range(6), keyword_share=0.3, noise=0.6):
    """Four words a row, of which some are its label's own, and a vector near its label's center."""
    random = np.random.default_rng(seed)
    label = random.choice(list(labels), n_rows)
    own, common = 8 * label[:, None] + random.integers(0, 8, (n_rows, 4)), random.integers(100, 200, (n_rows, 4))
    words = WORDS[np.where(random.random((n_rows, 4)) < keyword_share, own, common)]
    vectors = CENTERS[label] + noise * random.normal(size=(n_rows, WIDTH))
    columns = {"text": [" ".join(row) for row in words], "vector": list(vectors), "label": label}
    return pd.DataFrame({"id": 10**6 * seed + np.arange(n_rows), **columns})


def agreement(rows, *frames):
    both = pd.concat(frames).merge(rows if isinstance(rows, pd.DataFrame) else rows.to_pandas(), on="id")
    return adjusted_rand_score(both.label, both.topic.fillna(-1))
