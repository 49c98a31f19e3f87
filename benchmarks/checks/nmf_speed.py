"""How soon NMF reaches the loss of scikit-learn's default fit, on a corpus's tf-idf or on small dense matrices.

python benchmarks/checks/nmf_speed.py CORPUS --topics 20 [--loss frobenius] [--documents N]
python benchmarks/checks/nmf_speed.py dense [--loss kullback-leibler]

`seconds_to_reach` times a whole fit that is stopped at the first iteration with a loss as low as scikit-learn's.
"""

import argparse
import json
import time
import warnings

import numpy as np
import pyarrow.parquet as pq
from sklearn import datasets, decomposition
from sklearn.feature_extraction.text import TfidfVectorizer

from anchorflow import NMF

LOSSES = ["frobenius", "kullback-leibler"]
# Two fits at one minimum differ by this share of the loss, from rounding and from where each stops.
SAME_LOSS = 1e-6


def timed_fit(model, matrix):
    started = time.perf_counter()
    model.fit(matrix)
    return model, round(time.perf_counter() - started, 4)


def compare(matrix, rank, loss):
    solver = "cd" if loss == "frobenius" else "mu"
    peer, peer_seconds = timed_fit(decomposition.NMF(rank, beta_loss=loss, solver=solver, random_state=0), matrix)
    target = peer.reconstruction_err_**2 / 2
    # The first fit loads the compiled kernels.
    NMF(rank, loss, max_iter=1).fit(matrix[:1000])
    model, seconds = timed_fit(NMF(rank, loss), matrix)
    reached = np.flatnonzero(np.array(model.loss_curve_) <= target * (1 + SAME_LOSS))
    to_reach = None
    if len(reached):
        # Steps that were thrown away count towards max_iter, but are not in the curve.
        for most in range(int(reached[0]) + 1, model.max_iter):
            stopped, to_reach = timed_fit(NMF(rank, loss, max_iter=most), matrix)
            if stopped.n_iter_ > reached[0]:
                break
    return {
        "loss": loss,
        "shape": matrix.shape,
        "rank": rank,
        "scikit_learn": {"loss": target, "seconds": peer_seconds, "iterations": peer.n_iter_},
        "anchorflow": {"loss": model.loss_curve_[-1], "seconds": seconds, "iterations": model.n_iter_},
        "never_rises": bool((np.diff(model.loss_curve_) <= 0).all()),
        "seconds_to_reach": to_reach,
        "times_sooner": to_reach and round(peer_seconds / to_reach, 1),
    }


def matrices(arguments):
    if arguments.corpus == "dense":
        random = np.random.default_rng(0)
        yield "digits", datasets.load_digits().data, 16
        yield "uniform", random.random((500, 200)), 20
        yield "low rank", random.random((200, 8)) @ random.random((8, 60)), 8
    else:
        texts = pq.read_table(arguments.corpus)["text"].fill_null("")[: arguments.documents].to_pylist()
        vectorizer = TfidfVectorizer(stop_words="english", min_df=3, max_features=10_000)
        yield arguments.corpus, vectorizer.fit_transform(texts), arguments.topics


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    parser.add_argument("--topics", type=int, default=20)
    parser.add_argument("--loss", choices=LOSSES)
    parser.add_argument("--documents", type=int)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for name, matrix, rank in matrices(arguments):
        for loss in [arguments.loss] if arguments.loss else LOSSES:
            print(json.dumps({"matrix": name, **compare(matrix, rank, loss)}), flush=True)
