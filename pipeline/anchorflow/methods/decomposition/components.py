"""Rank-one components of a tensor, and the search by rounds that both robust solvers share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from anchorflow.arrays import Array, Floats
from anchorflow.methods.decomposition.contractions import Tensor, column_dots, image, unit_columns
from anchorflow.runtime.tasks import compute, persist, shared, task

_TASKS_PER_ROUND = 4
_DUPLICATE_COSINE = 0.5
# Below this share of the largest weight, a component is rounding error.
_NEGLIGIBLE_WEIGHT = 1e-6


@dataclass(frozen=True)
class Components:
    weights: Floats
    factors: list[Floats]
    """A matrix of unit columns for each mode, or one for all the modes of a symmetric tensor."""

    def __len__(self) -> int:
        return len(self.weights)

    @classmethod
    def none(cls, tensor: Tensor) -> "Components":
        sizes = tensor.shape[:1] if tensor.symmetric else tensor.shape
        return cls(np.empty(0), [np.empty((size, 0)) for size in sizes])

    @classmethod
    def weighed(cls, tensor: Tensor, factors: Sequence[Floats]) -> "Components":
        """These directions with their weights T(u, v, w), made positive."""
        weights = column_dots(factors[0], image(tensor, 0, factors))
        return cls(np.abs(weights), [factors[0] * np.where(weights < 0, -1, 1), *factors[1:]])

    @classmethod
    def joined(cls, parts: Sequence["Components"]) -> "Components":
        modes = zip(*(part.factors for part in parts), strict=True)
        return cls(np.concatenate([part.weights for part in parts]), [np.hstack(mode) for mode in modes])

    def explained(self, tensor: Tensor) -> float:
        """The tensor's sum of squares less that of the residual. The weights must be those of least squares."""
        return float(self.weights @ column_dots(self.factors[0], image(tensor, 0, self.factors))) if len(self) else 0.0

    def take(self, chosen: Array) -> "Components":
        return Components(self.weights[chosen], [factor[:, chosen] for factor in self.factors])

    def heaviest_first(self) -> "Components":
        return self.take(np.argsort(-self.weights, kind="stable"))

    def significant(self) -> "Components":
        return self.take(self.weights > _NEGLIGIBLE_WEIGHT * self.weights.max(initial=0))

    def distinct(self, most: int) -> "Components":
        """The heaviest components, less each that points the same way as a heavier one in some mode."""
        ranked = self.heaviest_first()
        alike = np.any([np.abs(factor.T @ factor) > _DUPLICATE_COSINE for factor in ranked.factors], axis=0)
        kept: list[int] = []
        for candidate in range(len(ranked)):
            if len(kept) < most and not alike[candidate, kept].any():
                kept.append(candidate)
        return ranked.take(np.array(kept, dtype=np.intp))


class Deflation:
    """Keeps vectors out of the span of the components already found.

    Subtracting those components instead would leave their errors behind, which can outweigh the light ones.
    """

    def __init__(self, found: Components) -> None:
        self.spans = [np.linalg.qr(factor).Q for factor in found.factors]

    def __call__(self, mode: int, vectors: Floats) -> Floats:
        span = self.spans[mode % len(self.spans)]
        remainder: Floats = vectors - span @ (span.T @ vectors)
        return remainder

    def random(self, count: int, generator: np.random.Generator) -> list[Floats]:
        """For each factor, `count` random unit vectors outside the span."""
        draws = [generator.standard_normal((len(span), count)) for span in self.spans]
        return [unit_columns(self(mode, draw)) for mode, draw in enumerate(draws)]


Proposer = Callable[[Tensor, Deflation, int, np.random.Generator], Components]
"""One task's candidates, given how many components are missing."""


def search(
    tensor: Tensor, rank: int, propose: Proposer, found: Components, *, rounds: int, seed: int, least_share: float = 0.0
) -> Components:
    """Add to `found` until there are `rank` components, the rounds run out, or nothing is left.

    A round keeps its distinct candidates that weigh at least `least_share` of its heaviest.
    """
    # Each task has its own copy. With one for all, Dask would run them all on the worker that holds it.
    copies = persist([shared(tensor) for _ in range(_TASKS_PER_ROUND)]) if tensor.in_memory else []
    for round_generator in np.random.default_rng(seed).spawn(rounds):
        missing = rank - len(found)
        if missing == 0:
            break
        deflation = Deflation(found)
        generators = round_generator.spawn(_TASKS_PER_ROUND)
        if tensor.in_memory:
            starts = zip(copies, generators, strict=True)
            proposals = compute([task(propose, copy, deflation, missing, generator) for copy, generator in starts])
        else:
            proposals = [propose(tensor, deflation, missing, generators[0])]
        fresh = Components.joined(proposals).distinct(missing)
        fresh = fresh.take(fresh.weights >= least_share * fresh.weights.max(initial=0))
        grown = Components.joined([found, fresh]).significant()
        if len(fresh) > 0 and len(grown) == len(found):
            break
        found = grown
    return found.heaviest_first()
