"""Robust tensor power iteration, with all the vectors of a restart advanced by one matrix product."""

import numpy as np

from anchorflow.arrays import Floats
from anchorflow.methods.decomposition.components import Components, Deflation, search
from anchorflow.methods.decomposition.contractions import Tensor, column_dots, image

_ROUNDS = 8
_MOST_STEPS = 20
_TOLERANCE = 1e-6


def power_components(tensor: Tensor, rank: int, seed: int, found: Components | None = None) -> Components:
    """The heaviest distinct components over several restarts, beyond any that are already `found`."""
    start = Components.none(tensor) if found is None else found
    return search(tensor, rank, power_iterations, start, rounds=_ROUNDS, seed=seed)


def power_iterations(tensor: Tensor, deflation: Deflation, missing: int, generator: np.random.Generator) -> Components:
    """One restart. Each vector is kept orthogonal to the heavier ones, or all would run to the same few components."""
    factors = [np.linalg.qr(start).Q for start in deflation.random(missing, generator)]
    for _ in range(_MOST_STEPS):
        movement = 0.0
        for mode in range(len(factors)):
            stepped = _orthonormal(deflation(mode, image(tensor, mode, factors)))
            movement = max(movement, 1 - np.abs(column_dots(stepped, factors[mode])).min())
            factors[mode] = stepped
        if movement < _TOLERANCE:
            break
    return Components.weighed(tensor, [deflation(mode, factor) for mode, factor in enumerate(factors)])


def _orthonormal(vectors: Floats) -> Floats:
    """Gram-Schmidt from the longest column to the shortest. Columns keep their places."""
    order = np.argsort(-np.linalg.norm(vectors, axis=0), kind="stable")
    return np.linalg.qr(vectors[:, order]).Q[:, np.argsort(order)]
