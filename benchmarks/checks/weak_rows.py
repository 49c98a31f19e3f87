"""Fit four fifths of a labelled corpus. How many held-out rows are weak, and how many foreign ones are still ok?

python benchmarks/checks/weak_rows.py CORPUS TOPICS FOREIGN_CORPUS
python benchmarks/checks/weak_rows.py CORPUS TOPICS PARENT,PARENT,...     the other parents' rows are the foreign ones
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import anchorflow


def scored(model, frame):
    with tempfile.TemporaryDirectory() as folder:
        anchorflow.run_job("transform", run=model.run.url, corpus=frame[["id", "text"]], out=Path(folder, "rows"))
        return pd.read_parquet(Path(folder, "rows")).merge(frame, on="id")


def measure(corpus, n_topics, foreign):
    own = pd.read_parquet(corpus).drop_duplicates("text")
    if Path(foreign).exists():
        others = pd.read_parquet(foreign)
    else:
        is_own = own.parent.isin(foreign.split(","))
        own, others = own[is_own], own[~is_own]
    training, held_out = own[: len(own) * 4 // 5], own[len(own) * 4 // 5 :]
    model = anchorflow.fit(training, n_topics)
    fitted, rows = model.documents().to_pandas().merge(training, on="id"), scored(model, held_out)
    label_of = fitted.groupby("topic").label.agg(lambda labels: labels.mode()[0])
    ranked = rows.dropna(subset="topic").sort_values("confidence")
    fifths = np.array_split((ranked.topic.map(label_of) == ranked.label).to_numpy(), 5)
    outcome = {
        "foreign": Path(foreign).name,
        "own_weak": round((rows.status == "weak").mean(), 3),
        "foreign_ok": round((scored(model, others).status == "ok").mean(), 3),
        "accuracy_by_fifth": [round(fifth.mean(), 2) for fifth in fifths],
    }
    print(json.dumps(outcome))


if __name__ == "__main__":
    measure(sys.argv[1], int(sys.argv[2]), sys.argv[3])
