"""Fit the earliest documents of a dated corpus, then update ten times in date order: do ids stay with their themes?

    python benchmarks/checks/stable_ids.py CORPUS --topics 20

CORPUS holds Parquet shards with id, text and date. After each update, the first batch is scored again. An id
has stayed if it is still the commonest main topic of the documents that it led at first.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

import anchorflow
from anchorflow.runtime.progress import silenced


def main_topics(model: anchorflow.Model, texts: list[str]) -> np.ndarray:
    mixes = model.transform(texts)
    return np.where(mixes.any(axis=1), model.topic_ids[mixes.argmax(axis=1)], -1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    parser.add_argument("--topics", type=int, default=20)
    parser.add_argument("--updates", type=int, default=10)
    parser.add_argument("--first-share", type=float, default=1 / 11)
    parser.add_argument("--grow", action="store_true")
    arguments = parser.parse_args()
    table = pq.read_table(arguments.corpus).sort_by("date")
    stops = np.linspace(arguments.first_share * len(table), len(table), arguments.updates + 1).astype(int)
    first_texts = table["text"][: stops[0]].to_pylist()

    with tempfile.TemporaryDirectory() as scratch, silenced():
        corpus, run = Path(scratch, "corpus"), Path(scratch, "run")
        corpus.mkdir()
        pq.write_table(table[: stops[0]], corpus / "batch-00.parquet")
        first = anchorflow.fit(corpus, arguments.topics, run)
        before = main_topics(first, first_texts)
        for batch in range(1, len(stops)):
            pq.write_table(table[stops[batch - 1] : stops[batch]], corpus / f"batch-{batch:02d}.parquet")
            facts = anchorflow.run_job("update", run=run, grow=arguments.grow).facts
            model = anchorflow.load(run)
            after = main_topics(model, first_texts)
            led = [(topic, after[before == topic]) for topic in first.topic_ids if (before == topic).any()]
            result = {
                "update": batch,
                "ids_that_stayed": f"{sum(np.bincount(now).argmax() == topic for topic, now in led)} of {len(led)}",
                "first_batch_same_topic": round(float(np.mean(before == after)), 3),
                "largest_drift": max(facts["drift"].values()),
                **{name: facts[name] for name in ("documents", "added", "retired", "held_out_perplexity")},
            }
            print(json.dumps(result), flush=True)
        refit = anchorflow.fit(corpus, len(model))
        print(json.dumps({"full_refit_held_out_perplexity": refit.record.facts["held_out_perplexity"]}))
        last = {topic["id"]: topic["words"] for topic in model.topics(6)}
        for topic in first.topics(6):
            print(json.dumps({"id": topic["id"], "first": topic["words"], "last": last.get(topic["id"])}))


if __name__ == "__main__":
    main()
