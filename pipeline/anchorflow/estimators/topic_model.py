"""A topic model as a scikit-learn transformer."""

import math
from collections.abc import Sequence
from functools import partial
from numbers import Integral
from typing import Any, Literal, get_args

import numpy as np
from dask.delayed import Delayed
from scipy.sparse import csr_array
from sklearn.utils.validation import check_is_fitted

from anchorflow.arrays import Floats
from anchorflow.errors import InputError
from anchorflow.estimators.base import BlockTransformer, check_choice, whole_number, working
from anchorflow.estimators.matrices import as_sharded
from anchorflow.methods.embeddings.learn import count_topics, learn_with_vectors
from anchorflow.methods.embeddings.view import VectorScorer, checked_vectors
from anchorflow.methods.inference import completion_loss, infer_mixes
from anchorflow.methods.learn import learn_topics
from anchorflow.methods.options import METHODS, MethodName, MethodOptions
from anchorflow.methods.sample import MatrixDocuments
from anchorflow.methods.seeding import Seeds
from anchorflow.methods.topics import Topics
from anchorflow.model.grouping import build_tree
from anchorflow.model.words import DEFAULT_RELEVANCE, ranked_words
from anchorflow.runtime.sharded import ShardedMatrix
from anchorflow.runtime.tasks import compute, shared, task


