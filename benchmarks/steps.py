"""Single steps in a warm process, each beside the fastest way to the same result with another library."""

import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
from scipy.sparse import vstack
from sklearn import datasets, decomposition
from sklearn.feature_extraction.text import TfidfTransformer
from tensorly.decomposition import parafac_power_iteration, symmetric_parafac_power_iteration

from anchorflow import NMF
from anchorflow.corpus.counted import count_corpus
from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.reading.pieces import plan_pieces
from anchorflow.corpus.text_options import TextOptions
from anchorflow.corpus.tokenizing.tokens import tokenize_piece
from anchorflow.kernels.tensors import symmetrized
from anchorflow.moments.stored import StoredMoments
from anchorflow.runtime.cluster import open_cluster
from anchorflow.runtime.options import ClusterOptions
from anchorflow.runtime.tasks import compute
from anchorflow.tensor import power_method
from benchmarks import peers
from tests.support.tensors import compose, gaussian_noise, matched_cosines, planted_factors

MOST_REPEATS, ENOUGH_SECONDS = 5, 2.0
TENSOR_SIDE = 50
# Two fits at one minimum differ by this share of the loss, from rounding and from where each stops.
SAME_LOSS = 1e-6


def best_seconds(work: Callable[[], object]) -> float:
    """Quick work is repeated, which also leaves out what only the first call loads."""
    times = []
    while len(times) < MOST_REPEATS and sum(times) < ENOUGH_SECONDS:
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)


def race(theirs: Callable[[], object], ours: Callable[[], object]) -> tuple[float, float]:
    # This may compile kernels.
    ours()
    return best_seconds(theirs), best_seconds(ours)


@contextmanager
def one_core() -> Iterator[None]:
    threads = pa.cpu_count()
    pa.set_cpu_count(1)
    with open_cluster(ClusterOptions(workers=1)):
        yield
    pa.set_cpu_count(threads)


@dataclass
class Steps:
    """Each step returns the peer's seconds and ours. `folder` holds Parquet shards with a column `text`."""

    folder: Path
    topics: int
    max_words: int
    scratch: Path

    @cached_property
    def pieces(self):
        return plan_pieces(self.folder, ReadOptions(), str(self.scratch / "staged")).pieces

    @cached_property
    def matrix(self):
        return self._counted()

    def _counted(self):
        with TemporaryDirectory(dir=self.scratch) as cache:
            corpus = count_corpus(self.pieces, ReadOptions(), TextOptions(max_words=self.max_words), cache)
            return corpus.matrix().persisted()

    @cached_property
    def counts(self):
        return vstack(compute(self.matrix.blocks), format="csr")

    def tokenize(self):
        """From files to word ids."""
        return self._beside_counting(lambda: [tokenize_piece(p, ReadOptions(), TextOptions()) for p in self.pieces])

    def count(self):
        """On to a count matrix, by way of the cache, copies, languages, stop words and templates."""
        return self._beside_counting(self._counted)

    def _beside_counting(self, ours):
        vectorizer = peers.vectorizer(peers.read_texts(self.folder))
        with one_core():
            return race(lambda: vectorizer.fit_transform(peers.read_texts(self.folder)), ours)

    def cooccurrence(self):
        counts, cores = self.counts, peers.THREADS

        def in_bands():
            by_word = counts.T.tocsr()
            with ThreadPoolExecutor(cores) as pool:
                list(pool.map(lambda core: by_word[core::cores] @ counts, range(cores)))

        return race(in_bands, lambda: StoredMoments(self.matrix, "counts").conditional)

    def nmf(self, loss):
        return _to_equal_loss(TfidfTransformer().fit_transform(self.counts), self.topics, loss)

    def nmf_of_digits(self, loss):
        return _to_equal_loss(datasets.load_digits().data, 16, loss)

    def power(self, symmetric):
        truth = planted_factors((TENSOR_SIDE,) * 3, TENSOR_SIDE, seed=0, symmetric=symmetric)
        noise = gaussian_noise(TENSOR_SIDE, 0.1, seed=0)
        tensor = compose(np.linspace(1, 2, TENSOR_SIDE), truth) + (symmetrized(noise) / 6 if symmetric else noise)
        cosines = {}

        def solve(method):
            factors = method(tensor, TENSOR_SIDE)[1]
            cosines[method] = matched_cosines(truth, factors if len(factors) == 3 else [factors] * 3).mean()

        peer = symmetric_parafac_power_iteration if symmetric else parafac_power_iteration
        theirs, ours = race(partial(solve, peer), partial(solve, power_method))
        return theirs, ours if cosines[power_method] >= cosines[peer] - 1e-4 else np.inf


def _to_equal_loss(matrix, rank: int, loss: str) -> tuple[float, float]:
    """Ours is a whole fit that stops at the first iteration with the loss of scikit-learn's default fit, if any has."""
    peer = decomposition.NMF(rank, beta_loss=loss, solver="cd" if loss == "frobenius" else "mu", random_state=0)
    with warnings.catch_warnings(action="ignore"):
        theirs = best_seconds(lambda: peer.fit(matrix))
        target, model = peer.reconstruction_err_**2 / 2 * (1 + SAME_LOSS), NMF(rank, loss).fit(matrix)
        if model.loss_curve_[-1] > target:
            return theirs, np.inf
        # Steps that were thrown away count towards max_iter, but are not in the curve.
        model.max_iter = needed = int(np.argmax(np.array(model.loss_curve_) <= target)) + 1
        while model.fit(matrix).loss_curve_[-1] > target:
            model.max_iter += max(needed - model.n_iter_, 1)
        return theirs, best_seconds(lambda: model.fit(matrix))


_COUNTING, _NMF = "pyarrow and CountVectorizer, one core each", "scikit-learn, to its loss"
_POWER = "TensorLy, at equal error"
STEPS = {
    "tokenize": (_COUNTING, Steps.tokenize),
    "count": (_COUNTING, Steps.count),
    "cooccurrence": ("SciPy's X.T @ X, in a band for each core", Steps.cooccurrence),
    "nmf": (_NMF, partial(Steps.nmf, loss="frobenius")),
    "nmf-kl": (_NMF, partial(Steps.nmf, loss="kullback-leibler")),
    "nmf-digits": (_NMF, partial(Steps.nmf_of_digits, loss="frobenius")),
    "nmf-kl-digits": (_NMF, partial(Steps.nmf_of_digits, loss="kullback-leibler")),
    "power": (_POWER, partial(Steps.power, symmetric=True)),
    "power-asymmetric": (_POWER, partial(Steps.power, symmetric=False)),
}
