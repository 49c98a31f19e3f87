"""Measure `find` against tf-idf cosine, and `select` against its budget, on a labelled corpus.

    python benchmarks/checks/find_and_select.py CORPUS --topics 91

CORPUS holds Parquet shards with id, text and label.
"""

import argparse
import json
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from sklearn.feature_extraction.text import TfidfVectorizer

import anchorflow
from anchorflow.runtime.progress import silenced


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    parser.add_argument("--topics", type=int, default=50)
    parser.add_argument("--queries", type=int, default=150)
    arguments = parser.parse_args()
    table = pq.read_table(arguments.corpus, columns=["id", "text", "label"]).to_pandas()
    label_of, random = dict(zip(table.id, table.label, strict=True)), np.random.default_rng(0)

    with tempfile.TemporaryDirectory() as scratch, silenced():
        run, out = Path(scratch, "run"), Path(scratch, "sample")
        rows = anchorflow.fit(arguments.corpus, arguments.topics, run).documents().to_pandas().set_index("id")

        def labels_found(**query: object) -> list:
            return [label_of[hit["id"]] for hit in anchorflow.run_job("find", run=run, **query).rows]

        asked = random.choice(np.flatnonzero(rows.topic[table.id].notna()), arguments.queries, replace=False)
        ours = [labels_found(like=str(table.id[row])).count(table.label[row]) / 10 for row in asked]
        vectors = TfidfVectorizer(sublinear_tf=True, stop_words="english").fit_transform(table.text.fillna(""))
        cosines = (vectors[asked] @ vectors.T).toarray()
        cosines[np.arange(len(asked)), asked] = -1
        theirs = table.label.to_numpy()[np.argsort(-cosines)[:, :10]] == table.label.to_numpy()[asked, None]
        print(json.dumps({"precision_at_10": np.mean(ours), "tf_idf": theirs.mean()}), flush=True)

        typical, at_large = [], []
        for topic, led in rows.groupby("topic"):
            label, count = Counter(map(label_of.get, led.index)).most_common(1)[0]
            found = labels_found(topic=int(topic), top=50)
            typical.append(found.count(label) / len(found))
            at_large.append(count / len(led))
        print(json.dumps({"main_label_in_top_50": np.mean(typical), "at_large": np.mean(at_large)}), flush=True)

        for unit, budget in ("rows", len(rows) // 10), ("tokens", int(rows.tokens.sum()) // 10):
            anchorflow.run_job("select", run=run, out=out, **{unit: budget})
            chosen = rows.loc[pq.read_table(out)["id"].to_pylist()].assign(rows=1).groupby("topic")[unit].sum()
            spread = chosen.max() / chosen.median()
            print(json.dumps({"unit": unit, "of_budget": chosen.sum() / budget, "largest_over_median": spread}))


if __name__ == "__main__":
    main()
