"""What the estimators share: checked input, and results that stay lazy for Dask collections."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral
from typing import Any

import dask
import numpy as np
from scipy.sparse import csr_array
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from anchorflow.arrays import Floats
from anchorflow.errors import InputError
from anchorflow.estimators.matrices import as_block, as_sharded, in_memory, row_chunked
from anchorflow.runtime.cluster import open_cluster
from anchorflow.runtime.options import ClusterOptions
from anchorflow.runtime.progress import silenced
from anchorflow.runtime.sharded import ShardedMatrix
from anchorflow.runtime.tasks import compute


class BlockTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator, ABC):  # type: ignore[misc]
    """A transformer whose fit reads row blocks, and whose results for a row depend on that row alone.

    Work runs on the open `distributed.Client` if there is one, and on this machine's cores otherwise.
    """

    random_state: Any

    @abstractmethod
    def _fit(self, matrix: ShardedMatrix) -> None:
        """Set the fitted attributes, and `_n_features_out`."""

    @abstractmethod
    def _transform_block(self, block: csr_array) -> Floats: ...

    @abstractmethod
    def _score_block(self, block: csr_array) -> tuple[float, float]:
        """A total and its weight. The score is their ratio, after summing each over the blocks."""

    def _block(self, X: Any) -> csr_array:
        """Some rows of the input, checked and in the form that the methods take."""
        return as_block(X)

    def fit(self, X: Any, y: Any = None) -> Any:
        """Learn from a NumPy, SciPy, `sparse`, pandas or Dask matrix. `y` is ignored."""
        with working():
            self._fit(as_sharded(self._validated(X, reset=True), self._block))
        return self

    def transform(self, X: Any) -> Any:
        """One row for each row of X. A Dask collection gives a lazy Dask array with the same row chunks."""
        check_is_fitted(self, "_n_features_out")
        X = self._validated(X, reset=False)
        dtype = np.float32 if X.dtype == np.float32 else np.float64
        if dask.is_dask_collection(X):
            return _transform_lazily(self, X, dtype)
        with working():
            parts = compute(as_sharded(X, self._block).map(self._transform_block))
        return np.vstack(parts, dtype=dtype)

    def score(self, X: Any, y: Any = None) -> float:
        """How well the model predicts X; higher is better. The class says how it is measured. `y` is ignored."""
        check_is_fitted(self, "_n_features_out")
        with working():
            matrix = as_sharded(self._validated(X, reset=False), self._block)
            total, weight = compute(matrix.sum(self._score_block))
        if not weight:
            raise InputError("X holds too few counts to score. Give rows that are not empty.")
        return float(total / weight)

    def _validated(self, X: Any, reset: bool) -> Any:
        if not dask.is_dask_collection(X):
            dtypes = [np.float64, np.float32]
            return validate_data(self, in_memory(X), reset=reset, accept_sparse="csr", dtype=dtypes)
        array = row_chunked(X)
        # An empty stand-in gives scikit-learn the width, and a frame's column names, without computing anything.
        stand_in = X._meta if hasattr(X, "columns") else np.empty((0, array.shape[1]))
        validate_data(self, stand_in, reset=reset, skip_check_array=True)
        return array

    def _seed(self) -> int:
        if isinstance(self.random_state, Integral) and int(self.random_state) >= 0:
            return int(self.random_state)
        return int(check_random_state(self.random_state).randint(2**31))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.positive_only = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def whole_number(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}; it is {value!r}.")
    return int(value)


def check_choice(name: str, value: Any, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}; it is {value!r}.")


@contextmanager
def working() -> Iterator[None]:
    with open_cluster(ClusterOptions()), silenced():
        yield


class _ChunkScorer(BaseEstimator):  # type: ignore[misc]
    """A fitted estimator as dask-ml applies it to one chunk, which may be empty and has no column names.

    `ParallelPostFit.transform` assumes that the output is as wide as the input, whereas `predict_proba` takes the
    width from `classes_`. So the components stand as classes here.
    """

    def __init__(self, estimator: BlockTransformer, dtype: type) -> None:
        self.estimator = estimator
        self.dtype = dtype
        self.classes_ = np.arange(estimator._n_features_out)

    def predict_proba(self, X: Any) -> Floats:
        return self.estimator._transform_block(self.estimator._block(X)).astype(self.dtype)


def _transform_lazily(estimator: BlockTransformer, array: Any, dtype: type) -> Any:
    # dask-ml takes seconds to import.
    from dask_ml.wrappers import ParallelPostFit

    # The copy keeps the lazy result as it is if the estimator is fitted again.
    scorer = _ChunkScorer(copy.copy(estimator), dtype)
    return ParallelPostFit(scorer, predict_proba_meta=np.empty((0, 0), dtype)).predict_proba(array)
