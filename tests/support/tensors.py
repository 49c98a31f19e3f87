"""Tensors with known components, and how well a decomposition finds them."""

import numpy as np
from scipy.optimize import linear_sum_assignment


def compose(weights, factors):
    return np.einsum("r,ir,jr,kr->ijk", weights, *factors, optimize=True)


def planted_factors(shape, rank, seed, *, symmetric=False, orthogonal=True):
    generator = np.random.default_rng(seed)
    draws = [generator.standard_normal((size, rank)) for size in shape]
    factors = [np.linalg.qr(draw).Q if orthogonal else draw / np.linalg.norm(draw, axis=0) for draw in draws]
    return [factors[0]] * 3 if symmetric else factors


def gaussian_noise(size, norm, seed):
    """Its norm is the larger spectral norm of the unfoldings {1,2}{3} and {1,3}{2}."""
    noise = np.random.default_rng([seed, 1]).standard_normal((size, size, size))
    unfoldings = [noise.reshape(-1, size), noise.transpose(0, 2, 1).reshape(-1, size)]
    return noise * norm / max(np.linalg.norm(unfolding, 2) for unfolding in unfoldings)


def matched_cosines(truth, found):
    """For each true component, the |cosine| with its match in the worst mode, or 0 if it has no match."""
    cosines = np.min([np.abs(true.T @ factor) for true, factor in zip(truth, found, strict=True)], axis=0)
    rows, columns = linear_sum_assignment(-cosines)
    matched = np.zeros(len(cosines))
    matched[rows] = cosines[rows, columns]
    return matched
