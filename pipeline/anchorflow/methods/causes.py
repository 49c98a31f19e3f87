"""A noisy-OR network: what the method returns, and the diagnosis of records under it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np

from anchorflow.arrays import Array, Floats, Integers

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# The most sets of causes tried for a record, and how far below the best they may lie in log probability.
# Learning averages over many records and passes, so a shallower search serves it.
_DIAGNOSIS_SEARCH = (256, 12.0)
_LEARNING_SEARCH = (48, 5.0)


class Diagnosis(NamedTuple):
    posteriors: Floats
    """Records x causes."""
    log_likelihoods: Floats
    """For each record, a lower bound that is tight unless many causes are in doubt at once."""
    credit: Floats
    """Symptoms x (causes + 1). Times a cause's strengths (last, the leaks): how often it produced each symptom."""


@dataclass(frozen=True)
class Causes:
    """Given the 0/1 vector d of active causes, symptom i is absent with chance (1 - leaks[i]) exp(-weights[i] @ d)."""

    kind: ClassVar[str] = "causes"
    nouns: ClassVar[tuple[str, str, str]] = "cause", "record", "symptom"
    # A record with no symptom is evidence like any other.
    scores_empty_rows: ClassVar[bool] = True

    weights: Floats
    """Symptoms x causes, nonnegative and finite."""
    priors: Floats
    """The chance that each cause is active."""
    leaks: Floats
    """The chance that each symptom appears with no cause."""

    def __len__(self) -> int:
        return len(self.priors)

    @property
    def strengths(self) -> Floats:
        """Symptoms x causes: the chance that an active cause produces the symptom."""
        strengths: Floats = -np.expm1(-self.weights)
        return strengths

    @property
    def components(self) -> Floats:
        return self.strengths.T

    @property
    def table(self) -> Floats:
        return self.components

    @property
    def shares(self) -> Floats:
        return self.priors

    def anchor_columns(self) -> dict[int, int]:
        return {}

    def inference(self) -> Callable[["csr_array"], Floats]:
        return self.posteriors

    def arrays(self) -> dict[str, Array]:
        return {"weights": self.weights, "priors": self.priors, "leaks": self.leaks}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array], stored_format: int) -> "Causes":
        return cls(arrays["weights"], arrays["priors"], arrays["leaks"])

    def exported(self) -> dict[str, Array]:
        return self.arrays()

    def take(self, order: Integers) -> "Causes":
        """These causes alone, in this order."""
        return Causes(self.weights[:, order], self.priors[order], self.leaks)

    def posteriors(self, counts: "csr_array") -> Floats:
        """Records x causes, float32: the chance that each cause is active. Rows need not sum to 1."""
        return self.diagnose(counts).posteriors.astype(np.float32)

    def diagnose(self, counts: "csr_array", with_credit: bool = False) -> Diagnosis:
        """Every stored entry of `counts` is a present symptom, whatever its value."""
        # Numba is slow to import, and showing a model does not need it.
        from anchorflow.kernels.diagnosis import SMALLEST_LEAK, diagnose

        n_records = counts.shape[0]
        weights, priors = np.ascontiguousarray(self.weights, np.float64), self.priors.astype(np.float64)
        quiet = 1 - np.clip(self.leaks.astype(np.float64), SMALLEST_LEAK, 1 - SMALLEST_LEAK)
        empty_odds = np.log(priors) - np.log1p(-priors) - weights.sum(axis=0)
        search = _LEARNING_SEARCH if with_credit else _DIAGNOSIS_SEARCH
        posteriors, evidence = np.zeros((n_records, len(self))), np.empty(n_records)
        credit = np.zeros((len(quiet) if with_credit else 0, len(self) + 1))
        diagnose(
            counts.indptr,
            counts.indices,
            weights,
            np.exp(-weights),
            quiet,
            empty_odds,
            *search,
            posteriors,
            evidence,
            credit,
        )
        return Diagnosis(posteriors, evidence + np.log1p(-priors).sum() + np.log(quiet).sum(), credit)
