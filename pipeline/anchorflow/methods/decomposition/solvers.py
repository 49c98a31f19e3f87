"""Find a tensor's rank-one components: by power iteration, by Jennrich's algorithm, or by its robust form.

Power iteration and robust Jennrich share one search, which deflates the tensor and tries again in rounds.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from anchorflow.arrays import Array, Floats
from anchorflow.methods.decomposition.tensors import Tensor, column_dots, image, least_squares_factor, unit_columns
from anchorflow.runtime.tasks import compute, persist, shared, task

_TASKS_PER_ROUND = 4
_DUPLICATE_COSINE = 0.5
# Below this share of the largest weight, a component is rounding error.
_NEGLIGIBLE_WEIGHT = 1e-6

_POWER_ROUNDS = 8
_MOST_POWER_STEPS = 20
_POWER_TOLERANCE = 1e-6

JENNRICH_ROUNDS = 40
_LEAST_TRIALS = 16
_MOST_TRIALS_IN_MEMORY = 64
_SINGULAR_STEPS = 8
_POLISH_STEPS = 4
# A component is a fixed point of the power step: a trial passes if the step turns it by less than this cosine.
_ACCEPTED_COSINE = 0.8
# Lighter candidates may be noise. They wait for a round in which nothing heavier hides the true ones.
_LEAST_SHARE = 0.5
_SLICE_PAIRS = 5
_OVERSAMPLING = 10
_RANK_TOLERANCE = 1e-10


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


def power_components(tensor: Tensor, rank: int, seed: int, found: Components | None = None) -> Components:
    """The heaviest distinct components over several restarts, beyond any that are already `found`."""
    start = Components.none(tensor) if found is None else found
    return search(tensor, rank, power_iterations, start, rounds=_POWER_ROUNDS, seed=seed)


def power_iterations(tensor: Tensor, deflation: Deflation, missing: int, generator: np.random.Generator) -> Components:
    """One restart. Each vector is kept orthogonal to the heavier ones, or all would run to the same few components."""
    factors = [np.linalg.qr(start).Q for start in deflation.random(missing, generator)]
    for _ in range(_MOST_POWER_STEPS):
        movement = 0.0
        for mode in range(len(factors)):
            stepped = _orthonormal(deflation(mode, image(tensor, mode, factors)))
            movement = max(movement, 1 - np.abs(column_dots(stepped, factors[mode])).min())
            factors[mode] = stepped
        if movement < _POWER_TOLERANCE:
            break
    return Components.weighed(tensor, [deflation(mode, factor) for mode, factor in enumerate(factors)])


def _orthonormal(vectors: Floats) -> Floats:
    """Gram-Schmidt from the longest column to the shortest. Columns keep their places."""
    order = np.argsort(-np.linalg.norm(vectors, axis=0), kind="stable")
    return np.linalg.qr(vectors[:, order]).Q[:, np.argsort(order)]


def robust_components(tensor: Tensor, rank: int, seed: int, rounds: int = JENNRICH_ROUNDS) -> Components:
    start = Components.none(tensor)
    return search(tensor, rank, jennrich_trials, start, rounds=rounds, seed=seed, least_share=_LEAST_SHARE)


def jennrich_trials(tensor: Tensor, deflation: Deflation, missing: int, generator: np.random.Generator) -> Components:
    """Contract with random vectors, take each slice's top singular pair, test it, drop duplicates and polish."""
    count = max(_LEAST_TRIALS, min(missing, _MOST_TRIALS_IN_MEMORY) if tensor.in_memory else missing)
    second, third = _top_singular_pairs(tensor, deflation, count, generator)
    first = unit_columns(deflation(0, tensor.contract(0, second, third)))
    stepped = deflation(1, tensor.contract(1, first, third))
    weights = np.abs(column_dots(second, stepped))
    trials = Components(weights, [first] if tensor.symmetric else [first, second, third])
    accepted = trials.take(weights >= _ACCEPTED_COSINE * np.linalg.norm(stepped, axis=0)).distinct(missing)
    if len(accepted) == 0:
        return accepted
    factors = list(accepted.factors)
    for _ in range(_POLISH_STEPS):
        for mode in range(len(factors)):
            factors[mode] = unit_columns(deflation(mode, image(tensor, mode, factors)))
    return Components.weighed(tensor, factors)


def _top_singular_pairs(
    tensor: Tensor, deflation: Deflation, count: int, generator: np.random.Generator
) -> tuple[Floats, Floats]:
    slices = tensor.slices(deflation.random(count, generator)[0])
    right = deflation.random(count, generator)[-1]
    for _ in range(_SINGULAR_STEPS):
        left = unit_columns(deflation(1, slices(1, right)))
        right = unit_columns(deflation(2, slices(2, left)))
    return left, right


def classical_components(tensor: Tensor, rank: int, seed: int) -> tuple[Components, int]:
    """The best fit from a few pairs of random slices, and its number of complex eigenvalues.

    A pair whose eigenvalues happen to lie close together magnifies noise.
    """
    attempts = [_diagonalized(tensor, rank, generator) for generator in np.random.default_rng(seed).spawn(_SLICE_PAIRS)]
    return max(attempts, key=lambda attempt: attempt[0].explained(tensor))


def _diagonalized(tensor: Tensor, rank: int, generator: np.random.Generator) -> tuple[Components, int]:
    """Diagonalize two random slices across the shortest mode together."""
    across = int(np.argmin(tensor.shape))
    rows, columns = (mode for mode in range(3) if mode != across)
    one, other = generator.standard_normal((2, tensor.shape[across], 1))

    def slice_times(direction: Floats, mode: int, vectors: Floats) -> Floats:
        given = {across: np.repeat(direction, vectors.shape[1], axis=1), 3 - across - mode: vectors}
        return tensor.contract(mode, *(given[place] for place in sorted(given)))

    probes = generator.standard_normal((tensor.shape[columns], rank + _OVERSAMPLING))
    sketch = np.linalg.qr(slice_times(one, rows, probes)).Q
    right, values, turn = np.linalg.svd(slice_times(one, columns, sketch), full_matrices=False)
    rank = min(rank, int(np.sum(values > _RANK_TOLERANCE * values[0])))
    if rank == 0:
        return Components.none(tensor), 0
    left, right, values = sketch @ turn[:rank].T, right[:, :rank], values[:rank]

    eigenvalues, vectors = np.linalg.eig(left.T @ slice_times(other, rows, right) / values)
    # A conjugate pair spans a real plane, for which its real and imaginary parts stand in.
    vectors = np.where(eigenvalues.imag < 0, vectors.imag, vectors.real)
    found = {rows: unit_columns(left @ vectors), columns: unit_columns(right * values @ np.linalg.pinv(vectors).T)}
    scaled = least_squares_factor(tensor, across, found[rows], found[columns])
    found[across] = unit_columns(scaled)
    components = Components(np.linalg.norm(scaled, axis=0), [found[mode] for mode in range(3)])
    return components.heaviest_first(), int(np.count_nonzero(eigenvalues.imag))
