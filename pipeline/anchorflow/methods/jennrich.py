"""Jennrich's algorithm: the classical one, and the robust one that trusts only the top singular pair of a slice."""

import numpy as np

from anchorflow.arrays import Floats
from anchorflow.methods.decomposition.components import Components, Deflation, search
from anchorflow.methods.decomposition.contractions import Tensor, column_dots, image, least_squares_factor, unit_columns

ROUNDS = 40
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


def robust_components(tensor: Tensor, rank: int, seed: int, rounds: int = ROUNDS) -> Components:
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
