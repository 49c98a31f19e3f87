"""Score any model by its topics alone, with the same code and the same documents for all."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from sklearn.metrics import normalized_mutual_info_score

from anchorflow.model.metrics import diversity, npmi, pair_counts

# Models differ in the smoothing and the prior that suit them, so each is scored with the best pair of these.
SMOOTHINGS = 0.001, 0.01, 0.1
PRIORS = np.array([[1], [3], [10]], np.float32)
ITERATIONS = 40
TOP_WORDS = 10


class Quality(NamedTuple):
    perplexity: float
    npmi: float
    diversity: float
    nmi: float | None


class Judge:
    def __init__(self, training: csr_array, held_out: csr_array, labels: list[str | None]) -> None:
        self.training, self.labels = training, labels
        self.frequencies = (training.sum(axis=0) + 1) / (training.sum() + training.shape[1])
        random = np.random.default_rng(0)
        self.documents = []
        for start, end in zip(held_out.indptr[:-1], held_out.indptr[1:], strict=True):
            counts = held_out.data[start:end].astype(np.float32)
            shown = random.binomial(counts.astype(int), 0.5).astype(np.float32)
            self.documents.append((held_out.indices[start:end], shown, counts - shown))

    def score(self, topics: np.ndarray) -> Quality:
        """`topics` is topics x words, in any scale."""
        topics = topics / topics.sum(axis=1, keepdims=True)
        tables = [((1 - share) * topics + share * self.frequencies).T.astype(np.float32, "C") for share in SMOOTHINGS]
        top = np.argsort(-topics, axis=1)[:, :TOP_WORDS]
        coherence = float(npmi(pair_counts(self.training, top)).mean())
        return Quality(min(map(self._perplexity, tables)), coherence, diversity(top), self._nmi(tables[0]))

    def _perplexity(self, table: np.ndarray) -> float:
        """Half of each document's tokens give its mix, which predicts the other half."""
        likelihoods = np.zeros(len(PRIORS))
        for words, shown, hidden in self.documents:
            likelihoods += np.log(_mixes(table[words], shown) @ table[words].T) @ hidden
        return float(np.exp(-likelihoods.max() / sum(hidden.sum(dtype=float) for *_, hidden in self.documents)))

    def _nmi(self, table: np.ndarray) -> float | None:
        pairs = [
            (label, _mixes(table[words], shown + hidden)[0].argmax())
            for label, (words, shown, hidden) in zip(self.labels, self.documents, strict=True)
            if label is not None and len(words)
        ]
        return normalized_mutual_info_score(*zip(*pairs, strict=True)) if pairs else None


def _mixes(cells: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """One document's mix under each prior, by EM. `cells` is its words x topics."""
    n_topics = cells.shape[1]
    mixes, each = np.ones((len(PRIORS), n_topics), np.float32), PRIORS / n_topics
    for _ in range(ITERATIONS):
        mixes = mixes * ((counts / (mixes @ cells.T)) @ cells) + each
    return mixes / mixes.sum(axis=1, keepdims=True)
