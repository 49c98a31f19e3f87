"""Leave some labels out of a fit, and let each arrive as a small share of a night. Does it get a topic?

python benchmarks/checks/new_themes.py CORPUS TOPICS [LEFT_OUT] [NIGHT_ROWS] [SHARE]

A label is found if added topics are the main one of a third of its later documents, and of under 2% of others.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import anchorflow


def measure(corpus, n_topics, n_left_out=8, night_rows=2000, share=0.03):
    table = pd.read_parquet(corpus, columns=["id", "text", "label"]).drop_duplicates("text")
    left_out = np.random.default_rng(0).choice(sorted(set(table.label)), n_left_out, replace=False)
    known = table[~table.label.isin(left_out)]
    first, later = known[: len(known) * 7 // 10], known[len(known) * 7 // 10 :]
    with tempfile.TemporaryDirectory() as folder:
        shards, run = Path(folder, "corpus"), Path(folder, "run")
        shards.mkdir()
        first.to_parquet(shards / "first.parquet")
        anchorflow.fit(shards, n_topics, out=run)
        for trial, label in enumerate([*left_out, None, None, None, None]):
            own, n_own = table[table.label == label], round(share * night_rows) if label else 0
            others = later.sample(frac=1, random_state=trial)
            pd.concat([own[:n_own], others[: night_rows - n_own]]).to_parquet(shards / "night.parquet")
            anchorflow.run_job("update", run=run, grow=True, force=True)
            model = anchorflow.load(run)
            outcome = {"label": label, "added": [" ".join(topic["words"][:5]) for topic in model.topics()[n_topics:]]}
            if label:
                its_own, of_others = (
                    float((model.transform(rows.text).argmax(axis=1) >= n_topics).mean())
                    for rows in (own[n_own:], others[-1000:])
                )
                outcome |= {"its_own": its_own, "others": of_others, "found": its_own > 1 / 3 and of_others < 0.02}
            print(json.dumps(outcome), flush=True)
            anchorflow.run_job("rollback", run=run, version=1)


if __name__ == "__main__":
    measure(sys.argv[1], *map(json.loads, sys.argv[2:]))