class TopicModel(BlockTransformer):
    """Find the topics of documents x words of counts. `transform` gives each document's mix, or zeros if it is empty.

    `score` infers a mix from half of each document's tokens, and gives the mean log likelihood of the other half.

    Parameters
    ----------
    n_components : the number of topics, the sizes of all levels as in (20, 200), or "auto" to choose from the data.
    method : "anchors", "tensor", "jennrich" or "nmf".
    refine : the number of likelihood passes; 0 keeps the method's estimate. By default, until held-out fit settles.
    weighting : in the moments, "counts" counts each token, and "presence" a word once a document, as for tf-idf.
    seeds : for each topic to pin, the column numbers of its seed words.
    random_state : seeds the search for eigenvectors.

    Attributes
    ----------
    components_ : topics x words; rows sum to 1. Seeded topics come first, and the rest by falling share.
    table_ : the same, but sparse for a large model, whose `components_` are made anew on each request.
    groups_ : levels of groups x topics: the number of each topic's group in each level, from the top.
    shares_ : each topic's share of the corpus.
    alpha_ : the Dirichlet prior of a document's mix.
    topic_moments_ : E[xx'] of a document's mix x.
    anchors_ : the column of each topic's anchor word, or -1.
    n_components_ : the number of topics.
    remark_ : how "auto" chose it.
    n_iter_ : the number of likelihood passes.
    """

    def __init__(
        self,
        n_components: int | Sequence[int] | Literal["auto"] = "auto",
        *,
        method: MethodName = "anchors",
        refine: int | None = None,
        weighting: Literal["presence", "counts"] = "counts",
        seeds: Seeds | None = None,
        random_state: Any = 0,
    ) -> None:
        self.n_components = n_components
        self.method = method
        self.refine = refine
        self.weighting = weighting
        self.seeds = seeds
        self.random_state = random_state

    @property
    def components_(self) -> Floats:
        return self._topics().components

    @property
    def topic_moments_(self) -> Floats:
        return self._topics().moments

    def fit(self, X: Any, y: Any = None, vectors: Any = None) -> Any:
        """`vectors` are the documents' embeddings, rows x width, with zeros for a document that has none."""
        with working():
            self._fit(as_sharded(self._validated(X, reset=True), self._block), vectors)
        return self

    def transform(self, X: Any, vectors: Any = None) -> Any:
        """Each document's mix. It is lazy for a Dask collection, unless `vectors` are given."""
        if vectors is None:
            return super().transform(X)
        check_is_fitted(self, "table_")
        if self._view is None:
            raise InputError("This model was fitted without vectors. Leave them out, or pass them to fit too.")
        with working():
            matrix = as_sharded(self._validated(X, reset=False), self._block)
            mixes = VectorScorer(self._view, self.table_).mixes
            pairs = zip(matrix.blocks, _cut_like(matrix, vectors, self._view.width), strict=True)
            return np.vstack(compute([task(mixes, *pair) for pair in pairs]))

    def fit_transform(self, X: Any, y: Any = None, vectors: Any = None) -> Any:
        return self.fit(X, y, vectors).transform(X, vectors)

    def perplexity(self, X: Any) -> float:
        """exp(-score): lower is better."""
        return math.exp(-self.score(X))

    def top_words(self, words: Sequence[str], count: int = 10, relevance: float = DEFAULT_RELEVANCE) -> list[list[str]]:
        """Each topic's best words, given a name for each column. A relevance of 1 ranks by probability alone."""
        check_is_fitted(self, "table_")
        if len(words) != self.table_.shape[1]:
            raise InputError(f"Got {len(words)} words for {self.table_.shape[1]} columns. Name each column.")
        best = ranked_words(self.table_, self.shares_, whole_number("count", count, 1), relevance)
        return [[str(words[column]) for column in columns] for columns in best]

    def _fit(self, matrix: ShardedMatrix, vectors: Any = None) -> None:
        options, seeds = self._options(matrix), self._checked_seeds(matrix.n_columns)
        if matrix.n_columns == 1:
            raise InputError("Topics are words that occur together, and the matrix has 1 feature(s). Give it more.")
        levels, n_topics = self._sizes()
        documents, view = MatrixDocuments(matrix), None
        if vectors is None:
            learned = learn_topics(documents, n_topics, options, seeds, levels=levels)
        elif seeds or (self.method, self.refine, self.weighting) != ("anchors", None, "counts"):
            raise InputError("method, refine, weighting and seeds do nothing in a fit with vectors. Leave them out.")
        else:
            n_topics = count_topics(documents, options.seed).n_topics if n_topics == "auto" else n_topics
            side = partial(documents.side, _cut_like(matrix, vectors))
            learned, view = learn_with_vectors(documents, side, n_topics, options.seed, levels)
        rank = np.where(np.arange(len(learned.topics)) < len(seeds), np.inf, learned.topics.shares)
        order = np.argsort(-rank, kind="stable")
        topics, self._view = learned.topics.take(order), view and view.take(order)
        self.table_, self.alpha_, self.anchors_ = topics.table, topics.alpha, topics.anchors
        self._pairs, self.shares_ = topics.pairs, topics.shares
        tree = build_tree(learned.topics, np.argsort(order).tolist(), len(order), levels, learned.branches)
        self.groups_ = np.array([tree.owners(level)[order] for level in range(1, len(tree.levels) + 1)])[:-1]
        self.n_components_ = self._n_features_out = len(topics)
        self.n_iter_, self.remark_ = learned.passes, learned.remark

    def _sizes(self) -> tuple[list[int], int | Literal["auto"]]:
        """The stated numbers of groups, and the number of topics."""
        wanted = self.n_components
        if isinstance(wanted, str) and wanted == "auto":
            return [], "auto"
        given = wanted if isinstance(wanted, list | tuple) and wanted else [wanted]
        sizes = [whole_number("n_components", size, 1) for size in given]
        if sizes != sorted(set(sizes)):
            raise InputError(f"Each level of n_components must be larger than the one before it; it is {wanted!r}.")
        return sizes[:-1], sizes[-1]

    def _options(self, matrix: ShardedMatrix) -> MethodOptions:
        for name in "method", "weighting":
            check_choice(name, getattr(self, name), get_args(MethodOptions.model_fields[name].annotation))
        if self.weighting != "counts" and "weighting" not in METHODS[self.method].settings:
            raise InputError(f"weighting does nothing with method={self.method!r}. Leave it out.")
        passes = None if self.refine is None else whole_number("refine", self.refine, 0)
        # Weights such as tf-idf have no pairs of tokens to count.
        weighting = "presence" if compute(matrix.sum(_count_fractions)) else self.weighting
        chosen = {"method": self.method, "refine": passes, "weighting": weighting, "seed": self._seed()}
        return MethodOptions.applicable(chosen)

    def _checked_seeds(self, n_columns: int) -> Seeds:
        groups = [] if self.seeds is None else [np.ravel(group).tolist() for group in self.seeds]
        for group in groups:
            if not group or not all(isinstance(column, Integral) and 0 <= int(column) < n_columns for column in group):
                raise InputError(f"seeds must be lists of column numbers below {n_columns}; one is {group!r}.")
        return groups

    def _transform_block(self, block: csr_array) -> Floats:
        if self._view:
            return VectorScorer(self._view, self.table_).mixes(block, None)
        return infer_mixes(self._topics(), block)

    def _score_block(self, block: csr_array) -> tuple[float, float]:
        loss, tokens = completion_loss(self._topics(), block)
        return -loss, tokens

    def _topics(self) -> Topics:
        return Topics(self.table_, self.alpha_, self._pairs, self.anchors_)


def _cut_like(matrix: ShardedMatrix, vectors: Any, width: int | None = None) -> list[Delayed]:
    sizes = [n_rows for n_rows, _ in compute(matrix.map(getattr, "shape"))]
    return [shared(rows) for rows in np.split(checked_vectors(vectors, sum(sizes), width), np.cumsum(sizes)[:-1])]


def _count_fractions(block: csr_array) -> int:
    return int(np.count_nonzero(block.data % 1))
