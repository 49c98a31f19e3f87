"""What every topic method returns."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from anchorflow.arrays import Array, Floats, Integers

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@dataclass(frozen=True)
class Topics:
    kind: ClassVar[str] = "topics"
    nouns: ClassVar[tuple[str, str, str]] = "topic", "document", "word"
    scores_empty_rows: ClassVar[bool] = False

    components: Floats
    """Topics x words; each row sums to 1."""
    alpha: Floats
    """The Dirichlet prior of a document's mix."""
    moments: Floats
    """Topics x topics: E[xx'] of a document's mix x. It sums to 1."""
    anchors: Integers
    """Each topic's anchor word, or -1 where it has none."""

    def __len__(self) -> int:
        return len(self.components)

    @property
    def shares(self) -> Floats:
        shares: Floats = self.moments.sum(axis=1)
        return shares

    def take(self, order: Integers) -> "Topics":
        """These topics alone, in this order."""
        moments = self.moments[order][:, order]
        return Topics(self.components[order], self.alpha[order], moments / moments.sum(), self.anchors[order])

    def anchor_columns(self) -> dict[int, int]:
        return {row: column for row, column in enumerate(self.anchors.tolist()) if column >= 0}

    def inference(self) -> Callable[["csr_array"], Floats]:
        # Numba is slow to import, and showing a model does not need it.
        from anchorflow.methods.inference import WordTopics

        return WordTopics.of(self).mixes

    def arrays(self) -> dict[str, Array]:
        return {"components": self.components, "alpha": self.alpha, "moments": self.moments, "anchors": self.anchors}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array], stored_format: int) -> "Topics":
        return cls(arrays["components"], arrays["alpha"], arrays["moments"], arrays["anchors"])

    def exported(self) -> dict[str, Array]:
        return {"topic_moments": self.moments, "alpha": self.alpha}


def dirichlet_prior(moments: Floats) -> Floats:
    """The Dirichlet with the same mean and total variance as mixes whose E[xx'] is given."""
    shares = moments.sum(axis=1)
    purity = np.trace(moments)
    concentration = (1 - purity) / max(purity - shares @ shares, 1e-9)
    alpha: Floats = np.clip(concentration, 0.01, 10 * len(shares)) * np.maximum(shares, 1e-6)
    return alpha
