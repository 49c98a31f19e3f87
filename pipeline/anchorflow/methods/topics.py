"""What every topic method returns."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from anchorflow.arrays import Array, Floats, Integers

if TYPE_CHECKING:
    from scipy.sparse import csr_array

    from anchorflow.methods.inference import Scorer


@dataclass(frozen=True)
class Topics:
    kind: ClassVar[str] = "topics"
    nouns: ClassVar[tuple[str, str, str]] = "topic", "document", "word"
    scores_empty_rows: ClassVar[bool] = False

    table: "Floats | csr_array"
    """Topics x words; each row sums to 1. A large model leaves out the words that a topic does not use."""
    alpha: Floats
    """The Dirichlet prior of a document's mix."""
    pairs: "Floats | csr_array"
    """Topics x topics: E[xx'] of a document's mix x. It sums to 1. A large model keeps only the larger values."""
    anchors: Integers
    """Each topic's anchor word, or -1 where it has none."""

    def __len__(self) -> int:
        return len(self.alpha)

    @property
    def is_sparse(self) -> bool:
        return not isinstance(self.table, np.ndarray)

    @property
    def components(self) -> Floats:
        """The table as a dense array, which a large model makes anew on each request."""
        return _dense(self.table)

    @property
    def moments(self) -> Floats:
        """The pairs as a dense array."""
        return _dense(self.pairs)

    @property
    def shares(self) -> Floats:
        shares: Floats = self.pairs.sum(axis=1)
        return shares

    def take(self, order: Integers) -> "Topics":
        """These topics alone, in this order."""
        pairs = self.pairs[order][:, order]
        return Topics(self.table[order], self.alpha[order], pairs / pairs.sum(), self.anchors[order])

    def anchor_columns(self) -> dict[int, int]:
        return {row: column for row, column in enumerate(self.anchors.tolist()) if column >= 0}

    def scorer(self) -> "Scorer":
        """The topics laid out for the E-step. That takes a while, so keep it for many calls."""
        # Numba is slow to import, and showing a model does not need it.
        if self.is_sparse:
            from anchorflow.methods.sparse_inference import SparseTopics

            return SparseTopics.of(self)
        from anchorflow.methods.inference import WordTopics

        return WordTopics.of(self)

    def inference(self) -> Callable[["csr_array"], Floats]:
        return self.scorer().mixes

    def arrays(self) -> dict[str, Array]:
        matrices = _stored("components", self.table) | _stored("moments", self.pairs)
        return {**matrices, "alpha": self.alpha, "anchors": self.anchors}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array], stored_format: int) -> "Topics":
        return cls(_restored("components", arrays), arrays["alpha"], _restored("moments", arrays), arrays["anchors"])

    def exported(self) -> dict[str, Array]:
        return {"topic_moments": self.moments, "alpha": self.alpha}


def _dense(matrix: "Floats | csr_array") -> Floats:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def _stored(name: str, matrix: "Floats | csr_array") -> dict[str, Array]:
    if isinstance(matrix, np.ndarray):
        return {name: matrix}
    return {f"{name}_{part}": np.asarray(getattr(matrix, part)) for part in ("data", "indices", "indptr", "shape")}


def _restored(name: str, arrays: Mapping[str, Array]) -> "Floats | csr_array":
    if name in arrays:
        return arrays[name]
    from scipy.sparse import csr_array

    parts = tuple(arrays[f"{name}_{part}"] for part in ("data", "indices", "indptr"))
    return csr_array(parts, tuple(arrays[f"{name}_shape"]))


def dirichlet_prior(moments: "Floats | csr_array") -> Floats:
    """The Dirichlet with the same mean and total variance as mixes whose E[xx'] is given."""
    shares = moments.sum(axis=1)
    purity = moments.trace()
    concentration = (1 - purity) / max(purity - shares @ shares, 1e-9)
    alpha: Floats = np.clip(concentration, 0.01, 10 * len(shares)) * np.maximum(shares, 1e-6)
    return alpha
