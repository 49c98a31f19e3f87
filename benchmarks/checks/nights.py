"""Cut a dated corpus into a first fit and many nights: do ids keep their meaning, and do rows stay true?

    python benchmarks/checks/nights.py CORPUS --topics 50 [--grow]

CORPUS holds Parquet shards with id, text and date. Every twentieth document is held out of all fits.
"""

import argparse
import json
import math
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import anchorflow
from anchorflow.methods.inference import completion_loss
from anchorflow.runtime.progress import silenced


def words_of(model: anchorflow.Model) -> dict[int, dict[str, float]]:
    rows = zip(model.record.topic_ids, model.components.tolist(), strict=True)
    return {topic_id: dict(zip(model.words, row, strict=True)) for topic_id, row in rows}


def hellinger(first: dict[str, float], second: dict[str, float]) -> float:
    return math.sqrt(max(0, 1 - sum(math.sqrt(chance * second.get(word, 0)) for word, chance in first.items())))


def differing_share(model: anchorflow.Model, corpus: Path, out: Path) -> float:
    """The share of the run's rows whose topic or status is not that of a fresh scoring."""
    anchorflow.run_job("transform", run=model.run.url, corpus=corpus, out=out)
    own, fresh = (
        table.sort_by("id").select(["topic", "status"]).to_pylist() for table in (model.documents(), pq.read_table(out))
    )
    return float(np.mean([one != other for one, other in zip(own, fresh, strict=True)]))


def perplexities(models: list[anchorflow.Model], texts: pa.ChunkedArray) -> list[float]:
    """On the words that all the models know."""
    common = set.intersection(*(set(model.words) for model in models))
    found = []
    for model in models:
        counts = model.lexicon.count_texts(texts)
        counts.data *= np.array([word in common for word in model.words])[counts.indices]
        counts.eliminate_zeros()
        loss, n_tokens = completion_loss(model.fitted, counts)
        found.append(round(math.exp(loss / n_tokens), 1))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    parser.add_argument("--topics", type=int, default=50)
    parser.add_argument("--nights", type=int, default=25)
    parser.add_argument("--first-share", type=float, default=0.25)
    parser.add_argument("--grow", action="store_true")
    arguments = parser.parse_args()
    table = pq.read_table(arguments.corpus, columns=["id", "text", "date"]).sort_by("date")
    is_held_out = np.arange(len(table)) % 20 == 0
    held_out, table = table["text"].filter(is_held_out), table.filter(~is_held_out)
    stops = np.linspace(arguments.first_share * len(table), len(table), arguments.nights + 1).astype(int)

    with tempfile.TemporaryDirectory() as scratch, silenced():
        corpus, run = Path(scratch, "corpus"), Path(scratch, "run")
        corpus.mkdir()
        pq.write_table(table[: stops[0]], corpus / "night-00.parquet")
        origins, n_reported = words_of(anchorflow.fit(corpus, arguments.topics, run)), 0
        for night in range(1, len(stops)):
            pq.write_table(table[stops[night - 1] : stops[night]], corpus / f"night-{night:02d}.parquet")
            facts = anchorflow.run_job("update", run=run, grow=arguments.grow).facts
            n_reported += bool(facts["themes"] or facts["added"])
            origins = words_of(anchorflow.load(run)) | origins if facts["added"] else origins

        def state(name: str) -> dict:
            model = anchorflow.load(run)
            drifts = [hellinger(origins[each], words) for each, words in words_of(model).items() if each in origins]
            rows = differing_share(model, corpus, Path(scratch, name))
            return {"after": name, "topics": len(model), "largest_drift": max(drifts, default=0), "rows_differ": rows}

        print(json.dumps(state("nights") | {"nights_with_themes": n_reported}), flush=True)
        facts = anchorflow.run_job("update", run=run, refit=True).facts
        ids = {"retired": len(facts["retired"]), "heirs": len({*map(int, facts["heirs"])} & {*facts["retired"]})}
        refitted = anchorflow.load(run)
        refit, new = perplexities([refitted, anchorflow.fit(corpus, len(refitted))], held_out)
        print(json.dumps(state("refit") | ids | {"perplexity": refit, "new_fit_perplexity": new}))


if __name__ == "__main__":
    main()
