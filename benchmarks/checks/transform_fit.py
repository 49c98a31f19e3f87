"""`transform` from Parquet to Parquet beside tomotopy's `infer` and scikit-learn's LDA `transform`, with held-out fit.

    python -m benchmarks.checks.transform_fit CORPUS --topics 100

Models learn from nine rows in ten. Each then infers mixes from half the tokens of the other rows, by its own method,
and predicts the other half. Times are for the whole corpus, reading and tokenizing included. Those of
anchorflow and scikit-learn, the closer peer, are medians of five runs.
"""

import argparse
import json
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow.parquet as pq
from scipy.sparse import csr_array, csr_matrix

import anchorflow
from anchorflow.methods.inference import halves, infer_mixes
from benchmarks import peers
from benchmarks.features import seconds
from benchmarks.interfaces import command_line

REPEATS = 5


def perplexity(mixes, components, hidden, frequencies):
    """With the best of a few amounts of smoothing, for every model alike."""
    hidden = hidden.tocoo()
    chances = np.einsum("ij,ji->i", mixes[hidden.row], components[:, hidden.col])
    background = (frequencies / frequencies.sum())[hidden.col]
    losses = [-hidden.data @ np.log((1 - share) * chances + share * background) for share in (0.01, 0.03, 0.1, 0.2)]
    return round(float(np.exp(min(losses) / hidden.data.sum())))


def compare(corpus, n_topics, sweeps, scratch):
    table = pq.read_table(corpus, columns=["id", "text"])
    is_test = np.arange(len(table)) % 10 == 0
    model = anchorflow.fit(table.filter(~is_test), n_topics, scratch / "run", max_words=10_000)
    counts = peers.count(corpus, model.words)
    frequencies = np.asarray(counts[~is_test].sum(axis=0)).ravel() + 0.5
    seen, hidden = halves(csr_array(counts[is_test][:3000], dtype=np.float32))
    usable = np.flatnonzero(np.diff(seen.indptr))
    seen, hidden = seen[usable], hidden[usable]

    jobs = [{"run": scratch / "run", "corpus": corpus, "out": scratch / f"out-{run}"} for run in range(REPEATS)]
    took = median(seconds(partial(command_line, "transform", job)) for job in jobs)
    yield "anchorflow", took, perplexity(infer_mixes(model.fitted, seen), model.components, hidden, frequencies)

    def peer(infer, components, repeats=1):
        def whole_job():
            peers.write_mixes(infer(peers.count(corpus, model.words)), scratch / "peer.parquet")

        took = median(seconds(whole_job) for _ in range(repeats))
        return took, perplexity(infer(csr_matrix(seen)), components, hidden, frequencies)

    word_counts = model.components * model.shares[:, None] * counts.sum() + 0.01
    yield (
        "scikit-learn, on anchorflow's topics",
        *peer(partial(peers.scikit_learn_mixes, word_counts), model.components, REPEATS),
    )

    sampler = peers.tomotopy_fit(counts[~is_test], n_topics, sweeps)
    components = np.full(model.components.shape, 1e-9)
    components[:, list(map(int, sampler.used_vocabs))] = [sampler.get_topic_word_dist(t) for t in range(n_topics)]
    for infer_sweeps in (10, 30):
        infer = partial(peers.tomotopy_mixes, sampler, sweeps=infer_sweeps)
        yield f"tomotopy, {infer_sweeps} sweeps", *peer(infer, components)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--topics", type=int, required=True)
    parser.add_argument("--sweeps", type=int, default=200, help="of tomotopy's fit")
    arguments = parser.parse_args()
    with TemporaryDirectory() as folder:
        for name, took, fit in compare(arguments.corpus, arguments.topics, arguments.sweeps, Path(folder)):
            print(json.dumps({"model": name, "seconds": round(took, 2), "perplexity": fit}), flush=True)
