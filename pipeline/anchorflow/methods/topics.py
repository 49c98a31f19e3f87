"""What every topic method returns."""

from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from anchorflow.arrays import Floats, Integers


@dataclass(frozen=True)
class Topics:
    kind: ClassVar[Literal["topics"]] = "topics"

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


def dirichlet_prior(moments: Floats) -> Floats:
    """The Dirichlet with the same mean and total variance as mixes whose E[xx'] is given."""
    shares = moments.sum(axis=1)
    purity = np.trace(moments)
    concentration = (1 - purity) / max(purity - shares @ shares, 1e-9)
    alpha: Floats = np.clip(concentration, 0.01, 10 * len(shares)) * np.maximum(shares, 1e-6)
    return alpha
