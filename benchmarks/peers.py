"""The same jobs done with other libraries, on as many threads as the product has, and over its vocabulary."""

import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import regex
import tomotopy
import topica
from dask.system import CPU_COUNT
from icu4py.breakers import WordBreaker
from scipy.sparse import csr_matrix, triu
from scipy.special import digamma
from sklearn.decomposition import NMF, LatentDirichletAllocation
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer

from anchorflow.corpus.tokenizing.unspaced import UNSPACED

THREADS = CPU_COUNT

warnings.filterwarnings("ignore", "The training result may differ")


class Sampled(NamedTuple):
    sweeps: int
    seconds: float
    columns: list[str]
    table: np.ndarray

    def topics(self, n_words: int) -> np.ndarray:
        topics = np.zeros((len(self.table), n_words))
        topics[:, np.array(self.columns, int)] = self.table
        return topics


def read_texts(folder: Path) -> list[str]:
    return pq.read_table(folder, columns=["text"])["text"].to_pylist()


def vectorizer(texts: list[str], words: list[str] | None = None) -> CountVectorizer:
    """The default pattern cuts a word at each vowel mark, and finds none in text without spaces."""
    sample = " ".join(text[:200] for text in texts[:200])
    if len(regex.findall(f"[{UNSPACED}]", sample)) > 0.2 * len(sample):
        split = _break_words
    elif len(regex.findall(r"\p{M}", sample)) > 0.05 * len(sample):
        split = regex.compile(r"\w\w+").findall
    else:
        return CountVectorizer(vocabulary=words)
    return CountVectorizer(vocabulary=words, tokenizer=split, token_pattern=None)


def _break_words(text: str) -> list[str]:
    return list(WordBreaker(text, "und"))


def count(folder: Path, words: list[str]) -> csr_matrix:
    texts = read_texts(folder)
    return vectorizer(texts, words).transform(texts)


def as_documents(counts: csr_matrix) -> list[list[str]]:
    """Each row that holds a word, as the samplers take it: each token is the name of its column."""
    names, counts = np.arange(counts.shape[1]).astype(str).astype(object), counts.astype(int)
    tokens = names[np.repeat(counts.indices, counts.data)]
    ends = np.cumsum(np.asarray(counts.sum(axis=1)))
    return [document.tolist() for document in np.split(tokens, ends[:-1]) if len(document)]


def topica_fits(documents: list[list[str]], n_topics: int, sweeps: list[int], seed: int) -> Iterator[Sampled]:
    """topica cannot resume, so each number of sweeps is a new fit. It learns its priors early, to improve sooner."""
    for count in sweeps:
        started = time.perf_counter()
        model = topica.LDA(n_topics, optimize_interval=10, burn_in=count // 5, seed=seed + 1, num_threads=THREADS)
        # Averaging samples, keeping draws and tracing the likelihood would all add to its time.
        spare = {"num_samples": 1, "sample_interval": 1, "keep_theta_draws": False, "check_every": 0}
        model.fit(documents, iters=count, progress=False, **spare)
        yield Sampled(count, time.perf_counter() - started, model.vocabulary, model.topic_word)


def tomotopy_fits(documents: list[list[str]], n_topics: int, sweeps: list[int], seed: int) -> Iterator[Sampled]:
    started, spent = time.perf_counter(), 0.0
    model = tomotopy.LDAModel(k=n_topics, seed=seed + 1)
    for document in documents:
        model.add_doc(document)
    for count in sweeps:
        model.train(count - model.global_step, workers=THREADS)
        spent += time.perf_counter() - started
        table = np.array([model.get_topic_word_dist(topic) for topic in range(n_topics)])
        yield Sampled(count, spent, list(model.used_vocabs), table)
        started = time.perf_counter()


SAMPLERS = {"topica": topica_fits, "tomotopy": tomotopy_fits}


def scikit_learn_mixes(word_counts: np.ndarray, counts: csr_matrix) -> np.ndarray:
    """scikit-learn's LDA `transform` with given topics x words counts, which spares its slow fit."""
    model = LatentDirichletAllocation(len(word_counts), n_jobs=THREADS)
    model.components_, model.doc_topic_prior_ = word_counts, 1 / len(word_counts)
    model.exp_dirichlet_component_ = np.exp(digamma(word_counts) - digamma(word_counts.sum(axis=1, keepdims=True)))
    return model.transform(counts.astype(np.float64))


def scikit_learn_nmf(counts: csr_matrix, n_topics: int) -> NMF:
    return NMF(n_topics, init="nndsvda", random_state=0).fit(TfidfTransformer().fit_transform(counts))


def nearest_by_tfidf(counts: csr_matrix, row: int) -> np.ndarray:
    vectors = TfidfTransformer(sublinear_tf=True).fit_transform(counts)
    return np.argsort(-(vectors @ vectors[row].T).toarray().ravel())[:10]


def write_mixes(mixes: np.ndarray, file: Path) -> None:
    rows = pa.FixedSizeListArray.from_arrays(mixes.astype(np.float32).ravel(), mixes.shape[1])
    pq.write_table(pa.table({"topic": mixes.argmax(axis=1), "weights": rows}), file)


def write_cooccurrence(counts: csr_matrix, file: Path) -> None:
    present = (counts > 0).astype(np.int32)
    pairs = triu(present.T @ present)
    pq.write_table(pa.table({"i": pairs.row, "j": pairs.col, "count": pairs.data}), file)
