"""A noisy-OR network as a scikit-learn transformer."""

import warnings
from typing import Any, Literal

import numpy as np
from scipy.sparse import csr_array

from anchorflow.arrays import Floats
from anchorflow.errors import InputError
from anchorflow.estimators.base import BlockTransformer, check_choice, whole_number
from anchorflow.estimators.matrices import as_block
from anchorflow.methods.causes import Causes
from anchorflow.methods.noisy_or import learn_network, set_aside_notes
from anchorflow.methods.options import NetworkOptions
from anchorflow.runtime.sharded import ShardedMatrix


class NoisyOr(BlockTransformer):
    """Find the hidden causes of records x symptoms of 0 and 1. `transform` gives each cause's posterior probability.

    `score` is the mean log likelihood of a record.

    Parameters
    ----------
    n_causes : the number of causes, or "auto" to read it from the spectrum.
    refine : the number of likelihood passes; 0 keeps the moment estimate. By default, until the network settles.
    moments : "stored" counts all triples of symptoms, "projected" streams a projection, "auto" chooses by size.
    binarize : count values above this as present. By default any value but 0 and 1 is an error.
    random_state : seeds the tensor decomposition.

    Attributes
    ----------
    weights_ : W, symptoms x causes. An active cause produces a symptom with chance 1 - exp(-W).
    priors_ : the chance that each cause is active, largest first.
    leaks_ : the chance that each symptom appears with no cause.
    n_causes_ : the number of causes.
    set_aside_ : the columns that were always or never present.
    n_iter_ : the number of likelihood passes.
    """

    def __init__(
        self,
        n_causes: int | Literal["auto"] = "auto",
        *,
        refine: int | None = None,
        moments: Literal["auto", "stored", "projected"] = "auto",
        binarize: float | None = None,
        random_state: Any = 0,
    ) -> None:
        self.n_causes = n_causes
        self.refine = refine
        self.moments = moments
        self.binarize = binarize
        self.random_state = random_state

    def _block(self, X: Any) -> csr_array:
        block = as_block(X)
        if self.binarize is not None:
            block.data = (block.data > self.binarize).astype(np.float32)
            block.eliminate_zeros()
        if len(others := block.data[block.data != 1]):
            raise InputError(
                f"Symptoms must be 0 or 1, or boolean, but the matrix holds {others[0]:g}. "
                "Set binarize=0 to count any positive value as present."
            )
        return block

    def _fit(self, matrix: ShardedMatrix) -> None:
        check_choice("moments", self.moments, ("auto", "stored", "projected"))
        if self.binarize is not None and not self.binarize >= 0:
            raise InputError(f"binarize must be None or a number of at least 0; it is {self.binarize!r}.")
        passes = None if self.refine is None else whole_number("refine", self.refine, 0)
        options = NetworkOptions(refine=passes, moments=self.moments, seed=self._seed())
        network = learn_network(
            matrix, "auto" if self.n_causes == "auto" else whole_number("n_causes", self.n_causes, 1), options
        )
        self.weights_, self.priors_, self.leaks_ = network.causes.weights, network.causes.priors, network.causes.leaks
        self.n_causes_ = self._n_features_out = len(network.causes)
        self.set_aside_ = np.union1d(network.never_present, network.always_present)
        self.n_iter_ = network.passes
        names = getattr(self, "feature_names_in_", [f"column {column}" for column in range(matrix.n_columns)])
        never, always = (
            [names[column] for column in group] for group in (network.never_present, network.always_present)
        )
        for message in set_aside_notes(never, always):
            warnings.warn(message, UserWarning, stacklevel=3)

    def _transform_block(self, block: csr_array) -> Floats:
        return self._causes().diagnose(block).posteriors

    def _score_block(self, block: csr_array) -> tuple[float, float]:
        return float(self._causes().diagnose(block).log_likelihoods.sum()), block.shape[0]

    def _causes(self) -> Causes:
        return Causes(self.weights_, self.priors_, self.leaks_)
