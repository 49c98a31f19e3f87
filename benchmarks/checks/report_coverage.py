"""How often the 95% intervals of a whole fit cover the planted prevalence, and how wide they are.

python benchmarks/checks/report_coverage.py

`width` is the intervals' mean width over that of the narrowest interval of one size that covers 95% of the errors.
"""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from scipy.optimize import linear_sum_assignment

import anchorflow
from anchorflow.synthetic import plant

N_GROUPS, N_WORDS = 40, 1000
# A concentration is the sum of the Dirichlet prior of a document's mix. `shared` is the mass that all topics share.
NAMES = "documents_in_group", "words_in_document", "topics", "concentration", "shared"
SHAPES = [
    (30, 100, 10, 1.0, 0),
    (200, 100, 10, 1.0, 0),
    (200, 15, 10, 1.0, 0),
    (2000, 100, 10, 1.0, 0),
    (2000, 15, 10, 1.0, 0),
    (2000, 40, 20, 0.3, 0),
    (2000, 40, 5, 3.0, 0),
    (500, 60, 10, 1.0, 0.6),
    (2000, 40, 5, 1.0, 0.6),
    (2000, 100, 5, 3.0, 0.6),
]


def coverage(folder: Path, group_size: int, length: int, n_topics: int, concentration: float, shared: float) -> dict:
    planted, random = plant(N_WORDS, n_topics), np.random.default_rng(0)
    components = (1 - shared) * planted.components + shared * planted.components.mean(axis=0)
    truth = random.dirichlet(np.full(n_topics, 4.0), N_GROUPS)
    texts = []
    for mean in truth:
        counts = random.multinomial(length, random.dirichlet(concentration * mean, group_size) @ components)
        tokens = pa.array(planted.words).take(np.repeat(np.tile(np.arange(N_WORDS), group_size), counts.ravel()))
        texts.append(pc.binary_join(pa.ListArray.from_arrays(np.arange(group_size + 1) * length, tokens), " "))
    groups = np.repeat([f"{group:03d}" for group in range(N_GROUPS)], group_size)
    pq.write_table(pa.table({"text": pa.concat_arrays(texts), "group": groups}), folder / "corpus.parquet")

    model = anchorflow.fit(folder / "corpus.parquet", n_topics, folder / "run", by="group", workers=1)
    known = [column for column, word in enumerate(model.words) if word in planted.words]
    in_planted = components[:, np.searchsorted(planted.words, np.array(model.words)[known])]
    _, matches = linear_sum_assignment(np.sqrt(in_planted) @ np.sqrt(model.components[:, known]).T, maximize=True)
    table = pq.read_table(folder / "run/prevalence.parquet")
    mean, low, high = (
        table[name].to_numpy().reshape(N_GROUPS, -1)[:, matches] for name in ("prevalence", "low", "high")
    )
    return {
        "coverage": round(float(((low <= truth) & (truth <= high)).mean()), 3),
        "width": round(float((high - low).mean() / (2 * np.quantile(np.abs(mean - truth), 0.95))), 2),
    }


if __name__ == "__main__":
    for shape in SHAPES:
        with TemporaryDirectory() as scratch:
            print(json.dumps(dict(zip(NAMES, shape, strict=True)) | coverage(Path(scratch), *shape)), flush=True)
