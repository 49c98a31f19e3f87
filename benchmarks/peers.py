"""The same jobs done with other libraries, on two threads, from Parquet and over the product's own vocabulary."""

import warnings
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import tomotopy
from scipy.sparse import csr_matrix, triu
from scipy.special import digamma
from sklearn.decomposition import NMF, LatentDirichletAllocation
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer

THREADS = 2

warnings.filterwarnings("ignore", "The training result may differ")


def count(folder: Path, words: list[str]) -> csr_matrix:
    return CountVectorizer(vocabulary=words).transform(pq.read_table(folder, columns=["text"])["text"].to_pylist())


def as_documents(counts: csr_matrix) -> list[list[str]]:
    """Each row that holds a word, as tomotopy takes it."""
    names, counts = np.arange(counts.shape[1]).astype(str).astype(object), counts.astype(int)
    tokens = names[np.repeat(counts.indices, counts.data)]
    ends = np.cumsum(np.asarray(counts.sum(axis=1)))
    return [document.tolist() for document in np.split(tokens, ends[:-1]) if len(document)]


def tomotopy_fit(counts: csr_matrix, n_topics: int, sweeps: int = 200) -> tomotopy.LDAModel:
    model = tomotopy.LDAModel(k=n_topics, seed=1)
    for document in as_documents(counts):
        model.add_doc(document)
    model.train(sweeps, workers=THREADS)
    return model


def tomotopy_mixes(model: tomotopy.LDAModel, counts: csr_matrix, sweeps: int) -> np.ndarray:
    documents = [model.make_doc(document) for document in as_documents(counts)]
    return np.array(model.infer(documents, iterations=sweeps, workers=THREADS)[0])


def scikit_learn_mixes(word_counts: np.ndarray, counts: csr_matrix) -> np.ndarray:
    """scikit-learn's LDA `transform` with given topics x words counts, which spares its slow fit."""
    model = LatentDirichletAllocation(len(word_counts), n_jobs=THREADS)
    model.components_, model.doc_topic_prior_ = word_counts, 1 / len(word_counts)
    model.exp_dirichlet_component_ = np.exp(digamma(word_counts) - digamma(word_counts.sum(axis=1, keepdims=True)))
    return model.transform(counts.astype(np.float64))


def scikit_learn_nmf(counts: csr_matrix, n_topics: int) -> NMF:
    return NMF(n_topics, init="nndsvda", random_state=0).fit(TfidfTransformer().fit_transform(counts))


def write_mixes(mixes: np.ndarray, file: Path) -> None:
    rows = pa.FixedSizeListArray.from_arrays(mixes.astype(np.float32).ravel(), mixes.shape[1])
    pq.write_table(pa.table({"topic": mixes.argmax(axis=1), "weights": rows}), file)


def write_cooccurrence(counts: csr_matrix, file: Path) -> None:
    present = (counts > 0).astype(np.int32)
    pairs = triu(present.T @ present)
    pq.write_table(pa.table({"i": pairs.row, "j": pairs.col, "count": pairs.data}), file)
