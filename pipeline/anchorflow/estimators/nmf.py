"""Nonnegative matrix factorization as a scikit-learn transformer."""

import math
from numbers import Real
from typing import Any, get_args

import dask
import numpy as np
from scipy.sparse import csr_array
from sklearn.utils.validation import check_array, check_is_fitted

from anchorflow.arrays import Floats
from anchorflow.errors import InputError
from anchorflow.estimators.base import BlockTransformer, check_choice, whole_number
from anchorflow.methods.nmf import MOST_ITERATIONS, factorize
from anchorflow.methods.nmf_descent import LossName, SolverName, choose_loss
from anchorflow.runtime.sharded import ShardedMatrix

_SCORE_FOLDS = 4


class NMF(BlockTransformer):
    """Find nonnegative W and H with X close to W @ H. `transform` gives W, and `components_` is H.

    `score` hides a quarter of the columns at a time, fits W on the rest, and gives minus the loss per row on what was
    hidden. Unlike the plain loss, it does not always favour more components.

    Parameters
    ----------
    n_components : the inner size.
    beta_loss : "frobenius" or "kullback-leibler".
    solver : "hals" (frobenius only), "mu" for multiplicative updates, or "auto" for HALS where it applies.
    tol : stop when an iteration lowers the loss by less than this share of it. By default 3e-7 for frobenius and
        1e-5 for kullback-leibler.
    max_iter : stop after this many iterations, with a `ConvergenceWarning`.
    random_state : seeds the search for anchor columns.

    Attributes
    ----------
    components_ : components x features, heaviest first. Rows have unit length (frobenius) or unit sum.
    loss_curve_ : the loss after each iteration. It never rises.
    reconstruction_err_ : the square root of twice the last loss, as in scikit-learn.
    n_iter_ : the length of `loss_curve_`.
    """

    def __init__(
        self,
        n_components: int = 10,
        beta_loss: LossName = "frobenius",
        solver: SolverName = "auto",
        *,
        tol: float | None = None,
        max_iter: int = MOST_ITERATIONS,
        random_state: Any = 0,
    ) -> None:
        self.n_components = n_components
        self.beta_loss = beta_loss
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state

    def inverse_transform(self, X: Any) -> Any:
        """X @ components_; lazy for a Dask array."""
        check_is_fitted(self)
        return (X if dask.is_dask_collection(X) else check_array(X, accept_sparse=True)) @ self.components_

    def _fit(self, matrix: ShardedMatrix) -> None:
        rank = whole_number("n_components", self.n_components, 1)
        most_iterations = whole_number("max_iter", self.max_iter, 1)
        check_choice("beta_loss", self.beta_loss, get_args(LossName))
        check_choice("solver", self.solver, get_args(SolverName))
        if self.tol is not None and not (isinstance(self.tol, Real) and self.tol >= 0):
            raise InputError(f"tol must be None or a number of at least 0; it is {self.tol!r}.")
        self._loss = choose_loss(self.beta_loss, self.solver)
        found = factorize(matrix, rank, self._loss, self._seed(), most_iterations, self.tol)
        self.components_ = found.components
        self.loss_curve_ = found.losses
        self.reconstruction_err_ = math.sqrt(2 * found.losses[-1])
        self.n_iter_ = len(found.losses)
        self.n_components_ = self._n_features_out = rank

    def _transform_block(self, block: csr_array) -> Floats:
        return self._loss.best_rows(block, self.components_.T)

    def _score_block(self, block: csr_array) -> tuple[float, float]:
        basis = self.components_.T
        folds = np.random.default_rng(0).permutation(len(basis)) % _SCORE_FOLDS
        total = 0.0
        for fold in np.unique(folds):
            hidden = folds == fold
            rows = self._loss.best_rows(block[:, ~hidden], basis[~hidden])
            total += self._loss.measure(block[:, hidden], rows, basis[hidden])
        return -total, block.shape[0]
